import pickle

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastelrl as fe
from fastelrl.composite import stage_explorer
from fastelrl.composite.exact import plan_stages
from fastelrl.domains import buildings, key_and_exit, office, office_loop
from tests.composite.reference import corridor, greedy_value, own_loop, taxi_task
from tests.composite.test_eq import agent_for
from tests.lifelong.test_interaction import Gated
from tests.mdp.environments import live


def planner_for(task, **settings):
    return agent_for(task, fe.ModelBasedEQLearner, **settings)


def test_it_learns_the_patrol_and_then_plans_any_errand_without_a_step():
    patrol = office("patrol")
    agent = planner_for(patrol)
    history = agent.train(patrol, episodes=60)
    assert history.steps.sum() < 2800
    assert (history.steps[-10:] == 30).all()
    for errand, moves in [("patrol", 30), ("coffee", 15), ("mail", 29), ("both", 29)]:
        task = office(errand)
        _, actions, solved = agent.plan(task).rollout(task)
        assert (len(actions), solved, agent.n_stages) == (moves, True, task.n_stages)


def test_a_new_errand_may_be_long():
    world = corridor(6)
    task, shuttle = fe.CompositeTask(world, [[5], [0]]), fe.CompositeTask(world, [[5], [0]] * 40)
    agent = planner_for(task)
    agent.train(task, episodes=5)
    with pytest.raises(ValueError, match="task has 80"):
        agent.train(shuttle)
    np.testing.assert_allclose(agent.plan(shuttle).q_values, fe.solve_composite(shuttle, 0.9))
    assert len(agent.rollout(shuttle).actions) == 400


def test_it_knows_only_what_it_has_stepped_through():
    asked = set()
    env = live("CliffWalking-v1")
    task = fe.CompositeTask(env, [lambda *step: asked.add(step) or step[2] == 47])
    agent = planner_for(task)
    agent.train(task, episodes=1, max_steps=10)
    assert not agent.q_values.any()
    assert 0 < len(asked) <= 10
    agent.train(task, episodes=10)
    assert len(agent.rollout(task).actions) == 13


def test_with_slip_it_comes_near_the_optimum():
    task = office("patrol", slip=0.1)
    agent = planner_for(task)
    agent.train(task, episodes=400)
    best = task.world.initial @ fe.solve_composite(task, 0.9)[0].max(axis=1)
    assert greedy_value(task, agent.q_values, 0.9) > 0.95 * best


def test_a_door_that_was_shut_at_first_is_tried_again():
    transitions = np.zeros((8, 2, 8))
    transitions[np.arange(8), :, np.minimum(np.arange(8) + 1, 7)] = 1
    transitions[0, 1] = [0.7, 0, 0, 0, 0, 0, 0, 0.3]
    task = fe.CompositeTask(fe.MDP(transitions, np.zeros((8, 2)), 1, initial=np.eye(8)[0]), [[7]])
    agents = [planner_for(task, rng=seed) for seed in range(5)]
    for agent in agents:
        agent.train(task, episodes=3000)
    assert [agent.act(0, 0, greedy=True) for agent in agents] == [1] * 5


def test_costs_do_not_make_untried_actions_look_best():
    task = taxi_task(gym.make("Taxi-v4"), world_rewards=True)
    agent = planner_for(task)
    agent.train(task, episodes=1, max_steps=3)
    available = agent.q_values[agent.q_values > -np.inf]
    assert (agent.q_values[0] > available.min()).sum() <= 3


@given(st.integers(2, 5), st.sampled_from([0, 0.8, 1]), st.booleans(), st.integers(0, 999))
def test_a_world_without_chance_is_learned_exactly(n_states, gamma, world_rewards, seed):
    rng = np.random.default_rng(seed)
    available = np.column_stack([rng.random(n_states) < 0.8, np.ones(n_states, bool)])
    world = corridor(n_states, rewards=-rng.random((n_states, 2)), available=available)
    task = fe.CompositeTask(world, [[n_states - 1]] * 2, world_rewards=world_rewards)
    agent = planner_for(task, gamma=gamma, rng=seed)
    agent.train(task, episodes=15, max_steps=30)
    exact = fe.solve_composite(task, gamma)
    assert agent.q_values[0, 0].max() == pytest.approx(exact[0, 0].max())
    assert ((agent.q_values == -np.inf) == (exact == -np.inf)).all()


@pytest.mark.parametrize("tell", [True, False])
def test_a_loop_of_your_own_with_or_without_the_task(tell):
    task = key_and_exit()
    agent, replayed = planner_for(task), planner_for(task)
    steps = own_loop(agent, task, 12, 1000, tell=tell)
    assert len(steps) < 1500
    assert agent.q_values[0, 23].max() == pytest.approx(0.9**15)
    replayed.update(*zip(*steps, strict=True), task=task if tell else None)
    np.testing.assert_allclose(replayed.q_values, agent.q_values)


