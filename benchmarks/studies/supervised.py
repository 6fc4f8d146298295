"""`python -m benchmarks.studies.supervised DATA`: ELLA on the land mine and Schools data.

DATA is a folder with landmine.mat (`feature`, `label`) and schools.mat (`X`, `Y`). Half of each
task trains, and tasks come in random order. Every setting is chosen on the training halves.
"""

import itertools
import sys
from functools import partial
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from scipy.special import expit
from scipy.stats import rankdata

import fastelrl as fe

N_SPLITS, N_FOLDS = 20, 3
RIDGES = list(itertools.product(np.logspace(-2, 3, 11), (True, False)))
ELLA_SETTINGS = list(itertools.product((3, 8), (0.8, 1.0)))


def ridge_fit(X, y, ridge, centre, logistic):
    """Weights shrunk towards `centre`. The last is the intercept, free unless there is a centre."""
    penalty = np.diag([*[ridge] * (X.shape[1] - 1), ridge if centre.any() else 1e-3])
    weights = centre.copy()
    for _ in range(50 if logistic else 1):
        mean = expit(X @ weights) if logistic else X @ weights
        hessian = (X.T * (mean * (1 - mean) if logistic else 1)) @ X + penalty
        step = np.linalg.solve(hessian, (y - mean) @ X - penalty @ (weights - centre))
        weights += step / (max(1, np.abs(X @ step).max() / 5) if logistic else 1)
        if np.abs(step).max() < 1e-6:
            break
    return weights


def ridge_models(train, setting, logistic, pooled):
    ridge, standardise = setting
    X, y = (np.concatenate(column) for column in zip(*train, strict=True))
    mean, spread = X.mean(axis=0), np.where(standardise & (X.std(axis=0) > 0), X.std(axis=0), 1)

    def design(X):
        return np.column_stack([(X - mean) / spread, np.ones(len(X))])

    centre = np.zeros(X.shape[1] + 1)
    if pooled:
        centre = ridge_fit(design(X), y, 1, centre, logistic)
    weights = [ridge_fit(design(X), y, ridge, centre, logistic) for X, y in train]
    return lambda task, X: design(X) @ weights[task]


def ella_models(train, setting, logistic):
    model = (fe.ELLAClassifier if logistic else fe.ELLARegressor)(
        rank=setting[0], sparsity=setting[1]
    )
    for task, (X, y) in enumerate(train):
        model.partial_fit(task, X, y)
    return model.decision_function if logistic else model.predict


def auc(y, guess):
    n_positive = y.sum()
    return (rankdata(guess) @ y - n_positive * (n_positive + 1) / 2) / (n_positive * (1 - y).sum())


def quality(predict, tasks, logistic):
    """Mean AUC over the tasks that have both classes, or minus the mean rMSE."""
    pairs = [(y, predict(task, X)) for task, (X, y) in enumerate(tasks)]
    if logistic:
        return np.mean([auc(y, guess) for y, guess in pairs if np.ptp(y)])
    return -np.mean([np.sqrt(np.mean((y - guess) ** 2)) for y, guess in pairs])


def cross_validated(fit, settings, train, logistic):
    def part(fold, held_out):
        chosen = [(np.arange(len(y)) % N_FOLDS == fold) == held_out for _, y in train]
        return [(X[rows], y[rows]) for (X, y), rows in zip(train, chosen, strict=True)]

    def merit(setting):
        return sum(
            quality(fit(part(fold, False), setting, logistic), part(fold, True), logistic)
            for fold in range(N_FOLDS)
        )

    return fit(train, max(settings, key=merit) if len(settings) > 1 else settings[0], logistic)


METHODS = {
    "Each task alone, penalty cross-validated": (partial(ridge_models, pooled=False), RIDGES),
    "Ridge towards the pooled model, cross-validated": (partial(ridge_models, pooled=True), RIDGES),
    "ELLA, defaults": (ella_models, [tuple(fe.ELLARegressor().get_params().values())]),
    "ELLA, `rank` and `sparsity` cross-validated": (ella_models, ELLA_SETTINGS),
}


def one_split(tasks, logistic, rng):
    train, test = [], []
    for task in rng.permutation(len(tasks)):
        X, y = tasks[task]
        for halves, rows in zip(
            (train, test), np.array_split(rng.permutation(len(y)), 2), strict=True
        ):
            halves.append((X[rows], y[rows]))
    return [
        abs(quality(cross_validated(fit, settings, train, logistic), test, logistic))
        for fit, settings in METHODS.values()
    ]


def summary(path, features, targets, logistic):
    data = loadmat(path)
    columns = zip(data[features].ravel(), data[targets].ravel(), strict=True)
    tasks = [(X.astype(float), y.ravel().astype(float)) for X, y in columns]
    results = np.array(
        [one_split(tasks, logistic, np.random.default_rng(seed)) for seed in range(N_SPLITS)]
    )
    errors, digits = results.std(axis=0, ddof=1) / np.sqrt(N_SPLITS), 4 if logistic else 2
    return [
        f"{mean:.{digits}f} ± {error:.{digits}f}"
        for mean, error in zip(results.mean(axis=0), errors, strict=True)
    ]


if __name__ == "__main__":
    mines = summary(Path(sys.argv[1], "landmine.mat"), "feature", "label", logistic=True)
    schools = summary(Path(sys.argv[1], "schools.mat"), "X", "Y", logistic=False)
    print("| Method | Land mine AUC | Schools rMSE |\n|---|--:|--:|")
    for row in zip(METHODS, mines, schools, strict=True):
        print(f"| {' | '.join(row)} |")
