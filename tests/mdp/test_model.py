import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import fastelrl as fe


def random_model(rng, n_states=12, n_actions=3, share=1.0):
    shape = n_states, n_actions, n_states
    transitions = rng.random(shape) * (rng.random(shape) < share)
    transitions[:, :, 0] += 0.01
    return transitions / transitions.sum(axis=2, keepdims=True), rng.normal(size=shape[:2])


def assert_holds(mdp, transitions, rewards):
    np.testing.assert_allclose(mdp.to_dense()[0], transitions, atol=1e-15)
    np.testing.assert_allclose(
        mdp.to_sparse()[0].toarray().ravel(), transitions.ravel(), atol=1e-15
    )
    np.testing.assert_allclose(mdp.to_dense()[1], rewards, atol=1e-14)


def read_only(array):
    return np.broadcast_to(array, array.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        read_only,
        lambda array: array.astype(">f8"),
        lambda array: np.repeat(array, 2, axis=0)[::2],
    ],
)
@pytest.mark.parametrize("share", [0.05, 1])
def test_any_layout_gives_the_same_model(form, share):
    transitions, rewards = random_model(np.random.default_rng(0), share=share)
    assert_holds(fe.MDP(form(transitions), form(rewards), 0.9), transitions, rewards)


def test_integers_and_pandas():
    transitions = np.eye(2, dtype=np.uint8)[:, None]
    mdp = fe.MDP(transitions, pd.DataFrame([[1], [2]]), 1, initial=pd.Series([0, 1]))
    assert_holds(mdp, transitions, [[1], [2]])


