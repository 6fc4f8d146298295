"""What a task's features say of its latents: a regression whose effects are chosen by evidence.

The rows of a task are a normal likelihood of its latents. In the principal directions of the tasks'
mean posterior covariance, that is about one independent measurement y of each direction:

    y[task] = sum over effects e of x_e(task) . w_e + N(0, residual) + N(0, noise[task])
    w_e ~ N(0, a_e), for each direction

An effect is a form of one feature, or a product of such forms. As in the basis, the variances
follow MacKay (1992).
"""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from scipy.special import logsumexp

from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.constants import (
    CORE_PRIOR,
    FEATURE_EVIDENCE,
    FEATURE_VARIANCES,
    MOST_DIRECTIONS,
    MOST_LEVELS,
    MOST_REGRESSED,
)
from fastelrl.lifelong.bayesian.features import Features, Form, Scale, forms_of
from fastelrl.lifelong.bayesian.indexing import Places
from fastelrl.lifelong.bayesian.latents import Latents, Prior
from fastelrl.lifelong.bayesian.threads import one_blas_thread

Effect: TypeAlias = tuple[Form, ...]


class FeatureRegression:
    """From the features of some tasks, by their places in a fit, and that fit's latents."""

    @one_blas_thread()
    def __init__(self, features: dict[int, Features], latents: Latents) -> None:
        self._effects: list[Effect] = []
        numbers = sorted(features)[:: 1 + len(features) // MOST_REGRESSED]
        if len(numbers) < 4:
            return
        self._rows = {number: row for row, number in enumerate(numbers)}
        tasks = [features[number] for number in numbers]
        self._measure(numbers, latents)
        names = sorted({name for own in tasks for name in own})
        self._forms = {
            form: form.columns(tasks) for name in names for form in forms_of(tasks, name)
        }
        self._variances = np.ones((len(self._directions), 1))
        self._residual = np.ones((len(self._directions), 1))
        self._refit(3)
        while self._residual.size and self._admit_effect():
            self._refit(6)
        self._refit(12 * bool(self._effects))

    def prior(self, features: Features, number: int | None) -> Prior | None:
        """For a task with these features, and this place in the fit if it has one."""
        if not self._effects:
            return None
        columns = self._columns(
            {form: form.columns([features]) for e in self._effects for form in e}
        )
        (x,), gaps = self._imputer.filled(columns)
        mean, variance = self._weights @ x, self._covariances @ x @ x
        if (row := self._rows.get(-1 if number is None else number)) is not None:
            # The task's own rows are left out, or they would count twice.
            kept = np.maximum(1 - variance * self._precisions[:, row], 1e-6)
            mean, variance = self._y[:, row] - (self._y[:, row] - mean) / kept, variance / kept
        covariance = self._residual * self._residual.T
        covariance = np.sqrt(covariance) * self._correlations + np.diag(variance)
        for _, missing, unknown in gaps:
            covariance += self._weights[:, missing] @ unknown @ self._weights[:, missing].T
        return Prior(self._directions, mean, covariance)

    def shares(self) -> dict[str, float]:
        """Of the variance between tasks, with each direction weighed by a typical task's rows."""
        shares: dict[str, float] = {}
        if self._effects:
            fitted, weights = self._weights @ self._x.T, np.median(1 / self._noise, axis=1)
            parts = weights @ (self._weights * (fitted @ self._x)) / len(self._x)
            whole = weights @ (fitted.var(axis=1) + self._residual[:, 0])
            parts = np.add.reduceat(parts, self._starts)[1:] / whole
            for effect, part in zip(self._effects, parts.tolist(), strict=True):
                for form in effect:
                    shares[form.feature] = shares.get(form.feature, 0) + part / len(effect)
        return {name: max(share, 0) for name, share in shares.items()}

    def _measure(self, numbers: list[int], latents: Latents) -> None:
        """Takes the standard prior out of each task's posterior, in the directions rows show."""
        spread = sum((root := latents.root(n)[1:]) @ root.T for n in numbers) / len(numbers)
        variances, directions = np.linalg.eigh(spread)
        directions = directions.T[variances < 0.9][:MOST_DIRECTIONS]
        self._directions = np.pad(directions, [(0, 0), (1, 0)])
        means = self._directions @ np.transpose([latents.mean(n) for n in numbers])
        left = np.transpose([((self._directions @ latents.root(n)) ** 2).sum(1) for n in numbers])
        learned = np.maximum(1 - left, 1e-6)
        self._y, self._noise = means / learned, left / learned

    def _columns(self, forms: dict[Form, Floats]) -> Floats:
        return np.hstack([_product(effect, forms) for effect in self._effects])

    def _refit(self, n_steps: int) -> None:
        blocks = [np.ones((len(self._rows), 1)), *(_product(e, self._forms) for e in self._effects)]
        sizes = [block.shape[1] for block in blocks]
        self._starts, columns = np.cumsum([0, *sizes[:-1]]), np.hstack(blocks)[:, 1:]
        self._imputer = _Imputer.of(columns)
        x, gaps = self._imputer.filled(columns)
        self._x, unknown = x, np.zeros(self._y.shape)
        for _ in range(n_steps):
            prior = self._variances.repeat(sizes, axis=1)
            self._precisions = precisions = 1 / (self._residual + self._noise + unknown)
            system = x.T * precisions[:, None] @ x + np.eye(sum(sizes)) / prior[:, None]
            self._covariances = np.linalg.inv(system)
            self._weights = weights = np.matvec(self._covariances, precisions * self._y @ x)
            self._gradient = precisions * (self._y - weights @ x.T)
            free = precisions * (1 - precisions * np.vecdot(x @ self._covariances, x))
            used = 1 - np.einsum("jii->ji", self._covariances) / prior
            squares, used = np.add.reduceat([weights**2, used], self._starts, axis=2)
            self._variances = (squares / np.maximum(used, 1e-12)).clip(1e-6, 10)
            found = self._residual * (self._gradient**2).sum(1, keepdims=True) + 2 * CORE_PRIOR
            self._residual = np.minimum(found / free.sum(axis=1, keepdims=True), 1)
            for rows, missing, covariance in gaps:
                slopes = weights[:, missing]
                unknown[:, rows] = np.vecdot(slopes @ covariance, slopes)[:, None]
        standard = self._gradient / np.linalg.norm(self._gradient, axis=1, keepdims=True).clip(
            1e-12
        )
        self._correlations = 0.7 * standard @ standard.T + 0.3 * np.eye(len(standard))

    def _admit_effect(self) -> bool:
        """Lets in the candidate with the most evidence, if it has more than chance would give."""
        blocks = {effect: _product(effect, self._forms) for effect in self._candidates()}
        room = 2 * MOST_LEVELS - self._x.shape[1]
        blocks = {e: x for e, x in blocks.items() if x.shape[1] <= room and np.isfinite(x).any()}
        if not blocks:
            return False
        starts = np.cumsum([0, *(block.shape[1] for block in blocks.values())])[:-1]
        x = np.hstack(list(blocks.values()))
        x = np.nan_to_num(x - _means(x))
        shared = self._x.T * self._precisions[:, None] @ x
        information = self._precisions @ x**2 - (self._covariances @ shared * shared).sum(axis=1)
        priors = np.reshape(FEATURE_VARIANCES, (-1, 1, 1))
        widened = 1 + priors * np.maximum(information, 0)
        terms = [priors * (self._gradient @ x) ** 2 / widened, np.log(widened)]
        explained, occam = np.add.reduceat(terms, starts, axis=3)
        # The residual variance would shrink with the effect, which matters most with few tasks.
        share = explained / np.vecdot(self._gradient, self._y).clip(1e-12)[:, None]
        fits = -((len(x) - 1) * np.log1p(-share.clip(0, 0.95)) + occam) / 2
        fits = logsumexp(fits, axis=0) - np.log(len(priors))
        # An effect is likelier in the directions in which tasks differ most.
        chance = 0.8 / (1 + np.arange(len(fits))[:, None] / 2)
        evidence = np.logaddexp(fits + np.log(chance), np.log1p(-chance)).sum(axis=0)
        best = int(evidence.round(6).argmax())
        if evidence[best] < FEATURE_EVIDENCE + np.log(len(blocks)):
            return False
        self._effects.append(list(blocks)[best])
        self._variances = np.pad(self._variances, [(0, 0), (0, 1)], constant_values=0.1)
        return True

    def _candidates(self) -> Iterator[Effect]:
        """Each form; each number's square; and an effect that is in, times a number that is."""
        scales = [form for form in self._forms if isinstance(form, Scale)]
        used = [form for form in scales if any(form in effect for effect in self._effects)]
        products = [(*effect, form) for effect in self._effects if len(effect) < 3 for form in used]
        seen = {tuple(sorted(map(id, effect))) for effect in self._effects}
        for effect in (*zip(self._forms), *zip(scales, scales, strict=True), *products):
            if (key := tuple(sorted(map(id, effect)))) not in seen:
                seen.add(key)
                yield effect


class _Imputer(NamedTuple):
    """Takes the columns of a design to be jointly normal, to fill in those that are missing."""

    means: Floats
    precision: Floats

    @classmethod
    def of(cls, columns: Floats) -> Self:
        means, n_known = _means(columns), np.isfinite(columns).sum(axis=0)
        scaled = np.nan_to_num(columns - means) / np.sqrt(n_known)
        covariance = scaled.T @ scaled
        return cls(means, np.linalg.inv(covariance + np.diag(0.05 * covariance.diagonal() + 1e-9)))

    def filled(self, columns: Floats) -> tuple[Floats, list[tuple[Places, Places, Floats]]]:
        """A constant and the centred columns; and for each pattern of gaps, its rows, its columns
        and their covariance."""
        x, gaps = np.nan_to_num(columns - self.means), []
        patterns, pattern = np.unique(np.isnan(columns), axis=0, return_inverse=True)
        for number in np.flatnonzero(patterns.any(axis=1)):
            rows, missing = (pattern == number).nonzero()[0], patterns[number].nonzero()[0]
            covariance = np.linalg.inv(self.precision[missing[:, None], missing])
            x[rows[:, None], missing] = -x[rows] @ self.precision[:, missing] @ covariance
            gaps.append((rows, 1 + missing, covariance))
        return np.column_stack([np.ones(len(x)), x]), gaps


def _product(effect: Effect, forms: dict[Form, Floats]) -> Floats:
    return reduce(np.multiply, (forms[form] for form in effect))


def _means(columns: Floats) -> Floats:
    return np.nansum(columns, axis=0) / np.isfinite(columns).sum(axis=0)
