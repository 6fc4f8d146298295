"""Stepping worlds: sampling, composite tasks, their agents, and `interact`."""

import gymnasium
import numpy as np
from matplotlib.figure import Figure

import fastelrl as fe
from fastelrl.composite import Decay


def errand(name):
    if name == "key and exit":
        return fe.domains.key_and_exit()
    if name == "slippery office":
        return fe.domains.office("patrol", slip=0.1)
    grid = fe.domains.maze(int(name.split()[-1]), rng=0)
    return fe.CompositeTask(grid.world(slip=0.1), map(grid.states, "KE"))


def agent_for(task, kind=fe.EQLearner, **settings):
    return kind(task.n_states, task.n_actions, task.n_stages, rng=0, **settings)


def watched(name):
    """A wrapper keeps the kernels from drawing from the environment's table."""
    return gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make(name))


class Sample:
    params = [[100, 1_000_000], [3, 30]]
    param_names = ["steps", "side"]

    def setup(self, n_steps, side):
        (self.mdp,) = fe.domains.windy(1, side=side, rng=0)
        self.mdp.sample(1)

    def time_sample(self, n_steps, side):
        self.mdp.sample(n_steps, horizon=50, rng=0)

    def time_sample_a_plan_for_each_step(self, n_steps, side):
        self.mdp.sample(n_steps, np.zeros((50, self.mdp.n_states), int), rng=0)

    def peakmem_sample(self, n_steps, side):
        self.mdp.sample(n_steps, horizon=50, rng=0)


class FirstSample:
    params = [10, 1000]
    param_names = ["states"]

    def setup(self, n_states):
        rng = np.random.default_rng(0)
        self.arrays = rng.dirichlet(np.ones(n_states), (n_states, 2)), np.zeros((n_states, 2))
        self.time_build_and_sample(n_states)

    def time_build_and_sample(self, n_states):
        fe.MDP(*self.arrays, 0.9).sample(100, rng=0)


class Gymnasium:
    params = ["table", "stepped"]
    param_names = ["taxi"]

    def setup(self, way):
        self.env = (gymnasium.make if way == "table" else watched)("Taxi-v4")
        self.time_record(way)
        self.time_train(way)

    def time_from_gymnasium(self, way):
        fe.MDP.from_gymnasium(self.env, 0.99)

    def time_record(self, way):
        fe.record(self.env, 2000, rng=0)

    def time_train(self, way):
        fe.QLearner(500, 6, rng=0).train(self.env, episodes=10)


class Composite:
    params = ["key and exit", "slippery office", "maze 100"]
    param_names = ["task"]

    def setup(self, name):
        self.task = task = errand(name)
        rows = task.world.sample(100_000, rng=0)
        verdicts = map(
            task.advance,
            [0] * len(rows),
            *(c.tolist() for c in (rows.state, rows.action, rows.next_state)),
        )
        next_stage, reward, done = map(np.array, zip(*verdicts, strict=True))
        self.columns = (
            0 * next_stage,
            rows.state,
            rows.action,
            reward,
            rows.next_state,
            next_stage,
            done,
        )
        self.steps = list(zip(*(column[:1000].tolist() for column in self.columns), strict=True))
        self.agent, self.sharing = agent_for(task), agent_for(task, share_experience=True)
        for method in dir(self):
            if method.startswith("time_"):
                getattr(self, method)(name)

    def time_build(self, name):
        errand(name)

    def time_solve_composite(self, name):
        fe.solve_composite(self.task, 0.9)

    def time_train(self, name):
        agent_for(self.task).train(self.task)

    def time_train_shared(self, name):
        agent_for(self.task, share_experience=True).train(self.task)

    def time_rollout(self, name):
        self.agent.rollout(self.task)

    def time_act_advance_update(self, name):
        for step in self.steps:
            self.agent.act(step[0], step[1])
            self.task.advance(step[0], step[1], step[2], step[4])
            self.agent.update(*step)

    def time_update_shared(self, name):
        for step in self.steps:
            self.sharing.update(*step, task=self.task)

    def time_replay(self, name):
        self.agent.update(*self.columns)

    def time_replay_shared(self, name):
        self.sharing.update(*self.columns, task=self.task)

    def peakmem_train(self, name):
        agent_for(self.task).train(self.task)


