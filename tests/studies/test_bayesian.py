import numpy as np
import pytest

import fastelrl as fe
from benchmarks.peers.bayesian_rivals import boosted_trees, spibb
from benchmarks.studies import fleets
from benchmarks.studies.bayesian.cells import RANDOM, Cell, calibration, disguised


def test_spibb_keeps_scarce_pairs_and_gives_the_rest_to_the_best_other():
    model = fe.MDP(np.ones((1, 4, 1)), [[1, 2, 9, 0]], 0.5)
    policy = spibb(model, np.array([[0.6, 0.1, 0.1, 0.2]]), np.array([[0, 0, 1, 1]], bool))
    np.testing.assert_allclose(policy, [[0, 0.7, 0.1, 0.2]])


@pytest.mark.slow
def test_boosted_trees_find_a_good_plan_from_many_random_rows():
    tasks, shape, _, logs = fleets.draw("lines", 1, 20_000, RANDOM, 0)
    assert fleets.regrets(tasks, boosted_trees(shape, 4, logs, 0.95)) < 0.1


@pytest.mark.parametrize("disguise", ["shuffled", "shuffled flat", "noise"])
def test_a_plan_for_disguised_logs_maps_back_to_the_optimum(disguise):
    rng = np.random.default_rng(0)
    tasks, shape, _, logs = fleets.draw("unrelated", 1, 100_000, RANDOM, rng)
    cell = Cell("unrelated", RANDOM, 100_000, disguise)
    shape, initial, (rows,), restore = disguised(cell, shape, tasks[0].initial, logs, rng)
    plan = fe.IndependentMLE(shape, 3).fit({0: fe.Transitions(*rows)}).policy(0)
    assert initial[rows[0][::50]].all()
    assert fleets.regrets(tasks, [restore(np.eye(3)[plan])]) < 0.01


def test_unequal_logs_keep_their_mean_size():
    sizes = [len(log) for log in fleets.draw("cabs", 40, 200, 0.05, 0)[3]]
    assert np.mean(sizes) == pytest.approx(200, abs=1)
    assert max(sizes) > 30 * min(sizes)


def test_calibration_counts_intervals_and_sure_gains():
    assessments = np.tile([0.0, 1, 3, -1, 1, 0.95], (4, 1))
    assessments[3, -1] = 0.5
    figures = calibration(assessments, np.array([0, 2, 4, 4]), np.array([0.5, -0.5, 0, 2]))
    expected = {"value covered": 0.25, "gain covered": 0.75, "sure": 0.75, "sure and real": 0.25}
    assert figures == expected
