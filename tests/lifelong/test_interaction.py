import copy
import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastelrl as fe
from tests.composite.reference import corridor
from tests.mdp.environments import Corridor, live

LEARNERS = [
    fe.BayesianMBELRL,
    fe.EmpiricalBayes,
    fe.IndependentMLE,
    fe.PooledMLE,
    partial(fe.MBELRL, transition_rank=2, reward_rank=2),
]
each_learner = pytest.mark.parametrize("make", LEARNERS)


@each_learner
def test_it_finds_the_far_reward_in_the_river(make):
    river, learner = fe.domains.river_swim(), make(6, 2)
    history = fe.interact(learner, "river", river, episodes=1, max_steps=3000, rng=0)
    assert history.returns[0] > 700
    assert learner.policy("river").tolist() == [1] * 6
    assert learner.visits("river").sum() == 3000


def test_related_tasks_cut_the_reward_lost():
    *earlier, new = fe.domains.clustered(31, rng=0)
    experienced = fe.BayesianMBELRL(12, 3).fit(
        {name: task.sample(500, horizon=50, rng=name) for name, task in enumerate(earlier)}
    )
    best = 20 * fe.evaluate(new, fe.solve(new).policy, horizon=50, gamma=1)[0]

    def lost(learner, seed):
        history = fe.interact(
            copy.deepcopy(learner), "new", new, episodes=20, max_steps=50, rng=seed
        )
        return best - history.returns.sum()

    fresh = fe.BayesianMBELRL(12, 3)
    assert sum(lost(experienced, s) for s in range(4)) < sum(lost(fresh, s) for s in range(4)) / 2


@each_learner
def test_it_takes_an_action_that_plans_from_logs_avoid(make):
    world = corridor(2, rewards=[[1, 2], [1, 2]])
    learner = make(2, 2).fit({name: world.sample(200, [0, 0], rng=name) for name in range(5)})
    assert learner.policy(0)[0] == 0
    history = fe.interact(learner, "new", world, episodes=10, max_steps=20, rng=0)
    assert history.returns[-3:].max() == 40


@pytest.mark.parametrize("make", LEARNERS[:3])
def test_it_goes_through_a_door_that_was_shut_in_every_other_task(make):
    opened = corridor(4, rewards=[[0.1, 0], [0, 0], [0, 0], [0, 1]])
    transitions, rewards = opened.to_dense()
    transitions[2, 1] = [0, 0, 1, 0]
    shut = fe.MDP(transitions, rewards, 0.9, initial=opened.initial)
    learner = make(4, 2).fit({name: shut.sample(1000, rng=name) for name in range(10)})
    history = fe.interact(learner, "new", opened, episodes=30, max_steps=20, rng=0)
    assert history.returns[-10:].max() == 17


def test_a_state_at_the_edge_of_an_episode_is_not_chased_for_ever():
    world = corridor(9, rewards=np.eye(9, 2) * (np.arange(9) == 0)[:, None])
    history = fe.interact(fe.IndependentMLE(9, 2), 0, world, episodes=8000, max_steps=3, rng=0)
    assert history.returns[4000:].mean() > 2


@given(
    st.sampled_from(LEARNERS), st.integers(1, 4), st.sampled_from([0, 0.9, 1]), st.integers(0, 99)
)
def test_every_step_is_allowed_and_learned(make, n_states, gamma, seed):
    rng = np.random.default_rng(seed)
    ours, theirs = (rng.random((2, n_states, 3)) < 0.7) | [False, True, False]
    chances = rng.dirichlet(np.ones(n_states + 1), (n_states, 3))
    rewards = rng.normal(size=(n_states, 3))
    world = fe.MDP(chances[..., 1:], rewards, 0.9, ending=chances[..., 0], available=theirs)
    learner = make(n_states, 3, available=ours, gamma=gamma)
    history = fe.interact(learner, 7, world, episodes=6, max_steps=5, rng=seed)
    visits = learner.visits(7)
    assert visits.sum() == history.steps.sum()
    assert (visits * rewards).sum() == pytest.approx(history.returns.sum())
    assert not visits[~(ours & theirs)].any()
    assert (history.terminated | (history.steps == 5)).all()
    assert history.solved is None


def test_without_learning_it_follows_the_policy_and_changes_nothing():
    world = corridor(3, rewards=[[0, 0], [0, 0], [0, 1]])
    learner = fe.BayesianMBELRL(3, 2).partial_fit("old", world.sample(300, rng=0))
    before = pickle.dumps(learner)
    run = partial(fe.interact, learner, episodes=2, max_steps=10, learn=False)
    for task in ("old", "new", None):
        assert run(task, world).returns.tolist() == [8, 8]
    one_way = corridor(3, rewards=[[5, 0]], available=[[True, False]] * 3)
    assert run("old", one_way).returns.tolist() == [50, 50]
    assert pickle.dumps(learner) == before