@pytest.mark.parametrize("kind", ["coo", "csr", "csc", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("family", ["array", "matrix"])
def test_any_sparse_form_with_duplicates_equals_dense(kind, family):
    transitions, rewards = random_model(np.random.default_rng(0), share=0.3)
    entries = sp.coo_array(transitions.reshape(-1, 12))
    rows, columns, halves = (np.tile(part[::-1], 2) for part in (*entries.coords, entries.data / 2))
    matrix = getattr(sp, f"coo_{family}")((halves, (rows, columns)), shape=entries.shape)
    assert_holds(fe.MDP(matrix.asformat(kind), rewards, 0.9), transitions, rewards)


def test_unsorted_csr_is_read_and_left_alone():
    matrix = sp.csr_array(([0.25, 0.5, 0.25, 1], [1, 0, 1, 1], [0, 3, 4]), shape=(2, 2))
    assert_holds(fe.MDP(matrix, [[0], [0]], 0.9), np.array([[[0.5, 0.5]], [[0, 1]]]), [[0], [0]])
    assert matrix.indices.tolist() == [1, 0, 1, 1]


def test_a_large_sparse_model_stays_sparse():
    mdp = fe.MDP(sp.eye_array(10**6), np.zeros((10**6, 1)), 0.9)
    assert mdp.to_sparse()[0].nnz == 10**6
    with pytest.raises(ValueError, match="GiB"):
        mdp.to_dense()


@given(seed=st.integers(0, 2**32), share=st.sampled_from([0.05, 1]), sparse=st.booleans())
def test_terminal_states_endings_and_transition_rewards_fold_into_the_model(seed, share, sparse):
    rng = np.random.default_rng(seed)
    transitions, _ = random_model(rng, share=share)
    ending, terminal = rng.random((12, 3)), rng.random(12) < 0.3
    transitions *= 1 - ending[:, :, None]
    paid = rng.normal(size=transitions.shape)
    given_as = (lambda array: sp.csr_array(array.reshape(-1, 12))) if sparse else np.array
    mdp = fe.MDP(given_as(transitions), given_as(paid), 0.9, ending=ending, terminal=terminal)
    live = ~terminal[:, None]
    expected = transitions * ~terminal * live[:, :, None], (transitions * paid).sum(axis=2) * live
    assert_holds(mdp, *expected)
    np.testing.assert_allclose(mdp.ending, 1 - expected[0].sum(axis=2))
    assert_holds(fe.MDP(*mdp.to_dense(), 0.9, ending=mdp.ending), *expected)
    assert_holds(fe.MDP(*mdp.to_sparse(), 0.9, ending=mdp.ending), *expected)
    assert_holds(pickle.loads(pickle.dumps(mdp)), *expected)


def test_rows_that_do_not_matter_may_hold_anything():
    transitions = np.array([[[0, 1], [np.nan, -1]], [[0, 0], [0, 0]]])
    mdp = fe.MDP(transitions, [[1, -np.inf], [5, np.nan]], 0.9, terminal=[False, True])
    assert mdp.available.tolist() == [[True, False], [True, True]]
    assert not mdp.to_dense()[0].any()
    assert mdp.rewards[1].tolist() == [0, 0]


def test_a_transition_that_pays_minus_infinity_forbids_its_action():
    rewards = np.array([[[0, -np.inf], [-np.inf, 1]], [[-np.inf, -np.inf], [0, 0]]])
    transitions = np.array([[[0.5, 0.5], [0, 1]], [[0, 0], [1, 0]]])
    assert fe.MDP(transitions, rewards, 0.9).available.tolist() == [[False, True], [False, True]]


def test_the_model_is_its_own_and_cannot_be_changed():
    transitions, rewards = random_model(np.random.default_rng(0))
    expected = transitions.copy(), rewards.copy()
    mdp = fe.MDP(transitions, rewards, 0.9)
    transitions[:], rewards[:], mdp.to_dense()[0][:] = np.nan, np.nan, np.nan
    assert_holds(mdp, *expected)
    with pytest.raises(ValueError, match="read-only"):
        mdp.initial[0] = 1
    with pytest.raises(AttributeError):
        mdp.n_states = 99


GOOD = np.full((3, 2, 3), 1 / 3)


def spoiled(value):
    transitions = GOOD.copy()
    transitions[2, 1, 0] = value
    return transitions


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transitions": spoiled(1 / 3 - 0.1)}, "sums to 0.9 at state 2, action 1"),
        ({"transitions": spoiled(-0.2)}, "-0.2 at state 2, action 1, next state 0"),
        ({"transitions": spoiled(np.nan)}, "nan at state 2, action 1, next state 0"),
        ({"transitions": sp.csr_array(spoiled(np.inf).reshape(6, 3))}, "inf at state 2, action 1"),
        ({"transitions": GOOD.transpose(1, 0, 2)}, r"transpose\(1, 0, 2\)"),
        ({"transitions": [sp.eye_array(3)] * 2}, "list of sparse"),
        ({"transitions": sp.eye_array(5, 3)}, r"\(S\*A, S\)"),
        ({"transitions": [[[1]], [[1, 0]]]}, "rectangular"),
        ({"transitions": np.zeros((0, 0, 0))}, "shape"),
        ({"rewards": np.zeros((2, 3))}, r"rewards must have shape \(3, 2\)"),
        ({"rewards": [[0, 0], [0, np.nan], [0, 0]]}, "nan at state 1, action 1"),
        ({"rewards": [[0, 0], [-np.inf, -np.inf], [0, 0]]}, "state 1 has no available action"),
        ({"gamma": 1.5}, "gamma"),
        ({"gamma": np.nan}, "gamma"),
        ({"initial": [1, 1, 0]}, "initial must sum to 1"),
        ({"terminal": [2]}, "terminal must have shape"),
        ({"terminal": [0, 1, 2]}, "terminal is 2 at row 2"),
        ({"ending": np.full((3, 2), 0.5)}, "its ending is 0.5"),
        ({"ending": np.full((3, 2), -0.5)}, "ending is -0.5 at state 0, action 0"),
    ],
)
def test_bad_models_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        fe.MDP(**{"transitions": GOOD, "rewards": np.zeros((3, 2)), "gamma": 0.9, **changes})
