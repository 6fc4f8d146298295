"""Families from operations research. Rewards are sums of money, far from unit scale."""

import numpy as np

from fastelrl.checks import Floats, Seed
from fastelrl.domains.family import dense_shape, draw_tasks
from fastelrl.mdp.model import MDP


def queues(n_tasks: int, *, rng: Seed = None, n_states: int = 10) -> list[MDP]:
    """Service desks that differ in how often customers come and in what their waiting costs.

    The state is the length of the queue. The actions staff the desk to serve a customer with
    chance 0.25, 0.5 or 0.8, for 0, 60 or 200 a step. A customer comes with a chance from 0.15 to
    0.7, and each one who is left waiting costs from 5 to 80.
    """
    rng, shape = np.random.default_rng(rng), dense_shape(n_states, 3)
    shorter, same, longer = (_shifted(shape[0], step)[:, None] for step in (-1, 0, 1))
    lengths = np.arange(shape[0])
    service = np.outer(lengths > 0, [0.25, 0.5, 0.8])[:, :, None]
    wages = np.array([[0.0], [60.0], [200.0]])

    def draw() -> tuple[Floats, Floats]:
        arrival, waiting = rng.uniform(0.15, 0.7), rng.uniform(5, 80)
        up, down = arrival * (1 - service), service * (1 - arrival)
        transitions = up * longer + down * shorter + (1 - up - down) * same
        return transitions, np.broadcast_to(-wages - waiting * lengths, shape)

    return draw_tasks(n_tasks, draw, reward_noise=20.0)


def machines(n_tasks: int, *, rng: Seed = None, n_states: int = 8) -> list[MDP]:
    """Machines that differ in how they wear, and in the price of their output and their parts.

    The state is the wear, and the last is a breakdown. Action 0 runs the machine gently and action
    1 runs it hard, for half as much output again and more wear; output falls as wear grows. Action
    2 is a repair, which undoes two steps of wear, and action 3 a replacement.
    """
    rng, shape = np.random.default_rng(rng), dense_shape(n_states, 4)
    same, worn, repaired = (_shifted(shape[0], step) for step in (0, 1, -2))
    new = _shifted(shape[0], -shape[0])
    health = np.linspace(1, 0, shape[0])[:, None]

    def draw() -> tuple[Floats, Floats]:
        wear, strain = rng.uniform(0.1, 0.5), rng.uniform(0.05, 0.5)
        output, repair, replacement = rng.uniform([500, 200, 1000], [3000, 3000, 8000])
        running = [same + chance * (worn - same) for chance in (wear, wear + strain)]
        rewards = output * health * [1, 1.5, 0, 0] - [0, 0, repair, replacement]
        return np.stack([*running, repaired, new], axis=1), rewards

    return draw_tasks(n_tasks, draw, reward_noise=500.0)


def shops(n_tasks: int, *, rng: Seed = None, n_states: int = 10) -> list[MDP]:
    """Shops that differ in demand and in price. The reward follows from the stock that is left.

    The state is the stock. The actions order 0, 2, 4 or 6 units, at 200 each and 200 a delivery;
    units that do not fit are lost. Demand is Poisson with a mean from 0.5 to 4, a unit sells for
    300 to 800, and each one left over costs 50.
    """
    from scipy.special import gammaln

    rng, shape = np.random.default_rng(rng), dense_shape(n_states, 4)
    left, orders = np.arange(shape[0]), np.array([[0], [2], [4], [6]])
    sold = np.minimum(left[:, None, None] + orders, left[-1]) - left
    costs = 200 * orders + 200 * (orders > 0) + 50 * left
    possible, sold = sold >= 0, np.maximum(sold, 0)

    def draw() -> tuple[Floats, Floats]:
        demand, price = rng.uniform(0.5, 4), rng.uniform(300, 800)
        transitions = possible * np.exp(sold * np.log(demand) - demand - gammaln(sold + 1))
        transitions[:, :, 0] = np.maximum(1 - transitions[:, :, 1:].sum(axis=2), 0)
        return transitions, price * sold - costs

    return draw_tasks(n_tasks, draw)


def _shifted(n_states: int, step: int) -> Floats:
    """The (S, S) transitions that add `step` to the state, and stop at either end."""
    return np.eye(n_states)[np.clip(np.arange(n_states) + step, 0, n_states - 1)]
