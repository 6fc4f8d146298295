"""More textbook MDPs, in the form of `textbook_models`. Do not tune the planner on these."""

import numpy as np
from scipy import stats

from .textbook_models import assemble, capped, queues, tauchen


def job_search(n_wages=800, separation=0.05, benefit=1.0, gamma=0.98):
    """McCall's model, with Markov wage offers and jobs that end. The second half is employed."""
    logs, offers = tauchen(n_wages, 0.9, 0.2)
    searching = np.hstack([offers, np.zeros_like(offers)])
    working = np.hstack([separation * offers, (1 - separation) * np.eye(n_wages)])
    chances = np.tile(np.stack([searching, working], axis=1), (2, 1, 1))
    rewards = np.column_stack([np.repeat([benefit, -np.inf], n_wages), np.tile(np.exp(logs), 2)])
    return assemble(rewards, np.arange(2 * n_wages), chances, gamma)


def reservoir(capacity=300, n_seasons=12, max_release=60, gamma=0.995):
    """A dam with seasonal inflows, whose releases earn more when the water is high."""
    season, level, release, inflow = np.ogrid[:n_seasons, : capacity + 1, : max_release + 1, :61]
    means = 25 + 15 * np.sin(2 * np.pi * np.arange(n_seasons) / n_seasons)
    chances = np.array([capped(stats.poisson(mean), 60) for mean in means])[:, None, None]
    following = (season + 1) % n_seasons * (capacity + 1)
    targets = following + np.clip(level - release + inflow, 0, capacity)
    rewards = np.where(release <= level, np.sqrt(release) * (1 + level / capacity), -np.inf)
    shape = n_seasons * (capacity + 1), max_release + 1, -1
    chances = np.broadcast_to(chances, targets.shape).reshape(shape)
    rewards = np.tile(rewards[0, ..., 0], (n_seasons, 1))
    return assemble(rewards, targets.reshape(shape), chances, gamma)


def routing(size=32, gamma=0.995):
    """Arrivals are sent to one of three servers, which differ in speed and in holding cost."""
    rates = [[*(2.7 * np.eye(3)[chosen]), 1.5, 1.0, 0.6] for chosen in range(3)]
    moves = np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)])

    def costs(x):
        return (x @ [1.5, 1.0, 0.8])[:, None] + 200 * (x == size - 1)

    return queues(3, size, rates, moves, costs, gamma)


def maintenance(n_parts=4, n_levels=12, wear=0.25, gamma=0.99):
    """Parts wear independently. Any set of them can be replaced, for one shared set-up cost."""
    shape = (n_levels,) * n_parts
    levels = np.indices(shape).reshape(n_parts, -1).T[:, None]
    sets = np.indices((2,) * n_parts).reshape(n_parts, -1).T
    after = levels * (1 - sets)
    worn = np.minimum(after[:, :, None] + sets, n_levels - 1)
    chances = np.where(sets, wear, 1 - wear).prod(axis=1)
    running = 0.05 * (after**2).sum(axis=2) + 40 * (after == n_levels - 1).any(axis=2)
    rewards = -(running + 12 * sets.any(axis=1) + sets @ np.linspace(3, 6, n_parts))
    return assemble(rewards, np.ravel_multi_index(np.moveaxis(worn, -1, 0), shape), chances, gamma)


def fishery(n=700, n_shocks=9, gamma=0.96):
    """Reed's harvesting model: the action is the stock that is left to breed."""
    stock, left = np.ogrid[:n, :n]
    shocks = np.exp(0.2 * stats.norm.ppf((np.arange(n_shocks) + 0.5) / n_shocks))
    grown = (left * 2.2 / (1 + 1.6 * left / n))[..., None] * shocks
    catch = np.maximum(stock - left, 0)
    rewards = np.where(left <= stock, catch**0.8 - 20 * catch / (stock + 50), -np.inf)
    return assemble(rewards, np.minimum(np.rint(grown), n - 1), 1 / n_shocks, gamma)


def sailing(size=70):
    """Vanderbei's sailing problem: cross a lake in the least time, in a wind that shifts."""
    x, y, wind, heading, shift = np.ogrid[:size, :size, :8, :8, -1:2]
    angle = heading * np.pi / 4
    to_x, to_y = x + np.rint(np.cos(angle)).astype(int), y + np.rint(np.sin(angle)).astype(int)
    off_wind = np.minimum((heading - wind) % 8, (wind - heading) % 8)
    times = np.array([1, 2, 3, 4, np.inf])[off_wind] * np.where(heading % 2, np.sqrt(2), 1)
    afloat = (to_x >= 0) & (to_x < size) & (to_y >= 0) & (to_y < size)
    rewards = np.where(afloat, -times, -np.inf).reshape(-1, 8)
    targets = ((to_x * size + to_y) * 8 + (wind + shift) % 8).reshape(-1, 8, 3)
    rewards[-8:], targets[-8:] = 0, np.arange(len(rewards))[-8:, None, None]
    return assemble(rewards, targets, [0.3, 0.4, 0.3], 1.0)


def pig(goal=300):
    """The dice game Pig, played alone: reach the goal in the fewest turns. Roll, or hold."""
    score, turn, die = np.ogrid[:goal, :goal, 1:7]
    won = goal * goal
    rolled = np.where(score + turn + die >= goal, won, score * goal + turn + die)
    rolled = np.where(die == 1, score * goal, rolled)
    held = np.where(score + turn >= goal, won, (score + turn) * goal + 0 * die)
    targets = np.vstack([np.stack([rolled, held], 2).reshape(won, 2, 6), np.full((1, 2, 6), won)])
    rewards = np.vstack([np.tile([-1 / 6, -1], (won, 1)), [0, 0]])
    return assemble(rewards, targets, 1 / 6, 1.0)


def bandit(pulls=45):
    """Two Bernoulli arms with uniform priors. A state counts each arm's wins and losses."""
    counts = np.indices((pulls + 1,) * 4, np.int16)
    possible = counts.sum(axis=0) <= pulls
    number, counts = np.cumsum(possible).reshape(possible.shape) - 1, counts[:, possible].T
    playing = counts.sum(axis=1) < pulls
    following = counts[:, None] + playing[:, None, None] * np.eye(4, dtype=int)
    wins = (counts[:, ::2] + 1) / (counts[:, ::2] + counts[:, 1::2] + 2)
    targets = number[tuple(np.moveaxis(following, -1, 0))].reshape(-1, 2, 2)
    return assemble(wins * playing[:, None], targets, np.stack([wins, 1 - wins], -1), 1.0)


DISCOUNTED = (job_search, reservoir, routing, maintenance, fishery)
UNDISCOUNTED = (sailing, pig, bandit)
