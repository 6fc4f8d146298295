import pickle
from functools import reduce
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastelrl as fe
from fastelrl._kernels.cells import merge
from fastelrl.io import sources

TIMED = {"time": "time"}


def rows_at(time):
    zeros = np.zeros(len(time), int)
    return fe.Transitions(zeros, zeros, time, zeros, time=time)


def table_at(time, task="a", seed=0):
    """Each reward is its row's time, so that counts show which rows they hold."""
    state, action, next_state = np.random.default_rng(seed).integers(3, size=(3, len(time)))
    columns = {"task": task, "state": state, "action": action, "next_state": next_state}
    return pd.DataFrame(columns | {"time": time, "reward": time})


def sizes(experience):
    return [
        len(part) if isinstance(part, fe.Transitions) else int(part.visits.sum())
        for part in experience.periods()
    ]


def test_rows_without_time_are_one_period():
    rows = fe.domains.chain(1, rng=0)[0].sample(100, rng=0)
    counts = fe.count(rows, 5, 2)
    assert (rows.time, rows.periods(), counts.periods()) == (None, [rows], [counts])


@given(st.integers(0, 3000), st.integers(1, 3000))
def test_periods_are_consecutive_and_never_part_equal_times(n_rows, n_times):
    time = np.random.default_rng(n_rows).integers(n_times, size=n_rows)
    parts = rows_at(time).periods()
    assert len(parts) <= 64
    assert sorted(np.concatenate([part.reward for part in parts])) == sorted(time)
    assert all(a.time.max() < b.time.min() for a, b in pairwise(parts))


@pytest.mark.parametrize("n_rows", [39, 40, 59, 241, 1280, 1500, 100_000])
def test_periods_are_finest_at_the_end(n_rows):
    found = np.array(sizes(rows_at(np.arange(n_rows))))
    assert found.min() >= 20
    assert len(found) == min(n_rows // 20, 64)
    assert found[-10:].max() < 40


def test_time_is_checked_and_kept():
    rows = pickle.loads(pickle.dumps(rows_at(np.arange(5.0))))
    assert rows[[3, 1]].time.tolist() == [3, 1]
    for time in ([1, 2], [np.nan]):
        with pytest.raises(ValueError, match="time"):
            fe.Transitions([0], [0], [0], [0], time=time)


def test_the_readers_and_count_agree():
    table = pd.concat([table_at(np.arange(n) // 3, task) for task, n in enumerate((900, 5, 3000))])
    table = table.sample(frac=1, random_state=0)
    read, counted = (reader(table, columns=TIMED) for reader in (fe.read_log, fe.count_log))
    for task, rows in read.tasks.items():
        parts = counted.tasks[task].periods(), fe.count(rows, 3, 3).periods(), rows.periods()
        for streamed, whole, part in zip(*parts, strict=True):
            for counts in (streamed, whole):
                assert (counts.states, counts.actions) == (read.states, read.actions)
                np.testing.assert_allclose(counts.reward_sums, fe.count(part, 3, 3).reward_sums)


@pytest.mark.parametrize("order", ["rising", "falling", "shuffled", "by state"])
def test_periods_of_a_log_in_many_chunks(order, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_CELLS", 1000)
    often, seldom = table_at(np.arange(20_000)), table_at(np.arange(0, 20_000, 20), "b")
    table = pd.concat([often, seldom]).sort_values("time")
    table = {
        "rising": table,
        "falling": table[::-1],
        "shuffled": table.sample(frac=1, random_state=0),
        "by state": table.sort_values("state", kind="stable"),
    }[order]
    for counts, spacing in zip(
        fe.count_log(table, columns=TIMED).tasks.values(), (1, 20), strict=True
    ):
        parts, found = counts.periods(), np.array(sizes(counts))
        assert found[-10:].tolist() == [20] * 10
        assert 20 <= len(found) <= 64
        assert found.max() < found.sum() / 3
        middles = spacing * (np.cumsum(found) - (found + 1) / 2)
        np.testing.assert_allclose([p.reward_sums.sum() for p in parts], middles * found)
        merged = reduce(merge, [part.cells for part in parts])
        for name in merged.dtype.names:
            np.testing.assert_allclose(merged[name], counts.cells[name])


@pytest.mark.parametrize("reader", [fe.read_log, fe.count_log])
@pytest.mark.parametrize("n_episodes", [2, 3000])
@pytest.mark.parametrize(
    "dropped", [["next_state"], ["next_state", "terminated"], ["terminated"], ["episode"]]
)
def test_only_a_time_that_runs_on_across_episodes_gives_periods(reader, n_episodes, dropped):
    episode, step = np.divmod(np.arange(25 * n_episodes), 25)
    table = table_at(step).assign(episode=episode, terminated=step == 24).drop(columns=dropped)
    for time, runs_on in ((step, False), (25 * episode + step, True), (20 * episode + step, True)):
        log = reader(table.assign(time=time), columns=TIMED)
        assert log.summary.is_timed == runs_on == (len(log.tasks["a"].periods()) > 1)


def test_units_share_a_calendar_but_not_a_count_of_steps():
    bus, week = np.divmod(np.arange(500), 100)
    table = table_at(week).assign(bus=bus).drop(columns="next_state")
    log = fe.count_log(table, columns={"unit": "bus", "time": "time"})
    assert sizes(log.tasks["a"]) == [35] + [20] * 23
    log = fe.count_log(table.assign(step=week), columns={"unit": "bus", "time": "step"})
    assert sizes(log.tasks["a"]) == [495]


@pytest.mark.parametrize("reader", [fe.read_log, fe.count_log])
@pytest.mark.parametrize("dropped", ["episode", "next_state"])
def test_a_column_called_time_is_used_unasked_only_if_it_never_falls(reader, dropped, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_CELLS", 100)
    time = np.arange(100)
    table = pd.concat([table_at(time, task) for task in "ab"]).sort_values("time")
    table = table.assign(episode=table["time"] // 10, terminated=table["time"] % 10 == 9)
    table = table.drop(columns=dropped)
    log = reader(table)
    assert (sizes(log.tasks["b"]), "time" in log.summary.ignored) == ([20] * 5, False)
    assert sizes(reader(table, columns={"time": None}).tasks["b"]) == [100]
    for other in (table["time"] % 50, table["time"].where(table["time"] != 70), "noon"):
        log = reader(table.assign(time=other))
        assert (sizes(log.tasks["b"]), "time" in log.summary.ignored) == ([100], True)


def test_the_time_of_rows_may_be_dates():
    dates = pd.to_datetime(["1970-01-03 12:00", "1970-02-01 00:00"])
    assert fe.Transitions([0, 0], [0, 0], None, [0, 0], time=dates).time.tolist() == [2.5, 31]
