"""gamma = 1."""

import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linprog

import fastelrl as fe
from benchmarks.suites.textbook_models import airline_seats, gambler
from tests.planning.reference import KINDS, grid, policy_values, random_model


def deterministic(*states):
    """Each state lists its actions as (next state or None to end, reward)."""
    shape = len(states), len(states[0])
    transitions, rewards, ending = np.zeros((*shape, shape[0])), np.zeros(shape), np.zeros(shape)
    for state, action in np.ndindex(shape):
        following, rewards[state, action] = states[state][action]
        if following is None:
            ending[state, action] = 1
        else:
            transitions[state, action, following] = 1
    return fe.MDP(transitions, rewards, 1.0, ending=ending)


def linear_programme(mdp):
    """The least values that no backup raises."""
    transitions, rewards = mdp.to_dense()
    rows = (transitions - np.eye(mdp.n_states)[:, None])[mdp.available]
    return linprog(np.ones(mdp.n_states), rows, -rewards[mdp.available], bounds=(None, None))


@pytest.mark.parametrize("method", ["auto", "value_iteration", "policy_iteration"])
def test_one_step_to_a_terminal_state(method):
    mdp = fe.MDP([[[0, 1]], [[0, 1]]], [[-1], [5]], 1, terminal=[False, True])
    solution = fe.solve(mdp, method)
    assert solution.values.tolist() == [-1, 0]
    assert solution.converged


@pytest.mark.parametrize("reward", [-1, 1])
def test_a_paid_loop_with_no_way_out_is_named(reward):
    mdp = deterministic([(None, 0)], [(1, reward)])
    with pytest.raises(ValueError, match="state 1 is unbounded"):
        fe.solve(mdp)
    with pytest.raises(ValueError, match="state 1 is unbounded"):
        fe.evaluate(mdp, [0, 0])


def test_a_loop_of_mixed_rewards_is_unbounded_only_if_it_gains():
    def loop(back):
        return deterministic([(1, 2), (None, 0)], [(0, back), (None, 1)])

    with pytest.raises(ValueError, match=r"state [01] is unbounded"):
        fe.solve(loop(-1.999))
    for back in (-2, -3):
        solution = fe.solve(loop(back))
        assert solution.values == pytest.approx([3, 1])
        assert fe.evaluate(loop(back), solution.policy) == pytest.approx([3, 1])


def test_an_unpaid_loop_beats_a_costly_ending():
    mdp = deterministic([(None, -5), (1, -1)], [(None, -1), (2, 0)], [(0, -1), (1, 0)])
    solution = fe.solve(mdp)
    assert solution.values.tolist() == [-1, 0, 0]
    assert solution.policy.tolist() == [1, 1, 1]


def test_a_reward_that_must_be_paid_back_is_not_counted():
    """Value iteration from zero waits, takes the reward on its last step, and settles at 1."""
    mdp = deterministic([(0, 0), (1, 1)], [(None, -2), (None, -2)])
    assert fe.solve(mdp).values.tolist() == [0, -2]


def test_ties_go_to_the_soonest_end_and_then_to_the_lowest_action():
    mdp = deterministic([(0, 0), (1, 0), (None, 1), (None, 1)], [(0, 0), (None, 1), (1, 0), (0, 0)])
    assert fe.solve(mdp).policy.tolist() == [2, 1]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"map_name": "8x8"},
        {"map_name": "8x8", "is_slippery": False},
        {"desc": generate_random_map(20, 0.9, seed=1)},
    ],
)
def test_the_policy_earns_its_values_on_frozen_lake(options):
    mdp = fe.MDP.from_gymnasium(gymnasium.make("FrozenLake-v1", **options), 1.0)
    solution = fe.solve(mdp)
    assert solution.converged
    assert fe.evaluate(mdp, solution.policy) == pytest.approx(solution.values, abs=1e-9)
    assert fe.solve(mdp, horizon=50_000).values == pytest.approx(solution.values, abs=1e-6)
    assert fe.evaluate(mdp, solution.policy, horizon=50_000)[0] > solution.values[0] - 1e-6


