"""The learned variances and the variational updates."""

import numpy as np
from scipy.special import gammaln

LEAST = 1e-14


def ratio(top, bottom):
    return top / np.where(bottom > 0, bottom, np.inf)


def log_rising(x, n):
    return gammaln(x + n) - gammaln(x)


def upper_median(values):
    return np.sort(values)[len(values) // 2]


def mixture_means(logs, informative, grid, noise=None, sceptical=False):
    if not informative.any():
        return np.full(len(informative), grid.mean())
    likelihood = np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -200))
    prior = np.full(len(grid), 1 / len(grid))
    for _ in range(20):
        prior = prior * (1 / (likelihood @ prior) @ likelihood) + 0.5 / len(grid)
        prior /= prior.sum()
    weights = np.tile(prior, (len(informative), 1))
    weights[informative] *= likelihood
    if noise is not None:
        weights /= grid + np.where(informative, noise, upper_median(noise[informative]))[:, None]
    gain = np.log(likelihood @ prior / likelihood[:, 0]).sum() if sceptical else np.inf
    return weights @ grid / weights.sum(axis=1) * max(1 / (1 + np.exp(min(1 - gain, 50))), 0.02)


def shrunk(square, noise, dof, default, least=LEAST, sceptical=False):
    informative = dof > 1e-6
    if not informative.any():
        return np.full(len(dof), max(default, least))
    s, u = square[informative], (0 * square if noise is None else noise)[informative]
    top, level = max(s.max(), u.min(), 10 * least), np.maximum(s, u)
    lowest = level[level > 2 * least].min(initial=top)
    bottom = max(lowest * min(0.01, 0.1 / np.sqrt(dof.sum())), least)
    grid = np.geomspace(bottom, top, min(int(2 * np.log(top / bottom)) + 2, 48))
    grid = np.r_[least, grid] if level.min() <= 2 * least else grid
    total = grid + u[:, None]
    logs = -dof[informative, None] / 2 * (np.log(total) + s[:, None] / total)
    return mixture_means(logs, informative, grid, noise, sceptical)


class Side:
    """y is (task, slot); `block` gives each slot's block."""

    def __init__(self, n, y, block, metric, dof, noise, variety):
        self.n, self.y, self.block, self.metric, self.dof = n, y, block, metric, dof
        self.noise, self.variety, self.departure = noise, variety, variety
        self.first = np.searchsorted(block, np.arange(n.shape[1]))
        self.level_precision = self.level_mean = 0 * dof
        self.credence, self.squares = 1, self.by_block(y * y * metric, 1)

    def by_block(self, of_slots, axis=0):
        return np.add.reduceat(of_slots, self.first, axis)

    def start(self, rank, patterns, action, n_actions):
        self.relevance = np.full(rank, 1 / max(rank, 1))
        self.mix = np.zeros((n_actions, 2, rank))
        self.x = np.eye(n_actions)[action[self.block], :, None] * patterns[:, None]
        self.x = self.x.reshape(len(patterns), -1) / self.variety[self.block, None] ** 0.5

    def solve(self, moments):
        size = moments.shape[1]
        self.w = self.n / (self.n * self.departure + self.noise)
        self.wy = self.w[:, self.block] * self.y
        self.mean = self.x @ self.mix.reshape(self.x.shape[1], -1)
        prior = np.c_[self.level_precision, 1 / np.outer(self.variety, self.relevance)]
        A = (self.w.T @ moments.reshape(len(moments), -1)).reshape(-1, size, size)
        A.reshape(len(A), -1)[:, :: size + 1] += prior
        means = np.c_[
            self.level_mean[self.block], self.mean * self.variety[self.block, None] ** 0.5
        ]
        self.Sigma = np.linalg.inv(A)
        b = self.wy.T @ moments[:, 0] + prior[self.block] * means
        self.L = (self.Sigma[self.block] @ b[:, :, None])[:, :, 0]
        self.expect()

    def expect(self):
        self.gram = self.by_block(self.L[:, :, None] * (self.L * self.metric[:, None])[:, None])
        self.on = self.dof > 0
        self.G = (self.gram + self.dof[:, None, None] * self.Sigma) * self.on[:, None, None]
        self.G = self.G.reshape(len(self.dof), -1)
        self.pull = self.L * (self.metric * self.on[self.block])[:, None]

    def residuals(self, moments):
        z, flat = moments[:, 0], moments.reshape(len(moments), -1)
        fitted = (z[:, :, None] * z[:, None]).reshape(flat.shape) @ self.gram.reshape(
            self.G.shape
        ).T
        error = self.squares - 2 * self.by_block(self.y * (z @ self.pull.T), 1) + fitted
        kept = np.maximum(1 - self.w * ratio(flat @ self.G.T - fitted, self.dof), 0.02)
        weight = self.w**2 * self.on
        self.sums = [
            (weight * term).sum(axis=0)
            for term in (np.maximum(error, 0), kept, ratio(kept, self.n))
        ]
        noise = self.noise * np.where(self.on, ratio(self.sums[2], self.sums[1]), 1)
        information = self.sums[1] * self.dof
        return ratio(self.sums[0], information), noise, information * (self.departure + noise) ** 2

    def update_prior(self):
        """Returns each column's evidence."""
        metric = (self.metric * self.on[self.block])[:, None]
        variance = np.einsum("bii->bi", self.Sigma)[:, 1:]
        left = variance / np.outer(self.variety, self.relevance)
        gap = self.L[:, 1:] / self.variety[self.block, None] ** 0.5 - self.mean
        evidence = self.dof @ np.log(left) + (
            metric * (self.L[:, 1:] ** 2 / variance[self.block] - self.mean**2 / self.relevance)
        ).sum(axis=0)
        firmness = ((self.x**2).T @ (metric * (1 - left)[self.block])).reshape(self.mix.shape)
        firmness = 1.5 * np.maximum(firmness, 0) / self.relevance
        pull = (self.x.T @ (metric * gap)).reshape(self.mix.shape) / self.relevance
        pull, loose = pull + firmness * self.mix, 1 + 0.05 * firmness
        total = 5 + (firmness / loose).sum(axis=0)
        common = (pull / loose).sum(axis=0) / total
        own = 0.05 * (pull - firmness * common) / loose
        evidence -= (5 * common**2 + np.log(total / 5)).sum(axis=0)
        evidence -= (20 * own**2 + np.log(loose)).sum(axis=(0, 1))
        self.mix = common + own
        energy = (metric * gap**2).sum(axis=0)
        self.relevance = np.clip(energy / (self.dof @ (1 - left) + 1e-9), 1e-4, 10)
        return self.credence * evidence / 2

    def update_departure(self, moments, by_block):
        square, noise, dof = self.residuals(moments)
        if by_block:
            share = shrunk(square / self.variety, noise / self.variety, dof, 1, 1e-3)
        else:
            excess = self.variety @ (self.sums[0] - self.dof * self.noise * self.sums[2])
            total = self.variety**2 @ (self.dof * self.sums[1])
            share = max(excess / total, 0.01) if total else 1
        self.departure = self.variety * np.minimum(share, 1)


