import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastelrl as fe
from tests import oracles
from tests.lifelong.logs import assert_same_model, random_log


def assert_follows_algorithm_1(stream, n_states, n_actions, *, episodic=False, **settings):
    ours = fe.MBELRL(n_states, n_actions, **settings)
    literal = oracles.Algorithm1(n_states, n_actions, episodic=episodic, **settings)
    for task, rows, *replace in stream:
        ours.partial_fit(task, rows, replace=any(replace))
        literal.partial_fit(task, rows, any(replace))
    for task in ours.tasks:
        for found, expected in zip(
            ours.estimate(task).to_dense(), literal.model(task), strict=True
        ):
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)
    return ours, literal


def streams(rng):
    def log(n_rows=60, **options):
        return random_log(rng, n_rows, 6, 2, **options)

    return {
        "new tasks": [(task, log()) for task in range(10)],
        "revisits": [(int(rng.integers(5)), log()) for _ in range(20)],
        "two in turn": [(step % 2, log(20)) for step in range(16)],
        "unvisited pairs": [(task, log(12, visit=4)) for task in range(8)],
        "late successors": [(step % 7, log(reach=1 + step // 2)) for step in range(12)],
        "fewer tasks than the rank": [("a", log()), ("b", log())],
        "replaced rows": [(step % 3, log(reach=2), step > 5) for step in range(10)],
        "empty batches": [(0, log(0)), (1, log()), (2, log(1)), (1, log(0)), (0, log())],
    }


@pytest.mark.parametrize("name", streams(np.random.default_rng(0)))
@pytest.mark.parametrize("seed", range(3))
def test_models_equal_algorithm_1(name, seed):
    stream = streams(np.random.default_rng(seed))[name]
    assert_follows_algorithm_1(stream, 6, 2, transition_rank=4, reward_rank=3)


def test_bases_and_codes_equal_algorithm_1_with_given_penalties():
    stream = streams(np.random.default_rng(3))["late successors"][:7]
    ours, literal = assert_follows_algorithm_1(
        stream,
        6,
        2,
        transition_rank=3,
        reward_rank=2,
        sparsity=(1e-2, 1e-3),
        basis_penalty=(1e-3, 1e-2),
        prior_count=2.0,
    )
    np.testing.assert_allclose(ours.transition_basis, literal.transitions.L, atol=1e-8)
    np.testing.assert_allclose(ours.reward_basis, literal.rewards.L, atol=1e-8)
    np.testing.assert_allclose(ours.codes(2).transition, literal.transitions.tasks[2][0], atol=1e-8)
    np.testing.assert_allclose(ours.codes(2).reward, literal.rewards.tasks[2][0], atol=1e-8)


def test_ending_is_learned_like_any_other_outcome():
    rng = np.random.default_rng(0)
    stream = [(step % 4, random_log(rng, 40, 5, 2, reach=2, ending=0.2)) for step in range(9)]
    ours, literal = assert_follows_algorithm_1(
        stream, 5, 2, episodic=True, transition_rank=3, reward_rank=2
    )
    np.testing.assert_allclose(ours.model(0).ending, 1 - literal.model(0)[0].sum(axis=2), atol=1e-6)
    np.testing.assert_allclose(ours.transition_basis, literal.transitions.L, atol=1e-6)


def test_blocks_large_enough_for_lapack_equal_algorithm_1():
    rng = np.random.default_rng(0)
    stream = [(task, random_log(rng, 300, 52, 1, visit=1)) for task in range(5)]
    ours = fe.MBELRL(52, 1, transition_rank=4, reward_rank=1)
    literal = oracles.KroneckerELLA(52, 4, None, 1e-4 / 52)
    for task, rows in stream:
        ours.partial_fit(task, rows)
        counts = np.bincount(rows.next_state, minlength=52)[None]
        theta, blocks = oracles.single_task_terms(counts, np.zeros(1))[0]
        literal.update(task, theta, blocks[0])
    np.testing.assert_allclose(ours.transition_basis[:52], literal.L, atol=1e-6)


@given(
    seed=st.integers(0, 2**32),
    n_states=st.integers(1, 5),
    n_actions=st.integers(1, 3),
    rank=st.integers(1, 3),
    tasks=st.lists(st.integers(0, 4), min_size=1, max_size=8),
)
def test_any_stream_follows_algorithm_1(seed, n_states, n_actions, rank, tasks):
    rng = np.random.default_rng(seed)
    stream = [(task, random_log(rng, rng.integers(30, 80), n_states, n_actions)) for task in tasks]
    assert_follows_algorithm_1(stream, n_states, n_actions, transition_rank=rank, reward_rank=rank)


@pytest.mark.parametrize("scale", [1e6, 1e-6])
def test_the_unit_of_reward_does_not_change_a_policy(scale):
    rng = np.random.default_rng(1)
    logs = {task: random_log(rng, 100, 6, 3) for task in range(8)}
    scaled = {
        task: fe.Transitions(rows.state, rows.action, rows.reward * scale, rows.next_state)
        for task, rows in logs.items()
    }
    plain, other = (
        fe.MBELRL(6, 3, transition_rank=2, reward_rank=3).fit(data) for data in (logs, scaled)
    )
    for task in logs:
        np.testing.assert_array_equal(plain.policy(task), other.policy(task))


def test_the_first_task_of_a_large_deterministic_world_is_not_forgotten():
    rng = np.random.default_rng(0)
    learner = fe.MBELRL(100, 2, transition_rank=2, reward_rank=1)
    learner.fit({task: random_log(rng, 2000, 100, 2, reach=1) for task in range(20)})
    state = np.arange(100)
    first, last = (learner.model(task).to_dense()[0][state, 0, state].mean() for task in (0, 19))
    assert last > 0.9
    assert first > last - 0.02


def test_a_task_revisited_100_000_times_keeps_its_sums_and_its_size():
    rng = np.random.default_rng(0)
    batches = [random_log(rng, 5, 3, 2) for _ in range(50)]
    learner = fe.MBELRL(3, 2, transition_rank=2, reward_rank=2)
    learner.partial_fit("other", random_log(rng, 50, 3, 2))
    for visit in range(100_000):
        learner.partial_fit("busy", batches[visit % 50])
        if visit == 100:
            early_size = len(pickle.dumps(learner))
    assert len(pickle.dumps(learner)) <= early_size + 64
    summed_anew = pickle.loads(pickle.dumps(learner))
    summed_anew._rebuild()
    assert_same_model(learner.model("busy"), summed_anew.model("busy"), atol=1e-9)
    for ours, exact in zip(
        *(each._learned_state().values() for each in (learner, summed_anew)), strict=True
    ):
        np.testing.assert_allclose(ours["numbers"], exact["numbers"], rtol=1e-9, atol=1e-11)


def test_replacing_rows_of_a_wild_scale_leaves_no_trace():
    rng = np.random.default_rng(0)
    first, good = random_log(rng, 80, 4, 2), random_log(rng, 80, 4, 2)
    wild = fe.Transitions(good.state, good.action, good.reward * 1e12, good.next_state)
    learner = fe.MBELRL(4, 2, transition_rank=1, reward_rank=1)
    learner.partial_fit(0, first).partial_fit(1, wild).partial_fit(1, good, replace=True)
    summed_anew = pickle.loads(pickle.dumps(learner))
    summed_anew._rebuild()
    assert_same_model(learner.model(0), summed_anew.model(0), atol=1e-12)


def test_the_first_ending_may_come_late():
    rng = np.random.default_rng(0)
    learner = fe.MBELRL(4, 2, transition_rank=2, reward_rank=2)
    before = learner.partial_fit(0, random_log(rng, 2000, 4, 2)).model(0)
    learner.partial_fit(1, random_log(rng, 2000, 4, 2, ending=0.3))
    assert not before.ending.any()
    assert_same_model(learner.model(0), before, atol=0.03)
    assert learner.model(1).ending.mean() == pytest.approx(0.3, abs=0.05)


def test_successors_that_no_task_has_reached_cost_nothing():
    rows = random_log(np.random.default_rng(0), 500, 50_000, 2, reach=2, visit=20)
    learner = fe.MBELRL(50_000, 2, transition_rank=4, reward_rank=4).partial_fit(0, rows)
    assert learner._transitions.system.n_bytes < 100_000
    assert learner.score(0, rows) > -1


def test_blocks_that_cannot_fit_in_memory_are_refused_and_forgotten():
    n = 200_000
    learner = fe.MBELRL(n, 1, transition_rank=8, reward_rank=1)
    everywhere = fe.Transitions(np.zeros(n), np.zeros(n), np.zeros(n), np.arange(n))
    with pytest.raises(ValueError, match=r"about [\d,.]+ GiB"):
        learner.partial_fit("wide", everywhere)
    assert learner.partial_fit("narrow", everywhere[:3]).tasks == ["narrow"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"transition_rank": 0}, "transition_rank"),
        ({"reward_rank": 1.5}, "reward_rank"),
        ({"sparsity": -1}, "sparsity"),
        ({"sparsity": (1, 2, 3)}, "pair"),
        ({"basis_penalty": 0}, "basis_penalty must be above 0"),
        ({"prior_count": 0}, "prior_count must be above 0"),
        ({"prior_count": np.nan}, "prior_count"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        fe.MBELRL(3, 2, **{"transition_rank": 1, "reward_rank": 1, **settings})


@pytest.mark.parametrize("ending", [0.0, 0.3])
def test_transition_terms_equal_their_formulas(ending):
    counts = fe.count(random_log(np.random.default_rng(0), 25, 5, 3, ending=ending), 5, 3)
    table = counts.successors.toarray()
    if ending:
        table = np.column_stack([table, counts.endings.ravel()])
    expected = oracles.single_task_terms(table, counts.reward_sums.ravel(), 0.7)[0]
    for ours, theirs in zip(fe.transition_terms(counts, 0.7), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-14)


def test_transition_terms_can_keep_room_for_an_ending():
    counts = fe.count(random_log(np.random.default_rng(0), 25, 5, 3), 5, 3)
    assert fe.transition_terms(counts, episodic=True).curvature.shape == (15, 6, 6)
