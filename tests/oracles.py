"""The papers' formulas, written literally. Nothing here imports the package."""

import itertools

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax


def lasso(gram, linear, penalty):
    """Tries every support and sign, smallest first, until one meets the optimality conditions."""
    n = len(linear)
    slack = 1e-10 * np.abs(linear).max(initial=0)
    for signs in sorted(itertools.product((0, 1, -1), repeat=n), key=np.count_nonzero):
        signs = np.array(signs)
        on = signs != 0
        code = np.zeros(n)
        try:
            code[on] = np.linalg.solve(gram[np.ix_(on, on)], linear[on] - penalty / 2 * signs[on])
        except np.linalg.LinAlgError:
            continue
        slope = linear - gram @ code
        if (code * signs >= 0).all() and (np.abs(slope[~on]) <= penalty / 2 + slack).all():
            return code
    raise AssertionError("no support is optimal")


class KroneckerELLA:
    """Lines 7 to 28 of Algorithm 1, for one of its two models."""

    divide = staticmethod(np.linalg.solve)

    def __init__(self, n_parameters, rank, sparsity, basis_penalty, lasso=lasso):
        self.sparsity, self.basis_penalty, self.lasso = sparsity, basis_penalty, lasso
        self.A = np.zeros((rank * n_parameters, rank * n_parameters))
        self.b = np.zeros(rank * n_parameters)
        self.L = np.zeros((n_parameters, rank))
        self.tasks = {}

    def update(self, task, theta, D):
        if task in self.tasks:
            s, old_theta, old_D = self.tasks[task]
            self.A -= np.kron(np.outer(s, s), old_D)
            self.b -= np.kron(s, old_theta @ old_D)
        for column in np.flatnonzero(~self.L.any(axis=0))[:1]:
            self.L[:, column] = theta
        sparsity = 1e-4 * theta @ D @ theta if self.sparsity is None else self.sparsity
        s = self.lasso(self.L.T @ D @ self.L, self.L.T @ D @ theta, sparsity)
        self.add(task, s, theta, D)
        self.solve()

    def add(self, task, s, theta, D):
        self.tasks[task] = s, theta, D
        self.A += np.kron(np.outer(s, s), D)
        self.b += np.kron(s, theta @ D)

    def solve(self):
        K = len(self.tasks)
        matrix = self.A / K + self.basis_penalty * np.eye(len(self.b))
        vector = self.divide(matrix, self.b / K)
        self.L = vector.reshape(self.L.shape, order="F")
        self.L[:, ~np.any([s for s, _, _ in self.tasks.values()], axis=0)] = 0

    def parameters(self, task):
        return self.L @ self.tasks[task][0]


def single_task_terms(counts, reward_sums, prior_count=0.5):
    """theta and blocks of D for transitions, then for rewards, from (pairs, outcomes) counts."""
    visits = counts.sum(axis=1)
    share = visits / max(visits.sum(), 1)
    p = (counts + prior_count / counts.shape[1]) / (visits[:, None] + prior_count)
    theta = (np.log(p) - np.log(p).mean(axis=1, keepdims=True)) * (visits[:, None] > 0)
    blocks = np.array(
        [w / 2 * (np.diag(row) - np.outer(row, row)) for w, row in zip(share, p, strict=True)]
    )
    return (theta.ravel(), blocks), (reward_sums / np.maximum(visits, 1), share)


class Algorithm1:
    """MB-ELRL. With `episodic`, ending is one more outcome, after the states."""

    def __init__(
        self,
        n_states,
        n_actions,
        *,
        transition_rank,
        reward_rank,
        sparsity=(None, None),
        basis_penalty=None,
        prior_count=0.5,
        episodic=False,
        lasso=lasso,
    ):
        self.shape = n_states, n_actions, n_states + episodic
        self.prior_count = prior_count
        n_pairs = n_states * n_actions
        ridge = basis_penalty or (1e-4 / n_pairs, 1e-4 / n_pairs)
        self.transitions = KroneckerELLA(
            n_pairs * self.shape[2], transition_rank, sparsity[0], ridge[0], lasso
        )
        self.rewards = KroneckerELLA(n_pairs, reward_rank, sparsity[1], ridge[1], lasso)
        self.rows = {}

    def partial_fit(self, task, rows, replace=False):
        self.rows[task] = [rows] if replace else [*self.rows.get(task, []), rows]
        counts, reward_sums = np.zeros(self.shape), np.zeros(self.shape[:2])
        for batch in self.rows[task]:
            outcome = np.where(batch.terminated, self.shape[0], batch.next_state)
            np.add.at(counts, (batch.state, batch.action, outcome), 1)
            np.add.at(reward_sums, (batch.state, batch.action), batch.reward)
        (theta, blocks), (means, share) = single_task_terms(
            counts.reshape(-1, self.shape[2]), reward_sums.ravel(), self.prior_count
        )
        self.transitions.update(task, theta, block_diag(*blocks))
        self.rewards.update(task, means, np.diag(share))

    def model(self, task):
        """(S, A, S) chances of carrying on, and (S, A) rewards."""
        chances = softmax(self.transitions.parameters(task).reshape(self.shape), axis=2)
        return chances[:, :, : self.shape[0]], self.rewards.parameters(task).reshape(self.shape[:2])
