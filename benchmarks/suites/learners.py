"""MBELRL, the two MLEs and a user's learner, through the interface that all learners share."""

import itertools
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import fastelrl as fe

from .problems import gymnasium_logs, related_logs


class Smoothed(fe.Learner):
    """A learner of one's own, with sparse transitions."""

    def estimate(self, task):
        counts = self.counts(task)
        totals = counts.visits + 1
        transitions = counts.successors / totals.reshape(-1, 1)
        ending = (counts.endings + 1) / totals
        return fe.MDP(transitions, counts.reward_sums / totals, self.gamma, ending=ending)


LEARNERS = {
    "MBELRL": partial(fe.MBELRL, transition_rank=4, reward_rank=4),
    "IndependentMLE": fe.IndependentMLE,
    "PooledMLE": fe.PooledMLE,
    "Own": Smoothed,
}


class Interface:
    params = [list(LEARNERS), ["S=5", "S=16", "Taxi"]]
    param_names = ["learner", "world"]

    def setup(self, learner, world):
        if world == "Taxi":
            logs, *self.size = gymnasium_logs("Taxi-v4", 31, 20_000)
        else:
            n_rows, *self.size = {"S=5": (200, 5, 2), "S=16": (2000, 16, 4)}[world]
            logs = related_logs(31, n_rows, *self.size)
        self.logs, self.held_out = dict(enumerate(logs[:30])), logs[30]
        self.learner = LEARNERS[learner](*self.size).fit(self.logs)

    def time_fit(self, learner, world):
        LEARNERS[learner](*self.size).fit(self.logs).model(0)

    def time_revisit(self, learner, world):
        self.learner.partial_fit(0, self.held_out)

    def time_model(self, learner, world):
        self.learner.model(0)

    def time_policy(self, learner, world):
        self.learner.policy(0)

    def time_policies(self, learner, world):
        self.learner.policies()

    def time_policy_table(self, learner, world):
        self.learner.policy_table()

    def time_score(self, learner, world):
        self.learner.score(0, self.held_out)

    def peakmem_fit(self, learner, world):
        LEARNERS[learner](*self.size).fit(self.logs).policies()

    def track_likelihood(self, learner, world):
        return self.learner.score(None, self.held_out)


class Files:
    params = list(LEARNERS)
    param_names = ["learner"]

    def setup(self, learner):
        self.learner = LEARNERS[learner](64, 4).fit(dict(enumerate(related_logs(30, 2000, 64, 4))))
        self.folder = TemporaryDirectory()
        self.path = Path(self.folder.name, "learner.npz")
        self.learner.save(self.path)

    def teardown(self, learner):
        self.folder.cleanup()

    def time_save(self, learner):
        self.learner.save(self.path)

    def time_load(self, learner):
        type(self.learner).load(self.path)


class LongLife:
    params = [100, 10_000]
    param_names = ["tasks"]

    def setup(self, n_tasks):
        self.logs = itertools.cycle(related_logs(100, 200, 5, 2))
        self.names = itertools.count(n_tasks)
        self.learner = LEARNERS["MBELRL"](5, 2).fit(
            dict(zip(range(n_tasks), self.logs, strict=False))
        )

    def time_new_task(self, n_tasks):
        self.learner.partial_fit(next(self.names), next(self.logs))


class TransitionTerms:
    params = [5, 64]
    param_names = ["states"]

    def setup(self, n_states):
        self.counts = fe.count(related_logs(1, 200 * n_states, n_states, 4)[0], n_states, 4)

    def time_transition_terms(self, n_states):
        fe.transition_terms(self.counts)


def track_chain_regret():
    rng = np.random.default_rng(0)
    tasks = fe.domains.chain(30, rng=rng)
    learner = fe.MBELRL(5, 2, transition_rank=1, reward_rank=1, untried="allow")
    learner.fit({name: task.sample(50, horizon=50, rng=rng) for name, task in enumerate(tasks)})
    return 1 - np.mean(
        [fe.normalized_score(tasks[name], plan) for name, plan in learner.policies().items()]
    )
