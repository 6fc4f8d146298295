"""BayesianMBELRL and EmpiricalBayes. A basis is fitted when it is first read, so timings read."""

import numpy as np

import fastelrl as fe

from .problems import gymnasium_logs, random_columns

# The families that are set aside are not tracked, so that nothing comes to be tuned on them.
WITH_COLUMNS = ["bakery", "pumps", "hotels", "cabs", "lines", "wards", "herds"]


def family_logs(family, n_tasks, n_rows, seed=0):
    """The tasks of a family in `fe.domains`, and a log of each."""
    rng = np.random.default_rng(seed)
    tasks = getattr(fe.domains, family)(n_tasks, rng=rng)
    return tasks, [task.sample(n_rows, horizon=50, rng=rng) for task in tasks]


def stream(learner, logs, n_tasks):
    """Plans for each new task as it comes, and returns the last plan."""
    for task in range(n_tasks):
        learner.partial_fit(task, logs[task % len(logs)])
        policy = learner.policy(task)
    return policy


def large_learner(n_states=100_000, n_tasks=20, n_rows=100_000, **settings):
    """Rewards mix eight patterns, so that the basis has its full rank."""
    rng = np.random.default_rng(0)
    patterns = rng.normal(size=(8, n_states, 4))
    learner = fe.BayesianMBELRL(n_states, 4, **settings)
    for task in range(n_tasks):
        state, action, noise, next_state = random_columns(n_rows, n_states, seed=task)
        reward = rng.normal(size=8) @ patterns[:, state, action] + 0.1 * noise
        learner.partial_fit(task, fe.Transitions(state, action, reward, next_state))
    return learner


def world_logs(world):
    if world == "Taxi":
        return gymnasium_logs("Taxi-v4", 30, 20_000)
    tasks, logs = family_logs(world, 30, 200)
    return logs, tasks[0].n_states, tasks[0].n_actions


class Fit:
    params = [["BayesianMBELRL", "EmpiricalBayes"], ["chain", "windy", "shops", "Taxi"]]
    param_names = ["learner", "world"]

    def setup(self, learner, world):
        logs, *size = world_logs(world)
        self.logs, self.learner = dict(enumerate(logs)), getattr(fe, learner)(*size)

    def time_fit(self, learner, world):
        self.learner.fit(self.logs).model(0)


class Read:
    params = ["chain", "windy", "shops", "Taxi"]
    param_names = ["world"]

    def setup(self, world):
        self.logs, *size = world_logs(world)
        self.learner = fe.BayesianMBELRL(*size).fit(dict(enumerate(self.logs)))
        self.learner.model(0)
        self.rng = np.random.default_rng(0)

    def time_codes(self, world):
        self.learner.codes(0)

    def time_model(self, world):
        self.learner.model(0)

    def time_policy(self, world):
        self.learner.policy(0)

    def time_score(self, world):
        self.learner.score(0, self.logs[1])

    def time_sample_model(self, world):
        self.learner.sample_model(0, self.rng)

    def time_practice(self, world):
        self.learner.practice(0)

    def time_estimate(self, world):
        self.learner.estimate(0)

    def time_assess(self, world):
        self.learner.assess(0, rng=self.rng)


class Fleet:
    """40 tasks of 200 rows and 90 states, logged with 5% lapses."""

    timeout = 300

    def setup(self):
        tasks = fe.domains.hotels(40, rng=0)
        practice = fe.experiments.usual_practice(tasks, 0.05)
        self.logs = {n: t.sample(200, practice, horizon=50, rng=n) for n, t in enumerate(tasks)}
        self.size = fe.domains.hotels.state_shape, tasks[0].n_actions
        self.learner = fe.BayesianMBELRL(*self.size).fit(self.logs)
        self.learner.model(0)

    def time_fit_and_policies(self):
        fe.BayesianMBELRL(*self.size).fit(self.logs).policies()

    def time_report(self):
        self.learner.report()


class Stream:
    params = [500, 10_000]
    param_names = ["tasks"]

    def setup(self, n_tasks):
        self.logs = family_logs("clustered", 500, 50)[1]

    def time_partial_fit_and_policy(self, n_tasks):
        stream(fe.BayesianMBELRL(12, 3), self.logs, n_tasks)


class Large:
    timeout = 900

    def peakmem_fit_and_plan(self):
        large_learner().policy(0)


class Regret:
    params = ["windy", "clustered", "queues", "shops", "unrelated", *WITH_COLUMNS]
    param_names = ["family"]
    timeout = 300

    def track_regret(self, family):
        family = getattr(fe.domains, family)
        curves = fe.experiments.compare([fe.BayesianMBELRL], family, 50, repeats=5, rng=0)
        return 1 - curves.mean.item()


class Practice:
    """40 tasks of 200 rows, logged with 5% lapses."""

    params = WITH_COLUMNS
    param_names = ["family"]
    timeout = 300

    def setup(self, family):
        self.curves = fe.experiments.compare(
            [fe.BayesianMBELRL],
            getattr(fe.domains, family),
            200,
            n_tasks=40,
            repeats=3,
            lapse=0.05,
            rng=0,
        )

    def track_regret(self, family):
        return 1 - self.curves.mean.item()

    def track_harmed(self, family):
        return self.curves.harmed.mean()
