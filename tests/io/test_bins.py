import numpy as np
import pandas as pd
import pytest

import fastelrl as fe
from fastelrl.io import bins


def log_of(values):
    return pd.DataFrame({"task": 0, "episode": 0, "state": values, "action": 0})


def test_bins_have_equal_counts_and_round_edges(read):
    values = np.random.default_rng(0).permutation(np.arange(-6, 6) * 10.37 + 3.1)
    log = read(log_of(values).to_csv(), bins={"state": 3})
    assert log.states == ("[-inf, -20)", "[-20, 20)", "[20, inf)")
    assert np.bincount(log.tasks["0"].state).tolist() == [4, 4, 4]


def test_tied_values_stay_in_one_bin():
    log = fe.read_log(log_of([0] * 9 + [1, 2]), bins={"state": 4})
    assert np.bincount(log.tasks[0].state).tolist() == [9, 2]
    assert fe.read_log(log_of([5, 5]), bins={"state": 4}).states == ("[-inf, inf)",)


def test_a_bin_holds_its_lower_edge_and_the_outer_ones_are_open(read):
    content = log_of([-3.5, 0, 9.5, 10, None, 99]).to_csv(sep=";", decimal=",")
    log = read(content, bins={"state": [0, 10, np.inf]}, missing="")
    assert log.states == ("[-inf, 0)", "[0, 10)", "[10, inf)")
    assert log.tasks["0"].next_state.tolist() == [1, 1, 2, 2]


def test_edges_from_bounded_memory_do_not_depend_on_the_order(monkeypatch):
    monkeypatch.setattr(bins, "MOST_VALUES", 4000)
    values = np.random.default_rng(0).normal(size=20_000)
    edges = []
    for ordered in (values, np.sort(values)):
        histogram = bins.Histogram()
        for part in np.split(ordered, 20):
            histogram.add(part)
        edges.append(histogram.edges(4))
    assert edges[0] == edges[1]
    np.testing.assert_allclose(edges[0], np.quantile(values, [0.25, 0.5, 0.75]), atol=0.01)


def test_the_learner_keeps_the_edges_for_later_logs(tmp_path):
    fe.PooledMLE(1, 1).fit(fe.read_log(log_of(range(10)), bins={"state": 2}).tasks).save(
        tmp_path / "m"
    )
    learner, later = fe.load(tmp_path / "m"), log_of([70.5, 80, 90, 100])
    with pytest.raises(ValueError, match=r"bins=learner\.bins"):
        learner.partial_fit(0, fe.read_log(later, bins={"state": 2}).tasks[0])
    learner.partial_fit(0, fe.read_log(later, bins=learner.bins).tasks[0])
    assert (learner.bins, learner.visits(0).ravel().tolist()) == ({"state": (5,)}, [5, 9])