class Machines:
    params = ["orders", "gem"]
    param_names = ["task"]

    def setup(self, name):
        self.task = self.build(name)
        self.agent = agent_for(self.task)
        for method in dir(self):
            if method.startswith("time_"):
                getattr(self, method)(name)

    def build(self, name):
        if name == "orders":
            return fe.domains.office_loop(name, slip=0.1)
        return fe.domains.craft(name, slip=0.1, repeat=True)

    def train(self, steps=1_000_000, evaluate_every=None, **settings):
        agent = agent_for(self.task, gamma=0.95, initial_value=2, **settings)
        return agent.train(self.task, steps=steps, evaluate_every=evaluate_every)

    def time_build(self, name):
        self.build(name)

    def time_to_mdp(self, name):
        self.task.to_mdp(0.95)

    def time_solve_composite(self, name):
        fe.solve_composite(self.task, 0.95)

    def time_train(self, name):
        self.train()

    def time_train_shared(self, name):
        self.train(share_experience=True)

    def time_train_by_visits(self, name):
        self.train(alpha=Decay(1, 10, per="visit"))

    def time_evaluate_100_times(self, name):
        self.train(100_000, 1000)

    def time_policy(self, name):
        self.agent.policy()

    def track_value(self, name):
        settings = {"alpha": Decay(1, 10, per="visit"), "share_experience": True}
        return float(self.train(evaluate_every=1_000_000, **settings).values[0])


class LongMachines:
    """A loop of stages, each of which waits for one of 50 events and fails on another."""

    params = [4, 400]
    param_names = ["stages"]

    def setup(self, n_stages):
        self.world = fe.domains.OFFICE.world(slip=0.1)
        self.events = {f"at{n}": [2 * n] for n in range(50)}
        self.edges = [
            (stage, f"at{(stage + shift) % 50} & !at0", target, reward)
            for stage in range(n_stages)
            for shift, target, reward in [(1, (stage + 1) % n_stages, 1), (7, "failure", -1)]
        ]

    def time_from_machine(self, n_stages):
        fe.CompositeTask.from_machine(self.world, self.events, self.edges)


class PolicyValues:
    def setup(self):
        task = fe.domains.office_loop("deliveries")
        self.runs = [agent_for(task).train(task, steps=2000, evaluate_every=20)] * 200

    def time_plot(self):
        fe.plot.policy_values({"EQ-Learning": self.runs}, Figure().subplots(), optimum=1)


class ManySubTasks:
    params = [10, 160]
    param_names = ["sub-tasks"]

    def setup(self, n_sub_tasks):
        grid = fe.domains.maze(15, "Sabcd", rng=0)
        marks = ("abcd" * n_sub_tasks)[:n_sub_tasks]
        self.task = fe.CompositeTask(grid.world(slip=0.1), map(grid.states, marks))
        agent_for(self.task, fe.ModelBasedEQLearner).train(self.task, steps=10)

    def time_train(self, n_sub_tasks):
        agent_for(self.task, fe.ModelBasedEQLearner).train(self.task, episodes=20)


class ModelBased:
    params = [["key and exit", "slippery office", "maze 25"], ["alone", "with a learner"]]
    param_names = ["task", "model"]

    def setup(self, name, model):
        self.task, self.twin = errand(name), errand(name)
        self.agent, self.history = self.train(model)

    def train(self, model):
        learner = fe.BayesianMBELRL(self.task.n_states, self.task.n_actions)
        holder = {} if model == "alone" else {"learner": learner, "world": 0}
        agent = agent_for(self.task, fe.ModelBasedEQLearner, **holder)
        return agent, agent.train(self.task, episodes=100)

    def time_train(self, name, model):
        self.train(model)

    def time_plan(self, name, model):
        self.task, self.twin = self.twin, self.task
        self.agent.plan(self.task)

    def track_steps(self, name, model):
        return int(self.history.steps.sum())


class Interact:
    params = [["BayesianMBELRL", "IndependentMLE"], [3, 15], [20, 2000]]
    param_names = ["learner", "side", "episodes"]

    def setup(self, kind, side, episodes):
        (self.mdp,) = fe.domains.windy(1, side=side, rng=0)
        self.run(kind, 1)

    def run(self, kind, episodes):
        learner = getattr(fe, kind)(self.mdp.n_states, self.mdp.n_actions)
        return fe.interact(learner, 0, self.mdp, episodes=episodes, max_steps=50, rng=0)

    def time_interact(self, kind, side, episodes):
        self.run(kind, episodes)

    def track_mean_return(self, kind, side, episodes):
        return float(self.run(kind, episodes).returns.mean())


class Schemes:
    params = ["auto", "optimism", "posterior", "none"]
    param_names = ["explore"]

    def setup(self, explore):
        self.time_interact(explore)

    def time_interact(self, explore):
        learner, river = fe.BayesianMBELRL(6, 2), fe.domains.river_swim()
        fe.interact(learner, 0, river, steps=2000, max_steps=50, explore=explore, rng=0)
