import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.linalg import spsolve

import fastelrl as fe
from tests.planning.reference import (
    KINDS,
    action_values,
    grid,
    optimal_values,
    policy_values,
    random_model,
)

models = st.builds(
    random_model,
    st.sampled_from(KINDS),
    st.sampled_from([1, 6, 64, 120]),
    st.sampled_from([1, 3]),
    st.sampled_from([0, 0.9, 0.9999]),
    st.integers(0, 9999),
    ends=st.booleans(),
)


def random_policy(mdp, mixed):
    weights = np.random.default_rng(0).random(mdp.rewards.shape) * mdp.available
    return weights / weights.sum(axis=1, keepdims=True) if mixed else weights.argmax(axis=1)


@settings(max_examples=120)
@given(models, st.booleans(), st.sampled_from([None, 0.5]))
def test_values_match_a_linear_solve(mdp, mixed, gamma):
    policy = random_policy(mdp, mixed)
    truth = policy_values(mdp, policy, gamma)
    error = np.abs(fe.evaluate(mdp, policy, gamma=gamma) - truth).max()
    assert error <= 1e-9 * max(1, np.abs(truth).max())


@given(models, st.integers(0, 5))
def test_a_horizon_counts_that_many_steps(mdp, horizon):
    policy, values = random_policy(mdp, True), np.zeros(mdp.n_states)
    for _ in range(horizon):
        values = (policy * np.where(mdp.available, action_values(mdp, values), 0)).sum(axis=1)
    assert fe.evaluate(mdp, policy, horizon=horizon) == pytest.approx(values)


@given(models)
def test_backup_is_the_literal_formula(mdp):
    values = np.random.default_rng(0).normal(size=mdp.n_states)
    assert fe.backup(mdp, values) == pytest.approx(action_values(mdp, values))


def test_a_random_walk_without_discount():
    mdp = grid(25, 0.5)
    policy = np.full((625, 4), 0.25)
    truth = policy_values(mdp, policy, 1.0).astype(float)
    assert fe.evaluate(mdp, policy, gamma=1) == pytest.approx(truth, rel=1e-9)


@pytest.mark.parametrize("gamma", [0.9999, 1])
def test_a_slow_walk_on_a_large_plane(gamma):
    side = 120
    line = sparse.diags_array([np.full(side - 1, 0.25)] * 2, offsets=[-1, 1])
    walk = sparse.kronsum(line, line, format="csr")
    mdp = fe.MDP(walk, np.ones((side**2, 1)), gamma, ending=1 - walk.sum(axis=1)[:, None])
    truth = spsolve(sparse.eye_array(side**2, format="csr") - gamma * walk, np.ones(side**2))
    assert fe.evaluate(mdp, np.zeros(side**2, int)) == pytest.approx(truth, rel=1e-9)


def test_evaluating_again_and_again_holds_no_memory():
    pytest.importorskip("resource")
    line = sparse.diags_array([np.full(59, 0.25)] * 2, offsets=[-1, 1])
    walk = sparse.kronsum(line, line, format="csr")
    mdp = fe.MDP(walk, np.ones(3600), 0.99999, ending=1 - walk.sum(axis=1)[:, None])
    program = (
        "import pickle, resource, sys, fastelrl as fe; mdp = pickle.load(sys.stdin.buffer)\n"
        "for _ in range(31):\n"
        "    fe.evaluate(mdp, [0] * 3600); print(resource.getrusage(resource.RUSAGE_SELF)[2])"
    )
    peaks = subprocess.check_output(
        [sys.executable, "-c", program], input=pickle.dumps(mdp)
    ).split()
    assert int(peaks[-1]) < 1.05 * int(peaks[1])


def test_the_score_ignores_a_loop_that_the_start_never_reaches():
    transitions = np.array([[[0, 0], [0, 0]], [[0, 1], [0, 0]]])
    ending = 1 - transitions.sum(axis=2)
    mdp = fe.MDP(transitions, [[1, 0], [-1, 0]], 1, ending=ending, initial=[1, 0])
    assert fe.normalized_score(mdp, [0, 0]) == 1
    assert fe.normalized_score(mdp, [1, 0]) == -1


def test_a_policy_may_be_blank_at_terminal_states():
    mdp = grid(3, 1.0)
    policy = np.full((9, 4), 0.25)
    expected = fe.evaluate(mdp, policy)
    policy[-1] = 0
    assert fe.evaluate(mdp, policy) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ([0, 2], "row 1"),
        ([-1, 0], "row 0"),
        ([0.5, 0], "whole"),
        ([0], "shape"),
        ([0, 1], "state 1, where it is unavailable"),
        ([[0.5, 0.4], [1, 0]], "0.9 in state 0"),
        ([[0, 0], [1, 0]], "state 0"),
    ],
)
def test_bad_policies_are_refused(policy, message):
    mdp = fe.MDP(np.full((2, 2, 2), 0.5), [[0, 1], [2, -np.inf]], 0.9)
    for call in (fe.evaluate, fe.normalized_score):
        with pytest.raises(ValueError, match=message):
            call(mdp, policy)


@pytest.mark.parametrize("values", [[0], [0, np.nan], [[0, 0]]])
def test_backup_refuses_bad_values(values):
    with pytest.raises(ValueError, match="values"):
        fe.backup(fe.MDP(np.full((2, 1, 2), 0.5), [[0], [1]], 0.9), values)


@pytest.mark.parametrize("n_states", [6, 100])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1e6, 0), (1, 1e6)])
def test_normalized_score(n_states, scale, offset):
    base = random_model("sparse", n_states, 3, 0.95, 0)
    transitions, rewards = base.to_dense()
    mdp = fe.MDP(transitions, rewards * scale + offset, 0.95, available=base.available)
    uniform = base.available / base.available.sum(axis=1, keepdims=True)
    policy = random_policy(mdp, False)
    low, high = policy_values(base, uniform).mean(), optimal_values(base).mean()
    expected = float((policy_values(base, policy).mean() - low) / (high - low))
    assert fe.normalized_score(mdp, policy) == pytest.approx(expected, abs=1e-6)
    assert fe.normalized_score(mdp, uniform) == pytest.approx(0, abs=1e-6)
    assert fe.normalized_score(mdp, fe.solve(base).policy) == pytest.approx(1)


@pytest.mark.parametrize("reward", [0, 0.1, 1e6])
def test_the_score_is_1_where_no_policy_beats_the_uniform_one(reward):
    transitions, _ = random_model("dense", 5, 3, 0.9, 0, masked=False).to_dense()
    assert fe.normalized_score(fe.MDP(transitions, np.full((5, 3), reward), 0.9), [2] * 5) == 1
