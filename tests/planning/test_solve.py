"""Discounted models: closed forms, error bounds, ties and odd input."""

import pickle
import signal
import subprocess
import sys
import threading
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import fastelrl as fe
from benchmarks.suites.planning_models import replacement
from tests.planning.reference import (
    KINDS,
    action_values,
    exact_values,
    grid,
    optimal_values,
    policy_values,
    random_model,
)

METHODS = ("auto", "value_iteration", "policy_iteration", "gauss_seidel")
every_method = pytest.mark.parametrize("method", METHODS)
MIXING = [[[0.6, 0.4]], [[0.4, 0.6]]]
THIRDS = np.full((3, 1, 3), 1 / 3, np.float32)


def with_rewards(mdp, rewards):
    return fe.MDP.from_parts(
        mdp.dynamics, rewards, mdp.gamma, ending=mdp.ending, available=mdp.available
    )


@every_method
@pytest.mark.parametrize(
    ("mdp", "values"),
    [
        (fe.MDP(MIXING, [[0], [0]], 0.9), [0, 0]),
        (fe.MDP(np.full((2, 1, 2), 0.5), [[0], [1]], 0.9), [4.5, 5.5]),
        (fe.MDP(MIXING, [[1], [2]], 0.9), [590 / 41, 640 / 41]),
        (fe.MDP([[[1]]], [[1]], 0.9999), [10_000]),
        (fe.MDP(np.full((2, 1, 2), 0.25), [[1], [1]], 0.9, ending=[[0.5], [0.5]]), [20 / 11] * 2),
        (fe.MDP(np.full((2, 1, 2), 0.25), [[1], [1]], 1, ending=[[0.5], [0.5]]), [2, 2]),
        (fe.MDP(np.full((2, 2, 2), 0.5), [[1, 3], [-2, -4]], 0), [3, -2]),
        (fe.MDP(np.ones((1, 3, 1)), [[1, 3, 2]], 0.5), [6]),
        (fe.MDP(THIRDS, np.ones((3, 1), np.float32), 0.9999), [10_000] * 3),
        (fe.MDP(np.ones((1, 2, 1)), [[-np.inf, -1]], 0.5), [-2]),
    ],
)
def test_closed_forms(mdp, values, method):
    solution = fe.solve(mdp, method)
    assert solution.converged is True
    assert solution.values == pytest.approx(values, abs=1e-6)
    assert solution.q_values.max(axis=1) == pytest.approx(values, abs=1e-6)


@settings(max_examples=250)
@given(
    st.sampled_from(KINDS),
    st.sampled_from([1, 3, 17, 64, 65, 150]),
    st.sampled_from([1, 2, 5]),
    st.sampled_from([0, 0.5, 0.9, 0.99, 0.9999]),
    st.integers(0, 9999),
    st.booleans(),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([0.1, 1e-5, 0]),
    st.booleans(),
)
def test_the_error_is_within_its_bound(kind, states, actions, gamma, seed, ends, dtype, tol, warm):
    mdp = random_model(kind, states, actions, gamma, seed, ends=ends, dtype=dtype)
    truth = optimal_values(mdp)
    start = np.random.default_rng(seed).normal(0, 100, states) if warm else None
    for method in METHODS if gamma < 0.999 or states < 20 else ("auto", "policy_iteration"):
        solution = fe.solve(mdp, method, tol=tol, initial_values=start)
        assert solution.converged
        assert np.abs(solution.values - truth).max() <= solution.error_bound <= (tol or 1e-3)
        assert (truth - policy_values(mdp, solution.policy)).max() <= 2 * solution.error_bound
        assert solution.q_values == pytest.approx(
            action_values(mdp, truth).astype(float), abs=2 * solution.error_bound
        )


@pytest.mark.filterwarnings("ignore:the values may be off")
@given(
    st.sampled_from(KINDS[:-1]),
    st.sampled_from([0.9, 1 - 1e-6, 1 - 1e-9, 1 - 1e-13]),
    st.integers(0, 9999),
    st.booleans(),
)
def test_the_bound_covers_rounding(kind, gamma, seed, ends):
    mdp = random_model(kind, 4, 2, gamma, seed, ends=ends)
    solution = fe.solve(mdp, tol=0)
    errors = [abs(Fraction(a) - b) for a, b in zip(solution.values, exact_values(mdp), strict=True)]
    assert max(errors) <= solution.error_bound


