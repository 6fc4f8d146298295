"""Building models and rows, and counting."""

import numpy as np
import scipy.sparse

import fastelrl as fe

from . import textbook_models as textbook
from .problems import random_columns


class Build:
    params = ["dense 5", "dense 1000", "sparse 100000"]
    param_names = ["model"]

    def setup(self, model):
        kind, n_states = model.split()[0], int(model.split()[1])
        rng = np.random.default_rng(0)
        self.rewards = rng.random((n_states, 4))
        if kind == "dense":
            self.transitions = rng.dirichlet(np.ones(n_states), size=(n_states, 4))
        else:
            entries = (
                np.repeat(np.arange(4 * n_states), 5),
                rng.integers(n_states, size=20 * n_states),
            )
            self.transitions = scipy.sparse.csr_array((np.full(20 * n_states, 0.2), entries))
        self.mdp = fe.MDP(self.transitions, self.rewards, 0.95)

    def time_mdp(self, model):
        fe.MDP(self.transitions, self.rewards, 0.95)

    def time_to_sparse(self, model):
        self.mdp.to_sparse()

    def peakmem_mdp(self, model):
        fe.MDP(self.transitions, self.rewards, 0.95)


class Layouts:
    params = [20, 400]
    param_names = ["goal"]

    def setup(self, goal):
        transitions, self.rewards, _ = textbook.gambler(goal)
        self.pairs = textbook.as_pairs(transitions, self.rewards)
        n_actions = self.rewards.shape[1]
        self.matrices = [transitions[action::n_actions] for action in range(n_actions)]

    def time_from_pairs(self, goal):
        fe.MDP.from_pairs(*self.pairs, 1.0)

    def time_from_actions(self, goal):
        fe.MDP.from_actions(self.matrices, self.rewards, 1.0)

    def time_from_function(self, goal):
        def bet(capital, stake):
            yield 0.4, capital + stake, capital + stake == goal, False
            yield 0.6, capital - stake, 0, False

        fe.MDP.from_function(
            bet, 1, lambda capital: range(1, min(capital, goal - capital) + 1), 1.0
        )


class Count:
    params = [[100, 10_000_000], [5, 1000, 100_000]]
    param_names = ["rows", "states"]

    def setup(self, n_rows, n_states):
        self.columns = random_columns(n_rows, n_states)
        self.rows = fe.Transitions(*self.columns)

    def time_transitions(self, n_rows, n_states):
        fe.Transitions(*self.columns)

    def time_count(self, n_rows, n_states):
        return fe.count(self.rows, n_states, 4).successors

    def peakmem_count(self, n_rows, n_states):
        return fe.count(self.rows, n_states, 4).successors
