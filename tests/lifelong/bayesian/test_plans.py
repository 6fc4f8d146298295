"""Cautious plans, the practice, and the report."""

import numpy as np
import pandas as pd
import pytest

import fastelrl as fe
from tests.lifelong.bayesian.worlds import logged, regret, unfitted
from tests.lifelong.logs import assert_same_model


def under_a_practice(family, lapse, n_rows=200, seed=0):
    rng = np.random.default_rng(seed)
    tasks = family(40, rng=rng)
    practice = fe.experiments.usual_practice(tasks, lapse)
    logs = {n: task.sample(n_rows, practice, horizon=50, rng=rng) for n, task in enumerate(tasks)}
    size = getattr(family, "state_shape", tasks[0].n_states)
    return (
        tasks,
        practice,
        fe.BayesianMBELRL(size, tasks[0].n_actions, initial=tasks[0].initial).fit(logs),
    )


@pytest.fixture(scope="module")
def bakeries():
    return under_a_practice(fe.domains.bakery, 0.05)


@pytest.mark.parametrize("family", [fe.domains.bakery, fe.domains.pumps, fe.domains.shops])
def test_plans_beat_the_rule_and_harm_few_tasks(family):
    tasks, practice, learner = under_a_practice(family, 0.05)
    ours, logged_, rule = 1 - np.transpose(
        [
            [
                fe.normalized_score(task, each)
                for each in (learner.policy(n), practice, practice.argmax(1))
            ]
            for n, task in enumerate(tasks)
        ]
    )
    assert ours.mean() < 0.6 * rule.mean()
    assert np.mean(ours > logged_ + 0.02) <= 0.05


def test_caution_pays_where_the_alternatives_have_few_rows():
    tasks, _, learner = under_a_practice(fe.domains.wards, 0.05)
    cautious, learner.confidence = regret(learner, tasks), None
    assert cautious < regret(learner, tasks) / 2


@pytest.mark.parametrize("settings", [{"confidence": None}, {"untried": "allow"}])
def test_without_caution_the_plan_is_the_model_s_optimum(settings):
    tasks, logs = logged(fe.domains.windy, 10, 50)
    learner = unfitted(tasks, **settings).fit(logs)
    for task, plan in learner.policies().items():
        np.testing.assert_array_equal(plan, fe.solve(learner.model(task), tol=None).policy)


@pytest.mark.parametrize("confidence", [0.2, 1, 95, "high", np.nan])
def test_a_bad_confidence_is_refused(confidence):
    with pytest.raises((ValueError, TypeError), match="confidence"):
        fe.EmpiricalBayes(2, 2, confidence=confidence)


def test_confidence_survives_fitting_and_saving(tmp_path):
    tasks, logs = logged(fe.domains.chain, 2, 20)
    unfitted(tasks, confidence=0.8).fit(logs).save(tmp_path / "learner")
    assert fe.load(tmp_path / "learner").confidence == 0.8


def test_the_practice_is_found_even_where_the_task_has_no_rows(bakeries):
    _, practice, learner = bakeries
    found, weights = learner.practice(0), learner.visits(None).sum(axis=1)
    np.testing.assert_allclose(found.sum(axis=1), 1)
    for states in (weights > 0, (weights > 20) & ~learner.visits(0).any(axis=1)):
        assert np.average(np.abs(found - practice).sum(axis=1), weights=weights * states) < 0.1


def test_a_task_s_own_practice_is_told_from_the_others():
    tasks = fe.domains.chain(20, rng=0)
    logs = {
        n: task.sample(300, [n == 0] * 5 * np.ones(5, int), rng=n) for n, task in enumerate(tasks)
    }
    learner = unfitted(tasks).fit(logs)
    assert learner.practice(0)[0, 1] > 0.95
    assert learner.practice(1)[0, 0] > 0.95


def test_a_log_with_no_alternatives_gains_nothing():
    _, practice, learner = under_a_practice(fe.domains.pumps, 0.0)
    result, visited = learner.assess(0, rng=0), learner.visits(None).any(axis=1)
    assert (result.gain, result.gain_interval, result.chance_better) == (0, (0, 0), 0.5)
    np.testing.assert_array_equal(learner.policy(0)[visited], practice.argmax(axis=1)[visited])


def test_neither_names_nor_order_change_anything():
    tasks, logs = logged(fe.domains.windy, 40, 60)
    renamed = {f"shop {7 * n % 41}": logs[n] for n in reversed(logs)}
    first, second = (unfitted(tasks).fit(each) for each in (logs, renamed))
    for n in logs:
        assert_same_model(first.model(n), second.model(f"shop {7 * n % 41}"))
        np.testing.assert_array_equal(first.policy(n), second.policy(f"shop {7 * n % 41}"))
    tables = (each.report().drop(columns="task").to_numpy() for each in (first, second))
    np.testing.assert_array_equal(next(tables), next(tables)[::-1])


