"""Linear models for many tasks: the pooled weights, plus `L s`, plus a task's own departure.

`Frame` holds what is fitted to all rows at once, and stays fixed between refits.
"""

from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from fastelrl.checks import Floats
from fastelrl.ella.evidence import Evidence, Prior, likeliest_prior
from fastelrl.ella.generic import ELLA
from fastelrl.tasks import Task

Samples: TypeAlias = tuple[Floats, Floats]

_N_PASSES = 4
# Whitening scales no direction of the standardised features by more than 1 / sqrt(this).
_LEAST_VARIANCE = 0.1
# A large constant feature makes the penalty on the intercept weaker than on other weights.
_CONSTANT = 3.0


@dataclass(frozen=True)
class Frame:
    logistic: bool
    offset: Floats
    whitening: Floats
    target_offset: float
    target_scale: float
    pooled: Floats
    ridge: float = 1.0
    noise: float = 1.0
    penalty: float = 1.0

    @classmethod
    def of_pooled_rows(cls, X: Floats, y: Floats, logistic: bool) -> Self:
        offset = X[0] + (X - X[0]).mean(axis=0)  # exact for a constant column
        spread = np.sqrt(np.mean((X - offset) ** 2, axis=0))
        inverse = np.divide(1, spread, out=np.zeros(len(spread)), where=spread > 0)
        standard = (X - offset) * inverse
        variances, axes = np.linalg.eigh(standard.T @ standard / len(X))
        whitening = inverse[:, None] * axes / np.sqrt(np.abs(variances) + _LEAST_VARIANCE)
        centre = np.zeros(X.shape[1] + 1)
        if logistic:
            centre[-1] = np.log((y.sum() + 0.5) / (len(y) - y.sum() + 0.5)) / _CONSTANT
        target = (0.0, 1.0) if logistic else (float(y.mean()), float((y - y[0]).std()) or 1.0)
        frame = cls(logistic, offset, whitening, *target, centre)
        evidence = frame.evidence(X, y)
        no_factors = np.zeros((len(centre), 0))
        frame = frame.tuned([evidence], no_factors, 1)
        return replace(frame, pooled=evidence.posterior_mean(centre, no_factors, frame.prior))

    @property
    def prior(self) -> Prior:
        return Prior(self.ridge, self.noise)

    def tuned(self, tasks: list[Evidence], factors: Floats, sparsity: float) -> Self:
        """With the prior that best fits the factors' residuals, and the matching penalty."""
        n_tasks, d = len(tasks), len(self.pooled)
        # Optimism bias: each factor was fitted to these tasks, and uses one degree of freedom.
        correction = n_tasks / max(n_tasks - factors.shape[1], 1)
        left = [task.unexplained(self.pooled, factors, self.prior) for task in tasks]
        squares = [correction * mean**2 + variance for mean, variance in left]
        prior = likeliest_prior(tasks, squares, 1.0 if self.logistic else None)
        # At sparsity 1, this leaves few columns that chance alone would explain: the singular
        # value of such a column is about sqrt(K) + sqrt(d).
        precision = sum(task.precision(prior).sum() for task in tasks) / (n_tasks * d)
        penalty = sparsity * 0.25 * precision ** (1 / 3) * (1 + np.sqrt(d / n_tasks)) ** (4 / 3)
        return replace(self, ridge=prior.ridge, noise=prior.noise, penalty=float(penalty))

    def lacks_a_feature_of(self, X: Floats) -> bool:
        """Whether X varies a feature that was constant, and so has no weight in this frame."""
        constant = ~self.whitening.any(axis=1)
        return bool((X[:, constant] != self.offset[constant]).any())

    def features(self, X: Floats) -> Floats:
        return np.column_stack([(X - self.offset) @ self.whitening, np.full(len(X), _CONSTANT)])

    def evidence(self, X: Floats, y: Floats) -> Evidence:
        expand = Evidence.of_logistic_loss if self.logistic else Evidence.of_squared_loss
        return expand(self.features(X), (y - self.target_offset) / self.target_scale, self.pooled)

    def terms(self, evidence: Evidence) -> tuple[Floats, Floats]:
        """theta and D for ELLA. D allows for noise and departure, and is divided by the penalty."""
        root = evidence.directions * np.sqrt(evidence.precision(self.prior) / (2 * self.penalty))
        return evidence.theta - self.pooled, root @ root.T

    def in_users_units(self, weights: Floats) -> tuple[Floats, float]:
        """The coefficients of the raw features, and the intercept."""
        coefficients = self.target_scale * self.whitening @ weights[:-1]
        constant = self.target_offset + self.target_scale * _CONSTANT * weights[-1]
        return coefficients, float(constant - self.offset @ coefficients)


def fit_all(
    rows: dict[Task, Samples], logistic: bool, rank: int, sparsity: float
) -> tuple[Frame, ELLA]:
    """A new frame for these tasks, and a basis after a few passes over them."""
    X, y = (np.concatenate(column) for column in zip(*rows.values(), strict=True))
    frame = Frame.of_pooled_rows(X, y, logistic)
    tasks = [frame.evidence(*task_rows) for task_rows in rows.values()]
    d = len(frame.pooled)
    frame = frame.tuned(tasks, np.zeros((d, 0)), sparsity)
    ella = ELLA(d, min(rank, d), sparsity=1, basis_penalty=1)  # D is divided by the penalty
    for _ in range(_N_PASSES):
        for name, task in zip(rows, tasks, strict=True):
            ella.partial_fit(name, *frame.terms(task))
        frame = frame.tuned(tasks, factors_of(ella), sparsity)
    return frame, ella


def factors_of(ella: ELLA) -> Floats:
    """F such that the tasks' `L s` have the second moment F F'."""
    codes = np.array([ella.codes(task) for task in ella.tasks])
    used = codes.any(axis=0)
    return ella.basis[:, used] @ np.linalg.qr(codes[:, used]).R.T / np.sqrt(len(codes))
