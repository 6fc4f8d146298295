"""What the learners find out, and that sharing does no harm."""

from functools import partial

import numpy as np
import pytest

import fastelrl as fe
from tests.lifelong.bayesian.worlds import (
    deterministic,
    episodic,
    goals,
    identical,
    logged,
    regret,
    repaid,
    streamed,
    unfitted,
)
from tests.lifelong.logs import random_log

LEARNERS = [fe.IndependentMLE, fe.PooledMLE, fe.EmpiricalBayes, fe.BayesianMBELRL]


def of_many_scales(n_tasks, rng):
    tasks = fe.domains.unrelated(n_tasks, rng=rng)
    return [
        fe.MDP(task.to_dense()[0], scale * task.rewards, 0.95, reward_noise=scale / 2)
        for task, scale in zip(tasks, np.geomspace(0.01, 100, n_tasks), strict=True)
    ]


def best_baseline_and_ours(family, rows, n_tasks=30, repeats=4):
    curves = fe.experiments.compare(LEARNERS, family, rows, n_tasks=n_tasks, repeats=repeats, rng=7)
    return 1 - curves.mean[:-1].max(axis=0), 1 - curves.mean[-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "family", [fe.domains.windy, fe.domains.clustered, deterministic, episodic]
)
def test_related_tasks_halve_the_regret(family):
    best, ours = best_baseline_and_ours(family, (100,))
    assert best > 0.02
    assert ours < best / 2


