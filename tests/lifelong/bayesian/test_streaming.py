"""When the basis is refitted, and what that must not change."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastelrl as fe
from fastelrl.lifelong.bayesian import snapshot
from tests.lifelong.bayesian.worlds import logged, repaid, streamed, unfitted
from tests.lifelong.logs import assert_same_model, random_log


@pytest.fixture
def fitted_sizes(monkeypatch):
    """The number of tasks in each fit."""
    sizes, make_basis = [], snapshot.Basis

    def counting(tasks, **arguments):
        sizes.append(len(tasks))
        return make_basis(tasks, **arguments)

    monkeypatch.setattr(snapshot, "Basis", counting)
    return sizes


def test_thirty_tasks_give_the_batch_fit_in_any_order(fitted_sizes):
    tasks, logs = logged(fe.domains.windy, 30, 100)
    batch, backwards = (
        unfitted(tasks).fit(logs),
        streamed(unfitted(tasks), dict(reversed(logs.items()))),
    )
    for task in (0, 29, None):
        assert_same_model(batch.model(task), backwards.model(task))
    assert fitted_sizes == [30, 30]


def test_the_work_of_refitting_is_a_constant_for_each_task(fitted_sizes):
    tasks, logs = logged(fe.domains.chain, 50, 20)
    learner = unfitted(tasks)
    for task in range(2000):
        learner.partial_fit(task, logs[task % 50]).model(task)
    assert max(fitted_sizes) >= 1000
    assert sum(fitted_sizes) < 5 * 2000


@pytest.mark.slow
def test_a_task_revisited_for_ever_keeps_the_learner_small(fitted_sizes):
    rows, learner = random_log(np.random.default_rng(0), 40, 3, 2), fe.BayesianMBELRL(3, 2)
    sizes = []
    for visit in range(100_000):
        learner.partial_fit("same", rows)
        if visit % 1001 == 1000:
            learner.model("same")
            sizes.append(len(pickle.dumps(learner)))
    assert len(fitted_sizes) < 70
    assert np.mean(sizes[50:]) < 1.2 * np.mean(sizes[:10]) < 100_000
    assert learner.changes("same") == []
    own = fe.IndependentMLE(3, 2).partial_fit("same", rows).model("same")
    assert_same_model(learner.model("same"), own, atol=1e-4)


def test_replaced_rows_leave_no_trace():
    tasks, logs = logged(fe.domains.clustered, 80, 100)
    learner = unfitted(tasks).fit(logs | {3: repaid(logs[4], logs[4].reward + 1)})
    learner.partial_fit(3, logs[3], replace=True)
    assert_same_model(learner.model(5), unfitted(tasks).fit(logs).model(5))


def test_a_first_prize_is_believed_at_once():
    nothing = fe.Transitions([0, 1] * 500, [0] * 1000, [0] * 1000, [1, 0] * 500)
    learner = fe.BayesianMBELRL(2, 2).fit(dict.fromkeys(range(100), nothing))
    learner.partial_fit(0, fe.Transitions([1], [1], [5], [0]))
    learner.confidence = None
    assert learner.policy(0)[1] == learner.policy(1)[1] == 1


def test_a_saved_learner_between_refits_carries_on_bit_for_bit(tmp_path):
    tasks, logs = logged(fe.domains.clustered, 130, 60)
    unbroken = streamed(unfitted(tasks), {task: logs[task] for task in range(120)})
    unbroken.partial_fit(7, logs[7][:9]).save(tmp_path / "learner")
    loaded = fe.load(tmp_path / "learner")
    for task in (7, 8, None):
        assert_same_model(loaded.model(task), unbroken.model(task))
    for learner in (unbroken, loaded):
        streamed(learner, {task: logs[task] for task in range(120, 130)})
    for task in (7, 129):
        assert_same_model(loaded.sample_model(task, 0), unbroken.sample_model(task, 0))


def test_a_fit_that_is_interrupted_is_done_at_the_next_read(monkeypatch):
    tasks, logs = logged(fe.domains.clustered, 10, 100)
    learner = unfitted(tasks).fit(logs)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("fastelrl.lifelong.bayesian.fitting.newton_step", interrupt)
        with pytest.raises(KeyboardInterrupt):
            learner.policy(0)
    assert_same_model(learner.model(0), unfitted(tasks).fit(logs).model(0))


def test_many_pairs_stay_sparse():
    rng = np.random.default_rng(0)
    logs = {task: random_log(rng, 20_000, 3000, 2, reach=3) for task in range(4)}
    model = fe.BayesianMBELRL(3000, 2).fit(logs).model(0)
    assert len(model.dynamics.data) < 4 * 6000


def test_memory_follows_the_rows_and_not_the_product_of_the_columns():
    rng, shape = np.random.default_rng(0), (4,) * 9
    levels = rng.integers(4, size=(9, 500))
    onward = (levels + (rng.random(levels.shape) < 0.2)).clip(0, 3)
    state, next_state = (np.ravel_multi_index(each, shape) for each in (levels, onward))
    rows = fe.Transitions(state, rng.integers(2, size=500), levels[0], next_state)
    model = fe.BayesianMBELRL(shape, 2).fit({0: rows}).model(0)
    assert len(model.dynamics.data) < 200 * len(rows)
    np.testing.assert_allclose(model.rewards[state, rows.action], levels[0], atol=0.05)


@pytest.mark.parametrize(
    ("max_rank", "error"), [(-1, ValueError), (65, ValueError), ("8", TypeError)]
)
def test_a_bad_max_rank_is_refused(max_rank, error):
    with pytest.raises(error, match="max_rank"):
        fe.BayesianMBELRL(2, 2, max_rank=max_rank)


@given(
    seed=st.integers(0, 2**32),
    shape=st.sampled_from([4, (2, 2), (1, 4)]),
    sizes=st.lists(st.sampled_from([0, 1, 3, 40, 2000]), min_size=1, max_size=12),
    kind=st.sampled_from(["flat", "rare", "by outcome", "by task", "noisy"]),
    unit=st.sampled_from([1, 1e-200, 1e-90, 1e90]),
    reach=st.integers(1, 4),
    ending=st.sampled_from([0, 0.2, 1]),
)
def test_any_log_gives_sound_models(seed, shape, sizes, kind, unit, reach, ending):
    rng, learner = np.random.default_rng(seed), fe.BayesianMBELRL(shape, 2, max_rank=64)
    for task, n_rows in enumerate(sizes):
        rows = random_log(rng, n_rows, 4, 2, reach=reach, ending=ending)
        rewards = {
            "flat": np.full(n_rows, 0.1),
            "rare": 1e6 * (rng.random(n_rows) < 0.02),
            "by outcome": rows.next_state * (1.0 + task),
            "by task": np.full(n_rows, task % 3),
            "noisy": rows.reward * 10.0**task / 1e12,
        }
        learner.partial_fit(task, repaid(rows, unit * rewards[kind]))
    for model in (learner.model(0), learner.model(None), learner.sample_model(0, rng)):
        transitions, rewards = model.to_dense()
        assert np.isfinite(rewards).all()
        np.testing.assert_allclose(transitions.sum(axis=2) + model.ending, 1)
    if any(sizes):
        assert np.isfinite(learner.report().drop(columns="task").to_numpy()).all()