@pytest.mark.parametrize("holder", [None, "IndependentMLE", "BayesianMBELRL"])
def test_a_run_can_be_split_saved_and_pickled(holder, tmp_path):
    def new_agent():
        lifelong = {"learner": getattr(fe, holder)(49, 4), "world": "house"} if holder else {}
        return planner_for(key_and_exit(), **lifelong)

    whole, split, steps = new_agent(), new_agent(), []
    expected = whole.train(key_and_exit(slip=0.2), episodes=20, max_steps=60).steps
    for episodes in (0, 1, 9, 10):
        task = key_and_exit(slip=0.2)
        steps += split.train(task, episodes=episodes, max_steps=60).steps.tolist()
        split.rollout(task)
        split.save(tmp_path / "agent.npz")
        split = pickle.loads(pickle.dumps(fe.load(tmp_path / "agent.npz")))
    assert steps == expected.tolist()
    assert (split.q_values == whole.q_values).all()
    assert whole.q_values.any()


def test_a_new_building_starts_from_what_the_learner_knows():
    leads = []
    for seed in range(3):
        learner = fe.BayesianMBELRL(108, 4)
        first, second = (office("coffee", world=world) for world in buildings(2, rng=seed))
        planner_for(first, learner=learner, world="first").train(first, episodes=60)
        known = planner_for(second, learner=learner, world="second").train(second, episodes=20)
        leads.append(
            known.solved.sum() - planner_for(second).train(second, episodes=20).solved.sum()
        )
        assert learner.visits("second").sum() == known.steps.sum()
    assert np.mean(leads) > 6


def test_a_slippery_lake_is_planned_from_a_log_once_its_endings_are_seen():
    lake = fe.MDP.from_gymnasium(gym.make("FrozenLake-v1"), 0.9)
    task, exact = fe.CompositeTask(lake, [[15]]), 0.068891
    learner = fe.BayesianMBELRL(16, 4).partial_fit("lake", lake.sample(300_000, rng=0))
    agent = planner_for(task, learner=learner, world="lake")
    agent.train(task, episodes=100)
    assert agent.q_values[0, 0].max() == pytest.approx(exact, rel=0.15)


def test_an_errand_is_planned_from_a_log_alone():
    task = key_and_exit()
    learner = fe.IndependentMLE(49, 4).partial_fit("house", task.world.sample(20_000, rng=0))
    agent = planner_for(task, learner=learner, world="house").plan(task)
    assert len(agent.rollout(task).actions) == 17


def test_a_learner_does_not_hide_which_ending_is_the_goal():
    task = fe.CompositeTask(gym.make("FrozenLake-v1", is_slippery=False), [[15]])
    learner = fe.IndependentMLE(16, 4)
    for seed in range(2):
        agent = planner_for(task, learner=learner, world="lake", rng=seed)
        agent.train(task, episodes=20)
        assert agent.rollout(task).states[6:].tolist() == [15]


def test_the_first_building_costs_no_more_with_a_learner():
    task = office("both", world=buildings(1, rng=0)[0])
    agents = planner_for(task), planner_for(task, learner=fe.BayesianMBELRL(108, 4), world=0)
    alone, helped = (agent.train(task, steps=2500).solved.sum() for agent in agents)
    assert helped > alone / 2 > 5


@given(st.integers(1, 4), st.integers(0, 999))
def test_a_random_machine_in_a_world_without_chance_is_learned_exactly(n_stages, seed):
    rng = np.random.default_rng(seed)
    targets = [*range(n_stages), *range(n_stages), "success", "failure"]
    edges = [
        (stage, condition, targets[rng.integers(len(targets))], rng.normal())
        for stage in range(n_stages)
        for condition in rng.choice(["a", "b", "a | b", "!a & !b"], 2).tolist()
    ]
    task = fe.CompositeTask.from_machine(corridor(5), {"a": [0, 3], "b": [4]}, edges)
    agent = planner_for(task, rng=seed)
    history = agent.train(task, steps=300, max_steps=30, evaluate_every=300)
    assert history.values == pytest.approx([fe.solve_composite(task, 0.9)[0, 0].max()])


def test_a_loop_is_learned_in_a_tenth_of_the_steps_of_counterfactual_updates():
    task = office_loop("rounds")
    best = task.world.initial @ fe.solve_composite(task, 0.9)[0].max(axis=1)
    planner, sharer = planner_for(task), agent_for(task, share_experience=True, initial_value=2)
    assert planner.train(task, steps=900, evaluate_every=900).values == pytest.approx([best])
    assert sharer.train(task, steps=9000, evaluate_every=100).values.max() < 0.95 * best
    assert (planner.policy() == planner.q_values.argmax(axis=2)).all()


