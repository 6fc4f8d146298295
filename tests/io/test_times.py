"""Logs with a row for each unit and period."""

import os
import threading
import tracemalloc
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import fastelrl as fe
from fastelrl.io import sources
from fastelrl.io.episodes import GAP, UNFINISHED
from tests.io.reference import rows_of, text_of

pytestmark = pytest.mark.filterwarnings("error")
BY_WEEK = {"columns": {"time": "week"}}
WEEKS = pd.date_range("2023-12-04", periods=12, freq="7D")


def series(times, order=slice(None), **columns):
    """A row for each time, whose state is its number."""
    frame = pd.DataFrame(
        {"task": "a", "week": times, "state": range(len(times)), "action": "go", **columns}
    )
    return frame.iloc[order]


def links(log):
    return [(int(row[1]), int(row[4])) for row in rows_of(log)]


def chain(n_rows, but=()):
    return [(number, number + 1) for number in range(n_rows - 1) if number not in but]


def test_the_last_period_is_left_out_and_is_no_ending(read):
    log = read(series(range(4)).to_csv(), **BY_WEEK)
    assert (links(log), log.summary.n_endings) == (chain(4), 0)
    assert log.summary.left_out == {UNFINISHED: 1}


def test_without_time_the_refusal_leads_to_it(read):
    with pytest.raises(ValueError, match="--column time=week"):
        read(series(range(4)).to_csv())


@pytest.mark.parametrize(
    "times",
    [
        np.arange(12),
        np.arange(12) / 10,
        WEEKS,
        WEEKS.to_period("W"),
        WEEKS.strftime("%Y-%m-%d 00:00:00 UTC"),
        pd.array(WEEKS, "timestamp[ns][pyarrow]"),
        pd.array(WEEKS.date, "date32[pyarrow]"),
        pd.date_range("2023-11-30", periods=12, freq="ME"),
        pd.date_range("2024-03-27", periods=12, tz="Europe/Paris"),
        pd.period_range("2023-10", periods=12, freq="Q"),
    ],
)
@pytest.mark.parametrize("absent", [1, 7])
def test_a_gap_in_a_regular_series_links_nothing(read, times, absent):
    frame = series(times).drop(absent)
    for log in (read(frame.to_csv(), **BY_WEEK), fe.read_log(frame, **BY_WEEK)):
        assert links(log) == chain(12, but=(absent - 1, absent))
        assert log.summary.left_out[GAP] == 1
    assert (absent - 1, absent + 1) in links(fe.read_log(frame, **BY_WEEK, max_gap=np.inf))


def test_a_weekend_is_no_gap_in_working_days(read):
    frame = series(pd.bdate_range("2024-01-01", periods=20)).drop(10)
    assert links(read(frame.to_csv(), **BY_WEEK)) == chain(20, but=(9, 10))


def test_an_ordered_categorical_gives_its_order():
    seasons = pd.Categorical(["autumn", "spring", "summer"], ["spring", "summer", "autumn"], True)
    assert links(fe.read_log(series(seasons), **BY_WEEK)) == [(1, 2), (2, 0)]


def test_irregular_times_have_no_gaps(read):
    assert links(read(series([1, 2, 3, 9, 11, 40, 44, 144]).to_csv(), **BY_WEEK)) == chain(8)


@pytest.mark.parametrize(
    "form",
    [
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%-m/%-d/%y",
        "%d.%m.%Y %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y-%m-%dT%H:%M:%S+01:00",
        "%Y%m%d",
        "%d-%b-%y",
        "%B %d, %Y",
        "%G-W%V",
    ],
)
@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_dates_are_read_as_the_whole_column_shows(read, form, order):
    assert links(read(series(WEEKS.strftime(form), order).to_csv(), **BY_WEEK)) == chain(12)


@pytest.mark.parametrize(
    "form", ["%d/%m/%Y", "%m/%d/%Y", "%m.%Y", "%Y%m", "%Y-%m", "%b %Y", "%b-%y"]
)
def test_first_days_of_months_are_in_one_order_either_way(read, form):
    months = pd.date_range("2023-08-01", periods=12, freq="MS").strftime(form)
    assert links(read(series(months, slice(None, None, -1)).to_csv(), **BY_WEEK)) == chain(12)