@pytest.mark.parametrize("gamma", [0.9, 0.9999])
@pytest.mark.parametrize("slip", [0, 0.2, 2 / 3])
@pytest.mark.parametrize("rewards", ["costs", "varied costs", "prize", "random"])
def test_grids(rewards, slip, gamma):
    mdp = grid(19, gamma, slip=slip, step=0, prize=1)
    noise = np.random.default_rng(0).random(mdp.rewards.shape) * (mdp.ending < 1)
    paid = {"costs": -np.ceil(noise), "varied costs": -noise, "prize": mdp.rewards, "random": noise}
    mdp = with_rewards(mdp, paid[rewards])
    solution = fe.solve(mdp)
    residual = np.abs(action_values(mdp, solution.values).max(axis=1) - solution.values).max()
    assert residual / (1 - gamma) <= 1e-6
    assert solution.values == pytest.approx(policy_values(mdp, solution.policy), abs=3e-6)


@pytest.mark.parametrize("side", [4, 12])
def test_gamma_very_near_one_with_an_absorbing_goal(side):
    mdp = grid(side, 1.0)
    transitions, rewards = mdp.to_dense()
    transitions[..., -1] = mdp.ending
    solution = fe.solve(fe.MDP(transitions, rewards, 1 - 1e-10), tol=1e-2)
    assert solution.values == pytest.approx(fe.solve(mdp).values, abs=1e-2)


@pytest.mark.parametrize("sharpness", [1, 30])
def test_long_dense_rows_are_cut_short_only_when_they_cannot_win(sharpness):
    rng = np.random.default_rng(3)
    weights = rng.random((300, 6, 300)) ** sharpness
    mdp = fe.MDP(weights / weights.sum(axis=2, keepdims=True), rng.normal(size=(300, 6)), 0.95)
    solution, truth = fe.solve(mdp), optimal_values(mdp)
    assert np.abs(solution.values - truth).max() <= solution.error_bound
    assert solution.policy.tolist() == action_values(mdp, truth).argmax(axis=1).tolist()


@pytest.mark.parametrize("ending", [0, 0.2])
@pytest.mark.parametrize("tilt", [0.05, 0.9])
def test_even_rows_are_skipped_only_when_they_cannot_win(ending, tilt):
    # The second action's rows lean exactly along the values, so Cauchy-Schwarz has no slack.
    good = np.where(np.arange(200) % 2, 1.0, -1.0)
    rows = np.stack([np.ones(200), 1 + tilt * good]) / 200 * (1 - ending)
    break_even = 0.9 * (1 - ending) * tilt
    cost = break_even * np.where(np.arange(200) < 100, 0.999, 1.001)
    rewards = np.column_stack([good, good - cost])
    mdp = fe.MDP(np.tile(rows, (200, 1, 1)), rewards, 0.9, ending=np.full((200, 2), ending))
    solution = fe.solve(mdp)
    assert np.abs(solution.values - optimal_values(mdp)).max() <= solution.error_bound
    assert solution.policy.tolist() == [1] * 100 + [0] * 100


def test_an_acyclic_model_takes_one_pass():
    mdp = random_model("acyclic", 500, 3, 0.9999, 1)
    solution = fe.solve(mdp)
    assert solution.n_iter == 1
    assert np.abs(solution.values - optimal_values(mdp)).max() <= solution.error_bound


def test_small_components_are_solved_in_order():
    # Each pair of states swaps until it moves on, and only the last pair can tell if that pays.
    n = 4_000
    states = np.arange(n)
    swap, on = (
        sparse.eye_array(n, format="csr")[to] for to in (states ^ 1, (states + 2).clip(0, n - 1))
    )
    rewards = np.column_stack([np.zeros(n), np.where(states == n - 1, 1, -1e-4)])
    mdp = fe.MDP.from_actions([(swap + on) / 2, on], rewards, 0.9995)
    solution = fe.solve(mdp)
    assert solution.n_iter <= 2
    assert solution.values == pytest.approx(fe.solve(mdp, "policy_iteration").values, abs=2e-6)


