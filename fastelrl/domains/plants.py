"""Families with columns, of equipment: pumps and production lines."""

from math import prod

import numpy as np

from fastelrl.checks import Floats
from fastelrl.domains.columns import bernoulli, build_task
from fastelrl.domains.traits import Builder, family_of
from fastelrl.mdp.model import MDP


@family_of((3, 3, 3, 3), n_traits=3)
def pumps() -> Builder:
    """Stations that differ in wear, in their pumps' output and in the cost of a repair.

    Four pumps in a ring are each good, worn or broken, and a broken one wears the next. Action 0
    mends none, and the others mend one.
    """
    shape = pumps.state_shape
    grid = np.indices((*shape, 5, 2, 2, 2, 2), sparse=True)
    levels, mend, wears = grid[:4], grid[4], grid[5:]
    after = [np.where(mend == j + 1, 0, levels[j] + wears[j]) for j in range(4)]

    def task(traits: Floats) -> MDP:
        wear, growth, repair = [0.04, 0, 0.5] + traits * [0.2, 1, 5]
        chance = prod(
            bernoulli(wears[j], wear * (1 + 0.5 * j) + 0.15 * (levels[j - 1] == 2))
            for j in range(4)
        )
        output = sum(np.array([1, 0.7, 0])[levels[j]] * (1 + j * growth) for j in range(4))
        return build_task(shape, chance, after, output - repair * (mend > 0), reward_noise=0.7)

    return task


@family_of((7, 7), n_traits=4)
def lines() -> Builder:
    """Production lines that differ in load, in their stations' speeds and in the cost of help.

    The state is the queue at each of two stations. A job that leaves the first joins the second, so
    the columns move together, and a full queue blocks. The actions hire no help, help at the first,
    at the second, or at both. A finished job pays 10, and a waiting one costs.
    """
    shape = lines.state_shape
    first, second, hire, arrives, cuts, packs = np.indices((*shape, 4, 2, 2, 2), sparse=True)
    at_first, at_second = hire % 2, hire // 2
    finished = packs * (second > 0)
    passed = cuts * (first > 0) * (second - finished < 6)
    levels = first - passed + arrives, second + passed - finished

    def task(traits: Floats) -> MDP:
        load, cutting, packing, wage = [0.3, 0.2, 0.2, 0.5] + traits * [0.5, 0.35, 0.35, 3]
        chance = bernoulli(cuts, cutting + 0.4 * at_first) * bernoulli(arrives, load)
        chance = chance * bernoulli(packs, packing + 0.4 * at_second)
        reward = 10 * finished - wage * (at_first + at_second) - 0.15 * first - 0.3 * second
        return build_task(shape, chance, levels, reward, reward_noise=0.5)

    return task
