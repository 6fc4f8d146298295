"""A part once it is fitted."""

from functools import cached_property

import numpy as np
from scipy import sparse

from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.constants import ERROR_SCALE, MODIFIERS
from fastelrl.lifelong.bayesian.part import Part
from fastelrl.lifelong.bayesian.steps import Steps


class Fitted:
    """It extends to any slots. `number` is its place among the parts, and seeds its draws."""

    def __init__(self, part: Part, number: int, n_errors: int) -> None:
        self.likelihood, self.factors, self.error_rates = part.likelihood, *part.term[-2:]
        self.number, self._design, self._precision = number, part.design, part.pooled_precision
        self.n_errors = n_errors
        self._columns = [part.columns[k] for k in self.factors]
        self._deviations = {e: departure.deviation for e, departure in part.departures.items()}

    def basis(self, steps: Steps) -> Floats:
        """(slots, latents), as in `Term`."""
        first, sizes = len(self._columns), self._design.sizes
        basis = np.zeros((len(steps.state), first + sizes[list(self._deviations)].sum()))
        for effect in sorted({e for column in self._columns for e in column.weights}):
            keys, values = self._design.entries_of(steps, effect)
            for place, column in enumerate(self._columns):
                if effect in column.weights:
                    weights = np.append(column.weights[effect], 0)
                    basis[:, place] += weights.take(keys, mode="clip") * values
        for effect, deviation in self._deviations.items():
            keys, values = self._design.entries_of(steps, effect)
            known = (keys < sizes[effect]).nonzero()[0]
            basis[known, first + keys[known]] = deviation * values[known].astype(float)
            first += sizes[effect]
        steps.forget()
        return basis

    def errors(self, steps: Steps) -> np.ndarray:
        """(slots, n_errors): a square root of the covariance of a typical task's predictions, from
        the errors of the shared weights."""
        n, rng = len(steps.state), np.random.default_rng([self.number, 1])
        errors = np.zeros((n, self.n_errors), np.float32)
        for effect, (table, variance) in self._weight_errors.items():
            keys, values = self._design.entries_of(steps, effect)
            shape = max(keys.max(initial=0) + 1 - len(table), 0), self.n_errors
            table = np.vstack([table, variance**0.5 * rng.standard_normal(shape, np.float32)])
            picks = values.astype(np.float32), keys, np.arange(n + 1)
            errors += sparse.csr_array(picks, (n, len(table))) @ table
        steps.forget()
        return np.multiply(errors, ERROR_SCALE / self.n_errors**0.5, out=errors)

    @cached_property
    def _weight_errors(self) -> dict[int, tuple[np.ndarray, float]]:
        """As `Regression.draw_errors`, summed over the columns."""
        rng = np.random.default_rng([self.number, 0])
        errors: dict[int, tuple[np.ndarray, float]] = {}
        for column in self._columns:
            for effect, (drawn, variance) in column.draw_errors(
                self._precision, self.n_errors, MODIFIERS[self.likelihood.has_logits] ** 2, rng
            ).items():
                earlier = errors.get(effect, (0, 0.0))
                errors[effect] = earlier[0] + drawn, earlier[1] + variance
        return errors
