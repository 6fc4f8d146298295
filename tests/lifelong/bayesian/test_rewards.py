"""Rewards that belong to an ending, and rewards with heavy tails."""

import numpy as np
import pytest

import fastelrl as fe
from tests.lifelong.bayesian.worlds import logged, regret, repaid, unfitted


@pytest.fixture(scope="module")
def windy():
    tasks, logs = logged(fe.domains.windy, 30, 200)
    return tasks, logs, regret(unfitted(tasks).fit(logs), tasks)


def paying(tasks, extra):
    return [fe.MDP(t.to_dense()[0], t.rewards + extra, 0.95, initial=t.initial) for t in tasks]


@pytest.mark.parametrize("slip", [999, -999, 1e12])
@pytest.mark.parametrize("n_slips", [1, 2])
def test_a_mistyped_reward_barely_moves_the_plans(windy, slip, n_slips):
    tasks, logs, clean = windy
    rewards = np.where(np.isin(np.arange(200), [17, 90][:n_slips]), slip, logs[0].reward)
    assert regret(unfitted(tasks).fit(logs | {0: repaid(logs[0], rewards)}), tasks) < clean + 0.01


def test_a_rare_bonus_at_random_barely_moves_them(windy):
    (tasks, logs, clean), rng = windy, np.random.default_rng(0)
    lucky = {
        n: repaid(rows, rows.reward + 100 * (rng.random(200) < 0.001)) for n, rows in logs.items()
    }
    assert max(rows.reward.max() for rows in lucky.values()) > 90
    assert regret(unfitted(tasks).fit(lucky), tasks) < clean + 0.01


def test_a_rare_prize_of_one_action_is_counted_at_its_mean(windy):
    (tasks, logs, _), rng = windy, np.random.default_rng(0)
    prizes = {n: 100 * (rng.random(200) < 0.02) * (rows.action == 2) for n, rows in logs.items()}
    learner = unfitted(tasks).fit(
        {n: repaid(rows, rows.reward + prizes[n]) for n, rows in logs.items()}
    )
    mean = np.sum(list(prizes.values())) / learner.visits(None)[:, 2].sum()
    extra = np.mean(
        [learner.model(n).rewards - task.rewards for n, task in enumerate(tasks)], (0, 1)
    )
    np.testing.assert_allclose(extra, [0, 0, mean, 0], atol=0.1)
    assert regret(learner, paying(tasks, [0, 0, 2, 0])) < 0.04


@pytest.mark.parametrize("fine", [100, 1e9])
def test_a_huge_fine_is_avoided_and_spoils_nothing_else(windy, fine):
    (tasks, logs, clean), fined = windy, np.arange(100).reshape(25, 4) == 25
    paid = {
        n: repaid(rows, rows.reward - fine * fined[rows.state, rows.action])
        for n, rows in logs.items()
    }
    assert regret(unfitted(tasks).fit(paid), paying(tasks, -100 * fined)) < clean + 0.01


@pytest.mark.parametrize("make", [fe.BayesianMBELRL, fe.EmpiricalBayes])
def test_where_every_row_ends_no_value_is_above_the_best_reward(make):
    rows = fe.Transitions([0] * 6, [0, 1] * 3, [0, 3] * 3, [0] * 6, [True] * 6)
    learner = make(1, 2).fit({"a": rows})
    assert 2.95 < learner.policy_table()["value"].item() <= 3
    assert learner.assess("a", rng=0).interval[1] <= 3


def test_a_chance_of_survival_is_at_most_one_in_every_draw():
    tasks = fe.domains.wards(20, rng=0)
    practice = fe.experiments.usual_practice(tasks, 0.1)
    logs = {n: task.sample(300, practice, rng=n) for n, task in enumerate(tasks)}
    learner, rng = fe.BayesianMBELRL((7, 4, 2), 4, gamma=1).fit(logs), np.random.default_rng(0)
    models = [learner.model(0), *(learner.sample_model(0, rng) for _ in range(20))]
    values = np.array([fe.solve(model).values for model in models])
    assert -1e-6 <= values.min() <= values.max() <= 1 + 1e-6
    true = [task.initial @ fe.evaluate(task, practice, gamma=1) for task in tasks]
    table = learner.report()
    assert table["high"].max() <= 1
    assert table["practice_value"].mean() == pytest.approx(np.mean(true), abs=0.05)


def bandit(n_tasks, n_rows, pays, seed):
    """One state and two actions, which pay `pays(rng, action)`. Every row ends."""
    rng, zeros, logs = np.random.default_rng(seed), np.zeros(n_rows, int), {}
    for task in range(n_tasks):
        action = rng.integers(2, size=n_rows)
        logs[task] = fe.Transitions(zeros, action, pays(rng, action), zeros, zeros + 1)
    return fe.BayesianMBELRL(1, 2).fit(logs)


def rare_loss(rng, action):
    return rng.normal(action * (0.5 - 100 * (rng.random(len(action)) < 0.01)))


def rare_prize(rng, action):
    return rng.normal(100 * (rng.random(len(action)) < 0.01))


def skewed(rng, action):
    return rng.lognormal(0, 0.5 + action)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pays", "gain"), [(rare_loss, -0.5), (rare_prize, 0), (skewed, np.exp(9 / 8) - np.exp(1 / 8))]
)
def test_intervals_allow_for_heavy_tails(pays, gain):
    results = (
        bandit(10, 200, pays, seed).assess(0, [1], baseline=[0], rng=0) for seed in range(30)
    )
    assert np.mean([low <= gain <= high for low, high in (r.gain_interval for r in results)]) > 0.7


@pytest.mark.slow
def test_an_action_with_a_rare_large_loss_is_seldom_advised():
    assert np.mean([bandit(10, 200, rare_loss, seed).policy(0) for seed in range(20)]) <= 0.2


def test_where_every_row_ends_the_origin_of_rewards_changes_no_gain():
    plain, raised = (
        bandit(5, 30, lambda rng, action, at=at: rng.normal(at + action), 0).assess(0, rng=0)
        for at in (0, 10_000)
    )
    np.testing.assert_allclose(raised.gain_interval, plain.gain_interval, atol=1e-4)


@pytest.mark.parametrize("size", [500, 1e7])
def test_large_rewards_that_differ_by_task_tend_to_each_task_s_own(size):
    rng, logs = np.random.default_rng(0), {}
    means = np.concatenate([np.zeros((6, 7, 2)), size * rng.uniform(1, 2, (6, 1, 2))], axis=1)
    for task, table in enumerate(means):
        state, action = rng.integers(8, size=3000), rng.integers(2, size=3000)
        logs[task] = fe.Transitions(state, action, rng.normal(table[state, action]), 0 * state)
    learner = fe.BayesianMBELRL(8, 2).fit(logs)
    np.testing.assert_allclose([learner.model(n).rewards for n in logs], means, atol=0.3, rtol=1e-3)


def test_far_rewards_of_two_tasks_are_not_taken_for_one_lottery():
    rng, logs = np.random.default_rng(0), {}
    means = np.array([[5.0, 0], [2, 4]])
    for task, n_rows in enumerate([(996, 4), (22, 128)]):
        action = np.repeat([0, 1], n_rows)
        logs[task] = fe.Transitions(
            0 * action, action, rng.normal(means[task, action], 0.1), 0 * action
        )
    learner = fe.BayesianMBELRL(1, 2).fit(logs)
    np.testing.assert_allclose([learner.model(n).rewards[0] for n in logs], means, atol=0.2)