@pytest.mark.parametrize("task", [office_loop("orders", slip=0.1), key_and_exit(slip=0.2)])
def test_neither_evaluating_nor_stopping_in_an_episode_changes_a_run(task):
    whole, watched, split = (planner_for(task) for _ in range(3))
    whole.train(task, steps=700)
    watched.train(task, steps=700, evaluate_every=13)
    for _ in range(100):
        split.train(task, steps=7)
        split = pickle.loads(pickle.dumps(split))
    assert (whole.q_values == watched.q_values).all()
    assert (whole.q_values == split.q_values).all()
    assert whole.q_values.any()


def test_many_stages_are_not_all_planned_for_each_new_pair(monkeypatch):
    sizes = []

    def counting(outcomes, rules, *others):
        sizes.append(rules.verdicts.shape[1])
        return plan_stages(outcomes, rules, *others)

    grid = fe.domains.OFFICE
    task = fe.CompositeTask(
        grid.world(), [*map(grid.states, "abcd")] * 10, failure=grid.states("*")
    )
    monkeypatch.setattr(stage_explorer, "plan_stages", counting)
    agent = planner_for(task)
    agent.train(task, steps=1500)
    assert agent.rollout(task).solved
    assert sizes.count(40) < sizes.count(1) / 3


def test_masks_are_honoured_and_saved(tmp_path):
    task = fe.CompositeTask(Gated(), [[5], [0]])
    agent = planner_for(task)
    agent.train(task, episodes=5, max_steps=20)
    agent.save(tmp_path / "agent.npz")
    agent = fe.load(tmp_path / "agent.npz")
    assert (agent.q_values[..., 2] == -np.inf).all()
    assert agent.train(task, episodes=3).steps.tolist() == [8] * 3


def test_without_exploration_it_keeps_the_first_route_that_it_knows():
    world = corridor(4, initial=np.eye(4)[1])
    task = fe.CompositeTask(world, [[0, 3]])
    agent = planner_for(task, explore=None)
    agent.update(0, [1, 2], 1, [0, 1], [2, 3], [0, 1], [False, True], task=task)
    assert agent.train(task, episodes=9).steps.tolist() == [2] * 9
    agent.explore = "auto"
    assert agent.train(task, episodes=9).steps.min() == 1


def test_posterior_sampling_solves_an_errand_from_other_worlds():
    task = key_and_exit()
    learner = fe.BayesianMBELRL(49, 4).fit({k: task.world.sample(9000, rng=k) for k in range(2)})
    agent = planner_for(task, learner=learner, world="new", explore="posterior")
    assert np.median(agent.train(task, episodes=5).steps) == 17


class Pooling(fe.PooledMLE):
    pass


def test_an_agent_with_a_user_s_learner_is_pickled_and_not_saved(tmp_path):
    task = key_and_exit()
    agent = planner_for(task, learner=Pooling(49, 4), world=0)
    agent.train(task, episodes=5)
    copy = pickle.loads(pickle.dumps(agent))
    assert type(copy.learner) is Pooling
    assert (copy.q_values == agent.q_values).all()
    with pytest.raises(TypeError, match="your own Pooling: pickle it"):
        agent.save(tmp_path / "agent.npz")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"world": "a"}, "go together"),
        ({"learner": fe.IndependentMLE(3, 4), "world": "a"}, "learner has 3 states"),
        ({"explore": "posterior"}, "needs a learner with sample_model"),
        ({"explore": 0.1}, "explore must be one of"),
        ({"learner": "MBELRL", "world": "a"}, "learner must be"),
    ],
)
def test_a_wrong_learner_is_refused(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        planner_for(key_and_exit(), **settings)


@pytest.mark.parametrize("n_trained", [1, 300])
@pytest.mark.parametrize("target", [0, "success"])
def test_a_loaded_agent_keeps_the_edges_rewards_without_the_task(target, n_trained):
    grid = fe.domains.Grid.from_text("A.S.B")
    edges = [(0, "a", "failure", -1), (0, "b", 1, 5), (1, "a", target, 1)]
    task = fe.CompositeTask.from_machine(grid.world(), {"a": [0], "b": [4]}, edges)
    agent = planner_for(task)
    agent.train(task, steps=n_trained)
    agent, stage, state = pickle.loads(pickle.dumps(agent)), 0, 2
    for _ in range(500):
        action = agent.act(stage, state)
        following = int(grid.moves[state, action])
        next_stage, reward, done = task.advance(stage, state, action, following)
        agent.update(stage, state, action, reward, following, next_stage, done)
        stage, state = (0, 2) if done else (next_stage, following)
    np.testing.assert_allclose(agent.q_values[0, 1:4], fe.solve_composite(task, 0.9)[0, 1:4])
