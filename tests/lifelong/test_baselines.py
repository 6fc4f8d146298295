import numpy as np
import pytest

import fastelrl as fe
from tests.lifelong.logs import assert_same_model, random_log

ROWS = fe.Transitions([0, 0, 0, 0], [0, 0, 0, 0], [1, 2, 3, 6], [1, 1, 0, 0], [0, 0, 0, 1])


def test_independent_mle_is_the_task_s_frequencies():
    other = fe.Transitions([0, 1], [0, 0], [9, 9], [0, 0])
    model = fe.IndependentMLE(2, 1).fit({"mine": ROWS, "other": other}).model("mine")
    transitions, rewards = model.to_dense()
    assert transitions[:, 0].tolist() == [[0.25, 0.5], [0.5, 0.5]]
    assert model.ending.ravel().tolist() == [0.25, 0]
    assert rewards.ravel().tolist() == [3, 0]


def test_scoring_smooths_by_half_a_row():
    learner = fe.IndependentMLE(2, 1).fit({0: ROWS})
    expected = np.log((np.array([2, 2, 1, 1]) + 0.5 / 3) / 4.5).mean()
    assert learner.score(0, ROWS) == pytest.approx(expected)
    assert learner.score(0, ROWS, part="rewards") == pytest.approx(-3.5)
    assert learner.score(None, ROWS) == pytest.approx(np.log(1 / 3))


@pytest.mark.parametrize("scale", [1, 1e12])
def test_pooled_mle_is_one_task_with_all_current_rows(scale):
    rng = np.random.default_rng(0)
    first, dropped, second = (random_log(rng, 30, 5, 2, ending=0.1) for _ in range(3))
    dropped = fe.Transitions(
        dropped.state, dropped.action, dropped.reward * scale, dropped.next_state
    )
    pooled = fe.PooledMLE(5, 2).fit({0: first, 1: dropped}).partial_fit(1, second, replace=True)
    single = fe.IndependentMLE(5, 2).partial_fit(0, first).partial_fit(0, second)
    for task in (0, 1, None):
        assert_same_model(pooled.model(task), single.model(0), atol=1e-12)