@pytest.mark.parametrize(("step", "prize"), [(-1, 0), (0, 1)])
def test_grids(step, prize):
    mdp = grid(20, 1.0, step=step, prize=prize)
    solution = fe.solve(mdp)
    assert solution.error_bound < 1e-8
    assert solution.values == pytest.approx(fe.solve(mdp, horizon=400).values, abs=1e-9)
    assert fe.evaluate(mdp, solution.policy, horizon=100) == pytest.approx(solution.values)


def test_absorbing_states_serve_as_terminal_ones():
    lake = gymnasium.make("FrozenLake-v1", desc=generate_random_map(30, 0.9, seed=0))
    mdp = fe.MDP.from_gymnasium(lake, 1.0)
    transitions, rewards = mdp.to_dense()
    transitions[..., -1] += mdp.ending
    solution = fe.solve(fe.MDP(transitions, rewards, 1.0))
    assert solution.converged
    assert solution.values == pytest.approx(fe.solve(mdp).values, abs=1e-7)


def test_episodes_of_astronomical_length_are_added_up():
    """Against this drift, the end takes about 9**59 steps to reach."""
    walk = sparse.diags_array([np.full(59, 0.1), np.full(59, 0.9)], offsets=[-1, 1]).toarray()
    walk[-1, -1] = 0.9
    mdp = fe.MDP(walk[:, None], np.ones((60, 1)), 1, terminal=np.arange(60) == 0)
    with pytest.warns(RuntimeWarning, match="rounding"):
        solution = fe.solve(mdp)
    assert not solution.converged
    assert solution.values[1] == pytest.approx((9.0**59 - 1) / 0.8)


@pytest.mark.parametrize("n", [40_000, 1_000_000])
def test_a_long_countdown(n):
    mdp = fe.MDP(sparse.eye_array(n, k=-1), -np.ones(n), 1, terminal=np.arange(n) == 0)
    solution = fe.solve(mdp)
    assert solution.converged
    assert np.array_equal(solution.values, -np.arange(n))
    assert np.array_equal(fe.evaluate(mdp, solution.policy), solution.values)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(st.sampled_from([1e-6, 1e-12, 1e-30]), st.integers(1, 4), st.booleans(), st.integers(0, 99))
def test_rare_steps_back_to_the_only_prize(chance, n_rare, pairs, seed):
    # State 0 pays 1 and ends half the time. Every way on leads back to it, in the end.
    n, order = 1 + 2 * n_rare, np.random.default_rng(seed).permutation(1 + 2 * n_rare)
    steps = np.zeros((n, n))
    steps[0, 1] = 0.5
    for state in range(1, n, 2):
        steps[state, state + pairs] = steps[state + 1, state] = 1 - chance
        steps[state : state + 2, (state + 2) % n] = chance
    steps = steps[order][:, order]
    mdp = fe.MDP(steps, 1.0 * (order == 0), 1, ending=0.5 * (order == 0)[:, None])
    solution = fe.solve(mdp)
    assert solution.converged or chance < 1e-12
    assert solution.values == pytest.approx(2, abs=min(solution.error_bound, 1e-6))
    assert fe.evaluate(mdp, solution.policy) == pytest.approx(2)


def test_two_thousand_periods_of_selling_seats():
    transitions, rewards, _ = airline_seats(2000, 300, 2)
    solution = fe.solve(fe.MDP(transitions, rewards, 1))
    fares, values = np.array([[50], [500]]), np.zeros(301)
    for _ in range(2000):
        values[1:] += (0.6 * np.exp(-fares / 200) * (fares - np.diff(values))).max(axis=0)
    assert solution.values[-301:] == pytest.approx(values, abs=1e-6)


def test_bold_play_is_optimal_for_the_gambler():
    mdp = fe.MDP(*gambler(128))
    solution = fe.solve(mdp)
    assert solution.values[[32, 64, 96]] == pytest.approx(
        [0.16, 0.4, 0.64], abs=solution.error_bound
    )
    assert solution.policy[[32, 64, 96]].tolist() == [31, 63, 31]


