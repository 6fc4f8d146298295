"""Families of natural resources: reservoirs and fisheries."""

import numpy as np

from fastelrl.checks import Floats
from fastelrl.domains.columns import (
    bernoulli,
    build_task,
    drift,
    poisson,
)
from fastelrl.domains.traits import Builder, family_of
from fastelrl.mdp.model import MDP


@family_of((10, 3, 4), n_traits=3)
def reservoirs() -> Builder:
    """Dams that differ in inflow, in how much the head of water matters, and in running costs.

    The state is (water, rainfall, price). The actions release 0 to 3 units, as far as there is
    water, and earn the price times the power. A full dam spills. Rain tends to lower the price.
    """
    shape = reservoirs.state_shape
    water, rain, price, gates, inflow, sky, market = np.indices((*shape, 4, 6, 3, 3), sparse=True)
    released = np.minimum(gates, water)
    levels = water - released + inflow, rain + sky - 1, price + market - 1
    outside = drift(sky, 0.15, 0.15) * drift(market, 0.1 + 0.15 * sky, 0.4 - 0.15 * sky)

    def task(traits: Floats) -> MDP:
        catchment, head, wear = [0.4, 0.1, 0.5] + traits * [1.4, 0.7, 5]
        chance = poisson(inflow, catchment * (0.4 + 0.6 * rain)) * outside
        power = released * (1 - head + head * water / 9)
        reward = np.array([20, 30, 42, 65])[price] * power - wear * gates**2
        return build_task(shape, chance, levels, reward, start=(4, 1, 1), reward_noise=8.0)

    return task


@family_of((8, 5), n_traits=3)
def fisheries() -> Builder:
    """Grounds that differ in how fast fish breed and die, and in the cost of a boat.

    The state is (adults, young). The actions send out 0 to 3 boats, each of which lands a unit with
    a chance that grows with the stock. Young that mature leave one column for the other.
    """
    shape = fisheries.state_shape
    adults, young, boats, landed, matures, born, dies = np.indices(
        (*shape, 4, 4, 2, 3, 2), sparse=True
    )
    caught, grown = np.minimum(landed, adults), matures * ((young + 1) // 2)
    levels = adults - caught + grown - dies, young - grown + born
    ways = np.array([[1, 0, 0, 0], [1, 1, 0, 0], [1, 2, 1, 0], [1, 3, 3, 1]])[boats, landed]
    luck = 0.05 + 0.1 * adults
    haul = ways * luck**landed * (1 - luck) ** (boats - landed)

    def task(traits: Floats) -> MDP:
        fertility, mortality, cost = [0.05, 0.02, 8] + traits * [0.22, 0.05, 62]
        chance = haul * bernoulli(matures, 0.55) * poisson(born, 0.05 + fertility * adults)
        chance = chance * bernoulli(dies, mortality * adults)
        reward = 100 * caught - cost * boats * (0.8 + 0.2 * boats)
        return build_task(shape, chance, levels, reward, start=(5, 2), reward_noise=10.0)

    return task
