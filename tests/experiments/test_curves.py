from functools import partial

import joblib
import numpy as np
import pytest

import fastelrl as fe
from fastelrl.experiments import Curves, compare, reproduce_mbelrl

LEARNERS = [
    fe.IndependentMLE,
    partial(fe.MBELRL, transition_rank=2, reward_rank=2),
    fe.BayesianMBELRL,
]
run = partial(compare, LEARNERS, fe.domains.random_mdp, (10, 40), n_tasks=5, repeats=4, rng=3)


def two_armed(n_tasks, *, rng, gamma=0.5):
    """One state, in which only the first action pays."""
    return [fe.MDP(np.ones((1, 2, 1)), [[1.0, 0.0]], gamma)] * n_tasks


class Believer:
    """A learner of someone's own, which holds to the rewards that it is given."""

    def __init__(self, rewards, n_states, n_actions, *, gamma, initial, available):
        self.belief = fe.MDP(np.ones((1, 2, 1)), [rewards], gamma)

    def fit(self, tasks):
        pass

    def model(self, task):
        return self.belief


def test_scores_of_right_wrong_and_undecided_learners():
    beliefs = {"right": [1, 0], "wrong": [0, 1], "undecided": [1, 1]}
    learners = {name: partial(Believer, rewards) for name, rewards in beliefs.items()}
    curves = compare(learners, two_armed, 5, n_tasks=25, repeats=16, rng=0)
    np.testing.assert_allclose(curves.mean[:2, 0], [1, -1], atol=1e-5)
    assert curves.mean[2, 0] == pytest.approx(0, abs=0.15)
    assert curves.standard_error[2, 0] == pytest.approx(1 / 20, rel=0.5)


def test_errors_leads_and_tables():
    curves = Curves(("a", "b"), (10,), np.array([[[1.0, 3.0]], [[0.0, 2.0]]]))
    assert curves.table().to_numpy().tolist() == [["a", 10, 2, 1], ["b", 10, 1, 1]]
    assert curves.lead("a", over="b") == ([1], [0])
    assert "2.000 (1.000)" in str(curves)
    assert np.isnan(run(repeats=1).standard_error).all()


def test_a_learner_scores_the_same_whoever_it_is_compared_with():
    alone = compare([fe.BayesianMBELRL], *run.args[1:], **run.keywords)
    assert run().learners == ("IndependentMLE", "MBELRL", "BayesianMBELRL")
    np.testing.assert_array_equal(alone.scores[0], run().scores[2])
    assert not np.array_equal(run().scores, run(rng=4).scores)


def test_two_processes_give_the_serial_numbers():
    np.testing.assert_array_equal(run(n_jobs=2).scores, run().scores)


