"""Reward machines, against a product that is built step by step from the edges' own text."""

import pickle
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastelrl as fe
from fastelrl.composite import Decay
from tests.composite.reference import corridor, own_loop
from tests.composite.test_eq import agent_for
from tests.mdp.environments import live

FORMULAS = ["a", "!a", "b & !c", "a | c", "a | b & c", "!(a | b) & c", "true", "!!b", "false | c"]


@dataclass
class Drawn:
    """A random machine in a random world with endings and unavailable actions."""

    seed: int
    n_stages: int
    n_states: int = 4
    n_actions: int = 2
    world_rewards: bool = False

    def __post_init__(self):
        rng, shape = np.random.default_rng(self.seed), (self.n_states, self.n_actions)
        self.chances = rng.dirichlet([*np.ones(self.n_states), 0.1], shape)
        self.rewards, self.available = rng.normal(size=shape), rng.random(shape) < 0.8
        self.available[:, 0] = True
        self.a, self.b = rng.random(self.n_states) < 0.4, rng.random(shape) < 0.4
        self.c = rng.random((*shape, self.n_states)) < 0.4
        targets = [*range(self.n_stages)] * 4 + ["success", "failure"]
        self.edges = [
            (stage, str(rng.choice(FORMULAS)), targets[rng.integers(len(targets))], rng.normal())
            for stage in rng.permutation(3 * self.n_stages) % self.n_stages
        ]
        transitions, ending = self.chances[..., :-1], self.chances[..., -1]
        world = fe.MDP(transitions, self.rewards, 0.1, ending=ending, available=self.available)
        events = {"a": self.a, "b": self.b, "c": lambda *step: self.c[step]}
        self.task = fe.CompositeTask.from_machine(
            world, events, self.edges, world_rewards=self.world_rewards
        )

    def edge(self, stage, state, action, to):
        truths = {"a": self.a[to], "b": self.b[state, action], "c": self.c[state, action, to]}
        for source, formula, target, reward in self.edges:
            python = formula.replace("!", " not ").replace("&", "and").replace("|", "or")
            if source == stage and eval(python, {"true": True, "false": False}, truths):
                return target, reward
        return stage, 0

    def product(self):
        size = self.n_stages, self.n_states, self.n_actions
        transitions = np.zeros((*size, self.n_stages, self.n_states))
        rewards = np.zeros(size) + self.rewards * self.world_rewards
        for stage, state, action, outcome in np.ndindex(*size, self.n_states + 1):
            chance, ends = self.chances[state, action, outcome], outcome == self.n_states
            target, reward = self.edge(stage, state, action, state if ends else outcome)
            rewards[stage, state, action] += chance * reward
            if not ends and not isinstance(target, str):
                transitions[stage, state, action, target, outcome] = chance
        transitions[:, ~self.available], rewards[:, ~self.available] = 0, -np.inf
        n = self.n_stages * self.n_states
        return transitions.reshape(n, self.n_actions, n), rewards.reshape(n, -1)

    def tables(self, gamma):
        transitions, rewards = self.product()
        q = rewards
        for _ in range(200):
            q = rewards + gamma * transitions @ q.max(axis=1)
        return q.reshape(self.n_stages, self.n_states, -1)


@given(st.builds(Drawn, st.integers(0, 9999), st.integers(1, 5), world_rewards=st.booleans()))
def test_exact_tables_and_the_product_match_a_literal_product(drawn):
    np.testing.assert_allclose(fe.solve_composite(drawn.task, 0.8), drawn.tables(0.8), atol=1e-9)
    mdp = drawn.task.to_mdp(0.8)
    for ours, literal in zip(mdp.to_dense(), drawn.product(), strict=True):
        np.testing.assert_allclose(ours, literal, atol=1e-12)
    assert mdp.gamma == 0.8
    assert mdp.initial[: drawn.n_states].sum() == pytest.approx(1)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("share", [False, True])
def test_agents_approach_the_exact_tables(seed, share):
    drawn = Drawn(seed, 3, world_rewards=seed % 2)
    rates = {"alpha": Decay(1, 4, per="visit"), "epsilon": 1}
    agent = agent_for(drawn.task, gamma=0.7, share_experience=share, **rates)
    agent.train(drawn.task, steps=2_000_000)
    rows = drawn.task.to_mdp(0.7).sample(20_000, rng=0)
    common = np.bincount(rows.state, minlength=12).reshape(3, 4) > 200
    where = common | share
    np.testing.assert_allclose(agent.q_values[where], drawn.tables(0.7)[where], atol=0.04)


@pytest.mark.parametrize("seed", range(3))
def test_the_model_based_agent_approaches_the_best_value(seed):
    drawn = Drawn(seed, 3)
    agent = agent_for(drawn.task, fe.ModelBasedEQLearner, gamma=0.7)
    history = agent.train(drawn.task, steps=5000, evaluate_every=5000)
    assert history.values[0] == pytest.approx(drawn.tables(0.7)[0].max(axis=1).mean(), abs=0.05)


def shuttle(world=None):
    """Pays 1 on every second step, so its stages are worth 1 / 0.19 and 0.9 / 0.19."""
    world = fe.MDP([[[1.0]]], [[0.0]], 0.5) if world is None else world
    return fe.CompositeTask.from_machine(world, {}, [(0, "true", 1, 0), (1, "true", 0, 1)])