@pytest.mark.parametrize("n_states", [30, 100])
@pytest.mark.parametrize("kind", ["dense", "sparse", "spread"])
@pytest.mark.parametrize("everywhere", [False, True])
def test_a_huge_cost_leaves_the_default_tolerance_alone(kind, n_states, everywhere):
    mdp = random_model(kind, n_states, 4, 0.95, 0, masked=False)
    costly = slice(None) if everywhere else 7, 2
    huge, forbidden = mdp.rewards.copy(), mdp.rewards.copy()
    huge[costly], forbidden[costly] = -1e9, -np.inf
    solution, expected = (fe.solve(with_rewards(mdp, r), tol=None) for r in (huge, forbidden))
    assert solution.policy.tolist() == expected.policy.tolist()
    assert solution.values == pytest.approx(expected.values, abs=1e-5)


def test_so_does_a_state_whose_every_action_has_one():
    transitions, rewards = random_model("sparse", 100, 4, 0.95, 0, masked=False).to_dense()
    transitions, rewards = (
        np.pad(transitions, ((0, 1), (0, 0), (0, 1))),
        np.pad(rewards, ((0, 1), (0, 0))),
    )
    transitions[-1, :, 0], rewards[-1] = 1, -1e9
    mdp = fe.MDP(transitions, rewards, 0.95)
    assert fe.solve(mdp, tol=None).values == pytest.approx(optimal_values(mdp), abs=1e-3)


@settings(max_examples=150)
@given(
    st.sampled_from([3, 70]),
    st.sampled_from([0.9, 0.999]),
    st.integers(0, 9999),
    st.integers(0, 40),
)
def test_ties_at_the_level_of_rounding_lose_at_most_twice_the_bound(n_states, gamma, seed, ulps):
    transitions, rewards = random_model("band", n_states, 1, gamma, seed).to_dense()
    size = np.abs(optimal_values(fe.MDP(transitions, rewards, gamma))).max()
    rewards = rewards + np.array([0, float(size) * ulps * 1e-16])
    mdp = fe.MDP(np.tile(transitions, (1, 2, 1)), rewards, gamma)
    solution = fe.solve(mdp, tol=0)
    loss = policy_values(mdp, np.ones(n_states, int)) - policy_values(mdp, solution.policy)
    assert loss.max() <= 2 * solution.error_bound


@pytest.mark.parametrize("method", ["auto", "policy_iteration"])
def test_the_last_digit_is_reached_where_many_states_absorb(method):
    for seed in range(40):
        mdp = random_model("absorbing", 150, 1, 0.9999, seed)
        assert fe.solve(mdp, method, tol=0.1).n_iter < 15


@pytest.mark.parametrize("method", ["auto", "policy_iteration"])
def test_policies_that_are_far_apart_do_not_cycle(method):
    for seed in (0, 12, 16, 55):
        mdp = fe.MDP(*replacement(66, 1, seed), 0.9999)
        assert fe.solve(mdp, method).values == pytest.approx(optimal_values(mdp), abs=1e-6)


def test_a_long_cycle_needs_few_backups():
    n, gamma = 20_000, 0.9999
    cycle = sparse.csr_array((np.ones(n), (np.arange(n), (np.arange(n) + 1) % n)))
    solution = fe.solve(fe.MDP(cycle, np.eye(1, n, n - 1).T, gamma))
    assert solution.values == pytest.approx(gamma ** np.arange(n)[::-1] / (1 - gamma**n), abs=1e-6)
    assert solution.n_iter < 10


def test_sweeps_to_the_fixed_point_keep_tiny_values_apart():
    n = 2_000
    following = (np.arange(n)[:, None] + [-1, 1]).clip(0, n - 1).ravel()
    line = sparse.csr_array((np.ones(2 * n), (np.arange(2 * n), following)))
    rewards = (following == n - 1).reshape(n, 2)
    mdp = fe.MDP(line, rewards, 0.9, terminal=np.arange(n) == n - 1)
    solution = fe.solve(mdp, "gauss_seidel", tol=0)
    assert solution.values[0] == pytest.approx(0.9 ** (n - 2), rel=1e-9, abs=0)
    assert solution.policy[:-1].all()


