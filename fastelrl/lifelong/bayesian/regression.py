"""One column of a part's basis: a sum of effects, whose variances are learned by evidence.

The data are a Gaussian in the slots. The two finest effects are integrated out in closed form,
small effects are solved for jointly, and large ones by conjugate gradients around that.
Variances follow MacKay (1992): variance = sum w^2 / sum (1 - posterior / prior variance).
"""

from typing import Self

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from fastelrl._kernels.effects import Precision, best_variances
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.constants import (
    CORE_PRIOR,
    DENSE_KEYS,
    ENTRY_EVIDENCE,
    FIRST_KEYS,
    LEAST_USE,
    MOST_VARIANCE,
    TRIAL,
    WIDEST_UNSEEN,
)
from fastelrl.lifelong.bayesian.design import Design
from fastelrl.lifelong.bayesian.indexing import Places

SLOT, CONTEXT = 0, 1  # the places of `effects.FINEST`


class Regression:
    """Attributes:
    variances: Of each effect's weights; 0 for an effect that is left out.
    weights: Of the effects that are in.
    fitted: The column's value in each slot.
    n_parameters: The effective number.
    cost: What the column takes from the log evidence: the prior's penalty and Occam's factor.
    """

    def __init__(self, design: Design, variances: Floats, is_mean: bool) -> None:
        self.design, self.variances, self._is_mean, self._age = design, variances, is_mean, 0
        self.weights: dict[int, Floats] = {}
        self.fitted = np.zeros(design.starts[-1])
        self.n_parameters = self.cost = 0.0

    @classmethod
    def of_mean(cls, design: Design) -> Self:
        """It starts with all small effects, as forward selection ends in poor local optima."""
        variances = (design.sizes <= FIRST_KEYS) / np.sqrt(design.sizes)
        variances[[SLOT, CONTEXT]] = 0.1
        return cls(design, variances, is_mean=True)

    @classmethod
    def of_factor(cls, design: Design, on_trial: bool) -> Self:
        """On trial it keeps the finest effects for some sweeps, in which weak ones can grow."""
        variances = np.zeros(len(design.sizes))
        variances[[SLOT, CONTEXT]] = 0.05 * on_trial
        return cls(design, variances, is_mean=False)

    def rescale(self, factor: float) -> None:
        self.fitted, self.variances = self.fitted * factor, self.variances * factor**2
        self.weights = {effect: weights * factor for effect, weights in self.weights.items()}

    def update(
        self, gradient: Floats, precision: Precision, n_searches: int, has_logits: bool
    ) -> None:
        """One Newton step and one step of the variances."""
        target, before = self.fitted + precision.solve(gradient), self.fitted
        system, flat, left = self._solve(target, precision)
        for _ in range(n_searches):
            if not self._admit_effects(system, left):
                break
            system, flat, left = self._solve(target, precision)
        step, share = self.fitted - before, 1.0
        while has_logits and share > 0.01 and precision.overshoot(share * step) * share > 1.5:
            share /= 2
        self.fitted = before + share * step
        self.n_parameters = self.cost = 0.0
        self._solved_with = system.variances
        if len(flat):
            self._learn_variances(system, flat)
        if any(system.finest):
            self._learn_finest(system, left)
        self._age += 1

    def _solve(self, target: Floats, precision: Precision) -> tuple["_System", Floats, Floats]:
        system = _System(self.design, self.variances, precision)
        start = [self.weights.get(e, np.zeros(self.design.sizes[e])) for e in system.large.tolist()]
        flat, left, self.fitted = system.solve(target, start)
        self.weights = system.by_effect(flat, left)
        return system, flat, left

    def _admit_effects(self, system: "_System", left: Floats) -> bool:
        """Lets in the effects with the most evidence, given what the others leave unexplained."""
        outside = ((self.variances == 0) & (self.design.is_simple | self._is_mean)).nonzero()[0]
        columns = self.design.columns(outside)
        scores = columns.scores(system.precision, left)
        variances, evidence = best_variances(*scores, columns.offsets)
        best = np.argsort(-evidence.round(6), kind="stable")[:2]
        best = best[evidence[best] > max(ENTRY_EVIDENCE, evidence.max(initial=0) / 2)]
        self.variances[outside[best]] = np.minimum(variances[best], MOST_VARIANCE)
        return len(best) > 0

    def _learn_variances(self, system: "_System", flat: Floats) -> None:
        kept = np.clip(system.posterior_variances / system.prior, 1e-300, 1 - 1e-12)
        terms = [flat**2, 1 - kept, flat**2 / (kept * system.prior) + np.log(kept)]
        squares, used, evidence = np.add.reduceat(terms, system.columns.offsets[:-1], axis=1)
        self.n_parameters = used.sum()
        self.cost = float(flat @ (flat / system.prior) + system.log_determinant) / 2
        old, new = self.variances[system.effects], squares / used
        leaving = (used < LEAST_USE) & (new < old)
        if self._is_mean:
            # Weak effects stay: without them, the posterior variance would be 0.
            core = self.design.is_core[system.effects]
            new = np.where(
                core, np.minimum(new + CORE_PRIOR * old / used, np.maximum(new, WIDEST_UNSEEN)), new
            )
            leaving &= ~core
        elif (weak := (evidence < 0.5) & (new < 1.2 * old)).any():
            # Effects may be collinear, so only the weakest leave.
            weakest = np.argsort(np.where(weak, evidence.round(6), np.inf), kind="stable")
            leaving[weakest[: (weak.sum() + 2) // 3]] = True
        self.variances[system.effects] = np.where(leaving, 0, np.minimum(new, MOST_VARIANCE))

    def _learn_finest(self, system: "_System", left: Floats) -> None:
        precision, explained = system.precision, system.explained()
        scores = left, np.add.reduceat(left, self.design.starts[:-1])
        for effect, information in enumerate([precision.diagonal(), precision.of_means]):
            old, score = self.variances[effect] * (1 - 1e-12), scores[effect]
            used = old * np.maximum(information - explained[effect], 0)
            self.variances[effect] = 0
            if (total := used.sum()) > 1e-9:
                self.n_parameters += total
                self.cost += (old * score @ score - np.log1p(-old * information).sum()) / 2
                new = old**2 * (score @ score) / total
                if self._is_mean:
                    new = min(new + old / total, max(new, WIDEST_UNSEEN))
                stays = self._is_mean or (self._age < TRIAL and total > 1) or new > old
                if stays or old * score @ (score / (1 - used)) + np.log1p(-used).sum() > 0.5:
                    self.variances[effect] = min(new, MOST_VARIANCE)

    def draw_errors(
        self, data: Precision, n_draws: int, modifier_variance: float, rng: np.random.Generator
    ) -> dict[int, tuple[np.ndarray, float]]:
        """For each effect: (keys, draws) errors of its weights, and their prior variance.

        Each is the solution where the data and the prior mean are pure noise.
        """
        least = self._is_mean * self.design.is_modifier * modifier_variance
        system = _System(self.design, np.maximum(self._solved_with, least), data)
        lengths = np.diff(self.design.starts)
        of_means = data.of_means
        shared = np.where(of_means > 0, 1 / np.maximum(of_means, 1e-300) - 1 / data.totals, 0)
        noise = 1 / np.sqrt(data.weights), np.sqrt(np.maximum(shared, 0))
        errors = {
            e: np.empty((n_draws, self.design.sizes[e]), np.float32)
            for e in system.variances.nonzero()[0].tolist()
        }
        for draw in range(n_draws):
            of_slot, of_context = (rng.standard_normal(len(each)) * each for each in noise)
            priors = [
                rng.normal(0, v**0.5, len(n)) for n, v in zip(noise, system.finest, strict=True)
            ]
            target = of_slot - priors[SLOT] + (of_context - priors[CONTEXT]).repeat(lengths)
            pull = rng.standard_normal(len(system.prior)) / np.sqrt(system.prior)
            for effect, weights in system.by_effect(*system.solve(target, [], pull)[:2]).items():
                errors[effect][draw] = weights + priors[effect] if effect <= CONTEXT else weights
        return {e: (drawn.T, float(system.variances[e])) for e, drawn in errors.items()}


class _System:
    """The normal equations (X' P X + 1 / prior) w = X' P y, with the finest effects in P."""

    def __init__(self, design: Design, variances: Floats, data: Precision) -> None:
        self.variances, self._starts = variances.copy(), design.starts
        self.finest = float(variances[SLOT]), float(variances[CONTEXT])
        self.precision = data.widened(*self.finest) if any(self.finest) else data
        effects = variances[2:].nonzero()[0] + 2
        self.effects = effects = effects[design.sizes[effects].argsort(kind="stable")]
        self.columns = design.columns(effects)
        self.prior = variances[effects].repeat(design.sizes[effects])
        n_small = int(self.columns.offsets.searchsorted(DENSE_KEYS, "right")) - 1
        self.large: Places = effects[n_small:]
        self._n_dense = n = int(self.columns.offsets[n_small])
        self.posterior_variances = np.empty(len(self.prior))
        self._root, self.log_determinant = np.empty((0, 0)), 0.0
        if n:
            self._small = small = (
                design.columns(effects[:n_small]) if len(self.large) else self.columns
            )
            matrix = small.gram(self.precision)
            matrix.flat[:: n + 1] = matrix.diagonal() * (1 + 1e-10) + 1 / self.prior[:n]
            factor = dpotrf(matrix.T, lower=True, overwrite_a=True)[0]
            self.log_determinant = np.log(factor.diagonal() ** 2 * self.prior[:n]).sum()
            self._root = dtrtri(factor, lower=True, overwrite_c=True)[0]
            self.posterior_variances[:n] = np.einsum("ij,ij->j", self._root, self._root)
        if len(self.large):
            information = design.columns(self.large).scores(self.precision, data.weights)[1][0]
            self.posterior_variances[n:] = 1 / (information + 1 / self.prior[n:])
            self.log_determinant += np.log1p(information * self.prior[n:]).sum()

    def solve(
        self, target: Floats, start: list[Floats], pull: Floats | float = 0.0
    ) -> tuple[Floats, Floats, Floats]:
        """The weights, the gradient that they leave for the finest effects, and the fit."""
        columns, precision, n = self.columns, self.precision, self._n_dense
        weights = np.zeros(columns.width)
        rest = target
        if start:
            weights[n:] = np.concatenate(start)
            rest = target - columns.times(weights)
        residual = columns.sums(precision.times(rest)) - weights / self.prior + pull
        direction = self._precondition(residual)
        if not len(self.large):
            weights = direction
        else:
            size = residual @ direction
            for _ in range(50):
                if size < 1e-3 * len(weights) ** 0.5:
                    break
                image = columns.sums(precision.times(columns.times(direction)))
                image += direction / self.prior
                length = size / (direction @ image)
                weights += length * direction
                residual -= length * image
                onward, last = self._precondition(residual), size
                size = residual @ onward
                direction = onward + size / last * direction
        fitted = columns.times(weights)
        left = precision.times(target - fitted)
        if self.finest[SLOT]:
            fitted += self.finest[SLOT] * left
        if self.finest[CONTEXT]:
            sums = np.add.reduceat(left, self._starts[:-1])
            fitted += (self.finest[CONTEXT] * sums).repeat(np.diff(self._starts))
        return weights, left, fitted

    def explained(self) -> tuple[Floats | float, Floats | float]:
        """What the small effects take of the information on each slot, and on each context."""
        if not self._n_dense:
            return 0.0, 0.0
        return self._small.explained(self.precision, self._root.T @ self._root)

    def _precondition(self, residual: Floats) -> Floats:
        result = residual * self.posterior_variances
        result[: self._n_dense] = self._root @ residual[: self._n_dense] @ self._root
        return result

    def by_effect(self, flat: Floats, left: Floats) -> dict[int, Floats]:
        offsets = self.columns.offsets.tolist()
        weights = {
            e: flat[offsets[n] : offsets[n + 1]] for n, e in enumerate(self.effects.tolist())
        }
        if self.finest[SLOT]:
            weights[SLOT] = (self.finest[SLOT] * left).astype(np.float32)
        if self.finest[CONTEXT]:
            weights[CONTEXT] = self.finest[CONTEXT] * np.add.reduceat(left, self._starts[:-1])
        return weights
