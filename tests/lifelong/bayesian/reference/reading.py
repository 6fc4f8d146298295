"""One task's model, from a basis, its own counts and the pooled ones."""

from types import SimpleNamespace

import numpy as np

from tests.lifelong.bayesian.reference.factors import log_rising, ratio, solve_codes, upper_median


class Reader:
    def __init__(self, basis):
        self.basis, self.rewards, self.keys = basis, basis.rewards, basis.rewards.groups.keys
        self.reach = basis.pair[basis.reach[0]], basis.reach[1]
        self.offset, self.reached = np.zeros(basis.shape), np.zeros(basis.shape, bool)
        self.offset[basis.slots], self.reached[self.reach] = self.rewards.offset, True
        self.n_keys = self.keys.max() + 1

    def by_key(self, table):
        if self.rewards.by_pair:
            return table.sum(axis=1)
        return np.bincount(self.keys.ravel(), table.ravel(), self.n_keys)

    def levels(self, count, total):
        """Each key's rows, and the total of their standard rewards less offsets."""
        standard = (total - self.rewards.origin * count) / self.rewards.unit
        return self.by_key(count), self.by_key(standard - count * self.offset)

    def code(self, count, n_paid, paid):
        basis, key = self.basis, self.rewards.groups.key
        n = count.sum(axis=1)[basis.pair]
        moves = basis.moves, n, ratio(count[self.reach], n[basis.moves.block])
        pays = basis.pays, n_paid[key], ratio(paid, n_paid)[key] - self.rewards.level
        precision = pull = 0
        for side, rows, seen in (moves, pays):
            w = rows / (rows * side.departure + side.noise)
            precision, pull = precision + w @ side.G, pull + (w[side.block] * seen) @ side.pull
        return np.append(1, solve_codes(precision.reshape(len(pull), -1), pull)[0])

    def model(self, count, total, all_count, all_total):
        """Chances (pair, outcome), each pair's number of outcomes and chance of a new one, and
        rewards, from counts and totals."""
        own = self.levels(count, total)
        z = self.code(count, *own)
        chance, n_slots, elsewhere = self.chances(z, count, all_count)
        level, all_rows, pays = self.reward_levels(z, *own, *self.levels(all_count, all_total))
        if self.rewards.by_pair:
            reward = level + (chance * self.offset).sum(axis=1)
        else:
            priced = chance * (all_rows > 0)[self.keys]
            reward = ratio((priced * level[self.keys]).sum(axis=1), priced.sum(axis=1))
            reward[count.any(axis=1)] += self.pair_gaps(count, total, level, pays)
            reward[n_slots == 0] = self.rewards.centre
        return chance, n_slots, elsewhere, self.rewards.origin + self.rewards.unit * reward

    def pair_gaps(self, count, total, level, pays):
        own = count.any(axis=1)
        n, keys = count[own].sum(axis=1), self.keys[own]
        share = count[own] / n[:, None]
        gap = (total[own].sum(axis=1) / n - self.rewards.origin) / self.rewards.unit
        gap -= (share * level[keys]).sum(axis=1)
        doubt = (share**2 * (pays.departure + pays.doubt)[keys]).sum(axis=1)
        return gap * self.own_share(gap, n, (share * pays.noise[keys]).sum(axis=1), 0, doubt)

    def own_share(self, gap, n, noise, departure, doubt):
        usual = departure + doubt + (noise + self.rewards.jump * abs(gap)) / n
        vague = np.maximum(gap**2, 1)
        odds = (np.log(usual / (usual + vague)) + gap**2 * (1 / usual - 1 / (usual + vague))) / 2
        return own_weight(departure, noise / n, vague, odds)

    def chances(self, z, count, all_count):
        basis = self.basis
        moves = belief(basis.moves, basis.pair, len(count), z, 0)
        chance, late = np.zeros(count.shape), all_count.copy()
        predicted = np.maximum(basis.columns @ z, basis.least)
        chance[self.reach] = predicted / basis.moves.by_block(predicted)[basis.moves.block]
        late[basis.pair] -= basis.pooled
        n = late.sum(axis=1)
        share = add_late(moves, n, moves.level_doubt)
        chance += share[:, None] * (ratio(late, n[:, None]) - chance)

        own, n_slots = count.any(axis=1), (self.reached | (all_count > 0)).sum(axis=1)
        mine, n, all_rows = count[own], count.sum(axis=1)[own], all_count.sum(axis=1)
        strength = (moves.noise / (moves.departure + moves.doubt))[own]
        row, column = np.nonzero(mine)
        expected, rows = chance[own][row, column], mine[row, column]
        odds = log_rising((expected + 1 / (n_slots[own][row] + 1)) / 2, rows)
        odds -= log_rising(strength[row] * expected + 1e-300, rows)
        odds = np.bincount(row, odds) + log_rising(strength, n) - log_rising(1, n)
        trust = own_weight(moves.departure[own], moves.noise[own] / n, moves.noise[own], odds)
        chance[own] += trust[:, None] * (mine / n[:, None] - chance[own])
        elsewhere = basis.novelty / (basis.novelty + all_rows)
        elsewhere[own] *= 1 - trust * (1 - n / all_rows[own])
        if basis.wide:
            elsewhere[all_rows > 0] = 0
        return chance, n_slots, elsewhere

    def reward_levels(self, z, n, paid, all_rows, late_paid):
        rewards, key = self.rewards, self.rewards.groups.key
        pays = belief(rewards.side, key, self.n_keys, z, rewards.centre_doubt)
        level, late = np.full(self.n_keys, rewards.centre), all_rows.copy()
        bounds = (0.95 * (bound - rewards.level) for bound in rewards.bounds)
        level[key] = np.clip(rewards.side.L @ z, *bounds) + rewards.level
        late[key] -= rewards.rows
        late_paid[key] -= rewards.rows * rewards.level
        gap = ratio(late_paid, late) - level
        surprise = gap**2 - 9 * (pays.variety + ratio(pays.noise + rewards.jump * abs(gap), late))
        surprise[key] = 0
        level += add_late(pays, late, np.maximum(pays.level_doubt, surprise)) * gap

        own = n > 0
        n = n[own]
        gap = paid[own] / n - level[own]
        trust = self.own_share(gap, n, pays.noise[own], pays.departure[own], pays.doubt[own])
        level[own] += trust * gap
        pays.departure[own] = trust * pays.noise[own] / n
        pays.doubt[own] *= (1 - trust) ** 2
        return level, all_rows, pays


