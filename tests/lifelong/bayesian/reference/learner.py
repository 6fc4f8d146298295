"""The stream of tasks, and planning."""

import numpy as np

from fastelrl.lifelong.bayesian.checkpoint import ONLINE_GROWTH, Progress
from tests.lifelong.bayesian.reference.basis import Basis
from tests.lifelong.bayesian.reference.factors import ratio
from tests.lifelong.bayesian.reference.reading import Reader


class Learner:
    """Keeps each task's counts, reward totals and squares. Its models are those of online use."""

    def __init__(self, n_states, n_actions, max_rank=8):
        self.n_states, self.n_actions, self.max_rank = n_states, n_actions, max_rank
        self.tasks, self.pooled = {}, np.zeros((3, n_states * n_actions, n_states + 1))
        self.progress = self.checkpoint = Progress()

    def partial_fit(self, task, rows):
        shape, outcome = self.pooled.shape, rows.next_state
        if rows.terminated is not None:
            outcome = np.where(rows.terminated, self.n_states, outcome)
        cell = (rows.state * self.n_actions + rows.action) * shape[2] + outcome
        new = [np.bincount(cell, rows.reward**power, self.pooled[0].size) for power in range(3)]
        new = np.reshape(new, shape)
        self.tasks[task] = sums = self.tasks.get(task, 0) + new
        self.pooled = self.pooled + new
        means = sums[1][sums[0] > 0] / sums[0][sums[0] > 0]
        size = len(self.tasks), self.progress.n_rows + len(cell), np.count_nonzero(self.pooled[0])
        bounds = min(self.progress.low, means.min()), max(self.progress.high, means.max())
        self.progress = Progress(*size, *bounds)
        if self.progress.passes(self.checkpoint.limits(ONLINE_GROWTH)):
            self.checkpoint, self.then, self.reader = self.progress, dict(self.tasks), None

    def model(self, task):
        """(S, A, S) transitions and (S, A) rewards."""
        if self.reader is None:
            ordered = [self.then[name] for name in sorted(self.then, key=repr)]
            count, total, squares = np.stack(ordered, axis=1)
            mean = ratio(total, count)
            scatter = squares - total * mean
            scatter *= scatter > 1e-13 * squares
            self.reader = Reader(Basis(count, mean, scatter, self.n_actions, self.max_rank))
        own = self.tasks.get(task, 0 * self.pooled)
        chance, n_slots, elsewhere, rewards = self.reader.model(*own[:2], *self.pooled[:2])
        n_outcomes = self.n_states + self.pooled[0, :, -1].any()
        elsewhere = (elsewhere * (n_slots < n_outcomes))[:, None]
        chance = (1 - elsewhere) * chance[:, :-1] + elsewhere / n_outcomes
        shape = self.n_states, self.n_actions
        return chance.reshape(*shape, -1), rewards.reshape(shape)

    def policy(self, task, gamma=0.95):
        """By policy iteration, over the actions that some task has tried."""
        transitions, rewards = self.model(task)
        tried = self.pooled[0].any(axis=1).reshape(rewards.shape)
        rewards = np.where(tried | ~tried.any(axis=1, keepdims=True), rewards, -np.inf)
        states, policy = np.arange(self.n_states), rewards.argmax(axis=1)
        while True:
            system = np.eye(self.n_states) - gamma * transitions[states, policy]
            values = np.linalg.solve(system, rewards[states, policy])
            q_values = rewards + gamma * transitions @ values
            if (q_values.max(axis=1) - values).max() <= 1e-10 * np.abs(values).max():
                return policy
            policy = q_values.argmax(axis=1)
