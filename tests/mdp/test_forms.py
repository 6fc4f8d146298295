"""Models as their owners have them, and what is kept of them."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from quantecon.markov import DiscreteDP

import fastelrl as fe
from benchmarks.suites import textbook_models as textbook
from tests.mdp.test_model import assert_holds, random_model


def assert_same(mdp, other):
    assert_holds(mdp, *other.to_dense())
    np.testing.assert_allclose(mdp.ending, other.ending, atol=1e-15)
    assert mdp.available.tolist() == other.available.tolist()


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@given(st.integers(0, 999), st.sampled_from([0.05, 1]), st.booleans(), st.booleans(), st.booleans())
def test_pairs_in_any_order_give_the_same_model(seed, share, sparse, shuffled, ends):
    rng = np.random.default_rng(seed)
    transitions, rewards = random_model(rng, share=share)
    ending, terminal = rng.random((12, 3)) * ends, (rng.random(12) < 0.3) & ends
    transitions *= 1 - ending[..., None]
    listed = (rng.random((12, 3)) < 0.5) | (np.arange(3) == 1)
    rewards[0, 0] = -np.inf if ends else 1
    listed[np.flatnonzero(terminal)[:1]] = False
    pairs = np.argwhere(listed)
    s, a = (rng.permutation(pairs) if shuffled else pairs).T
    rows = sp.csr_matrix(transitions[s, a]) if sparse else transitions[s, a]
    options = {"terminal": terminal if ends else None}
    mdp = fe.MDP.from_pairs(
        s, a, rows, rewards[s, a], 0.9, n_actions=3, ending=ending[s, a], **options
    )
    masked = np.where(listed, rewards, -np.inf)
    assert_same(mdp, fe.MDP(transitions, masked, 0.9, ending=ending, **options))
    assert_same(pickle.loads(pickle.dumps(mdp)), mdp)
    steps = mdp.sample(200, rng=0)
    moved = transitions[steps.state, steps.action, steps.next_state] > 0
    assert (moved | steps.terminated).all()
    assert mdp.available[steps.state, steps.action].all()


@pytest.mark.parametrize("form", [np.array, list, lambda stack: [sp.csc_array(x) for x in stack]])
@pytest.mark.parametrize("per_transition", [False, True])
def test_a_matrix_for_each_action(form, per_transition):
    rng = np.random.default_rng(0)
    transitions, rewards = random_model(rng, 4, 4)
    ending, paid = rng.random((4, 4)), rng.normal(size=(4, 4, 4))
    transitions *= 1 - ending[..., None]
    options = {"ending": ending, "terminal": [0, 0, 1, 0], "available": rng.random((4, 4)) < 0.8}
    given_rewards = form(paid.transpose(1, 0, 2)) if per_transition else rewards
    mdp = fe.MDP.from_actions(form(transitions.transpose(1, 0, 2)), given_rewards, 0.9, **options)
    assert_same(mdp, fe.MDP(transitions, paid if per_transition else rewards, 0.9, **options))


def test_rewards_by_state_and_dense_rows():
    transitions, rewards = random_model(np.random.default_rng(0))
    mdp = fe.MDP(transitions.reshape(36, 12), rewards[:, 0], 0.9)
    assert_holds(mdp, transitions, rewards[:, [0, 0, 0]])


def test_a_mask_keeps_the_rewards_and_drops_the_rows():
    mdp = fe.MDP(np.ones((1, 3, 1)), [[1, 5, 7]], 0.5, available=[[True, False, False]])
    assert mdp.rewards.tolist() == [[1, 5, 7]]
    mixed = fe.MDP(np.ones((1, 3, 1)), [[1, -np.inf, 7]], 0.5, available=[[True, True, False]])
    assert mixed.rewards.tolist() == [[1, -np.inf, 7]]
    assert fe.MDP(*mdp.to_dense(), 0.5).available.tolist() == [[True, False, False]]


def stakes(capital):
    return range(1, min(capital, 4 - capital) + 1)


def bet(capital, stake):
    yield 0.4, capital + stake, capital + stake == 4, False
    yield 0.6, capital - stake, 0, False


def test_a_function_is_searched_from_the_start():
    mdp = fe.MDP.from_function(bet, 1, stakes, 1)
    values = dict(zip(mdp.states, fe.solve(mdp).values, strict=True))
    assert values == pytest.approx({0: 0, 1: 0.16, 2: 0.4, 3: 0.64, 4: 0})
    assert (mdp.actions, mdp.initial.tolist()) == ((1, 2), [1, 0, 0, 0, 0])
    steps = pickle.loads(pickle.dumps(mdp)).sample(500, rng=0)
    arrivals = np.array(mdp.states)[steps.next_state]
    assert steps.reward.tolist() == (arrivals == 4).tolist()
    assert steps.terminated.tolist() == np.isin(arrivals, [0, 4]).tolist()


def test_a_state_is_searched_only_once_a_step_enters_it_and_carries_on():
    table = {
        ("a", 1): [(0.25, ("b", 2), 1, True), (0.25, None, 3, True), (0.5, "c", 0, False)],
        "c": [(0.5, ("b", 2), 0, False), (0.5, ("b", 2), 2, False), (0, "never", 0, False)],
        ("b", 2): [(1, None, 8, True)],
    }
    mdp = fe.MDP.from_function(lambda state, _: table[state], {("a", 1): 1}, ["go"], 0.5)
    values = dict(zip(mdp.states, fe.solve(mdp).values, strict=True))
    assert values == pytest.approx({("a", 1): 2.25, "c": 5, ("b", 2): 8, None: 0})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"outcomes": lambda s, a: [(0.5, s, 0, False)]}, r"outcomes\('x', 'go'\) .* sum to 0.5"),
        ({"outcomes": lambda s, a: []}, "sum to 0"),
        ({"outcomes": lambda s, a: None}, "not a list"),
        ({"outcomes": lambda s, a: [(-1, s, 0, 0), (2, s, 0, 0)]}, "chance of -1"),
        ({"outcomes": lambda s, a: [(1, s, np.nan, False)]}, "reward of nan"),
        ({"outcomes": lambda s, a: [(1, s, 0)]}, r"outcomes\('x', 'go'\) gave \(1, 'x', 0\)"),
        ({"outcomes": lambda s, a: [(1, [s], 0, False)]}, "hashable"),
        ({"outcomes": lambda s, a: [(1, s + "x", 0, False)], "max_states": 9}, "max_states"),
        ({"outcomes": 3}, "outcomes must be a function"),
        ({"start": ["x"]}, "start must be hashable"),
        ({"actions": 2}, "actions must be a list"),
        ({"actions": ["go", "go"]}, "twice"),
        ({"actions": []}, "none for the start"),
    ],
)
def test_bad_functions_are_named_by_their_labels(changes, message):
    good = {"outcomes": lambda s, a: [(1, s, 0, False)], "start": "x", "actions": ["go"]}
    with pytest.raises((ValueError, TypeError), match=message):
        fe.MDP.from_function(**good | changes, gamma=0.9)


def damaged(part, place, value):
    matrix = sp.csr_array(np.eye(2)[[0, 1, 1]])
    getattr(matrix, part)[place] = value
    return matrix


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"states": [0, 1, 2]}, "states is 2 at row 2"),
        ({"states": [0, 1]}, "states must have shape"),
        ({"states": [1, 1, 1], "actions": [0, 1, 2]}, "state 0 has no available action"),
        ({"actions": [0, 1, 1]}, "state 1, action 1 twice: at rows 1 and 2"),
        ({"actions": [0, -1, 1]}, "actions is -1 at row 1"),
        ({"n_actions": 1}, "actions is 1 at row 2"),
        ({"rewards": [0, 0, np.nan]}, "nan at state 1, action 1"),
        ({"rewards": [-np.inf, 0, 0]}, "state 0 has no available action"),
        ({"rewards": [-np.inf] * 3}, "state 0 has no available action"),
        ({"ending": [0, 2, 0]}, "ending is 2.0 at row 1"),
        ({"transitions": np.ones(3)}, r"\(L, S\)"),
        ({"transitions": [[1, 0], [1, 0], [0.5, 0]]}, "sums to 0.5 at state 1, action 1"),
        ({"transitions": damaged("indices", 1, 7)}, "damaged .* state 1, action 0"),
        ({"transitions": damaged("indices", 2, -1)}, "damaged .* state 1, action 1"),
        ({"transitions": damaged("indptr", 2, 99)}, "damaged"),
    ],
)
def test_bad_pairs_are_named(changes, message):
    good = {"states": [0, 1, 1], "actions": [0, 0, 1], "transitions": np.eye(2)[[0, 1, 1]]}
    with pytest.raises(ValueError, match=message):
        fe.MDP.from_pairs(**good | {"rewards": np.zeros(3)} | changes, gamma=0.9)


@pytest.mark.parametrize(
    ("matrices", "message"),
    [
        ([sp.eye_array(2), sp.eye_array(3)], r"matrices\[1\] has shape \(3, 3\)"),
        (np.eye(2), "matrix for each action"),
        ([np.eye(2), [[1, 0], [0.5, 0]]], "matrices sums to 0.5 at state 1, action 1"),
    ],
)
def test_bad_matrices_are_named(matrices, message):
    with pytest.raises(ValueError, match=message):
        fe.MDP.from_actions(matrices, np.zeros((2, 2)), 0.9)


def test_memory_follows_the_feasible_pairs():
    counts = np.where(np.arange(20_000) < 10, 500, 2)
    states, actions = (np.arange(500) < counts[:, None]).nonzero()
    rng = np.random.default_rng(0)
    rows = sp.eye_array(20_000, format="csr")[rng.integers(20_000, size=len(states))]
    arrays = states, actions, rows, rng.random(len(states)), 0.9
    assert (
        peak_bytes(lambda: fe.evaluate(mdp := fe.MDP.from_pairs(*arrays), fe.solve(mdp).policy))
        < 6e6
    )


def test_a_table_too_large_to_make_is_refused_only_when_it_is_read():
    states = np.arange(10**5)
    mdp = fe.MDP.from_pairs(states, 10**4 * states, sp.eye_array(10**5), np.ones(10**5), 0.5)
    solution = fe.solve(mdp)
    assert np.array_equal(solution.policy, 10**4 * states)
    for owner, name in ((mdp, "rewards"), (mdp, "ending"), (solution, "q_values")):
        with pytest.raises(ValueError, match="GiB"):
            getattr(owner, name)


def test_memory_follows_the_distinct_rows():
    transitions, rewards, gamma = textbook.savings(60, 25)
    n_pairs, n_entries = np.isfinite(rewards).sum(), 60 * 25 * 25
    limit = 2 * (12 * n_entries + 16 * n_pairs)
    assert peak_bytes(lambda: fe.solve(fe.MDP(transitions, rewards, gamma))) < limit


@pytest.mark.parametrize(
    ("make", "size"),
    [
        *((make, 90) for make in (textbook.aiyagari, textbook.growth, textbook.inventory)),
        *((make, 12) for make in (textbook.savings, textbook.car_rental, textbook.tandem)),
        *((make, 900) for make in (textbook.bus_engine, textbook.forest)),
        (textbook.lost_sales, 2),
    ],
)
def test_textbook_models_match_quantecon(make, size):
    transitions, rewards, gamma = make(size)
    states, actions, rows, paid = textbook.as_pairs(transitions, rewards)
    theirs = DiscreteDP(paid, sp.csr_matrix(rows), gamma, states, actions).solve("pi")
    for mdp in (
        fe.MDP(transitions, rewards, gamma),
        fe.MDP.from_pairs(states, actions, rows, paid, gamma),
    ):
        assert fe.solve(mdp).values == pytest.approx(theirs.v, abs=1e-6)
        assert fe.evaluate(mdp, theirs.sigma) == pytest.approx(theirs.v, abs=1e-7)