def belief(side, keys, n_keys, z, unknown):
    """The side's variances for every key; `unknown` is the doubt where there is no block."""

    def everywhere(known, default):
        values = np.full(n_keys, default, float)
        values[keys] = known
        return values

    variety = upper_median(side.variety)
    return SimpleNamespace(
        noise=everywhere(side.noise, upper_median(side.noise)),
        variety=everywhere(side.variety, variety),
        departure=everywhere(side.departure, variety),
        doubt=everywhere(side.Sigma @ z @ z, unknown),
        level_doubt=everywhere(side.Sigma[:, 0, 0], unknown or np.inf),
    )


def add_late(belief, rows, level_doubt):
    scatter = belief.variety + belief.noise / np.maximum(rows, 1)
    share = (rows > 0) / (1 + scatter / level_doubt)
    belief.doubt = (1 - share) ** 2 * belief.doubt + share**2 * scatter
    return share


def own_weight(departure, error, vague, log_odds):
    share, odds = np.array([[0.002], [0.1], [0.6]]), np.exp(np.minimum(log_odds, np.log(5e21)))
    logs = np.log([0.97, 0.02, 0.01]) + np.log1p(share * (odds - 1)).sum(axis=1)
    posterior = np.exp(logs - logs.max())
    odd = posterior @ (share * odds / (1 + share * (odds - 1))) / posterior.sum()
    trust = departure / (departure + error)
    return trust + odd * np.maximum(vague / (vague + error) - trust, 0)
