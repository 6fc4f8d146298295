"""One part of the model while it is fitted: a column's next level, endings, or rewards."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastelrl._kernels.effects import Precision, best_variances
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.constants import (
    CORE_PRIOR,
    DEPARTURE_KEYS,
    ENTRY_EVIDENCE,
    MOST_VARIANCE,
    WIDEST_UNSEEN,
)
from fastelrl.lifelong.bayesian.design import Design
from fastelrl.lifelong.bayesian.indexing import Places
from fastelrl.lifelong.bayesian.latents import Step, Term
from fastelrl.lifelong.bayesian.likelihoods import Likelihood, Local, Observations
from fastelrl.lifelong.bayesian.regression import Regression


class Departure(NamedTuple):
    """An effect in which each task has weights of its own: `deviation` times its `latents`."""

    deviation: float
    latents: Floats  # (tasks, keys), standard normal in the prior


class Part:
    """A sweep calls `assemble` and `take`, and then updates the columns and the likelihood.

    Attributes:
        columns: The mean, then the loadings of each factor.
        gradient: Of the log-likelihood by each entry's prediction, kept up to date in a sweep.
        pooled_precision: Of the mean; and about that of each factor, as codes have variance 1.
    """

    term: Term
    local: Local
    gradient: Floats
    pooled_precision: Precision

    def __init__(self, design: Design, rows: Observations, likelihood: Likelihood) -> None:
        self.design, self.rows, self.likelihood = design, rows, likelihood
        self.columns = [Regression.of_mean(design)]
        self.departures: dict[int, Departure] = {}
        self._error_rates: dict[Regression, float] = {}

    @property
    def factors(self) -> list[int]:
        """The mean, and the columns that are not all zero."""
        return [k for k, column in enumerate(self.columns) if column.weights or not k]

    def assemble(self, n_tasks: int) -> Floats:
        """Makes `term`, and returns the tasks' departures."""
        for spent in ("term", "local", "gradient"):  # these may be large
            vars(self).pop(spent, None)
        columns = [self.columns[k] for k in self.factors]
        own = np.hstack([np.empty((n_tasks, 0)), *(d.latents for d in self.departures.values())])
        basis = np.zeros((self.design.starts[-1], len(columns) + own.shape[1]))
        for place, column in enumerate(columns):
            basis[:, place] = column.fitted
        for effect, span in self._departure_spans(len(columns)):
            keys, values = self.design.entries(effect)
            basis[np.arange(len(keys)), span.start + keys] = values * np.float64(
                self.departures[effect][0]
            )
        rates = np.array([self._error_rates.get(column, 0.0) for column in columns])
        self.term = Term(self.rows, self.likelihood, basis, np.array(self.factors), rates)
        return own

    def take(self, step: Step, number: int, before: Floats, learns_likelihood: bool) -> None:
        """Moves the tasks' latents on from `before`, and learns their departures' variances."""
        of_part, covariances = step.to.by_part[number], step.to.covariances
        local, traces = step.locals[number], step.traces[number]
        visits, basis, factors = self.rows.visits, self.term.basis, self.term.factors
        self.local, self._slopes, n_tasks = local, of_part.slopes, len(before)
        whole = of_part.whole_covariances(covariances[:, factors[:, None], factors])
        self._traces = np.bincount(visits.task, traces, n_tasks)
        if learns_likelihood:
            spent = np.einsum("tij,tij->t", whole, step.information[number]) / (self._traces + 1e-6)
            self._update_likelihood(spent[visits.task] * traces, whole)

        self.gradient = local.gradient
        self.gradient -= local.precision.times(visits.predict(basis, of_part.latents - before))

        variances, free = np.einsum("tii->ti", whole), 1 - 1 / n_tasks
        for effect, span in self._departure_spans(len(factors)):
            # The mean takes up what the departures have in common.
            common = of_part.latents[:, span].mean(axis=0)
            self.columns[0].fitted = self.columns[0].fitted + basis[:, span] @ common
            latents, kept = of_part.latents[:, span] - common, variances[:, span]
            old, is_core = self.departures.pop(effect).deviation, self.design.is_core[effect]
            squares, used = np.vdot(latents, latents), max(free * (1 - kept).sum(), 1e-12)
            new = old**2 * squares / used
            if is_core:
                new = min(new + CORE_PRIOR * old**2 / used, max(new, WIDEST_UNSEEN))
            if is_core or new > old**2 or (latents**2 / kept + free * np.log(kept)).sum() > 0:
                deviation = min(new, MOST_VARIANCE) ** 0.5
                self.departures[effect] = Departure(deviation, latents * (old / deviation))

    def standardise(self, centres: Floats, scales: Floats) -> None:
        """Takes up the change of each code to (code - centre) / scale."""
        for place, k in enumerate(self.term.factors.tolist()[1:], 1):
            self.columns[0].fitted = self.columns[0].fitted + centres[k] * self.columns[k].fitted
            self.columns[k].rescale(scales[k])
            self.term.basis[:, place] *= scales[k]
            self._slopes[:, len(self.term.factors) :, place] *= scales[k]

    def update_column(self, k: int, mean: Floats, covariances: Floats, n_searches: int) -> None:
        """Refits a column, whose weight in each task has this mean and covariance with its code."""
        column, visits, precision = self.columns[k], self.rows.visits, self.local.precision
        square, factors = mean**2 + covariances[:, k], self.term.factors
        spread = np.zeros(len(self.gradient))
        if covariances[:, factors].any():
            spread = visits.predict(
                self.term.basis, np.matvec(self._slopes, covariances[:, factors])
            )
        data = visits.by_slot(precision, self.gradient, mean, square, spread, self.design.starts)
        before = column.fitted
        column.update(data[0], data[1], n_searches, self.likelihood.has_logits)
        visits.shift(precision, self.gradient, column.fitted - before, mean)
        if not k:
            self.pooled_precision = data[1]
        else:
            self.term.basis[:, (factors == k).nonzero()[0]] = column.fitted[:, None]
            self._error_rates[column] = column.n_parameters / float(self._traces @ square + 1e-6)

    def _update_likelihood(self, spent: Floats, covariances: Floats) -> None:
        """`spent` is the number of parameters that the latents spend on each visit."""
        visits, of_mean = self.rows.visits, np.zeros(1)
        each = sum(column.n_parameters for column in self.columns) / (len(self.design.starts) - 1)
        shared = each / np.bincount(visits.context)[visits.context]
        if not self.likelihood.has_logits:
            own = visits.leverages(self.local.precision, self.term.basis, covariances)
            of_mean = own + np.minimum(shared, 1) * (1 - own)
        self.likelihood.learn(self.rows, self.local, spent + shared, of_mean)

    def scores_by_task(self, effects: Places) -> tuple[Floats, Floats, Places]:
        """As `Columns.scores`, and where each effect's keys start."""
        columns, visits = self.design.columns(effects), self.rows.visits
        scores = columns.scores(self.local.precision, self.gradient, visits.slot, visits.task)
        return *scores, columns.offsets

    def start_departures(self, n_tasks: int) -> None:
        for effect in self.design.is_core.nonzero()[0].tolist():
            latents = np.zeros((n_tasks, self.design.sizes[effect]))
            self.departures[effect] = Departure(self.likelihood.first_deviation, latents)

    def admit_departure(self, n_tasks: int) -> None:
        """Lets in the departure with the most evidence, if it has enough."""
        sizes, taken = self.design.sizes, list(self.departures)
        outside = sizes <= DEPARTURE_KEYS - sizes[taken] @ ~self.design.is_core[taken]
        outside &= self.design.is_simple
        outside[[0, 1, *taken]] = False
        effects = outside.nonzero()[0]
        variances, evidence = best_variances(*self.scores_by_task(effects))
        if evidence.max(initial=0) > ENTRY_EVIDENCE:
            best = evidence.round(6).argmax()
            effect, variance = int(effects[best]), variances[best]
            latents = np.zeros((n_tasks, sizes[effect]))
            self.departures[effect] = Departure(min(variance, MOST_VARIANCE) ** 0.5, latents)

    def _departure_spans(self, first: int) -> Iterator[tuple[int, slice]]:
        for effect in list(self.departures):
            yield effect, slice(first, first := first + int(self.design.sizes[effect]))
