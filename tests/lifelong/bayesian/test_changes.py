import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastelrl as fe
from fastelrl.lifelong.bayesian import changes
from fastelrl.lifelong.bayesian.stack import Stack
from tests.lifelong.bayesian.worlds import logged, repaid, unfitted
from tests.lifelong.logs import random_log

COLUMNS = "state", "action", "reward", "next_state", "terminated"


def in_batches(learner, task, *logs, size=20):
    for rows in logs:
        for first in range(0, len(rows), size):
            learner.partial_fit(task, rows[first : first + size])
    return learner


def end_to_end(*logs, time=None):
    columns = (np.concatenate([getattr(rows, name) for rows in logs]) for name in COLUMNS)
    return fe.Transitions(*columns, time=time)


@pytest.fixture(scope="module")
def fleet():
    tasks, logs = logged(fe.domains.windy, 20, 200, seed=1)
    before, after = (
        task.sample(n, horizon=50, rng=1) for task, n in zip(tasks[:2], (1400, 200), strict=True)
    )
    return (
        tasks,
        pickle.dumps(unfitted(tasks).fit({t: logs[t] for t in range(2, 20)})),
        before,
        after,
    )


def test_a_contrast_s_variance_is_that_over_all_orders_of_the_rows():
    rewards, found = np.array([0.0, 0.5, 1.0, 3.0, 10.0, -2.0]), []
    for later in map(list, itertools.combinations(range(6), 2)):
        parts = np.delete(rewards, later), rewards[later]
        logs = (fe.Transitions([0] * len(x), [0] * len(x), x, [0] * len(x)) for x in parts)
        cells = Stack.of([fe.count(rows, 1, 1).cells for rows in logs])
        contrast = changes._Contrasts(cells, cells.pair, cells.mean[None], np.ones((1, 1)))
        found.append((contrast.sums[0, 0], contrast.variances[0, 0]))
        gap = (rewards[later] - rewards.mean()).sum()
        assert contrast.sums[0, 0] == pytest.approx(gap / rewards.std(ddof=1))
    sums, variances = np.transpose(found)
    assert variances.mean() == pytest.approx((sums**2).mean())


def test_a_change_is_found_and_the_model_rests_on_the_rows_since(fleet):
    tasks, saved, before, after = fleet
    learner = in_batches(pickle.loads(saved), "x", before, after)
    assert learner.changes("x") == [1400]
    assert learner.tasks == [*range(2, 20), "x"]
    assert learner.visits("x").sum() == learner.counts("x").visits.sum() == 1600
    told = pickle.loads(saved).partial_fit("old", before).partial_fit("x", after)
    scores = [fe.normalized_score(tasks[1], each.policy("x")) for each in (learner, told)]
    assert scores[0] > scores[1] - 0.05
    report = learner.report().set_index("task")[["rows", "changes", "current_rows"]]
    assert report.loc[["x", 2]].to_numpy().tolist() == [[1600, 1, 200], [200, 0, 200]]


def test_a_timed_log_gives_the_models_of_a_learner_that_was_told(fleet):
    _, saved, before, after = fleet
    learner, shuffled = pickle.loads(saved), np.random.default_rng(0).permutation(1600)
    others = {task: learner.counts(task) for task in learner.tasks}
    learner.fit(others | {"x": end_to_end(before, after, time=np.arange(1600))[shuffled]})
    told = pickle.loads(saved).fit(others | {"old": before, "x": after})
    assert learner.changes("x") == [1400]
    for task in ("x", 5):  # the earlier rows teach the basis too
        np.testing.assert_allclose(learner.model(task).rewards, told.model(task).rewards, atol=1e-5)


def test_the_order_within_a_batch_counts_only_with_time(fleet):
    _, saved, before, after = fleet
    rows = end_to_end(before, after)
    assert pickle.loads(saved).partial_fit("x", rows).changes("x") == []
    table = pd.DataFrame({name: getattr(rows, name) for name in COLUMNS}).assign(week=range(1600))
    for read in (fe.read_log, fe.count_log):
        (log,) = read(table[::-1], columns={"task": None, "time": "week"}).tasks.values()
        learner = fe.BayesianMBELRL(25, 4).partial_fit("x", log)
        assert learner.changes("x") == [pytest.approx(1400, abs=20)]


@pytest.mark.parametrize("make", [fe.BayesianMBELRL, fe.EmpiricalBayes])
def test_a_lone_task_keeps_the_places_of_many_changes_in_bounded_memory(make):
    tasks, lengths = fe.domains.unrelated(12, rng=0), [2000, 300, 5000, *[400] * 9]
    logs = [task.sample(n, rng=0) for task, n in zip(tasks, lengths, strict=True)]
    learner = in_batches(make(10, 3), "x", *logs)
    np.testing.assert_allclose(learner.changes("x"), np.cumsum(lengths)[:-1], atol=20)
    assert len(learner._timelines["x"].past) <= 8
    assert abs(learner.model("x").rewards - tasks[-1].rewards).mean() < 0.2


