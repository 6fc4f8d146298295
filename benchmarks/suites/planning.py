"""The planner: each method, on each shape of model, small and large."""

import numpy as np

import fastelrl as fe

from . import planning_models as models

SHAPES = {
    "dense": lambda large: models.dense(1_000 if large else 5, 4),
    "ring": lambda large: models.ring(500 if large else 50, 4),
    "garnet": lambda large: models.garnet(100_000 if large else 200),
    "band": lambda large: models.band(20_000 if large else 200),
    "goal grid": lambda large: models.grid(200 if large else 15),
    "random grid": lambda large: models.grid(200 if large else 15, "random"),
}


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

    def track_error_bound(self, n_models, n_states):
        return np.max(fe.solve_batch(self.transitions, self.rewards, 0.95).error_bound)
