"""MB-ELRL at rank 4: new tasks, each followed by a solve of the whole basis."""

import copy

import numpy as np
from scipy.special import softmax

import fastelrl as fe
from benchmarks.peers.harness import Entrant, race
from benchmarks.suites.problems import gymnasium_logs, related_logs
from tests.oracles import Algorithm1

RANK = 4
RANKS = {"transition_rank": RANK, "reward_rank": RANK}


class BlockELLA:
    """Batched over blocks. It borrows our Lasso, so that only the rest is compared."""

    def __init__(self, n_blocks, size):
        self.A = np.zeros((n_blocks, RANK, size, RANK, size))
        self.b, self.L = np.zeros((2, n_blocks, RANK, size))
        self.codes, self.used = [], np.zeros(RANK, bool)

    def update(self, theta, D):
        if not self.used.all():
            self.L[:, self.used.argmin()] = theta
        LD, pull = self.L @ D, (D @ theta[:, :, None])[:, :, 0]
        gram, linear = (LD @ self.L.mT).sum(axis=0), (self.L @ pull[:, :, None]).sum(axis=0)[:, 0]
        s = fe.lasso(gram, linear, 1e-4 * float(np.vdot(theta, pull)))
        self.codes.append(s)
        self.used |= s != 0
        self.A += np.outer(s, s)[:, None, :, None] * D[:, None, :, None, :]
        self.b += s[:, None] * pull[:, None]
        n = self.L[0].size
        system = self.A.reshape(-1, n, n) + len(self.codes) * 1e-4 / len(D) * np.eye(n)
        self.L = np.linalg.solve(system, self.b.reshape(-1, n, 1)).reshape(self.L.shape)


class BlockMBELRL:
    def __init__(self, n_states, n_actions, episodic):
        self.shape = n_states, n_actions, n_states + episodic
        self.transitions = BlockELLA(n_states * n_actions, self.shape[2])
        self.rewards = BlockELLA(n_states * n_actions, 1)

    def partial_fit(self, task, rows):
        n_states, n_actions, width = self.shape
        pair, n_pairs = rows.state * n_actions + rows.action, n_states * n_actions
        flat = pair * width + np.where(rows.terminated, n_states, rows.next_state)
        counts = np.bincount(flat, minlength=n_pairs * width).reshape(n_pairs, width)
        visits = counts.sum(axis=1, keepdims=True)
        p, share = (counts + 0.5 / width) / (visits + 0.5), (visits / len(rows))[:, :, None]
        logits = np.log(p)
        D = share / 2 * p[:, :, None] * (np.eye(width) - p[:, None])
        self.transitions.update(logits - logits.mean(axis=1, keepdims=True), D)
        means = np.bincount(pair, rows.reward, n_pairs)[:, None] / np.maximum(visits, 1)
        self.rewards.update(means, share)

    def model(self, task):
        logits, rewards = (part.codes[task] @ part.L for part in (self.transitions, self.rewards))
        return softmax(logits.reshape(self.shape), axis=2)[:, :, : self.shape[0]], rewards.reshape(
            self.shape[:2]
        )


def comparisons():
    blocks = "NumPy, block by block"
    small, medium = related_logs(106, 200, 5, 2), related_logs(26, 2000, 16, 4)
    lake, *size = gymnasium_logs("FrozenLake8x8-v1", 8, 5000)
    yield stream_race("S=5, A=2", small, (5, 2), blocks, BlockMBELRL(5, 2, False))
    yield stream_race("S=16, A=4", medium, (16, 4), blocks, BlockMBELRL(16, 4, False))
    yield stream_race("FrozenLake 8x8", lake, size, blocks, BlockMBELRL(*size, True))
    literal = Algorithm1(16, 4, lasso=fe.lasso, **RANKS)
    yield stream_race("S=16, A=4", medium[:5], (16, 4), "Algorithm 1 with `np.kron`", literal, 4)


def stream_race(world, logs, size, name, peer, n_earlier=6):
    ours = fe.MBELRL(*size, **RANKS)
    for learner in (ours, peer):
        learn(learner, logs[:n_earlier], 0)
    later = logs[n_earlier:]
    expected = learn(copy.deepcopy(ours), later, n_earlier).model(0).to_dense()

    def check(learner):
        model = learner.model(0)
        for found, wanted in zip(
            model if learner.__class__ is peer.__class__ else model.to_dense(),
            expected,
            strict=True,
        ):
            np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-6)

    def entrant(learner):
        return Entrant(
            lambda fresh: learn(fresh, later, n_earlier), lambda: (copy.deepcopy(learner),)
        )

    job = f"`partial_fit`, {world}, {len(later)} of {len(logs[0]):,} rows"
    return race(job, entrant(ours), {name: entrant(peer)}, check)


def learn(learner, logs, first_name):
    for task, rows in enumerate(logs, first_name):
        learner.partial_fit(task, rows)
        if isinstance(learner, fe.MBELRL):  # the blocks are solved when they are read
            learner._transitions.system.solve()
            learner._rewards.system.solve()
    return learner
