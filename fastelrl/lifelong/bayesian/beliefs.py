"""What a task believes of one part: its latents' prediction, moved towards its own rows."""

import numpy as np
from scipy.sparse import csr_array

from fastelrl._kernels.choices import dirichlet_multinomial, softmax
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.indexing import Places, spans
from fastelrl.lifelong.bayesian.latents import Term
from fastelrl.lifelong.bayesian.layout import PartSlots
from fastelrl.lifelong.bayesian.likelihoods import Choices, Payments
from fastelrl.lifelong.bayesian.stack import Stack
from fastelrl.lifelong.bayesian.units import Units, reward_bounds
from fastelrl.mdp.counts import sum_by


class Chances:
    """From `count` rows in each of some slots. `settle` gives it its `mean`."""

    cell_evidence = 0.0

    def __init__(self, slots: PartSlots, slot: Places, count: Floats) -> None:
        self.slots, self._slot, self._count = slots, slot, count

    def term(self) -> Term:
        slots, part = self.slots, self.slots.part
        rows = Choices.of(slots.starts, slots.group, 0 * self._slot, self._slot, self._count)
        return Term(rows, part.likelihood, slots.basis, part.factors, part.error_rates)

    def predict(self, latents: Floats, errors: Floats | float = 0.0) -> Floats:
        return softmax(self.slots.starts, self.slots.basis @ latents + errors)

    def settle(self, latents: Floats) -> None:
        slots, likelihood = self.slots, self.slots.part.likelihood
        self._prior, counts = self.predict(latents), sum_by(self._slot, self._count, len(slots.row))
        odd = dirichlet_multinomial(
            slots.starts, self._prior, counts, likelihood.strengths, likelihood.odd_share
        )[3]
        n, (usual, weak) = np.add.reduceat(counts, slots.starts[:-1]), likelihood.strengths
        per_row = (1 - odd) / (usual + n) + odd / (weak + n)
        self._kept = 1 - n * per_row
        self._variance_ratio = (1 - odd) / (usual + n + 1) + odd / (weak + n + 1)
        self._own = counts * per_row[slots.group]
        self.mean = self._own + self._kept[slots.group] * self._prior

    def scores(self, slot: Places, rewards: Floats) -> Floats:
        """As `Posterior.scores`, of cells in these slots. No slope by the reward is given."""
        slots = self.slots
        groups, group = np.unique(slots.group[slot], return_inverse=True)
        options, starts = spans(slots.starts, groups)
        shape = len(groups), len(self.mean)
        expected = csr_array((self.mean[options], options, starts), shape) @ slots.basis
        return (slots.basis[slot] - expected[group])[None]

    def draw(self, latents: Floats, mix: np.ndarray, rng: np.random.Generator) -> Floats:
        slots = self.slots
        mean = self._own + self._kept[slots.group] * self.predict(latents, slots.errors @ mix)
        weights = (
            rng.standard_gamma(mean * (1 / self._variance_ratio - 1)[slots.group]) + 1e-30 * mean
        )
        return weights / np.add.reduceat(weights, slots.starts[:-1])[slots.group]

    def errors(self, values: Floats, weights: Floats) -> tuple[Floats, tuple[Floats, Floats]]:
        """Each group's mean of these values; and of that times the group's weight, the slope by
        each logit, and the variance of the task's own deviations."""
        starts, group, weighted = self.slots.starts[:-1], self.slots.group, self.mean * values
        means, squares, prior_means = np.add.reduceat(
            [weighted, weighted * values, self._prior * values], starts, axis=1
        )
        slopes = (weights * self._kept)[group] * self._prior * (values - prior_means[group])
        return means, (
            slopes,
            weights**2 * self._variance_ratio * np.maximum(squares - means**2, 0),
        )