def solve_codes(precision, pull):
    """E[code] and its covariance, from the sums of w E[L'L] and of w y'L."""
    covariance = np.linalg.inv(precision[..., 1:, 1:] + np.eye(pull.shape[-1] - 1))
    return (covariance @ (pull - precision[..., 0])[..., 1:, None])[..., 0], covariance


def moments_of(codes, covariance=0):
    z = np.c_[np.ones(len(codes)), codes]
    moments = z[:, :, None] * z[:, None]
    moments[:, 1:, 1:] += covariance
    return moments


def earning(worth, patient):
    kept = worth >= 0.5
    spare = np.where(kept, -np.inf, worth).argmax()
    kept[spare] |= patient or (kept.any() and worth[spare] > -20)
    return kept


def find_moments(sides, n_tasks, rank):
    codes = np.random.Generator(np.random.SFC64(0)).standard_normal((n_tasks, rank))
    plain = [side.departure for side in sides]
    for side in sides:
        side.departure = 0.3 * side.variety
    for sweep in range(-4, 18):
        if not codes.shape[1]:
            break
        if sweep <= 0:
            codes, change = np.linalg.qr(codes / np.sqrt(n_tasks))
            moments = moments_of(codes * np.sqrt(n_tasks))
            for side in sides:
                side.mix, side.relevance = side.mix @ change.T, np.full(rank, 1 / rank)
        precision = pull = worth = 0
        for side in sides:
            side.solve(moments)
            precision, pull = precision + side.w @ side.G, pull + side.wy @ side.pull
            worth = worth + side.update_prior()
            if sweep > 0 and sweep % 3 == 2:
                side.update_departure(moments, by_block=sweep > 12)
        codes, covariance = solve_codes(precision.reshape(moments.shape), pull)
        doubt = np.einsum("tii->ti", covariance)
        scale = np.sqrt(codes.var(axis=0) + doubt.mean(axis=0))
        worth += np.log(doubt / scale**2).sum(axis=0) / 2
        kept = earning(worth, sweep < 12) if sweep > 2 and sweep % 3 == 2 else slice(None)
        codes = ((codes - codes.mean(axis=0)) / scale)[:, kept]
        moments = moments_of(codes, (covariance / np.outer(scale, scale))[:, kept][:, :, kept])
        for side in sides:
            side.mix, side.relevance = (
                (side.mix * scale)[..., kept],
                (side.relevance * scale**2)[kept],
            )
    if codes.shape[1]:
        return moments
    for side, departure in zip(sides, plain, strict=True):
        side.variety = side.departure = departure
    return np.ones((n_tasks, 1, 1))
