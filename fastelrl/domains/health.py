"""Families with columns, of disease: hospital wards and herds."""

import numpy as np

from fastelrl.checks import Floats
from fastelrl.domains.columns import bernoulli, build_task, drift
from fastelrl.domains.traits import Builder, family_of
from fastelrl.mdp.model import MDP


@family_of((7, 4, 2), n_traits=3)
def wards() -> Builder:
    """Wards that differ in how well two drugs work and how they harm. Recovery pays 1.

    The state is (illness, organ damage, resistance), and starts at (3, 0, 0). An episode ends with
    a reward of 1 at illness 0, and of 0 at illness 6. The actions give nothing, a low or a high
    dose of the first drug, or the second. The first causes resistance to itself; both do damage.
    """
    shape = wards.state_shape
    illness, damage, resistant, drug, course, harm, adapts = np.indices(
        (*shape, 4, 3, 3, 2), sparse=True
    )
    dose, second = np.array([0, 0.6, 1, 0])[drug], drug == 3
    levels = illness + course - 1, damage + harm - 1, resistant | adapts
    ended = (illness == 0) | (illness == 6)

    def task(traits: Floats) -> MDP:
        potency, reserve, toxicity = [0.2, 0.1, 0.15] + traits * [0.3, 0.25, 0.45]
        effect = potency * dose * (1 - 0.8 * resistant) + reserve * second
        chance = drift(course, 0.15 + effect, (0.25 + 0.12 * damage) * (1 - 1.2 * effect))
        chance = chance * drift(harm, 0.4 * (drug == 0), toxicity * dose**2 + 0.35 * second)
        chance = chance * bernoulli(adapts, 0.15 * dose)
        return build_task(shape, chance, levels, levels[0] == 0, start=(3, 0, 0), terminal=ended)

    return task


@family_of((2, 2, 2, 2, 2, 2, 2, 2), n_traits=4)
def herds() -> Builder:
    """Farms that differ in how an infection spreads, where it costs most, and in the vet's fee.

    Each of eight pens in a row is healthy or infected. In a step at most one pen falls ill, more
    likely beside an infected one, or recovers. Action 0 waits, and the others cure two pens.
    """
    shape = herds.state_shape
    *pens, visit, event = np.indices((*shape, 5, 9), sparse=True)
    treated = [pen * (visit != j // 2 + 1) for j, pen in enumerate(pens)]
    levels = [pen ^ (event == j) for j, pen in enumerate(treated)]
    beside = [sum(treated[k] for k in (j - 1, j + 1) if 0 <= k < 8) for j in range(8)]

    def task(traits: Floats) -> MDP:
        outside, spread, slope, fee = [0.02, 0.02, -0.8, 1] + traits * [0.08, 0.3, 1.6, 9]
        rates = [np.where(treated[j], 0.15, outside + spread * beside[j]) for j in range(8)]
        chance = np.choose(event, [*rates, 0.5]) / (0.5 + sum(rates))
        loss = sum(pen * (1 + slope * (j / 3.5 - 1)) for j, pen in enumerate(levels))
        return build_task(shape, chance, levels, 8 - loss - fee * (visit > 0), reward_noise=1.0)

    return task