class Rewards:
    """From cells that lie in these slots. `settle` gives it its `mean`."""

    def __init__(self, slots: PartSlots, units: Units, cells: Stack, slot: Places) -> None:
        self.slots, self._units, self._slot = slots, units, slot
        standardised, scales, winnings = units.standardise(cells, slots.steps, slot)
        self._rows = Payments.of(
            slots.group, slots.steps.action, cells.task, slot, standardised, scales
        )
        self._scale, self._extra = scales[0], np.zeros(len(slots.row))
        low, high = reward_bounds(cells)
        self.bounds = min(low, units.bounds[0]), max(high, units.bounds[1])
        for lottery, won in zip(units.lotteries, winnings, strict=True):
            rows = cells.n_rows, cells.scatter / units.unit / units.unit
            self._extra += units.unit * lottery.expected(slots.steps, slot, *rows, won)

    def term(self) -> Term:
        part = self.slots.part
        return Term(self._rows, part.likelihood, self.slots.basis, part.factors, part.error_rates)

    def predict(self, latents: Floats) -> Floats:
        return self._in_units(self.slots.basis @ latents)

    def settle(self, latents: Floats) -> None:
        slots, likelihood, slot = self.slots, self.slots.part.likelihood, self._slot
        self._prior = slots.basis @ latents
        self._standard, self._kept = self._prior.copy(), np.ones(len(self._prior))
        self._by_step = np.full(len(self._prior), self._scale * likelihood.by_step)
        self._by_pair = np.full(len(slots.lengths), self._scale * likelihood.by_pair)
        if len(slot):
            local, starts = (
                likelihood.near(self._rows, self._prior[slot]),
                self._rows.visits.starts[:-1],
            )
            groups, by_pair = slots.group[slot[starts]], local.details[0]
            shift, kept = np.zeros(len(slots.lengths)), np.ones(len(slots.lengths))
            shift[groups] = by_pair * np.add.reduceat(local.gradient, starts)
            kept[groups] = 1 - by_pair * local.precision.of_means
            self._by_pair[groups] = by_pair * kept[groups]
            self._standard += shift[slots.group]
            self._standard[slot] += self._by_step[slot] * local.gradient
            self._kept[slot] = 1 - self._by_step[slot] * local.precision.weights
            self._by_step *= self._kept
            self._step_kept = self._kept.copy()
            self._kept *= kept[slots.group]
        else:
            self._step_kept = self._kept
        self.mean = self._in_units(self._standard)

    @property
    def cell_evidence(self) -> float:
        """What turns the density of cells' means and scatters into that of their rows.

        It also takes out the floor under `by_step`, by which any two tasks with the same exact
        rewards would look like one.
        """
        likelihood, n = self.slots.part.likelihood, np.maximum(self._rows.n_rows, 1)
        variance = likelihood.noise[self._rows.action] / n + likelihood.by_step
        return float(-np.log(n * (1 - likelihood.least / variance)).sum() / 2)

    def scores(self, slot: Places, rewards: Floats) -> Floats:
        """As `Posterior.scores`, of cells in these slots with these mean rewards."""
        likelihood, scale = self.slots.part.likelihood, self._units.scale or np.inf
        variance = (
            likelihood.noise[self.slots.steps.action[slot]]
            + likelihood.by_step
            + likelihood.by_pair
        )
        slopes = self.slots.basis[slot] / (variance * scale)[:, None]
        # A cell that has won no lottery would otherwise fall short by what one pays on average.
        gaps = rewards - self.mean[slot]
        gaps += self._extra[slot] * (abs(gaps + self._extra[slot]) < abs(gaps))
        return np.array([slopes * gaps[:, None], slopes])

    def draw(self, latents: Floats, mix: np.ndarray, rng: np.random.Generator) -> Floats:
        slots = self.slots
        moved = slots.basis @ latents + slots.errors @ mix - self._prior
        by_step, by_pair = (
            np.sqrt(v) * rng.standard_normal(len(v)) for v in (self._by_step, self._by_pair)
        )
        return self._in_units(
            self._standard + self._kept * moved + by_step + self._step_kept * by_pair[slots.group]
        )

    def errors(self, chances: Floats, weights: Floats) -> tuple[Floats, tuple[Floats, Floats]]:
        """Of each group's mean reward under these chances, times the group's weight: the slope by
        each slot's prediction, and the variance of the task's own deviations."""
        weights = chances * (weights * self._units.scale)[self.slots.group]
        terms = [weights * self._step_kept, weights**2 * self._by_step]
        whole, by_step = np.add.reduceat(terms, self.slots.starts[:-1], axis=1)
        return whole, (weights * self._kept, whole**2 * self._by_pair + by_step)

    def _in_units(self, standard: Floats) -> Floats:
        units = self._units
        return np.clip(units.centre + units.scale * standard + self._extra, *self.bounds)
