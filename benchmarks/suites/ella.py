"""The Lasso, the shared basis, and the linear models on it."""

import itertools

import numpy as np

import fastelrl as fe

from .problems import lasso_problem, regression_terms


class Lasso:
    params = [[5, 20, 100], [0, 0.9, 0.99]]
    param_names = ["coefficients", "correlation"]

    def setup(self, n, correlation):
        X, y, self.penalty = lasso_problem(n, correlation)
        self.gram, self.linear = X.T @ X, X.T @ y
        self.stack = self.linear * np.linspace(0.5, 2, 100)[:, None]

    def time_one(self, n, correlation):
        fe.lasso(self.gram, self.linear, self.penalty)

    def time_stack_of_100(self, n, correlation):
        fe.lasso(self.gram, self.stack, self.penalty)

    def track_violation(self, n, correlation):
        slope = self.linear - self.gram @ fe.lasso(self.gram, self.linear, self.penalty)
        return np.abs(slope).max() / (self.penalty / 2) - 1


class Basis:
    params = [[20, 200], ["diagonal", "dense"]]
    param_names = ["parameters", "curvature"]

    def setup(self, d, curvature):
        terms = [
            (theta, D if curvature == "dense" else np.diag(D))
            for theta, D in regression_terms(20, d)
        ]
        self.stream = itertools.cycle(enumerate(terms))
        self.ella = fe.ELLA(d, 10, sparsity=1e-3, basis_penalty=1e-3)
        for _ in terms:
            self.time_update(d, curvature)

    def time_update(self, d, curvature):
        task, terms = next(self.stream)
        self.ella.partial_fit(task, *terms).parameters(task)

    def peakmem_update(self, d, curvature):
        self.time_update(d, curvature)


class Linear:
    params = [["ELLARegressor", "ELLAClassifier"], [20, 200]]
    param_names = ["model", "tasks"]

    def setup(self, model, n_tasks):
        rng = np.random.default_rng(0)
        weights = rng.normal(size=(n_tasks, 3)) @ rng.normal(size=(3, 20)) / 5
        self.X = rng.normal(size=(n_tasks, 120, 20))
        self.y = np.einsum("tnd,td->tn", self.X, weights) + 0.5 * rng.normal(size=(n_tasks, 120))
        if model == "ELLAClassifier":
            self.y = self.y > 0
        self.model = self.time_stream(model, n_tasks)

    def time_stream(self, model, n_tasks):
        learner = getattr(fe, model)()
        for task in range(n_tasks):
            learner.partial_fit(task, self.X[task, :60], self.y[task, :60])
        return learner

    def time_predict(self, model, n_tasks):
        self.model.predict(0, self.X[0])

    def peakmem_stream(self, model, n_tasks):
        self.time_stream(model, n_tasks)

    def track_held_out_score(self, model, n_tasks):
        return np.mean(
            [self.model.score(t, self.X[t, 60:], self.y[t, 60:]) for t in range(n_tasks)]
        )
