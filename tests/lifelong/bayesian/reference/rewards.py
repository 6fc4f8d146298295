"""Rewards: their offsets, their cause, and their side of the factor model."""

import numpy as np

from tests.lifelong.bayesian.reference.factors import LEAST, Side, ratio, shrunk, upper_median


class Grouping:
    """Slots grouped by `keys`, a (pair, outcome) table."""

    def __init__(self, keys, slots, count):
        self.keys, self.count = keys, count
        self.key, self.block = np.unique(keys[slots], return_inverse=True)
        self.order = np.argsort(self.block, kind="stable")
        self.first = np.searchsorted(self.block[self.order], np.arange(len(self.key)))
        self.n = self.total(count)

    def total(self, of_slots):
        return np.add.reduceat(of_slots[..., self.order], self.first, -1)

    def split(self, mean):
        """Each visit's mean, and each cell's gap from it."""
        level = ratio(self.total(self.count * mean), self.n)
        return level, mean - level[:, self.block]

    def differences(self, mean, scatter):
        gap, n_cells = self.split(mean)[1], self.total(1.0 * (self.count > 0))
        between = self.total(self.count * gap**2)
        whole = between + self.total(scatter)
        whole *= (whole > LEAST * self.n) & (n_cells > 1)
        excess = (ratio(between, whole) - ratio(n_cells - 1, self.n - 1)) * (whole > 0)
        student = self.count * gap * np.sqrt(ratio(np.abs(self.n - 1), whole))[:, self.block]
        squares = student * student
        first, second, fourth = student.sum(axis=0), squares.sum(axis=0), (squares**2).sum(axis=0)
        return between.sum(), max(
            excess.sum() / np.sqrt((excess**2).sum() + 1e-9),
            (first**2 - second).sum() / np.sqrt(4 * (second**2 - fourth).sum() + 1e-9),
        )


