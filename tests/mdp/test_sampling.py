import pickle
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fastelrl as fe
from fastelrl.mdp.dynamics import Dynamics
from tests.mdp.environments import Gate


def assert_frequencies(counts, probabilities):
    """Each count lies within the central 1 - 1e-7 of its binomial distribution."""
    totals = counts.sum(axis=-1, keepdims=True)
    low, high = stats.binom.interval(1 - 1e-7, totals, np.clip(probabilities, 0, 1))
    assert ((low <= counts) & (counts <= high)).all()


def outcome_counts(rows, n_states, n_actions):
    """(S, A, S + 1), with endings last."""
    counts = np.zeros((n_states, n_actions, n_states + 1), int)
    outcome = np.where(rows.terminated, n_states, rows.next_state)
    np.add.at(counts, (rows.state, rows.action, outcome), 1)
    return counts


@given(st.integers(1, 12), st.integers(1, 4), st.sampled_from([0.05, 1, 50]), st.integers(0, 999))
def test_frequencies_match_the_model_and_the_policy(n_states, n_actions, concentration, seed):
    rng = np.random.default_rng(seed)
    chances = rng.dirichlet(np.full(n_states + 1, concentration), (n_states, n_actions))
    policy = rng.dirichlet(np.ones(n_actions), n_states)
    rewards = rng.normal(size=(n_states, n_actions))
    mdp = fe.MDP(chances[..., :-1], rewards, 0.9, ending=chances[..., -1])
    rows = mdp.sample(20_000, policy, rng=seed)
    counts = outcome_counts(rows, n_states, n_actions)
    assert_frequencies(counts, chances)
    assert_frequencies(counts.sum(axis=2), policy)
    assert (rows.reward == rewards[rows.state, rows.action]).all()
    assert (rows.state[1:] == rows.next_state[:-1])[~rows.terminated[:-1]].all()


def test_a_spread_with_negative_entries_is_sampled_without_spelling_it_out():
    entries = np.array([0, 0, 1]), np.array([1, 3, 4]), np.array([-0.1, 0.6, 0.3])
    dynamics = Dynamics.from_entries((5, 5), *entries, spread=np.array([0.5, 0.5, 1, 1, 1]))
    ending = np.array([[0], [0.2], [0], [0], [0]])
    mdp = fe.MDP.from_parts(dynamics, np.zeros((5, 1)), 0.9, ending=ending)
    counts = outcome_counts(mdp.sample(100_000, rng=0), 5, 1)
    assert_frequencies(counts, np.dstack([mdp.to_dense()[0], ending]))
    assert len(mdp.outcomes.probability) == 9


def test_horizon_restarts_from_initial_and_is_not_an_ending():
    ring = np.roll(np.eye(6), 1, axis=1)[:, None]
    initial = np.array([0.7, 0, 0, 0.3, 0, 0])
    rows = fe.MDP(ring, np.zeros((6, 1)), 0.9, initial=initial).sample(900_000, horizon=3, rng=0)
    assert_frequencies(np.bincount(rows.state[::3], minlength=6), initial)
    assert (rows.state[2::3] == rows.state[::3] + 2).all()
    assert not rows.terminated.any()


def test_terminal_states_and_rewards_of_single_transitions():
    transitions = np.array([[[0.5, 0.5]], [[0, 1]]])
    rewards = np.array([[[-1, 7]], [[0, 0]]])
    mdp = fe.MDP(transitions, rewards, 1, initial=[1, 0], terminal=[False, True])
    rows = mdp.sample(200, rng=0)
    assert (rows.state == 0).all()
    assert (rows.terminated == (rows.next_state == 1)).all()
    assert (rows.reward == np.where(rows.terminated, 7, -1)).all()


def test_reward_noise_is_normal():
    rows = fe.MDP([[[1.0]]], [[3.0]], 0.9, reward_noise=2).sample(4_000_000, rng=0)
    edges = np.array([-np.inf, *np.linspace(-4.2, 4.2, 85), np.inf])
    assert_frequencies(np.histogram(rows.reward, 3 + 2 * edges)[0], np.diff(stats.norm.cdf(edges)))
    assert abs(np.corrcoef(rows.reward[1:], rows.reward[:-1])[0, 1]) < 0.01


def test_unavailable_actions_are_never_taken():
    available = np.array([[False, True, False, True], [True, False, False, False]])
    mdp = fe.MDP(np.full((2, 4, 2), 0.5), np.zeros((2, 4)), 0.9, available=available)
    assert ((fe.count(mdp.sample(5000, rng=0), 2, 4).visits > 0) == available).all()


def test_one_seed_gives_one_sample_also_after_pickling():
    mdp = fe.MDP(np.full((3, 2, 3), 1 / 3), np.zeros((3, 2)), 0.9)
    first = mdp.sample(50, rng=1).next_state
    assert (pickle.loads(pickle.dumps(mdp)).sample(50, rng=1).next_state == first).all()
    assert (mdp.sample(50, rng=2).next_state != first).any()
    assert len(mdp.sample(0)) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"n_steps": -1}, "n_steps"), ({"n_steps": 10**15}, "GiB"), ({"horizon": 0}, "horizon")],
)
def test_bad_lengths_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        fe.MDP([[[1.0]]], [[0.0]], 0.9).sample(**{"n_steps": 1, **arguments})


@pytest.mark.parametrize("way", ["sample", "record", "live"])
@pytest.mark.parametrize("as_chances", [False, True])
def test_a_policy_for_each_step_is_followed(way, as_chances):
    plan = np.array([[2, 0], [0, 1], [1, 1]])
    policy = np.eye(3)[plan] if as_chances else plan
    ring = fe.MDP(np.eye(2)[[[1] * 3, [0] * 3]], np.zeros((2, 3)), 0.9, initial=[1, 0])
    world = Gate(np.ones((2, 3)), shows_masks=False) if way == "live" else ring
    draw = ring.sample if way == "sample" else partial(fe.record, world)
    assert draw(7, policy).action.tolist() == [2, 1, 1, 2, 1, 1, 2]
    assert draw(4, policy, horizon=2).action.tolist() == [2, 1, 2, 1]
    with pytest.raises(ValueError, match="rows for 3 steps, and horizon is 4"):
        draw(4, policy, horizon=4)
    with pytest.raises(ValueError, match="at step 0, policy"):
        draw(4, 2 * policy)


def test_a_finite_horizon_plan_earns_its_value():
    rng = np.random.default_rng(0)
    mdp = fe.MDP(rng.dirichlet(np.full(4, 0.3), (4, 4)), rng.normal(size=(4, 4)), 1)
    plan = fe.solve(mdp, horizon=4)
    earned = 4 * mdp.sample(400_000, plan.policy, horizon=4, rng=0).reward.mean()
    assert earned == pytest.approx(mdp.initial @ fe.evaluate(mdp, plan.policy, horizon=4), abs=0.02)