def test_dask_gives_the_serial_numbers():
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    scheduler = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with (
        LocalCluster(2, threads_per_worker=1, scheduler_kwargs=scheduler, **local) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        scores = run().scores
        executed = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(executed.values()) > 0
    np.testing.assert_array_equal(scores, run().scores)


def test_mbelrl_leads_independent_learning_on_chain():
    results = reproduce_mbelrl(repeats=8, rng=0)
    lead, _ = results["Chain"].lead("MB-ELRL", over="Independent MLE")
    assert lead[results["Chain"].rows.index(50)] > 0.25
    assert (lead > -1e-9).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], two_armed), "at least one learner"),
        (([fe.PooledMLE, fe.PooledMLE], two_armed), "same name"),
        (([fe.PooledMLE(1, 2)], two_armed), "must be classes"),
        (([fe.PooledMLE], two_armed(2, rng=0)), "family must be a function"),
        (([fe.PooledMLE], two_armed, []), "rows"),
        (([fe.PooledMLE], two_armed, [0]), "rows"),
        (([fe.PooledMLE], lambda n, rng: two_armed(1, rng=0) + fe.domains.chain(1)), "same states"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        compare(*arguments)


class Contrary(Believer):
    """Its policy is the action that the task's log took least, whatever its model says."""

    def fit(self, tasks):
        self.logs = tasks

    def policy(self, task):
        return [np.bincount(self.logs[task].action, minlength=2).argmin()]


def test_policy_is_scored_and_harm_is_against_the_logged_practice():
    learners = {"right": partial(Believer, [1, 0]), "contrary": partial(Contrary, [1, 0])}
    curves = compare(learners, two_armed, 200, n_tasks=3, repeats=2, lapse=0.2, rng=0)
    np.testing.assert_allclose(curves.mean[:, 0], [1, -1], atol=1e-5)
    np.testing.assert_array_equal(curves.harmed, [[[0, 0]], [[1, 1]]])
    np.testing.assert_allclose(curves.rule, [1, 1])
    assert curves.table()["harmed"].tolist() == [0, 1]
    assert str(curves).splitlines()[-1].split() == ["Harmed", "by", "contrary", "100.0%"]


@pytest.mark.parametrize(("share", "harmed"), [(0.895, 0), (0.885, 1)])
def test_harm_starts_two_hundredths_under_the_practice(share, harmed):
    class Mixer(Believer):
        def policy(self, task):
            return [[share, 1 - share]]

    # Taking the first action with chance p scores 2p - 1, and the practice has p = 0.9.
    curves = compare([partial(Mixer, [1, 0])], two_armed, 5, n_tasks=1, repeats=1, lapse=0.2)
    assert (curves.mean.item(), curves.harmed.item()) == (pytest.approx(2 * share - 1), harmed)


def test_local_practices_suit_their_tasks_better():
    def rule(local):
        options = {"n_tasks": 12, "repeats": 2, "lapse": 0.1, "local": local, "rng": 0}
        return compare([fe.PooledMLE], fe.domains.unrelated, 5, **options).rule.mean()

    assert rule(True) > rule(False) + 0.1
    with pytest.raises(ValueError, match="need lapse"):
        compare([fe.PooledMLE], two_armed, local=True)


def test_a_learners_ties_do_not_favour_the_first_action():
    def late_payoff(n_tasks, *, rng):
        """One row never shows the second state, in which only the first action pays."""
        transitions = np.broadcast_to([0.0, 1.0], (2, 2, 2))
        return [fe.MDP(transitions, [[0, 0], [1, 0]], 0.5, initial=[1, 0])] * n_tasks

    curves = compare([fe.IndependentMLE], late_payoff, 1, n_tasks=100, repeats=4, rng=0)
    assert curves.mean.item() == pytest.approx(0, abs=0.15)


@pytest.mark.parametrize(
    ("family", "size"),
    [(fe.domains.lines, (7, 7)), (partial(fe.domains.lines), (7, 7)), (fe.domains.shops, 10)],
)
def test_learners_are_given_the_familys_shape(family, size):
    given = []

    def make(n_states, n_actions, **settings):
        given.append(n_states)
        return fe.PooledMLE(int(np.prod(n_states)), n_actions, **settings)

    compare([make], family, 5, n_tasks=2, repeats=1)
    assert given == [size]


def test_a_shape_of_the_wrong_size_is_refused():
    family = partial(two_armed)
    family.state_shape = (2, 3)
    with pytest.raises(ValueError, match=r"state_shape is \(2, 3\), but a task has 1"):
        compare([fe.PooledMLE], family)


@pytest.mark.parametrize("odd", [{"gamma": 0.9}, {"available": [[True, False]]}])
def test_tasks_that_one_learner_cannot_hold_are_refused(odd):
    other = fe.MDP(np.ones((1, 2, 1)), [[1.0, 0.0]], **{"gamma": 0.5} | odd)
    with pytest.raises(ValueError, match=f"tasks 0 and 1 differ in {next(iter(odd))}"):
        compare([fe.PooledMLE], lambda n, rng: [*two_armed(1, rng=rng), other])
