"""The basis of all tasks' counts."""

import numpy as np

from tests.lifelong.bayesian.reference.factors import (
    Side,
    find_moments,
    log_rising,
    mixture_means,
    ratio,
)
from tests.lifelong.bayesian.reference.rewards import Rewards

VARIETIES = 1 / (1 + 2.0 ** np.r_[14, 12, 10, 9:-3:-1, -4, -7, -10])
STRENGTHS = np.array([0.0, 1, 4, 16, 64, 256, 1024])


class Basis:
    """Fitted to (task, pair, outcome) counts, mean rewards and scatters."""

    def __init__(self, count, mean, scatter, n_actions, max_rank):
        counts = count, mean, scatter
        self.shape, self.n_actions = count.shape[1:], n_actions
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
        rank = min(max_rank, (len(count) - 1) // 2)
        self.rewards = Rewards(self, count, mean, scatter, rank > 0)
        self.moves, self.pays = sides = self.transitions(count), self.rewards.side

        self.moves.start(rank, self.patterns(n_actions), self.pair % n_actions, n_actions)
        self.pays.start(
            rank, self.rewards.patterns(), self.rewards.groups.key % n_actions, n_actions
        )
        moments = find_moments(sides, len(count), rank)
        if self.rewards.cause == "whole step" and moments.shape[1] == 1:
            self.__init__(*counts, n_actions, 0)
            return
        for side in sides:
            side.solve(moments)
        self.novelty = self.far_novelty(n_actions)
        self.wide = self.is_wide(n_actions)
        self.borrow(n_actions)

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
        self.anywhere, self.width, state = strength, width, self.pair // n_actions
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

    def patterns(self, n_actions):
        of_state = np.eye(self.pooled.shape[1])[self.pair // n_actions].T
        of_state = ratio(of_state, (of_state @ self.rows)[:, None])
        paid = self.rewards.level[self.rewards.groups.block] + self.rewards.offset
        value = reward = of_state @ self.by_block(self.slot_rows * paid)
        step = 0.9 * of_state @ self.pooled
        for _ in range(10):
            value = reward + step @ value
        heights = self.centred(np.array([paid + 0.9 * value[self.outcome], self.share]), self.share)
        lengths = self.by_block(self.share * heights**2) + np.stack(
            [1e-6 + 0 * self.rows, 1 / self.rows]
        )
        return (0.3 * self.share * heights / np.sqrt(lengths)[:, self.block]).T

    def loans(self, n_actions):
        """The slot, the borrower's flat (block, outcome) and the faded rows of every loan."""
        ending = self.shape[1] - 1
        state, action = np.divmod(self.pair, n_actions)
        seen = np.r_[state, self.outcome[self.outcome < ending]]
        low, high, shift = seen.min(), seen.max(), np.r_[-8:0, 1:9][:, None]
        block_of = np.full((ending + 16, n_actions), -1)
        block_of[state + 8, action] = np.arange(len(state))
        block = block_of[state + 8 + shift, action][:, self.block]
        outcome = np.where(self.outcome < ending, (self.outcome + shift).clip(low, high), ending)
        open_ = np.isin(np.arange(ending + 1), np.r_[state, ending]) | (self.pooled > 0)
        lends = (block >= 0) & open_[block, outcome] & ((low < state) & (state < high))[self.block]
        rows = 0.75 ** np.abs(shift) * self.rows[self.block]
        return lends.nonzero()[1], (block * (ending + 1) + outcome)[lends], rows[lends]

    def borrow(self, n_actions):
        """Sets what a model is read from: `reach`, `columns` and their `least` values."""
        slot, borrower, rows = self.loans(n_actions)
        shape, size, own = self.pooled.shape, self.pooled.size, (self.block, self.outcome)
        lent = np.bincount(borrower, rows * self.share[slot], size).reshape(shape)
        total, variance = lent.sum(axis=1), self.moves.Sigma[:, 0, 0]
        mixed = np.bincount(borrower // shape[1], rows * (self.share % 1)[slot], len(total))
        total *= mixed > 0
        firm = ratio(STRENGTHS[:, None], STRENGTHS[:, None] + total)
        prior = firm[:, self.block] * lent[own] + self.anywhere / self.width
        logs = self.by_block(log_rising(prior, self.slot_rows))
        logs -= log_rising(firm * total + self.anywhere, self.rows)
        noise = total / (1 + total * variance) + 1e-9
        strength = mixture_means(logs.T[total > 0], total > 0, STRENGTHS, noise, sceptical=True)
        moved = total * variance / (1 + total * variance) * strength / (strength + noise)
        moved *= ratio(mixed, total)
        moved *= moved >= 0.02

        per_row = ratio(moved, total)
        steps, state = np.zeros((shape[1], shape[1]), bool), self.pair // n_actions
        steps[state[self.block], self.outcome] = True
        new = (lent * per_row[:, None] >= 0.002) & (steps | steps.T)[state]
        block, outcome = np.nonzero((self.pooled > 0) | new)
        columns, blended = (
            np.c_[self.share, self.moves.L],
            np.zeros((size, 1 + self.moves.L.shape[1])),
        )
        blended[np.ravel_multi_index(own, shape)] = columns * (1 - moved)[self.block, None]
        for k, column in enumerate(columns.T if moved.any() else ()):
            blended[:, k] += np.bincount(borrower, rows * column[slot], size) * per_row.repeat(
                shape[1]
            )
        blended = blended.reshape(*shape, -1)[block, outcome]
        totals = np.add.reduceat(blended, np.searchsorted(block, np.arange(len(total))))[block]
        blended += blended[:, :1] / totals[:, :1] * ((np.arange(len(blended.T)) < 2) - totals)
        self.reach, self.least, self.columns = (block, outcome), blended[:, 0] / 20, blended[:, 1:]
        metric = (self.rows + np.bincount(block))[block] / (blended[:, 0] * self.rows[block] + 1)
        self.moves.block, self.moves.metric, self.moves.L = block, metric, self.columns
        self.moves.first = np.searchsorted(block, np.arange(len(self.pair)))
        self.moves.Sigma *= (1 - moved / 2)[:, None, None]
        self.moves.expect()
