"""The Lasso in Gram form."""

import itertools

import numpy as np
import spams
from sklearn.linear_model import lars_path_gram, lasso_path

import fastelrl as fe
from benchmarks.peers.harness import Entrant, race
from benchmarks.suites.problems import lasso_problem


def comparisons():
    for n, correlation in itertools.product((5, 20, 100), (0, 0.9, 0.99)):
        yield from lasso_races(n, correlation)
    for n in (80, 400):
        yield from lasso_races(n, 0, share=0.5)


def lasso_races(n, correlation, share=0.2):
    X, y, penalty = lasso_problem(n, correlation, share=share)
    X = np.asfortranarray(X)
    gram, linear, alpha = X.T @ X, X.T @ y, penalty / (2 * len(y))
    columns = {"Q": np.asfortranarray(gram), "q": np.asfortranarray(linear[:, None])}
    target = np.asfortranarray(y[:, None])

    def check(code):
        code = np.ravel(code.toarray() if hasattr(code, "toarray") else code)
        slope = (linear - gram @ code) / (penalty / 2)
        assert np.where(code != 0, np.abs(slope - np.sign(code)), np.abs(slope) - 1).max() < 1e-3

    def by_descent():
        options = {"precompute": gram, "Xy": linear, "tol": 1e-6, "max_iter": 10**6}
        return lasso_path(X, y, alphas=[alpha], check_input=False, copy_X=False, **options)[1]

    def by_lars():
        options = {"alpha_min": alpha, "method": "lasso", "return_path": False}
        return lars_path_gram(linear, gram, n_samples=len(y), **options)[2]

    def by_spams():
        return spams.lasso(target, lambda1=penalty / 2, mode=2, numThreads=1, **columns)

    job = f"`lasso`, {n} coefficients, correlation {correlation}, {share:.0%} in use"
    for peers in (
        {"scikit-learn `lasso_path`": by_descent, "scikit-learn `lars_path_gram`": by_lars},
        {"`spams.lasso`": by_spams},
    ):
        entrants = {name: Entrant(run) for name, run in peers.items()}
        ours = Entrant(lambda: fe.lasso(gram, linear, penalty))
        yield race(job, ours, entrants, check, seconds=0.1)
