"""Families of growers: fields and greenhouses."""

import numpy as np

from fastelrl.checks import Floats
from fastelrl.domains.columns import bernoulli, build_task, drift
from fastelrl.domains.traits import Builder, family_of
from fastelrl.mdp.model import MDP


@family_of((5, 5, 3), n_traits=5)
def fields() -> Builder:
    """Farms that differ in their crops' prices, their soil and their weeds.

    The state is (last crop, nitrogen, weeds), and the action is the next crop: wheat, beans, maize,
    clover or rape. Cereals use nitrogen and legumes restore it. A crop yields less after itself.
    """
    shape = fields.state_shape
    last, nitrogen, weeds, crop, soil, growth = np.indices((*shape, 5, 2, 3), sparse=True)
    levels = crop, nitrogen + soil * np.array([-1, 1, -2, 2, -1])[crop], weeds + growth - 1
    hunger, smothers, costs = np.array(
        [[0.5, 0.1, 0.8, 0, 0.6], [0.2, 0.05, 0.1, 0.6, 0.35], [300, 250, 450, 100, 400]]
    )[:, crop]
    harvest = (1 - hunger * 0.55**nitrogen) * (1 - 0.15 * weeds) * (1 - 0.25 * (crop == last))

    def task(traits: Floats) -> MDP:
        wheat, beans, maize = [800, 450, 900] + traits[:3] * [400, 300, 700]
        light, weedy = [0.5, 0.1] + traits[3:] * 0.4
        chance = bernoulli(soil, light) * drift(growth, smothers, weedy * (1 - smothers))
        reward = np.array([wheat, beans, maize, 250, 1100])[crop] * harvest - costs
        return build_task(shape, chance, levels, reward, start=(0, 2, 0), reward_noise=120.0)

    return task


@family_of((3, 3, 2, 2, 2, 2, 2, 2), n_traits=4)
def greenhouses() -> Builder:
    """Houses that differ in how they hold heat, in their pests, and in the cost of fuel and spray.

    The state is (warmth, humidity, dry soil, spent soil, pests, mould, sun, high price). The
    actions wait, heat, air, water and feed, or spray. The reward is the price times a growth that
    every trouble reduces.
    """
    shape = greenhouses.state_shape
    warmth, humid, dry, spent, pests, mould, sun, dear, job, air, mishap, outside = np.indices(
        (*shape, 5, 2, 5, 3), sparse=True
    )
    heat, vent, water, spray = (job == k for k in range(1, 5))
    warming = np.where(heat, 1, np.where(vent, -air, air * (2 * sun - 1)))
    levels = (
        warmth + warming,
        humid + water - vent - air * warming * (1 - vent),
        dry * ~water | (mishap == 1),
        spent * ~water | (mishap == 2),
        pests * ~spray | (mishap == 3),
        mould * ~(spray | vent) | (mishap == 4),
        sun ^ (outside == 1),
        dear ^ (outside == 2),
    )
    growth = np.array([0.45, 1, 0.8])[warmth] * (1 + 0.3 * sun) * (1 - 0.35 * dry)
    growth = growth * (1 - 0.2 * spent) * (1 - 0.3 * pests) * (1 - 0.3 * mould)

    def task(traits: Floats) -> MDP:
        leak, insects, fuel, poison = [0.15, 0.02, 2, 3] + traits * [0.6, 0.22, 30, 45]
        outbreak = insects * (1 + 0.5 * warmth)
        risks: list = [0.04 + 0.05 * warmth, 0.05, outbreak, 0.01 + 0.06 * humid]
        chance = np.choose(mishap, [1 - sum(risks), *risks]) * bernoulli(air, leak)
        chance = chance * np.array([0.75, 0.17, 0.08])[outside]
        reward = (20 + 12 * dear) * growth - np.array([0, fuel, 1, 4, poison])[job]
        start = (1, 1, 0, 0, 0, 0, 0, 0)
        return build_task(shape, chance, levels, reward, start=start, reward_noise=3.0)

    return task