def test_dates_whose_order_is_in_doubt_need_their_format(read):
    content = series(["01/02/2024", "02/01/2024"]).to_csv()
    with pytest.raises(ValueError, match=r"column 'week'.*day first.*month first.*`date_format`"):
        read(content, **BY_WEEK)
    assert links(read(content, **BY_WEEK, date_format="%m/%d/%Y")) == [(0, 1)]
    assert links(read(content, **BY_WEEK, date_format="%d/%m/%Y")) == [(1, 0)]


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        (["31/01/2024", "01/02/2024", "02/14/2024"], "not a number or a date"),
        ([1, 2, "Total"], "'Total'"),
        ([1, 2, None], "empty"),
        ([2, 1, 2], "same time.*unit=NAME"),
    ],
)
def test_a_time_that_places_no_row_is_refused(read, times, cause):
    with pytest.raises(ValueError, match=f"line 4, column 'week'.*{cause}"):
        read(series(times).to_csv(), **BY_WEEK)


def test_a_unit_s_series_carries_on_and_an_episode_s_ends(read):
    content = series([1, 1, 2, 2], bus=[7, 8, 7, 8]).to_csv()
    units, episodes = (
        read(content, columns={"time": "week", r: "bus"}) for r in ("unit", "episode")
    )
    assert (links(units), units.summary.n_endings) == ([(0, 2), (1, 3)], 0)
    assert episodes.summary.n_endings == 2
    assert read(series([1, 2]).to_csv(), columns={"episode": "task"}).summary.n_endings == 1


def test_rows_that_have_their_next_state_are_only_put_in_order(read):
    frame = series([5, 1, 1], next_state=9)
    assert links(read(frame.to_csv(), **BY_WEEK)) == [(1, 9), (2, 9), (0, 9)]


def test_a_pipe_is_sorted_too(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_text, args=[series([2, 1, 0]).to_csv()])
    writer.start()
    assert links(fe.read_log(pipe, **BY_WEEK)) == [(2, 1), (1, 0)]
    writer.join()


@given(
    st.lists(
        st.tuples(
            st.sampled_from("ab"),
            st.integers(0, 2),
            st.integers(0, 6),
            st.booleans(),
            st.booleans(),
        ),
        unique_by=lambda row: row[:3],
        max_size=40,
    ),
    st.booleans(),
    st.sampled_from([2, 6, 1000]),
)
def test_rows_in_any_order_are_linked_as_a_search_links_them(rows, is_sorted, chunk_cells):
    rows = sorted(rows, key=lambda row: row[2]) if is_sorted else rows
    number_of = {row[:3]: number for number, row in enumerate(rows)}
    expected = []
    for number, (task, episode, week, terminated, truncated) in enumerate(rows):
        after = number_of.get((task, episode, week + 1))
        if terminated or (after is not None and not truncated):
            expected.append([task, number, "go", None, number if terminated else after, terminated])
    assume(expected)
    frame = pd.DataFrame(rows, columns=["task", "episode", "week", "terminated", "truncated"])
    with patch.object(sources, "CHUNK_CELLS", chunk_cells):
        log = fe.read_log(frame.assign(state=range(len(rows)), action="go"), **BY_WEEK, max_gap=1)
    assert sorted(rows_of(log)) == sorted(expected)


@pytest.mark.parametrize("episodes", [False, True])
def test_a_log_in_order_of_time_is_counted_in_flat_memory(tmp_path, monkeypatch, episodes):
    monkeypatch.setattr(sources, "CHUNK_CELLS", 2**15)
    header = ["task", "week", "state", "action", "episode", "terminated"][: 6 if episodes else 4]
    peaks = []
    for n_rows in (1_000, 40_000, 160_000):
        rows = (
            [n % 2, n // 2, n % 3, "go", n // 40, int(n % 40 > 37)][: len(header)]
            for n in range(n_rows)
        )
        (tmp_path / "log.csv").write_text(text_of(rows, header))
        tracemalloc.start()
        assert fe.count_log(tmp_path / "log.csv", **BY_WEEK).n_rows >= n_rows - 2
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]