@pytest.mark.parametrize("way", ["train", "live", "steps", "arrays", "shared", "after training"])
def test_a_loop_of_stages_is_discounted(way, tmp_path):
    task = shuttle(live("FrozenLake-v1", desc=["SF"]) if way == "live" else None)
    agent = agent_for(task, share_experience=way == "shared", epsilon=1)
    if way in ("train", "live"):
        agent.train(task, steps=6000)
    elif way == "arrays":
        stage = np.arange(2000) % 2
        agent.update(stage, 0, 0, stage, 0, 1 - stage, False, task=task)
    elif way == "after training":
        agent.train(task, steps=1)
        agent.save(tmp_path / "agent.npz")
        own_loop(agent := fe.load(tmp_path / "agent.npz"), task, 1, 2000, tell=False)
    else:
        own_loop(agent, task, 1, 2000, tell=True)
    np.testing.assert_allclose(agent.q_values[:, 0, 0], [0.9 / 0.19, 1 / 0.19], rtol=1e-3)


def test_a_loop_of_undiscounted_handovers_is_refused():
    agent = fe.EQLearner(3, 2, 3)
    agent.update([2, 0], 0, 0, 1.0, 1, [0, 1], False)  # Stages may be numbered in any order.
    agent = pickle.loads(pickle.dumps(agent))
    before = agent.q_values.copy()
    with pytest.raises(ValueError, match=r"closes a loop of stages \[0, 1, 2\].*from_machine"):
        agent.update(1, 0, 0, 1.0, 1, 2, False)
    sequence = fe.CompositeTask(corridor(3), [[1], [2], [0]])
    with pytest.raises(ValueError, match=r"next_stage is 0 .* no loops"):
        agent.update(1, 0, 0, 1.0, 1, 0, False, task=sequence)
    assert (agent.q_values == before).all()


def test_the_first_edge_counts_and_failure_depends_on_the_stage():
    events = {"mud": [1, 2], "home": [2]}
    edges = [(0, "mud & !home", 1, -1), (0, "mud", "success", 5), (1, "home", "failure", -3)]
    task = fe.CompositeTask.from_machine(corridor(4), events, edges)
    assert (task.n_stages, task.reward, task.failure_reward) == (2, 5, -3)
    assert task.advance(0, 0, 1, 1) == (1, -1, False)
    assert task.advance(0, 3, 0, 2) == (2, 5, True)
    assert task.advance(1, 1, 1, 2) == (1, -3, True)
    assert task.advance(1, 1, 0, 0) == (1, 0, False)
    history = agent_for(task, epsilon=1).train(pickle.loads(pickle.dumps(task)), episodes=20)
    assert (history.returns == -4).all()
    assert not history.solved.any()


def test_a_terminal_state_pays_on_entry_only():
    world = corridor(3, terminal=[False, False, True])
    task = fe.CompositeTask.from_machine(world, {"left": [0]}, [(0, "!left", 0, 1)])
    np.testing.assert_allclose(fe.solve_composite(task, 0.1)[0, :, 1], [1.1, 1, 0])


def test_a_machine_in_an_environment_is_solved_from_its_table():
    task = fe.CompositeTask.from_machine(
        gym.make("FrozenLake-v1"), {"goal": [15]}, [(0, "goal", "success", 1)]
    )
    assert fe.solve_composite(task, 0.99)[0, 0].max() == pytest.approx(0.542026, abs=1e-6)
    assert fe.solve(task.to_mdp(0.99)).values[0] == pytest.approx(0.542026, abs=2e-6)


def test_the_product_of_sub_tasks_discounts_each_handover():
    values = fe.solve(fe.domains.key_and_exit().to_mdp(0.9), tol=1e-12).values
    assert values[23] == pytest.approx(0.9**16)


def test_far_values_in_a_loop_keep_their_relative_accuracy():
    edges = [(0, "right", 1, 1), (1, "left", 0, 0)]
    task = fe.CompositeTask.from_machine(corridor(300), {"left": [0], "right": [299]}, edges)
    expected = 0.5 ** np.arange(298.0, -1, -1)
    np.testing.assert_allclose(fe.solve_composite(task, 0.5)[0, :299, 1], expected, rtol=1e-6)


def test_endless_rewards_at_gamma_one_are_refused():
    with pytest.raises(ValueError, match=r"in stages \[0, 1\]"):
        fe.solve_composite(shuttle(), 1)


@pytest.mark.parametrize(
    ("events", "edges", "message"),
    [
        ({"a": [0]}, [(0, "b", 0, 0)], r"edges\[0\] is 'b'.*one of the events \['a'\]"),
        ({"a": [0]}, [(0, "a &", 0, 0)], "has the end where"),
        ({"a": [0]}, [(0, "(a", 0, 0)], r"needs '\)'"),
        ({"a": [0]}, [(0, "a a", 0, 0)], "needs '&' or"),
        ({"a": [0]}, [(0, "!" * 5000 + "a", 0, 0)], "nested"),
        ({"a": [0]}, [(0, None, 0, 0)], "condition of"),
        ({"a": [0]}, [(0, "a", "win", 0)], "next_stage of"),
        ({"a": [0]}, [(0, "a", 10**9, 0)], "next_stage of"),
        ({"a": [0]}, [(0, "a", 0, 0), (-1, "a", 0, 0)], r"stage of edges\[1\]"),
        ({"a": [0]}, [(0, "a", 0, np.nan)], "reward of"),
        ({"a": [0]}, [(0, "a", 0)], "must be .stage, condition"),
        ({"a": [0]}, [], "edges is empty"),
        ({"a": [9]}, [(0, "a", 0, 0)], r"events\['a'\] is 9"),
        ({"a": lambda *step: "yes"}, [(0, "a", 0, 0)], "true or false"),
        ({"a b": [0]}, [(0, "a", 0, 0)], "the name 'a b'"),
        ([[0]], [(0, "a", 0, 0)], "events must be"),
    ],
)
def test_bad_machines_are_refused(events, edges, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fe.CompositeTask.from_machine(corridor(3), events, edges)