class Rewards:
    def __init__(self, basis, count, mean, scatter, factored):
        n_rows = count.sum()
        self.origin = (count * mean).sum() / n_rows
        self.unit = np.sqrt((scatter + count * (mean - self.origin) ** 2).sum() / n_rows)
        mean, scatter = (mean - self.origin) / self.unit, scatter / self.unit**2
        seen, counts = mean[count > 0], count[count > 0]
        self.bounds = [
            end if counts[np.abs(seen - end) < 1e-12].sum() > n_rows / 4 else none
            for end, none in ((seen.min(), -np.inf), (seen.max(), np.inf))
        ]
        self.offset = offsets(basis, count, mean, scatter)
        self.cause, self.groups = self.find_cause(basis, count, mean, scatter, factored)
        self.by_pair = self.cause == "pair"
        self.offset *= self.by_pair
        level, gap = self.groups.split(mean - self.offset)
        self.rows = self.groups.n.sum(axis=0)
        self.level = (self.groups.n * level).sum(axis=0) / self.rows
        self.side = self.make_side(level - self.level, self.groups.total(scatter + count * gap**2))

    def find_cause(self, basis, count, mean, scatter, factored):
        pair, outcome = np.indices(basis.shape)
        n_actions, n_cells = basis.n_actions, np.count_nonzero(count)
        repeats, by_pair = count.sum() - n_cells, Grouping(pair, basis.slots, count)
        noise = scatter.sum() / max(repeats, 1) + LEAST
        between, score = by_pair.differences(mean, scatter)
        spread = (scatter.sum() + between) / max(count.sum() - np.count_nonzero(by_pair.n), 1)
        if score < 2.5 and not (repeats >= 30 and spread > 4 * noise):
            return "pair", by_pair
        for action in (0, pair % n_actions):
            groups = Grouping(outcome * n_actions + action, basis.slots, count)
            between, score = groups.differences(mean, scatter)
            if score < 2.5 and between < 2 * noise * (n_cells - np.count_nonzero(groups.n)):
                return "arrival", groups
        if factored and by_pair.differences(mean - self.offset, scatter)[1] >= 2.5:
            return "whole step", Grouping(outcome * len(pair) + pair, basis.slots, count)
        return "pair", by_pair

    def make_side(self, level, scatter):
        n, n_tasks = self.groups.n, np.count_nonzero(self.groups.n, axis=0)
        dofs = np.maximum(n - 1, 0)
        dof, inside, between = (term.sum(axis=0) for term in (dofs, scatter, n * level**2))
        squares, square_dof = (scatter**2).sum(axis=0), (dofs**2).sum(axis=0)
        normal = ratio(inside**2 - squares, dof**2 - square_dof) * (square_dof + 2 * dof)
        size = ratio(inside, dof) @ ratio(dofs**2, n).sum(axis=0) + LEAST
        self.jump = np.sqrt(max((squares - normal)[dof**2 > square_dof].sum() / size, 0))
        kurtosis = self.jump**2 * dof.sum() / (inside.sum() + LEAST)
        repeats = (n_tasks - 1).sum()
        half = between.sum() / repeats / 2 if repeats else 0.5
        noise = shrunk(ratio(inside, dof), None, dof / (1 + kurtosis), half)
        noise = np.maximum(noise, np.minimum(self.jump**2, between) / self.rows)

        blocks, ones = np.arange(len(noise)), np.ones(len(noise))
        side = Side(n, level, blocks, ones, ones * (n_tasks > 1), noise, 0.3 * noise)
        side.credence = (1 + kurtosis * n_tasks.sum() / self.rows.sum()) ** (-1 / 3)
        side.start(0, np.zeros((len(noise), 2)), 0 * blocks, 1)
        side.solve(no_codes := np.ones((len(n), 1, 1)))
        for _ in range(2):
            square, error, dof = side.residuals(no_codes)
            side.variety = shrunk(square, error, dof / (1 + kurtosis), 0.25, sceptical=True)
            side.departure = side.variety
            side.solve(no_codes)
        means = side.L[:, 0] + self.level
        self.centre = upper_median(means)
        doubt = shrunk((means - self.centre) ** 2, side.Sigma[:, 0, 0], ones, 1)
        side.level_precision, side.level_mean = 1 / doubt, self.centre - self.level
        self.centre_doubt = upper_median(doubt)
        return side

    def patterns(self):
        """Also raises the least varieties."""
        level = self.level - np.average(self.level, weights=self.rows)
        level /= np.sqrt(np.average(level**2, weights=self.rows) + 1e-6)
        variety = np.average(self.side.variety, weights=self.rows)
        self.side.variety = np.maximum(self.side.variety, variety / 10)
        return np.c_[np.ones(len(level)), level] * np.sqrt(variety)


def offsets(basis, count, mean, scatter):
    rows, slot_mean = basis.slot_rows, (count * mean).sum(axis=0) / basis.slot_rows
    gap, dof = basis.centred(slot_mean, basis.share), basis.rows - basis.n_slots
    inside = basis.by_block((scatter + count * (mean - slot_mean) ** 2).sum(axis=0))
    noise = shrunk(ratio(inside, dof), None, dof, 1)
    contrast = np.maximum(basis.rows - basis.by_block(rows**2) / basis.rows, 1e-9)
    square, dof = basis.by_block(rows * gap**2) / contrast, basis.n_slots - 1.0
    prior = (noise / shrunk(square, noise * dof / contrast, dof, 0, sceptical=True))[basis.block]
    own = count * (mean - slot_mean + gap)
    others = (rows > count) * (rows * gap - own) / (rows - count + prior)
    others, benefit = basis.centred(others, basis.frequency), upper_median(noise) + 1e-6
    slope = ((others * own).sum() + benefit) / ((count * others**2).sum() + benefit)
    weight = rows / (rows + prior)
    offset = weight * basis.centred(gap, weight / basis.by_block(weight)[basis.block])
    return np.clip(3 * slope - 1, 0, 1) * basis.centred(offset, basis.share)
