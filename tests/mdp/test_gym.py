from itertools import cycle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv

import fastelrl as fe
from tests.mdp.environments import Corridor, Echo, Gate, live
from tests.mdp.test_sampling import assert_frequencies, outcome_counts


@pytest.mark.parametrize(
    ("name", "value"),
    [("FrozenLake-v1", 0.542026), ("CliffWalking-v1", -12.247898), ("Taxi-v4", 6.327464)],
)
def test_start_values_honour_terminated(name, value):
    mdp = fe.MDP.from_gymnasium(gym.make(name), 0.99)
    transitions, rewards = mdp.to_sparse()
    values = np.zeros(mdp.n_states)
    for _ in range(1500):
        values = (rewards + 0.99 * (transitions @ values).reshape(rewards.shape)).max(axis=1)
    assert mdp.initial @ values == pytest.approx(value, abs=1e-6)


def test_a_successor_listed_twice_adds_chances_and_keeps_both_rewards():
    mdp = fe.MDP.from_gymnasium(gym.make("CliffWalking-v1", is_slippery=True), 0.9)
    transitions, rewards = mdp.to_dense()
    assert transitions[36, 0, 36] == pytest.approx(2 / 3)
    assert rewards[36, 0] == pytest.approx(-102 / 3)
    rows = mdp.sample(300, np.zeros(48, int), horizon=1, rng=0)
    assert set(rows.reward[rows.next_state == 36]) == {-1, -100}


class Doubled(gym.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, 2 * reward, *rest


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (wrappers.TransformReward(gym.make("FrozenLake-v1"), abs), "TransformReward"),
        (wrappers.TransformObservation(Corridor(), abs, None), "TransformObservation"),
        (wrappers.TimeLimit(Doubled(Corridor()), 5), "Doubled"),
        (gym.make("Taxi-v4", fickle_passenger=True), "fickle_passenger"),
        (gym.make("Blackjack-v1"), "no transition table"),
    ],
)
def test_a_missing_or_false_table_is_refused_but_can_be_stepped(env, message):
    with pytest.raises(ValueError, match=message):
        fe.MDP.from_gymnasium(env, 0.9)
    assert len(fe.record(env, 20, rng=0)) == 20


def test_wrappers_that_change_nothing_are_accepted():
    assert fe.MDP.from_gymnasium(gym.Wrapper(live("FrozenLake-v1")), 0.9).initial[0] == 1


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ([(0.9, 5, 0, False)], "sums to 0.9 at state 1, action 0"),
        ([(1, 99, 0, False)], r"P\[6\]\[3\]"),
        ([(1, 5, 0)], r"P\[6\]\[3\]"),
        ([(2, 5, 0, False), (-1, 5, 0, False)], "at least 0"),
    ],
)
def test_a_broken_table_is_refused(entry, message):
    env = Corridor()
    env.P[6][3] = entry
    with pytest.raises(ValueError, match=message):
        fe.MDP.from_gymnasium(env, 0.9)


def test_offsets_and_small_integer_types():
    env = Corridor(np.uint8(200))
    mdp = fe.MDP.from_gymnasium(env, 0.9)
    assert (mdp.n_states, mdp.n_actions, mdp.rewards[198, 1], mdp.ending[198, 1]) == (200, 2, 1, 1)
    for policy in (np.ones(200, int), lambda cell: 4 if cell >= 5 else None):
        rows = fe.record(env, 200, policy)
        assert rows.state.tolist() == [*range(199), 0]
        assert np.flatnonzero(rows.terminated).tolist() == [198]


@pytest.mark.parametrize(
    "space",
    [
        spaces.Tuple([spaces.Discrete(2, start=-1), spaces.Tuple([spaces.Discrete(4)])]),
        spaces.MultiDiscrete([4, 2], start=[1, 7]),
        spaces.MultiBinary(3),
        spaces.Box(0, 1, (3,), bool),
        spaces.OneOf([spaces.Discrete(4, start=2), spaces.MultiBinary(2)]),
        spaces.Dict(a=spaces.Discrete(2), b=spaces.Box(0, 1, (2,), np.int8)),
    ],
)
def test_compound_spaces_are_numbered_one_to_one(space):
    rows = fe.record(Echo(space), 200, rng=0)
    assert (rows.next_state == rows.action).all()
    assert set(rows.action) == set(range(8))


def test_blackjack_is_numbered_with_its_last_part_fastest():
    seen = []
    rows = fe.record(gym.make("Blackjack-v1"), 50, lambda hand: seen.append(hand) or 1, rng=0)
    assert rows.state.tolist() == [np.ravel_multi_index(hand, (32, 11, 2)) for hand in seen]
    assert rows.state[0] == fe.record(gym.make("Blackjack-v1"), 1, rng=0).state[0]


@pytest.mark.parametrize("make", [gym.make, live])
def test_recording_follows_the_table_and_the_seed(make):
    env = make("FrozenLake-v1")
    mdp = fe.MDP.from_gymnasium(env, 0.9)
    rows = fe.record(env, 10_000, rng=3)
    assert_frequencies(outcome_counts(rows, 16, 4), np.dstack([mdp.to_dense()[0], mdp.ending]))
    assert (fe.record(env, 500, rng=3).next_state == rows.next_state[:500]).all()


