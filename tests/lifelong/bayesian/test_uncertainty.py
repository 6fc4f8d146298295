"""Posterior draws, and `assess`."""

import pickle

import numpy as np
import pytest
from scipy import stats

import fastelrl as fe
from tests.lifelong.bayesian.worlds import logged, unfitted
from tests.lifelong.logs import assert_same_model


@pytest.fixture(scope="module")
def world():
    tasks, logs = logged(fe.domains.clustered, 30, 200)
    return tasks, unfitted(tasks).fit(logs)


def draws(learner, task, n=400):
    rng = np.random.default_rng(0)
    models = [learner.sample_model(task, rng).to_dense() for _ in range(n)]
    return [np.array(part) for part in zip(*models, strict=True)]


def test_one_task_s_draws_have_the_textbook_posterior():
    rng = np.random.default_rng(0)
    rows = fe.Transitions([0] * 400, [0] * 400, rng.normal(3, 2, 400), [0] * 100 + [1] * 300)
    transitions, rewards = draws(fe.BayesianMBELRL(2, 1).partial_fit(0, rows), 0)
    assert stats.kstest(transitions[:, 0, 0, 0], stats.beta(100, 300).cdf).pvalue > 0.01
    assert rewards[:, 0, 0].mean() == pytest.approx(rows.reward.mean(), abs=0.02)
    assert rewards[:, 0, 0].std() == pytest.approx(2 / 20, rel=0.25)


def test_draws_centre_on_the_model_and_are_wider_for_a_new_task(world):
    _, learner = world
    known, new = draws(learner, 0), draws(learner, None)
    for drawn, mean in zip(known, learner.model(0).to_dense(), strict=True):
        assert np.abs(drawn.mean(axis=0) - mean).mean() < 0.02
    assert new[1].std(axis=0).mean() > 3 * known[1].std(axis=0).mean()


def test_draws_reach_what_no_task_has_seen():
    rows = fe.Transitions([0] * 5, [0] * 5, [-1] * 5, [0] * 5)
    available = [[True, True, False]] * 3
    learner = fe.BayesianMBELRL(3, 3, available=available).partial_fit(0, rows)
    for task in (None, 0):
        transitions, rewards = draws(learner, task)
        assert transitions[:, 0, 0, 2].max() > 0.05
        assert (rewards[:, 0, 1] > rewards[:, 0, 0]).mean() > 0.3
        assert learner.sample_model(task).available.tolist() == available


def test_a_learner_without_rows_still_draws():
    transitions, rewards = draws(fe.BayesianMBELRL(3, 2), None)
    np.testing.assert_allclose(transitions, 1 / 3)
    assert rewards.std() == pytest.approx(1, rel=0.1)


def test_a_seed_fixes_the_result_and_nothing_changes(world):
    _, learner = world
    before = pickle.dumps(learner)
    assert_same_model(learner.sample_model(0, 4), learner.sample_model(0, 4))
    assert learner.assess(0, rng=4) == learner.assess(0, rng=4) != learner.assess(0, rng=5)
    assert pickle.dumps(learner) == before


@pytest.mark.slow
@pytest.mark.parametrize("name", ["clustered", "unrelated", "windy", "shops", "queues"])
def test_the_interval_covers_the_plan_s_true_value(name):
    inside = []
    for seed in range(8):
        tasks, logs = logged(getattr(fe.domains, name), 30, 100, seed)
        learner = unfitted(tasks).fit(logs)
        for task in range(16):
            low, high = learner.assess(task, rng=seed).interval
            inside.append(low <= fe.evaluate(tasks[task], learner.policy(task))[0] <= high)
    assert 0.7 <= np.mean(inside) <= 0.98


@pytest.mark.parametrize("name", ["shops", "wards"])
def test_the_interval_is_that_of_values_in_drawn_models(name, monkeypatch):
    monkeypatch.setattr("fastelrl.lifelong.bayesian.learners.LEAST_NOVELTY", 1e-9)
    family = getattr(fe.domains, name)
    tasks, logs = logged(family, 20, 1000)
    size, rng = getattr(family, "state_shape", tasks[0].n_states), np.random.default_rng(0)
    learner = fe.BayesianMBELRL(size, 4, gamma=tasks[0].gamma, initial=tasks[0].initial).fit(logs)
    plan = learner.policy(0)
    values = [
        tasks[0].initial @ fe.evaluate(learner.sample_model(0, rng), plan) for _ in range(300)
    ]
    low, high = np.quantile(values, [0.05, 0.95])
    np.testing.assert_allclose(
        learner.assess(0, rng=0).interval, [low, high], atol=0.2 * (high - low)
    )


def test_a_plan_is_compared_with_the_logged_behaviour_or_a_baseline(world):
    tasks, learner = world
    plan, uniform = learner.policy(0), np.full((12, 3), 1 / 3)
    result = learner.assess(0, rng=0)
    assert result.interval[0] < result.value < result.interval[1]
    assert result.chance_better > 0.95
    claimed = [learner.assess(task, rng=0, n_draws=20).baseline_value for task in range(10)]
    errors = [value - fe.evaluate(tasks[task], uniform)[0] for task, value in enumerate(claimed)]
    assert np.abs(errors).mean() < 2
    assert learner.assess(0, uniform, baseline=plan, rng=0).chance_better < 0.05
    assert learner.assess(0, baseline=plan, rng=0).chance_better == 0.5
    assert np.ptp(learner.assess(None, rng=0).interval) > np.ptp(result.interval)


def test_an_undiscounted_value_is_the_expected_total():
    ends = np.arange(4000) % 4 == 0
    rows = fe.Transitions([0] * 4000, [0] * 4000, [1] * 4000, [0] * 4000, ends)
    low, high = fe.BayesianMBELRL(1, 1, gamma=1).partial_fit(0, rows).assess(0, rng=0).interval
    np.testing.assert_allclose([low, high], 1 / stats.beta(1000, 3000).ppf([0.95, 0.05]), rtol=0.02)


def test_an_undiscounted_baseline_may_never_end():
    state = np.tile(np.arange(30).repeat(2), 20)
    action = np.arange(1200) % 2
    onward = state + action
    rows = fe.Transitions(state, action, -np.ones(1200), onward % 30, onward == 30)
    learner = fe.BayesianMBELRL(30, 2, gamma=1, initial=np.eye(30)[0]).partial_fit(0, rows)
    result = learner.assess(0, baseline=[0] * 30, rng=0, n_draws=20)
    assert result.value == pytest.approx(-30, abs=0.05)
    assert result.baseline_value < -1e5


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"task": 99}, KeyError, "99"),
        ({"task": 0, "policy": [0]}, ValueError, "policy must have shape"),
        ({"task": 0, "baseline": [3] * 12}, ValueError, "baseline.* 3 at row 0"),
        ({"task": 0, "n_draws": 2}, ValueError, "n_draws"),
        ({"task": 0, "n_draws": 2e9}, ValueError, "n_draws"),
    ],
)
def test_bad_arguments_are_refused(world, arguments, error, message):
    with pytest.raises(error, match=message):
        world[1].assess(**arguments)


def test_assessing_needs_rewards():
    learner = fe.BayesianMBELRL(1, 1).partial_fit(0, fe.Transitions([0], [0], None, [0]))
    with pytest.raises(ValueError, match="needs rewards"):
        learner.assess(0, [0])
