import pickle

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastelrl as fe
from tests.composite import reference
from tests.composite.reference import corridor
from tests.mdp.environments import live


def test_states_masks_and_functions_say_the_same():
    world, pairs = corridor(4), np.zeros((4, 2), bool)
    pairs[1, 1] = pairs[3, 0] = True
    forms = [[2], 2, {2}, np.arange(4) == 2, pairs, lambda state, action, to: to == 2]
    for form in forms:
        task = fe.CompositeTask(world, [form, [0]], reward=5)
        assert task.advance(0, 1, 1, 2) == (1, 0, False)
        assert task.advance(0, 1, 0, 0) == (0, 0, False)
        assert task.advance(1, 1, 0, 0) == (2, 5, True)


def test_a_partial_order_has_a_stage_for_each_set_that_can_be_finished():
    task = fe.CompositeTask(corridor(5), [[1], [2], [3]], requires={2: [0, 1]})
    assert task.stages == (set(), {0}, {1}, {0, 1})
    assert [task.advance(stage, 2, 1, 3)[0] for stage in range(4)] == [0, 1, 2, 4]
    assert [task.advance(stage, 1, 1, 2)[0] for stage in range(4)] == [2, 3, 2, 3]
    assert fe.CompositeTask(corridor(5), [[1], [2], [3], [4]], requires={}).n_stages == 15


def test_a_goal_met_at_the_start_or_shared_takes_a_further_step():
    task = fe.CompositeTask(corridor(3), [[0], [1], [1]])
    assert task.advance(1, 0, 1, 1) == (2, 0, False)
    agent = fe.EQLearner(3, 2, 3)
    agent.q_values = fe.solve_composite(task, 0.5)
    assert agent.rollout(task, rng=0).states[:3].tolist() == [0, 0, 1]
    assert agent.q_values[0, 0].max() == pytest.approx(0.5)


def test_failure_counts_first_then_finishing_then_the_ending():
    world = corridor(4, terminal=[True, False, False, True], initial=[0, 1, 0, 0])
    task = fe.CompositeTask(world, [[2], [0, 3]], failure=[0], failure_reward=-2)
    assert task.advance(1, 1, 0, 0) == (1, -2, True)
    assert task.advance(1, 2, 1, 3) == (2, 1, True)
    assert task.advance(0, 2, 1, 3) == (0, 0, True)
    assert not fe.solve_composite(task, 0.9)[:, [0, 3]].any()


@pytest.mark.parametrize(
    ("subtasks", "options", "message"),
    [
        ([[1], [3]], {"failure": [2]}, r"no route reaches subtasks\[1\] after subtasks\[0\]"),
        ([[4], [0]], {}, r"subtasks\[1\] after"),
        ([lambda *step: False], {}, r"subtasks\[0\] from the start"),
        ([[1], []], {}, r"subtasks\[1\] is empty"),
        ([[5]], {}, r"subtasks\[0\] is 5"),
        ([np.ones((2, 5), bool)], {}, r"shape \(5, 2\)"),
        ([lambda *step: None], {}, "true or false"),
        ([], {}, "subtasks must number"),
        ({1, 2}, {}, "must be a list"),
        ([[1], [2]], {"requires": {0: [1], 1: [0]}}, "cycle"),
        ([[1], [2]], {"requires": {1: [2]}}, r"requires\[1\]"),
        ([[1]] * 40, {"requires": {}}, "more than 65,536 stages"),
        ([[1]], {"reward": np.nan}, "reward"),
    ],
)
def test_bad_tasks_are_refused(subtasks, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fe.CompositeTask(corridor(5, terminal=np.arange(5) == 4), subtasks, **options)


@pytest.mark.parametrize("step", [(-1, 0, 1, 1), (1, 0, 1, 1), (0, 3, 1, 1), (0, 0, 0.5, 1)])
def test_advance_checks_its_arguments(step):
    task = fe.CompositeTask(corridor(3), [[2]])
    task.advance(0, 0, 1, 1)
    with pytest.raises(ValueError, match="must be"):
        task.advance(*step)


def test_a_task_pickles_and_cannot_be_changed():
    task = pickle.loads(pickle.dumps(fe.domains.key_and_exit()))
    assert fe.solve_composite(task, 0.9)[0, 23].max() == pytest.approx(0.9**15)
    with pytest.raises(AttributeError, match="cannot be changed"):
        task.reward = 2


@given(st.integers(3, 7), st.integers(1, 3), st.integers(1, 3), st.booleans(), st.integers(0, 999))
def test_exact_tables_match_value_iteration(n_states, n_actions, n_goals, world_rewards, seed):
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.ones(n_states), (n_states, n_actions))
    rewards, goals = rng.normal(size=(n_states, n_actions)), rng.integers(1, n_states, (n_goals, 2))
    options = {"failure": [0], "reward": 3, "failure_reward": -1}
    world = fe.MDP(transitions, rewards, 0.1)
    task = fe.CompositeTask(world, goals, world_rewards=world_rewards, **options)
    expected = reference.tables(transitions, rewards * world_rewards, goals, 0.8, **options)
    np.testing.assert_allclose(fe.solve_composite(task, 0.8), expected, atol=1e-9)


@pytest.mark.parametrize("gamma", [0.3, 0.9, 0.96, 0.999, 1])
def test_far_values_keep_their_relative_accuracy(gamma):
    q = fe.solve_composite(fe.CompositeTask(corridor(900), [[899], [890]]), gamma)
    np.testing.assert_allclose(
        q[0, :899, 1], gamma ** (906.0 - np.arange(899)), rtol=1e-5, atol=1e-290
    )


def test_a_learned_model_can_be_the_world():
    learner = fe.IndependentMLE(4, 2, untried="allow").partial_fit(0, corridor(4).sample(2, rng=0))
    world = learner.model(0)
    expected = reference.tables(world.to_dense()[0], 0, [[3], [1]], 0.8)
    task = fe.CompositeTask(world, [[3], [1]])
    np.testing.assert_allclose(fe.solve_composite(task, 0.8), expected, atol=1e-9)


@pytest.mark.parametrize("make", [gym.make, live])
def test_an_environment_is_solved_from_its_table(make):
    env = make("FrozenLake-v1")
    q = fe.solve_composite(fe.CompositeTask(env, [[15]]), 0.99)
    assert q[0, 0].max() == pytest.approx(0.542026, abs=1e-6)
    with pytest.raises(ValueError, match="no route"):
        fe.solve_composite(fe.CompositeTask(env, [[15], [0]]), 0.99)


def test_zeros_and_ones_for_every_state_are_a_mask():
    task = fe.CompositeTask(fe.domains.Grid.from_text("S....").world(), [[0, 0, 0, 0, 1]])
    assert [task.advance(0, state, 1, state + 1)[2] for state in range(4)] == [0, 0, 0, 1]
