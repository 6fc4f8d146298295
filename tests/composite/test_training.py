"""Budgets, evaluation along the way, falling rates, and action masks."""

import gymnasium as gym
import numpy as np
import pytest

import fastelrl as fe
from fastelrl.composite import Decay
from tests.composite import reference
from tests.composite.reference import corridor
from tests.composite.test_eq import agent_for
from tests.mdp.environments import Echo, Gate, live

DELIVERIES = fe.domains.office_loop("deliveries", slip=0.1)
every_agent = pytest.mark.parametrize("kind", [fe.QLearner, fe.EQLearner, fe.ModelBasedEQLearner])


@every_agent
@pytest.mark.parametrize("is_live", [False, True])
def test_the_first_limit_stops_a_run(kind, is_live):
    task = fe.CompositeTask(live("FrozenLake-v1"), [[4], [1]]) if is_live else DELIVERIES
    agent = agent_for(task, kind)
    assert agent.train(task, steps=777, max_steps=20).steps.sum() == 777
    assert agent.train(task, steps=50, episodes=10**12).steps.sum() == 50
    assert len(agent.train(task, steps=10**15, episodes=3)) == 3
    assert len(agent.train(task, steps=0)) == 0


def test_a_cut_episode_is_the_last_entry_and_goes_on_in_its_own_task_only():
    world, agent = corridor(3, rewards=1.0), fe.QLearner(3, 2)
    history = agent.train(world, steps=25, max_steps=10)
    assert history.steps.tolist() == history.returns.tolist() == [10, 10, 5]
    assert (agent.steps, agent.episodes) == (25, 2)
    history = agent.train(corridor(3, rewards=1.0), steps=17, max_steps=10)
    assert history.steps.tolist() == history.returns.tolist() == [5, 10, 2]
    assert agent.train(corridor(3), episodes=1, max_steps=10).steps.tolist() == [10]


@pytest.mark.parametrize("per", ["episode", "step", "visit"])
def test_steps_may_be_split_saved_and_evaluated_without_changing_a_bit(per, tmp_path):
    rates = {
        "alpha": Decay(0.9, 30, per=per),
        "epsilon": Decay(1, 50, 0.1, per),
        "initial_value": 1,
    }
    whole, split = (agent_for(DELIVERIES, **rates) for _ in range(2))
    whole.train(DELIVERIES, steps=20_000)
    for steps in (1, 6, 9993, 10_000):
        split.train(fe.domains.office_loop("deliveries", slip=0.1), steps=steps, evaluate_every=999)
        split.save(tmp_path / "agent.npz")
        split = fe.load(tmp_path / "agent.npz")
    assert (split.q_values == whole.q_values).all()
    assert (split.steps, split.episodes) == (20_000, whole.episodes)


def test_a_function_is_not_asked_about_episodes_far_past_the_budget():
    agent = fe.QLearner(3, 2, epsilon=lambda episode: 1 - episode / 10)
    assert len(agent.train(corridor(3), steps=100, max_steps=10)) == 10


@every_agent
def test_values_along_the_way_are_those_of_the_policy(kind):
    settings = {} if kind is fe.ModelBasedEQLearner else {"initial_value": 1}
    agent = agent_for(DELIVERIES, kind, gamma=0.95, **settings)
    history = agent.train(DELIVERIES, steps=30_000, evaluate_every=10_000)
    assert history.evaluated_at.tolist() == [10_000, 20_000, 30_000]
    assert agent.policy().shape == (agent.n_stages, 108)
    chosen = np.eye(4)[np.broadcast_to(agent.policy(), (2, 108))]
    assert history.values[-1] == pytest.approx(reference.greedy_value(DELIVERIES, chosen, 0.95))


def test_values_for_sub_tasks_do_not_discount_the_handover():
    task = fe.domains.key_and_exit(slip=0.1)
    agent = agent_for(task)
    (value,) = agent.train(task, steps=60_000, evaluate_every=60_000).values
    assert value == pytest.approx(reference.greedy_value(task, np.eye(4)[agent.policy()], 0.9))
    assert value > 0.1


@pytest.mark.parametrize("make", [gym.make, live])
def test_at_gamma_one_a_policy_that_never_ends_is_worth_minus_infinity(make):
    agent = fe.QLearner(48, 4, gamma=1, rng=0)
    values = agent.train(make("CliffWalking-v1"), steps=12_000, evaluate_every=500).values
    assert (values[0], values[-1]) == (-np.inf, pytest.approx(-13))


@pytest.mark.parametrize(
    ("world", "options", "message"),
    [
        (
            Echo(gym.spaces.Discrete(2)),
            {"evaluate_every": 5},
            "evaluate_every.*no transition table",
        ),
        (corridor(2), {"evaluate_every": 0}, "evaluate_every"),
        (corridor(2), {"steps": -1}, "steps"),
        (corridor(2), {"episodes": 10**15}, "GiB"),
    ],
)
def test_bad_budgets_are_refused_before_any_step(world, options, message):
    agent = fe.QLearner(2, 2)
    with pytest.raises(ValueError, match=message):
        agent.train(world, **options)
    assert agent.steps == 0


