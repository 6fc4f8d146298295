"""Bayesian MB-ELRL in dense NumPy: the oracle of the tests, and the peer of the benchmark.

Counts are (task, block, outcome) arrays, whose last outcome is the ending. Only the rule for when
to refit is taken from the package. Tasks must have rewards of like scale.
"""

from types import SimpleNamespace

import numpy as np
from scipy.special import gammaln

from fastelrl.lifelong.bayesian.checkpoint import ONLINE_GROWTH, Progress
from tests.lifelong.bayesian.reference_factors import (
    LEAST,
    Side,
    find_moments,
    mixture_means,
    ratio,
    shrunk,
    solve_codes,
    upper_median,
)

VARIETIES = 1 / (1 + 2.0 ** np.r_[14, 12, 10, 9:-3:-1, -4, -7, -10])


def log_rising(x, n):
    return gammaln(x + n) - gammaln(x)


class Basis:
    """Fitted to (task, pair, outcome) counts, mean rewards and scatters."""

    def __init__(self, count, mean, scatter, n_actions, max_rank):
        self.pair = np.flatnonzero(count.any(axis=(0, 2)))
        self.pooled = count.sum(axis=0)[self.pair]
        self.block, self.outcome = np.nonzero(self.pooled)
        self.slots = self.pair[self.block], self.outcome
        count, mean, scatter = (array[:, *self.slots] for array in (count, mean, scatter))
        self.first = np.searchsorted(self.block, np.arange(len(self.pair)))
        self.n, self.slot_rows = self.by_block(count), count.sum(axis=0)
        self.rows, self.n_tasks = self.n.sum(axis=0), (self.n > 0).sum(axis=0)
        self.n_slots, self.share = np.bincount(self.block), self.slot_rows / self.rows[self.block]
        self.frequency = ratio(count, self.n[:, self.block])
        self.sides = self.moves, self.pays = (
            self.transitions(count),
            self.rewards(count, mean, scatter),
        )

        rank = min(max_rank, (len(count) - 1) // 2)
        for side, patterns in zip(self.sides, self.patterns(n_actions), strict=True):
            side.start(rank, patterns, self.pair % n_actions, n_actions)
        moments = find_moments(self.sides, len(count), rank)
        for side in self.sides:
            side.solve(moments)
        self.novelty = self.far_novelty(n_actions)
        self.wide = self.is_wide(n_actions)

    def is_wide(self, n_actions):
        of_state = np.eye(self.pooled.shape[1] - 1)[self.pair // n_actions].T
        steps, busiest = of_state @ self.pooled[:, :-1], (of_state @ self.rows).argmax()
        for graph in (steps > 0, steps.T > 0):
            reached = front = np.arange(len(graph)) == busiest
            for _ in range(11):
                front = (front @ graph) & ~reached
                reached = reached | front
                if not front.any():
                    break
            if front.any():
                return True
        return False

    def far_novelty(self, n_actions):
        reached = self.pooled > 0
        width, strengths = reached.any(axis=0).sum(), np.geomspace(1e-6, 1e6, 25)[:, None]
        draws = strengths * np.log((strengths + self.rows - 0.5) / (strengths + 0.5))
        expected = ((width - 1) * (1 - np.exp(-draws / width))).sum(axis=1) + strengths[:, 0] / 2
        seen = (self.n_slots - 1).sum() + 0.5
        strength = np.exp(np.interp(np.log(seen), np.log(expected), np.log(strengths[:, 0])))
        state = self.pair // n_actions
        n_reaching = (state[:, None] == state) @ reached.astype(float)
        alone, n_slots = n_reaching == 1, self.n_slots[:, None]
        unreached = width - (n_reaching > 0).sum(axis=1, keepdims=True) + alone
        rare = (self.pooled == 1) & (n_slots > 1)
        far = (alone[rare].sum() + 1) / ((unreached / (width - n_slots + 1))[rare].sum() + 1)
        return max(strength * min(far, 1) ** 2, min(strength, 0.15))

    def by_block(self, of_slots):
        return np.add.reduceat(of_slots, self.first, -1)

    def centred(self, of_slots, weights):
        return of_slots - self.by_block(weights * of_slots)[..., self.block]

    def transitions(self, count):
        metric = (self.rows + self.n_slots)[self.block] / (self.slot_rows + 1)
        dof = self.by_block(self.share * (1 - self.share) * metric) * (self.n_tasks > 1)
        informative = (dof > 0) & (self.rows > self.n_tasks)
        (task, slot), (visitor, block) = np.nonzero(count), np.nonzero(self.n)
        logs = []
        for variety in VARIETIES:
            w, strength = self.n / (1 + (self.n - 1) * variety), 1 / variety - 1
            total = w.sum(axis=0)
            prior = (
                strength
                * np.einsum("tj,tj->j", w[:, self.block], self.frequency)
                / total[self.block]
            )
            logs.append(
                np.bincount(self.block[slot], log_rising(prior[slot], count[task, slot]))
                - np.bincount(block, log_rising(strength, self.n[visitor, block]))
                - (self.n_slots - 1) * np.log(total) / 2
            )
        variety = mixture_means(np.transpose(logs)[informative], informative, VARIETIES, None, True)
        return Side(self.n, self.frequency, self.block, metric, dof, 1 - variety, variety)

    def offsets(self, count, mean, scatter):
        rows, slot_mean = self.slot_rows, (count * mean).sum(axis=0) / self.slot_rows
        gap, dof = self.centred(slot_mean, self.share), self.rows - self.n_slots
        inside = self.by_block((scatter + count * (mean - slot_mean) ** 2).sum(axis=0))
        noise = shrunk(ratio(inside, dof), None, dof, 1)
        contrast = np.maximum(self.rows - self.by_block(rows**2) / self.rows, 1e-9)
        square, dof = self.by_block(rows * gap**2) / contrast, self.n_slots - 1.0
        prior = (noise / shrunk(square, noise * dof / contrast, dof, 0, sceptical=True))[self.block]
        own = count * (mean - slot_mean + gap)
        others = (rows > count) * (rows * gap - own) / (rows - count + prior)
        others, benefit = self.centred(others, self.frequency), upper_median(noise) + 1e-6
        slope = ((others * own).sum() + benefit) / ((count * others**2).sum() + benefit)
        weight = rows / (rows + prior)
        offset = weight * self.centred(gap, weight / self.by_block(weight)[self.block])
        return np.clip(3 * slope - 1, 0, 1) * self.centred(offset, self.share)

    def rewards(self, count, mean, scatter):
        self.origin = (count * mean).sum() / count.sum()
        self.unit = np.sqrt((scatter + count * (mean - self.origin) ** 2).sum() / count.sum())
        mean, scatter = (mean - self.origin) / self.unit, scatter / self.unit**2
        self.offset = self.offsets(count, mean, scatter)
        mean = mean - self.offset
        level = self.by_block(self.frequency * mean)
        scatter = self.by_block(scatter + count * (mean - level[:, self.block]) ** 2)
        self.level = (self.n * level).sum(axis=0) / self.rows
        level = level - self.level

        dofs = np.maximum(self.n - 1, 0)
        dof, inside, between = (term.sum(axis=0) for term in (dofs, scatter, self.n * level**2))
        squares, square_dof = (scatter**2).sum(axis=0), (dofs**2).sum(axis=0)
        normal = ratio(inside**2 - squares, dof**2 - square_dof) * (square_dof + 2 * dof)
        size = ratio(inside, dof) @ ratio(dofs**2, self.n).sum(axis=0) + LEAST
        self.jump = np.sqrt(max((squares - normal)[dof**2 > square_dof].sum() / size, 0))
        kurtosis = self.jump**2 * dof.sum() / (inside.sum() + LEAST)
        repeats = (self.n_tasks - 1).sum()
        half = between.sum() / repeats / 2 if repeats else 0.5
        noise = shrunk(ratio(inside, dof), None, dof / (1 + kurtosis), half)
        noise = np.maximum(noise, np.minimum(self.jump**2, between) / self.rows)

        blocks, ones = np.arange(len(noise)), np.ones(len(noise))
        side = Side(self.n, level, blocks, ones, ones * (self.n_tasks > 1), noise, 0.3 * noise)
        side.credence = (1 + kurtosis * self.n_tasks.sum() / self.rows.sum()) ** (-1 / 3)
        side.start(0, np.zeros((len(noise), 2)), 0 * blocks, 1)
        side.solve(no_codes := np.ones((len(count), 1, 1)))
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

    def patterns(self, n_actions):
        of_state = np.eye(self.pooled.shape[1])[self.pair // n_actions].T
        of_state = ratio(of_state, (of_state @ self.rows)[:, None])
        value = reward = of_state @ (self.rows * self.level)
        step = 0.9 * of_state @ self.pooled
        for _ in range(10):
            value = reward + step @ value
        heights = np.array([self.offset + 0.9 * value[self.outcome], self.share])
        heights = self.centred(heights, self.share)
        lengths = (self.by_block(self.share * heights**2) + 1e-6) * self.moves.variety
        lengths = np.sqrt(lengths)[:, self.block] / 0.3
        level = self.level - np.average(self.level, weights=self.rows)
        level /= np.sqrt(np.average(level**2, weights=self.rows) + 1e-6)
        return (self.share * heights / lengths).T, np.c_[np.ones(len(level)), level]

    def code(self, count, total):
        n, total = count.sum(axis=1)[self.pair], total.sum(axis=1)[self.pair]
        y = ratio(count[self.slots], n[self.block])
        level = ratio(total - n * self.origin, n) / self.unit - self.by_block(y * self.offset)
        precision = pull = 0
        for side, seen in ((self.moves, y), (self.pays, level - self.level)):
            w = n / (n * side.departure + side.noise)
            precision, pull = precision + w @ side.G, pull + (w[side.block] * seen) @ side.pull
        return np.append(1, solve_codes(precision.reshape(len(pull), -1), pull)[0])

    def belief(self, side, z, n_pairs, unknown):
        """The side's variances for every pair; `unknown` is the doubt where there is no block."""

        def everywhere(known, default):
            values = np.full(n_pairs, default, float)
            values[self.pair] = known
            return values

        variety = upper_median(side.variety)
        return SimpleNamespace(
            noise=everywhere(side.noise, upper_median(side.noise)),
            variety=everywhere(side.variety, variety),
            departure=everywhere(side.departure, variety),
            doubt=everywhere(side.Sigma @ z @ z, unknown),
            level_doubt=everywhere(side.Sigma[:, 0, 0], unknown or np.inf),
        )

    def model(self, count, total, all_count, all_total):
        """Chances (pair, outcome), the chance of a new one, and rewards, from counts and totals."""
        z, n_pairs = self.code(count, total), len(count)
        moves = self.belief(self.moves, z, n_pairs, 0)
        pays = self.belief(self.pays, z, n_pairs, self.centre_doubt)
        chance, offset, late = np.zeros(count.shape), np.zeros(count.shape), all_count.copy()
        predicted = np.maximum(self.moves.L @ z, 0.05 * self.share)
        chance[self.slots] = predicted / self.by_block(predicted)[self.block]
        offset[self.slots], late[self.pair] = self.offset, late[self.pair] - self.pooled
        level = np.full(n_pairs, self.centre)
        level[self.pair] = self.pays.L @ z + self.level

        def levels(count, total):
            return ((total - self.origin * count) / self.unit - count * offset).sum(axis=1)

        def add_late(belief, level_doubt):
            scatter = belief.variety + belief.noise / n
            share = late.any(axis=1) / (1 + scatter / level_doubt)
            belief.doubt = (1 - share) ** 2 * belief.doubt + share**2 * scatter
            return share

        n, late_level = np.maximum(late.sum(axis=1), 1), levels(all_count, all_total)
        late_level[self.pair] -= self.rows * self.level
        chance += add_late(moves, moves.level_doubt)[:, None] * (late / n[:, None] - chance)
        gap = late_level / n - level
        surprise = gap**2 - 9 * (pays.variety + (pays.noise + self.jump * abs(gap)) / n)
        surprise[self.pair] = 0
        level += add_late(pays, np.maximum(pays.level_doubt, surprise)) * gap

        own, n_slots = count.any(axis=1), (all_count > 0).sum(axis=1)
        mine, n = count[own], count.sum(axis=1)[own]
        strength = (moves.noise / (moves.departure + moves.doubt))[own]
        vague = (chance[own] + 1 / (n_slots[own, None] + 1)) / 2
        odds = log_rising(vague, mine) - log_rising(strength[:, None] * chance[own] + 1e-300, mine)
        odds = odds.sum(axis=1) + log_rising(strength, n) - log_rising(1, n)
        trust = own_weight(moves.departure[own], moves.noise[own] / n, moves.noise[own], odds)
        chance[own] += trust[:, None] * (mine / n[:, None] - chance[own])
        elsewhere = self.novelty / (self.novelty + all_count.sum(axis=1, keepdims=True))
        elsewhere[own, 0] *= 1 - trust * (1 - n / all_count.sum(axis=1)[own])
        if self.wide:
            elsewhere[all_count.any(axis=1)] = 0
        gap = levels(count, total)[own] / n - level[own]
        usual = (pays.departure + pays.doubt)[own] + (pays.noise[own] + self.jump * abs(gap)) / n
        vague = np.maximum(gap**2, 1)
        odds = (np.log(usual / (usual + vague)) + gap**2 * (1 / usual - 1 / (usual + vague))) / 2
        level[own] += own_weight(pays.departure[own], pays.noise[own] / n, vague, odds) * gap
        return chance, elsewhere, self.origin + self.unit * (level + (chance * offset).sum(axis=1))


def own_weight(departure, error, vague, log_odds):
    share, odds = np.array([[0.002], [0.1], [0.6]]), np.exp(np.minimum(log_odds, 50))
    logs = np.log([0.97, 0.02, 0.01]) + np.log1p(share * (odds - 1)).sum(axis=1)
    posterior = np.exp(logs - logs.max())
    odd = posterior @ (share * odds / (1 + share * (odds - 1))) / posterior.sum()
    trust = departure / (departure + error)
    return trust + odd * np.maximum(vague / (vague + error) - trust, 0)


class Learner:
    """Keeps each task's counts, reward totals and squares. Its models are those of online use."""

    def __init__(self, n_states, n_actions, max_rank=8):
        self.n_states, self.n_actions, self.max_rank = n_states, n_actions, max_rank
        self.tasks, self.pooled = {}, np.zeros((3, n_states * n_actions, n_states + 1))
        self.progress = self.checkpoint = Progress()

    def partial_fit(self, task, rows):
        shape, outcome = self.pooled.shape, rows.next_state
        if rows.terminated is not None:
            outcome = np.where(rows.terminated, self.n_states, outcome)
        cell = (rows.state * self.n_actions + rows.action) * shape[2] + outcome
        new = [np.bincount(cell, rows.reward**power, self.pooled[0].size) for power in range(3)]
        new = np.reshape(new, shape)
        self.tasks[task] = sums = self.tasks.get(task, 0) + new
        self.pooled = self.pooled + new
        means = sums[1][sums[0] > 0] / sums[0][sums[0] > 0]
        size = len(self.tasks), self.progress.n_rows + len(cell), np.count_nonzero(self.pooled[0])
        bounds = min(self.progress.low, means.min()), max(self.progress.high, means.max())
        self.progress = Progress(*size, *bounds)
        if self.progress.outgrows(self.checkpoint, ONLINE_GROWTH):
            self.checkpoint, self.then, self.basis = self.progress, dict(self.tasks), None

    def model(self, task):
        """(S, A, S) transitions and (S, A) rewards."""
        if self.basis is None:
            ordered = [self.then[name] for name in sorted(self.then, key=repr)]
            count, total, squares = np.stack(ordered, axis=1)
            mean = ratio(total, count)
            scatter = np.maximum(squares - total * mean, 0)
            self.basis = Basis(count, mean, scatter, self.n_actions, self.max_rank)
        own = self.tasks.get(task, 0 * self.pooled)
        chance, elsewhere, rewards = self.basis.model(*own[:2], *self.pooled[:2])
        n_outcomes = self.n_states + self.pooled[0, :, -1].any()
        elsewhere *= (self.pooled[0] > 0).sum(axis=1, keepdims=True) < n_outcomes
        chance = (1 - elsewhere) * chance[:, :-1] + elsewhere / n_outcomes
        shape = self.n_states, self.n_actions
        return chance.reshape(*shape, -1), rewards.reshape(shape)

    def policy(self, task, gamma=0.95):
        """By policy iteration, over the actions that some task has tried."""
        transitions, rewards = self.model(task)
        tried = self.pooled[0].any(axis=1).reshape(rewards.shape)
        rewards = np.where(tried | ~tried.any(axis=1, keepdims=True), rewards, -np.inf)
        states, policy = np.arange(self.n_states), rewards.argmax(axis=1)
        while True:
            system = np.eye(self.n_states) - gamma * transitions[states, policy]
            values = np.linalg.solve(system, rewards[states, policy])
            q_values = rewards + gamma * transitions @ values
            if (q_values.max(axis=1) - values).max() <= 1e-10 * np.abs(values).max():
                return policy
            policy = q_values.argmax(axis=1)