@pytest.mark.parametrize(("frozen", "seed"), [(0.8, 11), (0.85, 0), (0.9, 1), (0.9, 2), (0.95, 0)])
def test_large_random_lakes_converge(frozen, seed):
    lake = gymnasium.make("FrozenLake-v1", desc=generate_random_map(30, frozen, seed=seed))
    mdp = fe.MDP.from_gymnasium(lake, 1.0)
    solution = fe.solve(mdp)
    assert fe.evaluate(mdp, solution.policy) == pytest.approx(solution.values, abs=1e-6)
    assert (fe.solve(mdp, horizon=2_000).values <= solution.values + solution.error_bound).all()


@pytest.mark.parametrize(("n", "leak"), [(60, 0), (400, 0), (400, 1e-30)])
def test_a_corridor_in_which_the_first_action_drifts_away(n, leak):
    states = np.arange(n)
    back, forth = np.eye(n)[np.maximum(states - 1, 0)], np.eye(n)[np.minimum(states + 1, n - 1)]
    transitions = np.stack([0.9 * back + 0.1 * forth, 0.1 * back + 0.9 * forth], axis=1) + leak
    solution = fe.solve(fe.MDP(transitions, -np.ones((n, 2)), 1, terminal=states == n - 1))
    assert solution.policy[:-1].all()
    assert solution.values[n // 2] == pytest.approx(-(n // 2 - 1) / 0.8)


def test_a_long_random_walk_matches_its_closed_form():
    n = 3000
    walk = sparse.diags_array([np.full(n - 1, 0.5)] * 2, offsets=[-1, 1])
    mdp = fe.MDP(walk, np.ones((n, 1)), 1, terminal=np.isin(np.arange(n), [0, n - 1]))
    steps = np.arange(n) * np.arange(n)[::-1]
    assert fe.evaluate(mdp, np.zeros(n, int)) == pytest.approx(steps, rel=1e-8)
    solution = fe.solve(mdp, tol=1)
    assert np.abs(solution.values - steps).max() <= solution.error_bound


@given(
    st.sampled_from(KINDS), st.sampled_from([2, 6, 30, 90]), st.integers(1, 3), st.integers(0, 9999)
)
def test_random_models_match_a_linear_programme(kind, n_states, n_actions, seed):
    base = random_model(kind, n_states, n_actions, 1.0, seed, ends=True)
    rewards = base.rewards - 1.234
    mdp = fe.MDP.from_parts(base.dynamics, rewards, 1, ending=base.ending, available=base.available)
    programme = linear_programme(mdp)
    if not programme.success:
        with pytest.raises(ValueError, match="unbounded"):
            fe.solve(mdp)
        return
    solution = fe.solve(mdp, tol=None)
    assert solution.values == pytest.approx(programme.x, rel=1e-6, abs=1e-6)
    error = np.abs(policy_values(mdp, solution.policy) - solution.values).max()
    assert error <= solution.error_bound < 1e-6 * np.abs(programme.x).max()


@given(st.integers(0, 9999))
def test_loops_without_rewards_and_ties_match_the_best_of_all_policies(seed):
    rng = np.random.default_rng(seed)
    outcomes = np.eye(5)[rng.integers(5, size=(2, 4, 2))].mean(axis=0)
    rewards = -1.0 * rng.integers(2, size=(4, 2)) + 4 * outcomes[..., 4] * (outcomes[..., 4] == 1)
    mdp = fe.MDP(outcomes[..., :4], rewards, 1, ending=outcomes[..., 4])

    def total(policy):
        chain, paid = outcomes[range(4), policy, :4], rewards[range(4), policy]
        for _ in range(20):
            paid, chain = paid + chain @ paid, chain @ chain
        return paid

    best = np.max([total(list(each)) for each in itertools.product((0, 1), repeat=4)], axis=0)
    if best.min() < -1e3:
        with pytest.raises(ValueError, match="unbounded"):
            fe.solve(mdp)
        return
    solution = fe.solve(mdp)
    assert solution.values == pytest.approx(best, abs=1e-9)
    assert total(solution.policy) == pytest.approx(best, abs=1e-9)
