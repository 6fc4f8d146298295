from unittest.mock import patch

import pandas as pd
from hypothesis import assume, given
from hypothesis import strategies as st

import fastelrl as fe
from fastelrl.io import sources
from tests.io.reference import rows_of, text_of

HEADER = ["task", "episode", "state", "action", "reward"]
STEPS = [
    ["a", 1, "x", "go", 0],
    ["b", 1, "z", "go", 1],
    ["a", 1, "y", "go", 2],
    ["a", 2, "z", "go", 3],
    ["b", 1, "x", "go", 4],
]


def test_the_last_row_of_an_episode_ends_it_and_one_step_episodes_are_kept(read):
    assert rows_of(read(text_of(STEPS, HEADER))) == [
        ["a", "x", "go", 0, "y", False],
        ["a", "y", "go", 2, "y", True],
        ["a", "z", "go", 3, "z", True],
        ["b", "z", "go", 1, "x", False],
        ["b", "x", "go", 4, "x", True],
    ]


def test_the_last_row_of_an_episode_that_was_cut_short_is_left_out(read):
    for column, flags in (("terminated", [0, 0, 1, 1, 0]), ("truncated", [0, 0, 0, 0, 1])):
        rows = [[*step, flag] for step, flag in zip(STEPS, flags, strict=True)]
        log = read(text_of(rows, [*HEADER, column]))
        assert [row[3] for row in rows_of(log)] == [0, 2, 3, 1]


@given(
    st.lists(
        st.tuples(st.sampled_from("ab"), st.integers(0, 3), st.sampled_from("xyz"), st.booleans()),
        min_size=1,
        max_size=40,
    ),
    st.booleans(),
    st.sampled_from([2, 6, 1000]),
)
def test_interleaved_episodes_are_linked_as_a_search_links_them(steps, flagged, chunk_cells):
    expected = []
    for number, (task, episode, state, flag) in enumerate(steps):
        later = [step[2] for step in steps[number + 1 :] if step[:2] == (task, episode)]
        ended = flag if flagged else not later
        if ended or later:
            expected.append([task, state, "go", number, state if ended else later[0], ended])
    assume(expected)
    frame = pd.DataFrame(steps, columns=["task", "episode", "state", "terminated"])
    frame = frame.assign(action="go", reward=range(len(steps)))
    with patch.object(sources, "CHUNK_CELLS", chunk_cells):
        log = fe.read_log(frame, columns={} if flagged else {"terminated": None})
    assert sorted(rows_of(log), key=lambda row: row[0]) == sorted(expected, key=lambda row: row[0])