@every_method
@pytest.mark.parametrize("n_states", [4, 200])
@pytest.mark.parametrize("kind", ["dense", "band"])
def test_the_lowest_action_wins_a_tie(kind, n_states, method):
    transitions, rewards = random_model(kind, n_states, 2, 0.9, 0, masked=False).to_dense()
    single = fe.solve(fe.MDP(transitions, rewards, 0.9), method)
    doubled = fe.solve(fe.MDP(np.tile(transitions, (1, 2, 1)), np.tile(rewards, 2), 0.9), method)
    assert doubled.policy.tolist() == single.policy.tolist()
    flat = fe.solve(fe.MDP(transitions, np.full(rewards.shape, 0.1), 0.9), method)
    assert not flat.policy.any()


@pytest.mark.parametrize("n_states", [10, 300])
@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e-6, 0), (1e6, 0), (1, 1e6)])
@pytest.mark.parametrize("kind", ["spread", "tied"])
def test_the_policy_ignores_the_scale_and_offset_of_rewards(kind, n_states, scale, offset):
    mdp = random_model(kind, n_states, 4, 0.95, 1)
    moved = with_rewards(mdp, mdp.rewards * scale + offset)
    tol = 1e-6 if scale < 1 else None
    assert fe.solve(moved, tol=tol).policy.tolist() == fe.solve(mdp).policy.tolist()


@every_method
@pytest.mark.parametrize("n_states", [5, 100])
def test_a_tolerance_beyond_rounding_is_reported(n_states, method):
    mdp = random_model("band", n_states, 2, 0.99, 0)
    with pytest.warns(RuntimeWarning, match="rounding"):
        solution = fe.solve(mdp, method, tol=1e-18)
    assert not solution.converged
    assert np.abs(solution.values - optimal_values(mdp)).max() <= solution.error_bound < 1e-9


def test_without_a_tolerance_only_a_grave_error_is_reported():
    assert fe.solve(fe.MDP(MIXING, [[1], [2]], 1 - 1e-9), tol=None).converged
    with pytest.warns(RuntimeWarning, match="rounding"):
        assert not fe.solve(fe.MDP(MIXING, [[1], [2]], 1 - 1e-15), tol=None).converged


@every_method
@pytest.mark.parametrize("n_states", [20, 100])
def test_running_out_of_backups_is_reported(n_states, method):
    mdp = random_model("band", n_states, 3, 0.999, 0)
    with pytest.warns(RuntimeWarning, match="max_iter"):
        solution = fe.solve(mdp, method, max_iter=2)
    assert not solution.converged
    assert np.abs(solution.values - optimal_values(mdp)).max() <= solution.error_bound


@every_method
@pytest.mark.parametrize("n_states", [30, 300])
def test_a_warm_start_saves_backups(n_states, method):
    mdp = random_model("sparse", n_states, 4, 0.95, 0)
    cold = fe.solve(mdp, method, tol=0)
    start = cold.values.copy()
    warm = fe.solve(mdp, method, initial_values=start)
    assert warm.n_iter == 1 < cold.n_iter
    assert warm.values == pytest.approx(cold.values, abs=1e-6)
    assert start.tolist() == cold.values.tolist()


@given(st.sampled_from(KINDS), st.sampled_from([0.9, 1.0]), st.integers(1, 9), st.integers(0, 99))
def test_finite_horizons(kind, gamma, horizon, seed):
    mdp = random_model(kind, 7, 3, gamma, seed, ends=True)
    values = np.zeros(7)
    for _ in range(horizon):
        q = action_values(mdp, values)
        values = q.max(axis=1)
    solution = fe.solve(mdp, horizon=horizon)
    assert solution.values == pytest.approx(values)
    assert solution.q_values == pytest.approx(q)
    assert solution.policy.shape == (horizon, 7)
    assert fe.evaluate(mdp, solution.policy, horizon=horizon) == pytest.approx(values)
    more = fe.solve(mdp, horizon=2, initial_values=values)
    assert more.values == pytest.approx(fe.solve(mdp, horizon=horizon + 2).values)


def test_a_horizon_of_no_steps():
    solution = fe.solve(grid(2, 0.9), horizon=0, initial_values=[1, 2, 3, 4])
    assert solution.values.tolist() == [1, 2, 3, 4]
    assert solution.policy.shape == (0, 4)