@pytest.mark.parametrize("make", [gym.make, live])
def test_it_learns_a_gymnasium_environment_and_one_seed_fixes_the_run(make):
    runs = []
    for _ in range(2):
        learner = fe.IndependentMLE(16, 4)
        runs.append(
            fe.interact(learner, 0, make("FrozenLake-v1"), episodes=500, max_steps=999, rng=0)
        )
    assert runs[0].steps.max() <= 100
    assert (runs[0].steps == runs[1].steps).all()
    lake = fe.MDP.from_gymnasium(make("FrozenLake-v1"), 0.95)
    assert fe.normalized_score(lake, learner.policy(0)) > 0.8


def test_states_that_cannot_be_reached_do_not_distract_it():
    learner, taxi = fe.BayesianMBELRL(500, 6), gym.make("Taxi-v4")
    history = fe.interact(learner, 0, taxi, episodes=200, max_steps=200, rng=0)
    assert history.returns.sum() > -5000
    assert np.median(history.returns[100:]) > 6


@pytest.mark.parametrize("masked", [True, False])
def test_on_rainy_taxi_it_loses_under_half_of_what_q_learning_does(masked):
    env = gym.make("Taxi-v4", is_rainy=True)
    table, size = fe.MDP.from_gymnasium(env, 0.95), {"episodes": 2000, "max_steps": 200}
    best = 2000 * table.initial @ fe.evaluate(table, fe.solve(table).policy, horizon=200, gamma=1)
    world = env if masked else table
    ours = fe.interact(fe.IndependentMLE(500, 6), 0, world, rng=0, **size)
    theirs = fe.QLearner(500, 6, gamma=0.95, rng=0).train(world, **size)
    assert best - ours.returns.sum() < (best - theirs.returns.sum()) / 2


def test_a_budget_in_steps_is_met_exactly():
    learner, river = fe.IndependentMLE(6, 2), fe.domains.river_swim()
    assert fe.interact(learner, 0, river, steps=25, max_steps=10).steps.tolist() == [10, 10, 5]
    assert fe.interact(learner, 0, river, episodes=1, steps=25, max_steps=10).steps == [10]
    assert learner.visits(0).sum() == 35


@pytest.mark.parametrize("explore", ["auto", "optimism", "posterior", "none", None])
def test_only_optimism_tries_an_action_that_is_known_to_be_worse(explore):
    world = corridor(1, rewards=[[0, 5]], reward_noise=0.1)
    learner = fe.BayesianMBELRL(1, 2).partial_fit(0, world.sample(10, [0], rng=0))
    learner.partial_fit(0, world.sample(10, [1], rng=0))
    fe.interact(learner, 0, world, steps=400_000, max_steps=1000, explore=explore, rng=0)
    assert (learner.visits(0)[0, 0] > 10) == (explore in ("auto", "optimism"))


def test_without_exploration_it_stays_at_the_near_bank():
    river, learner = fe.domains.river_swim(), fe.IndependentMLE(6, 2)
    learner.partial_fit(0, river.sample(5, [0] * 6, rng=0))
    fe.interact(learner, 0, river, steps=1000, max_steps=50, explore=None, rng=0)
    assert learner.visits(0)[0, 0] == 1005


@pytest.mark.parametrize("seed", range(3))
def test_a_posterior_changes_the_steps_in_the_river(seed):
    learners = fe.BayesianMBELRL(6, 2), fe.IndependentMLE(6, 2)
    for learner in learners:
        fe.interact(learner, 0, fe.domains.river_swim(), steps=300, max_steps=50, rng=seed)
    assert (learners[0].visits(0) != learners[1].visits(0)).any()


def test_a_first_try_that_fails_does_not_end_the_search():
    for seed in range(30):
        learner = fe.IndependentMLE(6, 2)
        fe.interact(learner, 0, fe.domains.river_swim(), steps=1000, max_steps=50, rng=seed)
        assert learner.visits(0)[5, 1] > 100


class Gated(gym.Env):
    """A corridor of 6 that pays 1 at its right end and 0.5 at its left; action 2 is masked."""

    observation_space, action_space = gym.spaces.Discrete(6), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.state = 2
        return self.state, {"action_mask": np.int8([1, 1, 0])}

    def step(self, action):
        assert action != 2
        self.state = int(np.clip(self.state + 2 * action - 1, 0, 5))
        reward = {0: 0.5, 5: 1.0}.get(self.state, 0.0)
        return self.state, reward, False, False, {"action_mask": np.int8([1, 1, 0])}


