"""The planner: each method, on each shape of model, small and large."""

import tracemalloc

import numpy as np

import fastelrl as fe

from . import planning_models as models
from . import textbook_models as textbook

SHAPES = {
    "dense": lambda large: models.dense(1_000 if large else 5, 4),
    "ring": lambda large: models.ring(500 if large else 50, 4),
    "garnet": lambda large: models.garnet(100_000 if large else 200),
    "band": lambda large: models.band(20_000 if large else 200),
    "goal grid": lambda large: models.grid(200 if large else 15),
    "random grid": lambda large: models.grid(200 if large else 15, "random"),
}


class Textbook:
    """From the user's arrays to the answer."""

    params = [make.__name__ for make in textbook.DISCOUNTED + textbook.UNDISCOUNTED]
    param_names = ["model"]

    def setup(self, model):
        self.arrays = getattr(textbook, model)()
        self.mdp = fe.MDP(*self.arrays)

    def time_build_and_solve(self, model):
        fe.solve(fe.MDP(*self.arrays))

    def time_solve(self, model):
        fe.solve(self.mdp)

    def track_extra_bytes(self, model):
        tracemalloc.start()
        fe.solve(fe.MDP(*self.arrays))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak


class Average:
    params = [10, 100]
    param_names = ["size"]

    def setup(self, size):
        self.mdp = fe.MDP(*textbook.tandem(size))
        self.policy = fe.solve_average(self.mdp).policy

    def time_solve_average(self, size):
        fe.solve_average(self.mdp)

    def time_stationary(self, size):
        fe.stationary(self.mdp, self.policy)


class Solve:
    params = [list(SHAPES), ["small", "large"]]
    param_names = ["shape", "size"]

    def setup(self, shape, size):
        self.mdp = mdp = fe.MDP(*SHAPES[shape](size == "large"), 0.99)
        self.solution = fe.solve(mdp)
        transitions, rewards = mdp.to_sparse()
        rewards[1] += 0.1
        self.changed = fe.MDP(transitions, rewards, mdp.gamma)

    def time_solve(self, shape, size):
        fe.solve(self.mdp)

    def time_warm_start(self, shape, size):
        fe.solve(self.changed, initial_values=self.solution.values)

    def time_twenty_steps(self, shape, size):
        fe.solve(self.mdp, horizon=20)

    def time_evaluate(self, shape, size):
        fe.evaluate(self.mdp, self.solution.policy)

    def time_normalized_score(self, shape, size):
        fe.normalized_score(self.mdp, self.solution.policy)

    def time_backup(self, shape, size):
        fe.backup(self.mdp, self.solution.values)

    def peakmem_solve(self, shape, size):
        fe.solve(self.mdp)

    def track_error_bound(self, shape, size):
        return self.solution.error_bound

    def track_backups(self, shape, size):
        return self.solution.n_iter


class Methods:
    params = [["value_iteration", "policy_iteration", "gauss_seidel"], [10, 100]]
    param_names = ["method", "side"]

    def setup(self, method, side):
        self.mdp = fe.MDP(*models.grid(side), 0.99)

    def time_solve(self, method, side):
        fe.solve(self.mdp, method)


class Undiscounted:
    params = [["cost", "prize"], [10, 100]]
    param_names = ["rewards", "side"]

    def setup(self, rewards, side):
        self.mdp = fe.MDP(*models.grid(side, rewards), 1.0)
        self.policy = fe.solve(self.mdp).policy

    def time_solve(self, rewards, side):
        fe.solve(self.mdp)

    def time_evaluate(self, rewards, side):
        fe.evaluate(self.mdp, self.policy)


class Batch:
    params = [[100, 10_000], [5, 20]]
    param_names = ["n_models", "n_states"]

    def setup(self, n_models, n_states):
        self.transitions, self.rewards = models.dense(n_states, 2, leading=(n_models,))

    def time_solve_batch(self, n_models, n_states):
        fe.solve_batch(self.transitions, self.rewards, 0.95)

    def time_shared_transitions(self, n_models, n_states):
        fe.solve_batch(self.transitions[0], self.rewards, 0.95)

    def time_twenty_steps(self, n_models, n_states):
        fe.solve_batch(self.transitions, self.rewards, 0.95, horizon=20)

    def time_two_threads(self, n_models, n_states):
        fe.solve_batch(self.transitions, self.rewards, 0.95, n_jobs=2)

    def track_error_bound(self, n_models, n_states):
        return np.max(fe.solve_batch(self.transitions, self.rewards, 0.95).error_bound)