def test_a_change_in_one_pair_of_an_exact_world_is_found():
    rng = np.random.default_rng(0)
    state, action = rng.integers(8, size=2300), rng.integers(2, size=2300)
    blocked = (np.arange(2300) >= 2000) & (state == 3) & (action == 1)
    rows = fe.Transitions(state, action, 0.1 * state, np.where(blocked, 3, (state + action) % 8))
    assert in_batches(fe.BayesianMBELRL(8, 2), "x", rows[:2000]).changes("x") == []
    learner = in_batches(fe.BayesianMBELRL(8, 2), "x", rows)
    assert learner.changes("x") == [pytest.approx(2000, abs=40)]
    assert learner.model("x").to_dense()[0][3, 1, 3] > 0.9


def test_rewards_that_differ_by_rounding_are_no_change():
    rows = fe.domains.shops(1, rng=0)[0].sample(2000, rng=0)
    rounded = repaid(rows, rows.reward.astype(np.float32))
    assert in_batches(fe.BayesianMBELRL(10, 4), "x", rows, rounded).changes("x") == []


def test_replacing_a_task_s_rows_forgets_its_changes(fleet):
    _, saved, before, after = fleet
    learner = in_batches(pickle.loads(saved), "x", before, after)
    assert learner.partial_fit("x", after, replace=True).changes("x") == []


def test_a_timeline_follows_new_states_and_actions(fleet):
    _, _, before, after = fleet
    labels = {"states": tuple(map(str, range(25))), "actions": tuple("abcd")}
    logs = (fe.Transitions(*(getattr(x, c) for c in COLUMNS), **labels) for x in (before, after))
    learner = in_batches(fe.BayesianMBELRL(25, 4), "x", *logs)
    found, expected = learner.changes("x"), learner._current_visits("x")
    learner.partial_fit("y", fe.Transitions([0], [0], [1.0], [0], states=["far"], actions=["e"]))
    assert learner.changes("x") == found == [pytest.approx(1400, abs=20)]
    np.testing.assert_array_equal(learner._current_visits("x")[:25, :4], expected)


@settings(max_examples=6)
@given(st.integers(0, 2**32), st.integers(0, 89), st.sampled_from([1, 7, 25]))
def test_saving_or_reading_at_any_time_changes_no_later_result(seed, stop, size):
    rng = np.random.default_rng(seed)
    logs = [random_log(rng, size, 3, 2) for _ in range(90)]
    logs = [repaid(rows, rows.reward + 5 * (n // 30)) for n, rows in enumerate(logs)]
    unbroken, broken = fe.BayesianMBELRL(3, 2), fe.BayesianMBELRL(3, 2)
    for n, rows in enumerate(logs):
        for learner in (unbroken, broken):
            learner.partial_fit(int(n % 10 == 0), rows)
        if n == stop:
            broken = pickle.loads(pickle.dumps(broken))
            broken.policies()
    assert broken.changes(0) == unbroken.changes(0)
    np.testing.assert_array_equal(broken.model(0).rewards, unbroken.model(0).rewards)


@pytest.mark.slow
@pytest.mark.parametrize("twist", ["none", "practice", "heavy tails", "rare prizes"])
def test_tasks_that_do_not_change_are_not_split(twist):
    rng, split = np.random.default_rng(3), []
    for family in (fe.domains.bakery, fe.domains.lines):
        tasks = family(30, rng=rng)
        learner = fe.BayesianMBELRL(family.state_shape, tasks[0].n_actions)
        practice = fe.experiments.usual_practice(tasks, 0.1)
        for number, task in enumerate(tasks):
            rows = end_to_end(
                task.sample(300, practice, horizon=50, rng=rng),
                task.sample(200, None if twist == "practice" else practice, horizon=50, rng=rng),
            )
            extra = {
                "heavy tails": rng.lognormal(0, 1.5, 500),
                "rare prizes": 100 * (rng.random(500) < 0.003),
            }.get(twist, 0)
            in_batches(learner, number, repaid(rows, rows.reward + rows.reward.std() * extra))
        split += [bool(learner.changes(task)) for task in learner.tasks]
    assert np.mean(split) < 0.02


@pytest.mark.slow
def test_passing_shocks_split_few_tasks():
    tasks, logs = logged(fe.domains.queues, 30, 600)
    learner, rng = unfitted(tasks), np.random.default_rng(0)
    for task, rows in logs.items():
        weather = 0.3 * rows.reward.std() * rng.standard_normal(24).repeat(25)
        in_batches(learner, task, repaid(rows, rows.reward + weather))
    assert sum(bool(learner.changes(task)) for task in logs) <= 4


@pytest.mark.slow
def test_a_drifting_task_fares_better_than_with_all_its_rows_as_one():
    family, rng = fe.domains.pumps, np.random.default_rng(0)
    logs = logged(family, 20, 200)[1]
    learner, lasts = fe.BayesianMBELRL(family.state_shape, 5).fit(logs), {}
    for task in "abcde":
        for lasts[task] in fe.domains.drifting(family, 20, rng=rng):
            learner.partial_fit(task, lasts[task].sample(100, rng=rng))
    pooled = fe.BayesianMBELRL(family.state_shape, 5).fit(
        {t: learner.counts(t) for t in learner.tasks}
    )
    ours, theirs = (
        np.mean([1 - fe.normalized_score(last, each.policy(task)) for task, last in lasts.items()])
        for each in (learner, pooled)
    )
    assert ours < theirs / 2