@pytest.mark.parametrize("make", LEARNERS[::2])
def test_masked_actions_are_neither_taken_nor_sought_in_later_calls(make):
    learner = make(6, 3)
    run = partial(fe.interact, learner, 0, Gated(), max_steps=10, rng=0)
    run(episodes=8)
    assert np.median([run(episodes=1).returns[0] for _ in range(9)]) == 8
    learner.untried = "allow"
    assert run(episodes=1, learn=False).returns == [8]


def test_a_user_s_learner_explores_each_task_for_itself():
    class Alone(fe.Learner):
        def estimate(self, task):
            counts = fe.IndependentMLE(self.n_states, self.n_actions)
            if task is not None:
                counts.partial_fit(task, self.counts(task))
            return counts.estimate(task)

    learner, world = Alone(5, 2), corridor(5, rewards=np.diag([0.1, 0, 0, 0, 1])[:, [0, 4]])
    for task in range(2):
        assert fe.interact(learner, task, world, episodes=4, max_steps=20, rng=0).returns[-1] == 16


def test_a_task_that_has_changed_is_explored_anew():
    before, after = (corridor(1, rewards=[r], reward_noise=0.1) for r in ([5, 0], [2, 4]))
    learner = fe.BayesianMBELRL(1, 2)
    fe.interact(learner, 0, before, steps=1000, max_steps=10, rng=0)
    history = fe.interact(learner, 0, after, steps=400, max_steps=10, rng=0)
    assert learner.changes(0)[0] == 1000
    assert history.returns[-20:].mean() > 38


def test_a_change_between_calls_costs_less_than_starting_afresh():
    leads = []
    for seed in range(3):
        before, after, *others = fe.domains.clustered(12, rng=seed)
        learners = [fe.BayesianMBELRL(after.n_states, after.n_actions) for _ in range(2)]
        learners[0].fit({n: task.sample(500, horizon=50, rng=n) for n, task in enumerate(others)})
        learners[0].partial_fit("old", before.sample(20_000, horizon=50, rng=0))
        old, fresh = (
            fe.interact(each, "old", after, episodes=6, max_steps=50, rng=0) for each in learners
        )
        leads.append(old.returns.sum() - fresh.returns.sum())
        assert learners[0].changes("old") == [20_000]
    assert np.mean(leads) > 0


def test_offsets_are_honoured():
    history = fe.interact(fe.BayesianMBELRL(4, 2), 0, Corridor(), episodes=20, max_steps=9, rng=0)
    assert np.median(history.steps[10:]) == 3


def test_plans_grow_far_more_slowly_than_steps():
    class Counting(fe.BayesianMBELRL):
        n_plans = 0

        def sample_model(self, task, rng=None):
            self.n_plans += 1
            return super().sample_model(task, rng)

    learner = Counting(5, 2)
    fe.interact(learner, 0, fe.domains.chain(1, rng=0)[0], episodes=20_000, max_steps=50, rng=0)
    assert 100 < learner.n_plans < 1000


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"env": corridor(3)}, "learner has 2 states"),
        ({"env": "FrozenLake-v1"}, "env must be"),
        ({"task": None}, "task must be"),
        ({"episodes": -1}, "episodes"),
        ({"episodes": None}, "give episodes or steps"),
        ({"explore": "greedy"}, "explore must be one of"),
        ({"explore": "posterior"}, "needs a learner with sample_model"),
        ({"max_steps": 0}, "max_steps"),
        ({"learner": fe.QLearner(2, 2)}, "learner must be"),
    ],
)
def test_misuse_is_refused_before_anything_is_learned(change, message):
    learner = fe.IndependentMLE(2, 2)
    arguments = {"learner": learner, "task": 0, "env": corridor(2), "episodes": 1, "max_steps": 5}
    with pytest.raises((TypeError, ValueError), match=message):
        fe.interact(**arguments | change)
    assert learner.tasks == []


def test_a_learner_whose_labels_are_not_the_world_s_numbers_is_refused():
    world = fe.domains.chain(1, rng=0)[0]
    rows = fe.Transitions([0], [0], [1.0], [1], states=["3", "4"], actions=["0", "1"])
    with pytest.raises(ValueError, match="labelled 3, 4"):
        fe.interact(fe.PooledMLE(5, 2).fit({0: rows}), 0, world, episodes=1, max_steps=5)
    learner = fe.PooledMLE(5, 2)
    learner.partial_fit(0, fe.Transitions([], [], [], [], states=range(5), actions=range(2)))
    assert learner.partial_fit(0, rows).visits(0)[3, 0] == 1
    assert fe.interact(learner, 0, world, episodes=1, max_steps=5, rng=0).steps == [5]
