import tracemalloc
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastelrl as fe
from fastelrl.io import count_log, sources
from fastelrl.io.rows import group_numbers, sort_by
from tests.io.reference import HEADER, text_of

STATES = st.sampled_from(["s10", "s2", "7", "007"])
ROWS = st.lists(
    st.tuples(
        st.sampled_from("ab"),
        STATES,
        st.sampled_from("xy"),
        st.floats(-9, 9),
        STATES,
        st.booleans(),
    ),
    min_size=1,
    max_size=60,
)


@given(ROWS, st.sampled_from([2, 14, 1000]), st.sampled_from([0, 1e6]), st.booleans())
def test_counts_are_those_of_the_rows_whatever_the_chunks(rows, chunk_cells, offset, rewarded):
    frame = pd.DataFrame(rows, columns=HEADER)
    frame["reward"] += offset
    columns = {} if rewarded else {"reward": None}
    log = fe.read_log(frame, columns=columns)
    with patch.object(sources, "CHUNK_CELLS", chunk_cells):
        counted = count_log(frame, columns=columns)
    assert (counted.states, counted.actions) == (log.states, log.actions)
    assert (counted.n_rows, counted.has_rewards) == (len(rows), rewarded)
    assert list(counted.tasks) == list(log.tasks)
    for task, counts in counted.tasks.items():
        expected = fe.count(log.tasks[task], log.n_states, log.n_actions).cells
        for field in ("pair", "outcome", "count", "mean", "scatter"):
            np.testing.assert_allclose(counts.cells[field], expected[field], 0, 1e-6)


def test_two_spellings_of_a_state_are_counted_together(tmp_path):
    rows = [["t", 1, "a", 1, "2.0", 0], ["t", 2, "a", 0, "1.0", 0], ["t", 1, "a", 3, "", 1]]
    (tmp_path / "log.csv").write_text(text_of(rows))
    counts = count_log(tmp_path / "log.csv").tasks["t"]
    assert counts.successors.toarray().tolist() == [[0, 1], [1, 0]]
    assert counts.endings.tolist() == [[1], [0]]


def test_memory_does_not_grow_with_the_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_CELLS", 2**15)
    header, body = text_of().split("\n", 1)
    peaks = []
    for copies in (4_000, 4_000, 40_000):
        (tmp_path / "log.csv").write_text(f"{header}\n{body * copies}")
        tracemalloc.start()
        assert count_log(tmp_path / "log.csv").n_rows == 5 * copies
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def test_keys_too_large_for_one_word_stay_distinct():
    first, top = np.array([0, 1, 4, 0], np.int32), np.full(4, 2**31 - 1, np.int32)
    assert list(group_numbers(first, top, top, top)) == [0, 1, 2, 0]


@pytest.mark.parametrize("largest", [3, 2**20, 2**31 - 1])
def test_sorting_by_codes_whose_keys_overflow(largest):
    columns = np.random.default_rng(0).choice([0, 1, largest], (3, 200))
    keys, order = sort_by(*columns)
    np.testing.assert_array_equal(order, np.lexsort(columns[::-1]))
    np.testing.assert_array_equal(np.diff(keys) > 0, np.diff(columns[:, order]).any(axis=0))