@pytest.mark.slow
@pytest.mark.parametrize("family", [fe.domains.queues, fe.domains.machines, fe.domains.shops])
def test_fifty_rows_a_task_halve_the_regret_of_pooling_and_of_learning_alone(family):
    learners = [fe.IndependentMLE, fe.PooledMLE, fe.BayesianMBELRL]
    *others, ours = 1 - fe.experiments.compare(learners, family, 50, repeats=8, rng=7).mean[:, 0]
    assert min(others) > 0.04
    assert ours < min(others) / 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "n_tasks"),
    [
        (fe.domains.unrelated, 30),
        (fe.domains.unrelated, 2),
        (fe.domains.chain, 30),
        (fe.domains.shops, 30),
        (identical, 30),
        (of_many_scales, 30),
    ],
)
def test_sharing_does_no_harm(family, n_tasks):
    best, ours = best_baseline_and_ours(family, (100, 1000), n_tasks, repeats=30 // n_tasks + 2)
    assert (ours < best + 0.02).all()


@pytest.mark.parametrize(
    ("family", "ranks"),
    [
        (identical, [0]),
        (fe.domains.unrelated, [0]),
        (partial(fe.domains.clustered, n_clusters=3), [2]),
        (fe.domains.windy, [6, 7]),  # a departure may stand in for the weakest
    ],
)
def test_the_rank_is_found(family, ranks):
    tasks, logs = logged(family, 40, 2000)
    assert unfitted(tasks).fit(logs).rank in ranks


def test_the_bases_times_the_codes_are_near_the_truth():
    tasks, logs = logged(fe.domains.windy, 40, 3000)
    learner = unfitted(tasks).fit(logs)
    codes, (transitions, rewards) = learner.codes(5), tasks[5].to_dense()
    # The bases are a linearisation, so they lie a little further off than the model does.
    assert np.abs(learner.transition_basis @ codes.transition - transitions.ravel()).mean() < 0.008
    assert np.abs(learner.reward_basis @ codes.reward - rewards.ravel()).mean() < 0.1
    totals = learner.transition_basis.reshape(100, 25, -1).sum(axis=1)
    np.testing.assert_allclose(totals - np.eye(1, 1 + learner.rank), 0, atol=1e-8)
    assert learner.codes(None).reward[0] == 1


@pytest.mark.parametrize("make", [fe.EmpiricalBayes, fe.BayesianMBELRL])
def test_a_task_like_no_other_tends_to_its_own_frequencies(make):
    tasks, logs = logged(identical, 100, 2000)
    learner = unfitted(tasks, make).fit(logs)
    stranger = fe.domains.unrelated(1, rng=9)[0].sample(15_000, rng=0)
    alone = unfitted(tasks, fe.IndependentMLE).partial_fit("odd", stranger).model("odd")
    often = learner.partial_fit("odd", stranger).visits("odd") > 200
    for ours, own in zip(learner.model("odd").to_dense(), alone.to_dense(), strict=True):
        np.testing.assert_allclose(ours[often], own[often], atol=0.06)


def test_a_new_task_starts_from_the_mean_of_tasks_and_not_of_rows():
    def heads(share, n_rows):
        ends = np.arange(n_rows) < share * n_rows
        return fe.Transitions([0] * n_rows, [0] * n_rows, 10.0 * ends, ends)

    logs = {task: heads(0.1 + 0.02 * task, 100) for task in range(10)} | {"big": heads(0.9, 10**5)}
    transitions, rewards = fe.EmpiricalBayes(2, 1).fit(logs).model(None).to_dense()
    assert transitions[0, 0, 1] == pytest.approx(
        0.225, abs=0.04
    )  # 0.19 without the big one, 0.255 with
    assert rewards[0, 0] == pytest.approx(10 * transitions[0, 0, 1], abs=0.02)


def test_outcomes_not_yet_reached_get_their_share_where_rows_are_diffuse():
    rng = np.random.default_rng(0)
    logs = {task: random_log(rng, 500, 100, 2) for task in range(20)}
    score = fe.BayesianMBELRL(100, 2).fit(logs).score(0, random_log(rng, 2000, 100, 2))
    assert score > np.log(1 / 100) - 0.1


def test_other_tasks_many_outcomes_do_not_blur_a_task_s_sure_ones():
    rng = np.random.default_rng(0)
    moves, states = rng.integers(100, size=(30, 100)), np.tile(np.arange(100), 2)
    logs = {n: fe.Transitions(states, 0 * states, 0 * states, moves[n, states]) for n in range(30)}
    transitions, _ = fe.BayesianMBELRL(100, 1).fit(logs).model(0).to_dense()
    assert transitions[np.arange(100), 0, moves[0]].min() > 0.95


def test_rewards_follow_the_next_state_only_where_the_data_say_so():
    tasks, logs = logged(fe.domains.chain, 30, 200)
    transitions, rewards = unfitted(tasks).fit(logs).model(0).to_dense()
    np.testing.assert_allclose(rewards[:4], 2 * transitions[:4, :, 0], atol=0.01)
    tasks, logs = logged(deterministic, 30, 400)
    np.testing.assert_allclose(
        unfitted(tasks).fit(logs).model(0).rewards[0], tasks[0].rewards[0], atol=0.01
    )


@pytest.mark.parametrize("make", [fe.EmpiricalBayes, fe.BayesianMBELRL])
@pytest.mark.parametrize(("scale", "shift"), [(1e6, 0), (1e-6, 0), (1, 1e6), (1e90, 0)])
@pytest.mark.parametrize(
    "family", [fe.domains.windy, fe.domains.chain, fe.domains.shops, deterministic, of_many_scales]
)
def test_the_unit_of_reward_changes_no_policy(make, family, scale, shift):
    tasks, logs = logged(family, 20, 150)
    changed = {task: repaid(rows, scale * rows.reward + shift) for task, rows in logs.items()}
    plans = [list(unfitted(tasks, make).fit(each).policies().values()) for each in (logs, changed)]
    np.testing.assert_array_equal(*plans)


def renumbered(logs, new, **labels):
    return {
        task: fe.Transitions(
            new[rows.state], rows.action, rows.reward, new[rows.next_state], **labels
        )
        for task, rows in logs.items()
    }


@pytest.mark.slow
def test_columns_that_mean_nothing_cost_nothing():
    tasks, logs = logged(fe.domains.clustered, 30, 100)
    shaped = fe.BayesianMBELRL((3, 4), 3, initial=tasks[0].initial).fit(logs)
    assert regret(shaped, tasks) < regret(unfitted(tasks).fit(logs), tasks) + 0.02


@pytest.mark.slow
def test_columns_cut_the_regret():
    tasks, logs = logged(fe.domains.pumps, 30, 100)
    shaped = fe.BayesianMBELRL((3, 3, 3, 3), 5, initial=tasks[0].initial).fit(logs)
    assert regret(shaped, tasks) < min(0.03, regret(unfitted(tasks).fit(logs), tasks) / 2)


@pytest.mark.slow
def test_tuple_labels_do_as_well_as_a_shape_though_some_states_are_never_met():
    _, logs = logged(fe.domains.pumps, 20, 30)
    met = np.unique([[rows.state, rows.next_state] for rows in logs.values()])
    assert len(met) < 81
    labels = list(zip(*np.array(np.unravel_index(met, (3, 3, 3, 3))).tolist(), strict=True))
    labelled = fe.BayesianMBELRL(len(met), 5).fit(
        renumbered(logs, met.searchsorted(np.arange(81)), states=labels)
    )
    shaped = fe.BayesianMBELRL((3, 3, 3, 3), 5).fit(logs)
    values = [
        [each.assess(task, rng=0).baseline_value for task in logs] for each in (labelled, shaped)
    ]
    np.testing.assert_allclose(*values, atol=0.05 * np.ptp(values))


def test_labelled_states_are_neighbours_by_name_and_not_by_code(tmp_path):
    _, logs = logged(fe.domains.queues, 20, 100)
    new = np.random.default_rng(0).permutation(10)
    names = [f"length {5 * length}" for length in np.argsort(new)]
    plain, shuffled, named = (
        fe.BayesianMBELRL(10, 3).fit(each)
        for each in (logs, renumbered(logs, new), renumbered(logs, new, states=names))
    )
    named.save(tmp_path / "named")
    expected = plain.model(0).to_dense()[0]
    for learner, alike in ((named, True), (fe.load(tmp_path / "named"), True), (shuffled, False)):
        transitions = learner.model(0).to_dense()[0][new][:, :, new]
        assert np.allclose(transitions, expected, atol=2e-3) == alike


def chance_of_5_to_6(rows_at_5, slip, task="a"):
    """The other states each have forty rows, which step up but for `slip`. Action 1 steps down."""
    state = np.delete(np.arange(10), 5).repeat(40)
    onward = np.minimum(state + (np.arange(360) % 40 >= 40 * slip), 9)
    columns = [state, state + 1], [0 * state, 0 * state + 1], [onward, state]
    state, action, onward = (np.concatenate(column)[:680] for column in columns)
    usual = fe.Transitions(state, action, 0 * state, onward)
    n = len(rows_at_5)
    last = fe.Transitions([5] * n + [6], [0] * n + [1], [0] * (n + 1), [*rows_at_5, 5])
    learner = fe.BayesianMBELRL(10, 2).fit(dict.fromkeys("abc", usual) | {"d": last})
    return learner.model(task).to_dense()[0][5, 0, 6]


def test_one_row_that_stays_is_no_trap_where_the_neighbours_often_stay():
    assert chance_of_5_to_6([5], slip=0.5) == pytest.approx(0.5, abs=0.1)


def test_many_rows_that_stay_are_a_wall():
    assert chance_of_5_to_6([5] * 60, slip=0.5, task="d") < 0.1


@pytest.mark.parametrize(
    "family", [fe.domains.machines, goals, fe.domains.queues, fe.domains.shops]
)
def test_rewards_are_found_whatever_they_depend_on(family):
    tasks, logs = logged(family, 30, 200)
    learner = unfitted(tasks).fit(logs)
    errors = [
        np.abs(learner.model(n).rewards - task.rewards)[:4].mean() for n, task in enumerate(tasks)
    ]
    assert np.mean(errors) < 0.3 * np.std([task.rewards[:4] for task in tasks])


def test_a_task_paid_by_pair_among_tasks_paid_by_arrival_tends_to_its_own_means():
    tasks, logs = logged(goals, 100, 50)
    rows = tasks[0].sample(50_000, rng=0)
    learner = unfitted(tasks).fit(logs).partial_fit("odd", repaid(rows, rows.action % 2))
    np.testing.assert_allclose(learner.model("odd").rewards, np.tile([0, 1], (9, 2)), atol=0.02)


def test_a_task_s_own_costs_show_before_the_next_refit():
    tasks, logs = logged(goals, 100, 500)
    rows = tasks[0].sample(3000, rng=0)
    learner = unfitted(tasks).fit(logs)
    checkpoint = learner._settled
    learner.partial_fit("odd", repaid(rows, rows.reward - 0.2 * (rows.action == 3)))
    assert learner._settled is checkpoint
    gaps = (learner.model("odd").rewards - learner.model(0).rewards).mean(axis=0)
    np.testing.assert_allclose(gaps, [0, 0, 0, -0.2], atol=0.03)


def test_hardly_any_chance_leaks_across_a_grid_s_edge():
    tasks, logs = logged(partial(fe.domains.windy, side=7), 30, 100)
    learner, possible = unfitted(tasks).fit(logs), tasks[0].to_dense()[0].any(axis=1, keepdims=True)
    leaks = (learner.model(0).to_dense()[0] * ~possible).sum(axis=2)
    assert np.average(leaks, weights=learner.visits(None)) < 0.002


def test_one_task_s_rare_prize_is_no_other_task_s_penalty():
    tasks, logs = logged(fe.domains.clustered, 30, 200)
    paid = {task: repaid(rows, (task == 0) * (np.arange(200) == 9)) for task, rows in logs.items()}
    learner = unfitted(tasks).fit(paid)
    assert min(learner.model(task).rewards.min() for task in logs) > -1e-9


@pytest.mark.slow
def test_a_stream_sorted_by_cluster_does_as_well_as_a_batch():
    tasks, logs = logged(fe.domains.clustered, 280, 100)
    in_order = dict(sorted(logs.items(), key=lambda item: tasks[item[0]].rewards[0, 0]))
    batch = regret(unfitted(tasks).fit(logs), tasks)
    assert regret(streamed(unfitted(tasks), in_order), tasks) < 1.15 * batch


@pytest.mark.parametrize("make", [fe.BayesianMBELRL, fe.EmpiricalBayes])
def test_a_plan_walks_to_a_far_goal_and_a_jump_is_still_scored(make):
    left, stay, right = (np.eye(200)[np.clip(np.arange(200) + step, 0, 199)] for step in (-1, 0, 1))
    transitions = 0.8 * np.stack([left, right], axis=1) + 0.2 * stay[:, None]
    corridor = fe.MDP(transitions, np.outer(np.arange(200) == 199, [1, 1]), 0.95)
    logs = {task: corridor.sample(10_000, horizon=5, rng=task) for task in range(4)}
    learner = make(200, 2, initial=stay[0]).fit(logs)
    assert learner.model(0).to_dense()[0][0, :, 2:].max() == 0
    assert learner.policy(0)[:-1].all()
    assert learner.score(0, fe.Transitions([0], [0], [0], [100])) > -17
    assert abs(learner.assess(0, rng=0, n_draws=20).value) < 1e-3


def test_shuffled_states_under_a_shape_are_learned_as_one_column():
    _, logs = logged(fe.domains.bakery, 10, 100)
    shuffled = renumbered(logs, np.random.default_rng(0).permutation(48))
    flat, shaped = (fe.BayesianMBELRL(size, 5).fit(shuffled).model(0) for size in (48, (12, 4)))
    np.testing.assert_array_equal(flat.to_dense()[0], shaped.to_dense()[0])