@pytest.mark.parametrize("per", ["step", "visit"])
@pytest.mark.parametrize("batched", [False, True])
def test_alpha_falls_with_steps_or_visits(per, batched):
    rng = np.random.default_rng(0)
    (state, action, to), reward = rng.integers(2, size=(3, 50)), rng.normal(size=50)
    agent = fe.QLearner(2, 2, alpha=Decay(0.9, 3, 0.1, per))
    expected, visits = np.zeros((1, 2, 2)), np.zeros((2, 2))
    for n, step in enumerate(zip(state, action, reward, to, strict=True)):
        alpha = 0.1 + 0.8 / (1 + (n if per == "step" else visits[step[:2]]) / 3)
        reference.update(expected, alpha, 0.9, 0, *step, 0, False)
        visits[step[:2]] += 1
        if not batched:
            agent.update(*step, False)
    if batched:
        agent.update(state, action, reward, to, terminated=False)
    np.testing.assert_allclose(agent.q_values, expected)


@pytest.mark.parametrize("per", ["step", "visit"])
@pytest.mark.parametrize("is_live", [False, True])
def test_rates_fall_within_an_episode_of_training(per, is_live):
    """Action 0 pays 1 and is greedy from the start, so half of the random steps go unpaid."""
    table = fe.MDP(np.ones((1, 2, 1)), [[1, 0]], 0.9)
    world = (
        gym.wrappers.TransformReward(Gate([[1, 1]], False), lambda a: 1 - a) if is_live else table
    )
    agent = fe.QLearner(1, 2, alpha=0, epsilon=Decay(1, 1000, per=per), rng=0)
    agent.q_values = [[[1, 0]]]
    unpaid = 20_000 - agent.train(world, steps=20_000, max_steps=10**6).returns.sum()
    assert unpaid == pytest.approx(500 * np.log(21), abs=150)
    agent = fe.QLearner(1, 2, alpha=Decay(0.5, 2, per="visit"), gamma=0, epsilon=1, rng=0)
    n_paid = agent.train(world, steps=40).returns.sum()
    assert agent.q_values[0, 0, 0] == pytest.approx(n_paid / (n_paid + 1))


def test_one_table_needs_no_stage():
    plain, staged = (fe.QLearner(3, 4, rng=0) for _ in range(2))
    plain.update(1, 2, 5.0, 0, True)
    plain.update(state=0, action=1, reward=1, next_state=1, terminated=False)
    staged.update([0, 7], [1, 0], [2, 1], [5, 1], [0, 1], [0, 8], [True, False])
    assert (plain.q_values == staged.q_values).all()
    assert plain.act(1, greedy=True) == plain.act(state=1, greedy=True) == 2
    with pytest.raises(TypeError, match="update takes"):
        plain.update(1, 2, 5.0, 0)


MASKS = [[1, 1, 0], [0, 1, 0], [1, 0, 1]]


@every_agent
def test_agents_never_take_a_masked_action(kind):
    task = fe.CompositeTask(Gate(MASKS), [[2], [1], [0]], world_rewards=True)
    agent = agent_for(task, kind)
    assert agent.train(task, steps=2000, max_steps=20).solved.any()
    assert len(agent.rollout(task, max_steps=50).actions) > 2


def test_values_are_bootstrapped_from_allowed_actions_only():
    agent = fe.QLearner(3, 3, epsilon=1, gamma=0.5, initial_value=100, rng=0)
    agent.train(Gate(MASKS), steps=3000)
    agent.train(Gate(MASKS), steps=1)
    ring, paid = np.eye(3)[[[1] * 3, [2] * 3, [0] * 3]], np.tile(np.arange(3), (3, 1))
    exact = fe.solve(fe.MDP(ring, paid, 0.5, available=MASKS)).q_values
    np.testing.assert_allclose(agent.q_values[0], exact, atol=1e-5)
    agent.q_values = np.full((1, 3, 3), 50.0)
    agent.train(Gate(MASKS), steps=3000)
    np.testing.assert_allclose(
        agent.q_values[0][exact > -np.inf], exact[exact > -np.inf], atol=1e-5
    )


def test_a_mask_may_change_within_one_state():
    class Flicker(Gate):
        def show(self):
            self.masks = np.roll(self.masks, 1, axis=1)
            return super().show()

    agent = fe.QLearner(1, 2, gamma=0, rng=0)
    agent.train(Flicker([[1, 0]]), steps=200)
    np.testing.assert_allclose(agent.q_values, [[[0, 1]]])


@pytest.mark.parametrize("make", [gym.make, live])
def test_taxis_mask_spares_every_illegal_action(make):
    history = fe.QLearner(500, 6, rng=0).train(make("Taxi-v4"), episodes=10)
    assert (history.returns >= -history.steps).all()


def test_an_episode_that_a_live_run_cannot_take_up_counts_as_over():
    agent = fe.QLearner(48, 4, rng=0)
    for _ in range(3):
        agent.train(live("CliffWalking-v1"), steps=10)
    assert agent.episodes == 3


def test_greedy_is_not_taken_for_a_state():
    with pytest.raises(TypeError, match="greedy=True"):
        fe.QLearner(5, 2).act(3, True)