@pytest.mark.parametrize("make", [gym.make, live])
@pytest.mark.parametrize(("limit", "horizon"), [(2, None), (2, 9), (9, 2)])
def test_the_earlier_limit_resets_without_terminating(make, limit, horizon):
    env = make("FrozenLake-v1", is_slippery=False, max_episode_steps=limit)
    rows = fe.record(env, 6, np.full(16, 2), horizon=horizon)
    assert rows.state.tolist() == [0, 1] * 3
    assert not rows.terminated.any()


def test_a_watched_environment_is_really_stepped():
    env = live("FrozenLake-v1")
    assert fe.record(env, 300, rng=0).terminated.sum() == env.episode_count


@pytest.mark.parametrize(
    ("env", "policy", "message"),
    [
        (gym.make("CartPole-v1"), None, "observation space must be finite"),
        ("FrozenLake-v1", None, "Gymnasium environment, not str"),
        (gym.make_vec("FrozenLake-v1", 2), None, "single environment"),
        (Echo(spaces.Discrete(2), observation=2), None, "not in its observation space"),
        (Echo(spaces.Discrete(2), reward=np.nan), None, "reward of nan"),
        (Gate([[1, 1], [0, 0]]), None, "action_mask allows no action in 1"),
        (Gate([[1, 2]]), None, "action_mask for 0 is 2"),
        (Corridor(), lambda cell: 0, "policy returned 0"),
        (Corridor(), [0, 1], "policy must have shape"),
    ],
)
def test_record_names_what_is_wrong(env, policy, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fe.record(env, 5, policy)


@pytest.mark.parametrize("method", ["step", "reset"])
def test_a_stock_class_with_its_own_step_or_reset_has_no_true_table(method):
    def own(self, *arguments, **named):
        return 3, *getattr(FrozenLakeEnv, method)(self, *arguments, **named)[1:]

    env = type("Mine", (FrozenLakeEnv,), {method: own})()
    with pytest.raises(ValueError, match=f"Mine, has its own {method}"):
        fe.MDP.from_gymnasium(env, 0.9)
    rows = fe.record(env, 1, rng=0)
    assert (rows.next_state if method == "step" else rows.state).item() == 3
    assert fe.MDP.from_gymnasium(type("Same", (FrozenLakeEnv,), {})(), 0.9).n_states == 16


def test_a_space_like_minigrids_is_refused_with_a_way_to_wrap_it():
    image = spaces.Box(0, 255, (7, 7, 3), np.uint8)
    raw = spaces.Dict(direction=spaces.Discrete(4), image=image, mission=spaces.Text(9))
    with pytest.raises(ValueError, match=r"147 parts.*wrappers\.TransformObservation"):
        fe.record(Echo(raw), 1)


def test_observations_may_come_in_any_form_that_the_space_contains():
    forms = cycle([np.array([1, 0]), (0, 1), [1, 1], np.array([1, 0], np.int8), [0, 0]])
    space = spaces.MultiDiscrete([2, 2])
    env = wrappers.TransformObservation(Corridor(999), lambda _: next(forms), space)
    assert fe.record(env, 10, rng=0).state.tolist() == [2, 1, 3, 2, 0] * 2


def test_recording_rescales_a_policy_over_the_allowed_actions():
    masks = np.array([[1, 1, 0], [0, 1, 1]])
    for policy in (np.ones(3) / 3, np.array([0.1, 0.3, 0.6])):
        rows = fe.record(Gate(masks), 4000, [policy, policy], rng=0)
        chances = policy * masks
        assert_frequencies(fe.count(rows, 2, 3).visits, chances / chances.sum(1, keepdims=True))


@pytest.mark.parametrize("policy", [[0, 0], lambda state: 0])
def test_a_masked_choice_is_replaced_with_a_warning(policy):
    with pytest.warns(UserWarning, match="on 50 steps"):
        rows = fe.record(Gate([[1, 1, 0], [0, 1, 1]]), 100, policy, rng=0)
    assert (set(rows.action[::2]), set(rows.action[1::2])) == ({0}, {1, 2})


@pytest.mark.parametrize("make", [gym.make, live])
def test_taxis_mask_holds_in_its_table_too(make):
    env = make("Taxi-v4")
    rows = fe.record(env, 2000, rng=0)
    assert all(
        env.unwrapped.action_mask(s)[a] for s, a in zip(rows.state, rows.action, strict=True)
    )


def test_a_compound_action_has_a_mask_for_each_part():
    env = Echo(spaces.MultiDiscrete([2, 3]))
    mask = np.array([0, 1], np.int8), np.array([1, 0, 1], np.int8)
    env.answer = *env.answer[:3], {"action_mask": mask}
    assert set(fe.record(env, 50, rng=0).action[1:]) == {3, 5}


def test_interact_honours_masks():
    history = fe.interact(
        fe.IndependentMLE(2, 3), 0, Gate([[1, 1, 0], [1, 0, 0]]), episodes=20, max_steps=20, rng=0
    )
    assert history.returns[-5:].mean() > 9
