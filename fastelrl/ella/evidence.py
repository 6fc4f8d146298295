"""A quadratic approximation to one task's loss, as a function of a linear model's weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastelrl.checks import Floats

# Keeps a logistic fit finite where the classes separate. It only sets where the loss is expanded.
_EXPANSION_RIDGE = 3.0
_RIDGES = 10.0 ** np.arange(-8, 8.1, 0.25)
_LEAST_NOISE = 1e-10


@dataclass(frozen=True)
class Prior:
    """A row's noise has variance `noise`, and a task's departure `noise / ridge` in each weight."""

    ridge: float
    noise: float


@dataclass(frozen=True)
class Evidence:
    """Near its minimum, twice the loss is `|theta - w|^2_H + residual`, with H = V diag(k) V'.

    Directions of zero curvature are left out of V.
    """

    theta: Floats
    directions: Floats
    curvatures: Floats
    residual: float
    n_rows: int

    @classmethod
    def of_squared_loss(cls, X: Floats, y: Floats, centre: Floats) -> Self:
        curvatures, directions = np.linalg.eigh(X.T @ X)
        kept = curvatures > 1e-10 * curvatures[-1]
        curvatures, directions = curvatures[kept], directions[:, kept]
        theta = centre + directions @ ((y - X @ centre) @ X @ directions / curvatures)
        return cls(theta, directions, curvatures, float(np.sum((y - X @ theta) ** 2)), len(y))

    @classmethod
    def of_logistic_loss(cls, X: Floats, y: Floats, centre: Floats) -> Self:
        """Newton's method on a ridge fit, then the weighted least squares of its last step."""

        def loss(weights: Floats) -> float:
            misfit = np.logaddexp(0, (1 - 2 * y) * (X @ weights)).sum()
            return misfit + _EXPANSION_RIDGE / 2 * np.sum((weights - centre) ** 2)

        weights, ridge = centre.copy(), _EXPANSION_RIDGE * np.eye(len(centre))
        for _ in range(200):
            chance = sigmoid(X @ weights)
            root = np.sqrt(np.maximum(chance * (1 - chance), 1e-9))
            weighted = X * root[:, None]
            slope = (y - chance) @ X - _EXPANSION_RIDGE * (weights - centre)
            step = np.linalg.solve(weighted.T @ weighted + ridge, slope)
            if step @ slope < 1e-6:
                break
            before = loss(weights)
            while loss(weights + step) > before:
                step /= 2
            weights += step
        else:
            raise RuntimeError("the logistic fit of a task did not converge")
        return cls.of_squared_loss(weighted, weighted @ weights + (y - chance) / root, centre)

    def precision(self, prior: Prior) -> Floats:
        """Of theta about the shared prediction, along each direction: own departure and noise."""
        return 1 / (prior.noise / self.curvatures + prior.noise / prior.ridge)

    def unexplained(self, centre: Floats, factors: Floats, prior: Prior) -> tuple[Floats, Floats]:
        """Mean and variance, along each direction, of `theta - centre - factors z`; z ~ N(0, I)."""
        deviation, loadings = (self.theta - centre) @ self.directions, self.directions.T @ factors
        weighted = loadings.T * self.precision(prior)
        covariance = np.linalg.inv(np.eye(len(weighted)) + weighted @ loadings)
        mean = deviation - loadings @ (covariance @ (weighted @ deviation))
        return mean, np.sum(loadings @ covariance * loadings, axis=1)

    def posterior_mean(self, centre: Floats, factors: Floats, prior: Prior) -> Floats:
        """Of weights that are `centre + factors z`, plus a departure of the task's own."""
        gradient = self.directions @ (
            self.precision(prior) * self.unexplained(centre, factors, prior)[0]
        )
        return centre + factors @ (gradient @ factors) + prior.noise / prior.ridge * gradient


def likeliest_prior(
    tasks: Sequence[Evidence], squares: Sequence[Floats], noise: float | None
) -> Prior:
    """By marginal likelihood, given each task's squared deviations along its directions."""
    curvatures = np.concatenate([task.curvatures for task in tasks])
    weighted_squares = curvatures * np.concatenate(squares)
    residual, n_rows = sum(task.residual for task in tasks), sum(task.n_rows for task in tasks)

    def cost(ridge: float) -> tuple[float, float, float]:
        inflation = 1 + curvatures / ridge
        misfit = residual + np.sum(weighted_squares / inflation)
        variance = noise or max(misfit / n_rows, _LEAST_NOISE)
        return (
            n_rows * np.log(variance) + misfit / variance + np.log(inflation).sum(),
            ridge,
            variance,
        )

    _, ridge, variance = min(map(cost, _RIDGES))
    return Prior(float(ridge), float(variance))


def sigmoid(logits: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -logits))