def test_the_report_is_each_task_s_assessment(bakeries):
    (tasks, practice, learner), done = bakeries, []
    table, plans = learner.report(progress=done.append), learner.policies()
    values, gains = "practice_value value low high", "gain gain_low gain_high chance_better"
    assert list(table) == f"task rows {values} {gains} states_changed changes current_rows".split()
    assert (table["task"].tolist(), set(table["rows"]), sum(done)) == (learner.tasks, {200}, 40)
    result, line = learner.assess(3, rng=0), table.iloc[3]
    assert (line["value"], line["practice_value"], line["gain"]) == (
        result.value,
        result.baseline_value,
        result.gain,
    )
    advice = learner.policy_table().query("visits > 0 and action != usual_action")
    assert table["states_changed"].sum() == len(advice) > 0
    gains = [
        fe.evaluate(task, plans[n])[0] - fe.evaluate(task, practice)[0]
        for n, task in enumerate(tasks)
    ]
    assert ((table["gain_low"] <= gains) & (gains <= table["gain_high"])).mean() > 0.7
    assert np.mean(np.array(gains)[table["chance_better"] >= 0.9] > 0) > 0.9


def test_one_s_own_rewards_are_exact_and_need_none_in_the_log():
    rows = fe.Transitions(
        [0] * 40, [0, 1] * 20, None, [0] * 40, states=["s"], actions=["keep", "replace"]
    )
    learner = fe.BayesianMBELRL(1, 2, gamma=0.5).fit({"bus": rows})
    costs = pd.DataFrame({"replace": [-3], "keep": [-1]}, index=["s"])
    result = learner.assess("bus", baseline=[1], rewards=costs, rng=0)
    np.testing.assert_allclose([*result.interval, *result.gain_interval], [-2, -2, 4, 4])
    assert learner.report(rewards=costs)["gain"].item() == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(("horizon", "expected"), [(4, 0.9**2 / 0.1), (None, 1 / 0.1)])
def test_values_are_from_where_episodes_start_or_from_where_one_long_run_goes(horizon, expected):
    walk = fe.MDP(np.eye(3)[[1, 2, 2]][:, None], [[0], [0], [1]], 0.9, initial=[1, 0, 0])
    learner = fe.BayesianMBELRL(3, 1, gamma=0.9).fit({0: walk.sample(2000, horizon=horizon, rng=0)})
    assert learner.assess(0, rng=0).value == pytest.approx(expected, abs=0.05)


def test_a_large_model_is_assessed_as_a_small_one_is(bakeries, monkeypatch):
    small = bakeries[2].assess(0, rng=0)
    monkeypatch.setattr("fastelrl.lifelong.bayesian.chains.DENSE_STATES", 0)
    large = bakeries[2].assess(0, rng=0)
    np.testing.assert_allclose(
        [*large.interval, large.gain], [*small.interval, small.gain], rtol=1e-5
    )


def test_a_learner_without_rows_plans_and_has_nothing_to_assess():
    learner = fe.BayesianMBELRL(2, 2)
    assert learner.policy(None).tolist() == [0, 0]
    np.testing.assert_array_equal(learner.practice(None), 0.5)
    with pytest.raises(ValueError, match="no rows"):
        learner.assess(None)


def test_where_nothing_is_gained_nothing_is_changed():
    tasks, logs = fe.domains.queues(10, rng=0), {}
    for n, task in enumerate(tasks):
        rows = task.sample(300, np.tile([0.05, 0.9, 0.05], (10, 1)), horizon=50, rng=n)
        logs[n] = fe.Transitions(rows.state, rows.action, np.full(300, 3.0), rows.next_state)
    learner = unfitted(tasks).fit(logs)
    often = learner.visits(None).sum(axis=1) > 10
    assert all((plan[often] == 1).all() for plan in learner.policies().values())


def test_an_undiscounted_plan_does_not_wait_at_a_wall():
    moves = fe.domains.Grid.from_text("S..#.\n##.#.\n.....\n.###.\n...#.").moves
    goal, start = np.arange(25) == 22, np.eye(25)[0]
    maze = fe.MDP(np.eye(25)[moves], 1.0 * goal[moves], 1, initial=start, terminal=goal)
    learner = fe.BayesianMBELRL(25, 4, gamma=1).fit({n: maze.sample(1500, rng=n) for n in range(4)})
    for plan in learner.policies().values():
        assert fe.evaluate(maze, plan, horizon=25)[0] == 1
