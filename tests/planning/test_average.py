"""Long-run rewards and shares of time."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linprog

import fastelrl as fe
from tests.planning.reference import KINDS, random_model

models = st.builds(
    random_model,
    st.sampled_from(KINDS),
    st.sampled_from([1, 2, 7, 30, 90]),
    st.integers(1, 3),
    st.just(0.5),
    st.integers(0, 9999),
    ends=st.booleans(),
)


def restarting(mdp):
    transitions, _ = mdp.to_dense()
    return transitions + mdp.ending[..., None] * mdp.initial


def linear_programme(mdp):
    """The multichain programme of Puterman, section 9.3."""
    own = np.eye(mdp.n_states)[mdp.available.nonzero()[0]]
    change = restarting(mdp)[mdp.available] - own
    rows = np.block([[change, 0 * own], [-own, change]])
    limits = np.append(np.zeros(len(own)), -mdp.rewards[mdp.available])
    costs = np.repeat([1, 0], mdp.n_states)
    return linprog(costs, rows, limits, bounds=(None, None)).x[: mdp.n_states]


def limiting_matrix(mdp, policy):
    weights = np.eye(mdp.n_actions)[policy] if policy.ndim == 1 else policy
    lazy = (np.einsum("sa,sat->st", weights, restarting(mdp)) + np.eye(mdp.n_states)) / 2
    for _ in range(100):
        lazy = lazy @ lazy
        lazy /= lazy.sum(axis=1, keepdims=True)
    return lazy


def queue(n, arrival, services):
    shifts = [
        sparse.eye_array(n, format="csr")[(np.arange(n) + k).clip(0, n - 1)] for k in (1, -1, 0)
    ]
    return [arrival * shifts[0] + p * shifts[1] + (1 - arrival - p) * shifts[2] for p in services]


@settings(max_examples=120)
@given(models)
def test_the_gain_matches_a_linear_programme(mdp):
    solution, states = fe.solve_average(mdp), np.arange(mdp.n_states)
    assert solution.error_bound <= 1e-6
    assert solution.gain == pytest.approx(linear_programme(mdp), abs=2e-6)
    limit = limiting_matrix(mdp, solution.policy)
    assert limit @ mdp.rewards[states, solution.policy] == pytest.approx(solution.gain, abs=2e-6)
    assert mdp.initial @ limit @ solution.bias == pytest.approx(0, abs=1e-5)
    transitions = restarting(mdp)
    keeps = mdp.available & (transitions @ solution.gain >= solution.gain[:, None] - 1e-13)
    q = np.where(keeps, mdp.rewards + transitions @ solution.bias, -np.inf)
    assert q.max(axis=1) == pytest.approx(solution.gain + solution.bias, abs=1e-5)


@given(models, st.sampled_from([0.1, 1e-3, 0]))
def test_the_error_is_within_its_bound(mdp, tol):
    policy = fe.solve_average(mdp, tol=0).policy
    truth = limiting_matrix(mdp, policy) @ mdp.rewards[np.arange(mdp.n_states), policy]
    solution = fe.solve_average(mdp, tol=tol)
    assert np.abs(solution.gain - truth).max() <= solution.error_bound + 1e-14


def test_a_periodic_chain():
    mdp = fe.MDP(np.roll(np.eye(3), 1, axis=1), [3, 0, 0], 0.5)
    solution = fe.solve_average(mdp)
    assert solution.gain == pytest.approx([1, 1, 1])
    assert solution.bias == pytest.approx([1, -1, 0], abs=1e-6)
    assert fe.stationary(mdp, [0, 0, 0]) == pytest.approx(1 / 3)


def test_a_better_class_is_worth_any_toll():
    stay, leave = np.eye(3), np.array([[0, 0.5, 0.5], [0, 1, 0], [0, 0, 1]])
    mdp = fe.MDP.from_actions(
        [stay, leave], [[1, -1e7], [0, 0], [2.002, 0]], 0.5, initial=[1, 0, 0]
    )
    solution = fe.solve_average(mdp)
    assert solution.gain == pytest.approx([1.001, 0, 2.002], abs=1e-6)
    assert solution.policy.tolist() == [1, 0, 0]
    assert fe.stationary(mdp, solution.policy) == pytest.approx([0, 0.5, 0.5])


def test_a_long_queue_matches_its_closed_form():
    n, load = 20_000, 0.3 / 0.5
    mdp = fe.MDP.from_actions(queue(n, 0.3, [0.2, 0.5]), -np.arange(n), 0.5)
    solution = fe.solve_average(mdp)
    assert solution.gain == pytest.approx(-load / (1 - load), abs=solution.error_bound)
    shares = fe.stationary(mdp, np.ones(n, int))
    assert shares == pytest.approx((1 - load) * load ** np.arange(n), abs=1e-9)


@settings(max_examples=120)
@given(models, st.booleans())
def test_shares_of_time_match_the_limiting_matrix(mdp, mixed):
    weights = np.random.default_rng(0).random(mdp.rewards.shape) * mdp.available
    policy = weights / weights.sum(axis=1, keepdims=True) if mixed else weights.argmax(axis=1)
    expected = mdp.initial @ limiting_matrix(mdp, policy)
    assert fe.stationary(mdp, policy) == pytest.approx(expected, abs=1e-7)


def test_an_unmet_tolerance_is_reported():
    with pytest.warns(RuntimeWarning, match="rounding"):
        assert not fe.solve_average(random_model("band", 9, 2, 0.5, 0), tol=1e-20).converged


def test_bad_arguments_are_named():
    mdp = random_model("band", 3, 2, 0.5, 0)
    for call, name in (
        (lambda: fe.solve_average(mdp, tol=-1), "tol"),
        (lambda: fe.solve_average([[1]]), "mdp"),
        (lambda: fe.stationary(mdp, [0]), "policy"),
        (lambda: fe.stationary(None, [0]), "mdp"),
    ):
        with pytest.raises((ValueError, TypeError), match=name):
            call()
