"""Features of tasks, changes in tasks, and `identify`."""

import numpy as np

import fastelrl as fe

FAMILIES = ["bakery", "pumps", "hotels", "lines"]


def fitted(family, tasks, n_rows=200):
    logs = {n: task.sample(n_rows, horizon=50, rng=n) for n, task in enumerate(tasks)}
    size = family.state_shape, tasks[0].n_actions
    return fe.BayesianMBELRL(*size, initial=tasks[0].initial).fit(logs)


def regret(learner, tasks):
    return 1 - np.mean([fe.normalized_score(each, learner.policy(n)) for n, each in tasks.items()])


class Calls:
    params = [60, 1000]
    param_names = ["tasks"]
    timeout = 300

    def setup(self, n_tasks):
        family = fe.domains.lines
        tasks, self.features = fe.domains.described(family, n_tasks + 1, n_useless=6, rng=0)
        self.learner = fitted(family, tasks[:-1], 50).set_features(self.features)
        self.rows = tasks[0].sample(100, rng=0)
        self.learner.policy(n_tasks)

    def time_set_features_and_relevance(self, n_tasks):
        self.learner.set_features(self.features).feature_relevance()

    def time_policy_without_rows(self, n_tasks):
        self.learner.policy(n_tasks)

    def time_identify(self, n_tasks):
        self.learner.identify(self.rows)


class Revisits:
    """A task that has been given this many batches of 20 rows."""

    params = [1000, 100_000]
    param_names = ["batches"]

    def setup(self, n_batches):
        rows = fe.domains.bakery(1, rng=0)[0].sample(20 * (n_batches + 320), rng=0)
        batches = [rows[first : first + 20] for first in range(0, len(rows), 20)]
        self.learner, self.later = fe.BayesianMBELRL((12, 4), 5), batches[n_batches:]
        for batch in batches[:n_batches]:
            self.learner.partial_fit(0, batch)
        self.learner.changes(0)

    def time_320_updates(self, n_batches):
        for batch in self.later:
            self.learner.partial_fit(0, batch)

    def time_update_and_changes(self, n_batches):
        self.learner.partial_fit(0, self.later[0]).changes(0)


class Families:
    def time_described(self):
        fe.domains.described(fe.domains.bakery, 20, n_useless=4, rng=0)

    def time_drifting(self):
        fe.domains.drifting(fe.domains.bakery, 20, rng=0)


class NewTasks:
    """20 tasks with features and no rows, after 60 tasks of 200 random rows."""

    params = FAMILIES
    param_names = ["family"]

    def setup(self, name):
        family = getattr(fe.domains, name)
        tasks, features = fe.domains.described(family, 80, n_useless=4, rng=0)
        self.learner = fitted(family, tasks[:60]).set_features(features)
        self.new = dict(list(enumerate(tasks))[60:])

    def track_regret(self, name):
        return regret(self.learner, self.new)

    def track_coverage(self, name):
        covered = []
        for number, task in self.new.items():
            low, high = self.learner.assess(number, rng=0).interval
            value = task.initial @ fe.evaluate(task, self.learner.policy(number))
            covered.append(low <= value <= high)
        return np.mean(covered)


class ChangedTasks:
    """30 tasks of 400 random rows get 200 more in batches of 20, and ten of them have changed."""

    params = FAMILIES
    param_names = ["family"]

    def setup(self, name):
        family = getattr(fe.domains, name)
        tasks = family(40, rng=0)
        self.learner, self.changed = fitted(family, tasks[:30], 400), dict(enumerate(tasks[30:]))
        for number in range(30):
            rows = self.changed.get(number, tasks[number]).sample(200, horizon=50, rng=99 + number)
            for first in range(0, 200, 20):
                self.learner.partial_fit(number, rows[first : first + 20])

    def track_regret(self, name):
        return regret(self.learner, self.changed)

    def track_false_splits(self, name):
        return np.mean([bool(self.learner.changes(task)) for task in range(10, 30)])