def test_every_form_of_input_gives_the_same_values():
    transitions, rewards = random_model("sparse", 30, 2, 0.9, 0).to_dense()
    expected = fe.solve(fe.MDP(transitions, rewards, 0.9)).values
    rows = sparse.coo_array(transitions.reshape(60, 30))
    twice = (
        np.tile(rows.data / 2, 2)[::-1],
        (np.tile(rows.row, 2)[::-1], np.tile(rows.col, 2)[::-1]),
    )
    for form in (
        transitions.tolist(),
        np.asfortranarray(transitions),
        transitions.astype(">f8"),
        np.repeat(transitions, 2, axis=2)[..., ::2],
        sparse.coo_matrix(twice, shape=rows.shape),
        *(rows.asformat(kind) for kind in ("csr", "csc", "lil", "dok", "bsr")),
    ):
        start = np.zeros(60, ">i4")[::2]
        assert fe.solve(fe.MDP(form, rewards, 0.9), initial_values=start).values == pytest.approx(
            expected
        )


@pytest.mark.parametrize("n_states", [5, 100])
def test_a_solution_shares_nothing_with_its_caller(n_states):
    transitions, rewards = random_model("dense", n_states, 2, 0.9, 0).to_dense()
    mdp = fe.MDP(transitions, rewards, 0.9)
    transitions[:] = rewards[:] = np.nan
    solution = fe.solve(mdp)
    solution.values[:] = 0
    restored = pickle.loads(pickle.dumps(solution))
    assert restored.q_values.max(axis=1) == pytest.approx(optimal_values(mdp).astype(float))


@pytest.mark.parametrize(
    ("transitions", "rewards", "message"),
    [
        ([[[0.5, 0.4]], [[0.5, 0.5]]], [[0], [0]], r"0\.9 at state 0, action 0"),
        ([[[1, 0]], [[1.5, -0.5]]], [[0], [0]], r"-0\.5 at state 1, action 0"),
        ([[[1, 0]], [[np.nan, 1]]], [[0], [0]], "nan at state 1, action 0"),
        (np.full((3, 2, 2), 0.5), np.zeros((2, 3)), r"transpose\(1, 0, 2\)"),
        (MIXING, [[0], [-np.inf]], "state 1 has no available action"),
    ],
)
def test_bad_models_are_refused(transitions, rewards, message):
    with pytest.raises(ValueError, match=message):
        fe.solve(fe.MDP(transitions, rewards, 0.9))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("mdp", MIXING),
        ("method", "simplex"),
        ("tol", -1.0),
        ("tol", np.nan),
        ("tol", "small"),
        ("initial_values", [0, 0, 0]),
        ("initial_values", [0, np.inf]),
        ("horizon", -1),
        ("horizon", 1.5),
        ("max_iter", 0),
    ],
)
def test_bad_arguments_are_named(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        fe.solve(**{"mdp": fe.MDP(MIXING, [[1], [2]], 0.9), name: value})


def test_a_policy_too_large_for_memory_is_refused():
    with pytest.raises(ValueError, match="GiB"):
        fe.solve(grid(30, 0.9), horizon=2**31 - 1)


@pytest.mark.parametrize(
    "endless",
    [
        lambda mdp: fe.solve(mdp, "value_iteration", max_iter=2**31 - 1),
        lambda mdp: fe.solve(mdp, "gauss_seidel", tol=0),
        lambda mdp: fe.evaluate(mdp, np.zeros(100, int), horizon=2**31 - 1),
    ],
)
def test_ctrl_c_stops_a_long_call(endless):
    mdp = random_model("periodic", 100, 2, 1 - 1e-9, 0)
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        endless(mdp)


def test_a_warm_start_carries_a_local_change_across_a_grid():
    mdp = grid(30, 0.99)
    rewards = mdp.rewards.copy()
    rewards[100] += 0.9
    changed = with_rewards(mdp, rewards)
    warm = fe.solve(changed, initial_values=fe.solve(mdp).values)
    assert warm.values == pytest.approx(fe.solve(changed, "value_iteration").values, abs=2e-6)


def test_solving_loads_no_heavy_library():
    code = (
        f"import sys, fastelrl as fe; fe.solve(fe.MDP({MIXING}, [[1], [2]], 0.9));"
        "print({'numba', 'pandas', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
