"""Families with columns, of businesses that sell: bakeries, hotels and cabs."""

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


@family_of((12, 4), n_traits=3)
def bakery() -> Builder:
    """Shops that differ in demand, price and the cost of waste. The state is (stock, weather).

    The actions order 0 to 4 trays of two. Demand is Poisson and grows with the weather, and sales
    stop at the stock.
    """
    shape = bakery.state_shape
    stock, weather, order, demand, turn = np.indices((*shape, 5, 12, 3), sparse=True)
    offered = np.minimum(stock + 2 * order, 11)
    sold = np.minimum(demand, offered)
    left = offered - sold

    def task(traits: Floats) -> MDP:
        busy, price, waste = [1, 3, 0.2] + traits * [3, 3, 0.8]
        chance = poisson(demand, busy * (0.5 + 0.35 * weather)) * drift(turn, 0.2, 0.2)
        reward = price * sold - 4 * order - 3 * (order > 0) - waste * left
        return build_task(shape, chance, (left, weather + turn - 1), reward, reward_noise=1.0)

    return task


@family_of((10, 3, 3), n_traits=3)
def hotels() -> Builder:
    """Hotels that differ in demand, in how price deters guests, and in the cost of a guest.

    The state is (rooms taken, season, the rival's price). The actions are five prices, and the
    reward is the margin times the bookings, which stop when the hotel is full. Each night a third
    of the guests leave, and the rival tends to follow the price.
    """
    shape = hotels.state_shape
    taken, season, rival, rate, demand, turn, follows = np.indices(
        (*shape, 5, 10, 3, 2), sparse=True
    )
    staying = taken - (taken + 2) // 3
    booked = np.minimum(demand, 9 - staying)
    price = 60 + 20 * rate
    levels = staying + booked, season + turn - 1, rival + follows * np.sign(rate // 2 - rival)

    def task(traits: Floats) -> MDP:
        busy, elasticity, cost = [0.8, 0.3, 10] + traits * [2.4, 0.35, 25]
        mean = busy * (0.6 + 0.4 * season) * np.exp(elasticity * (1 + 0.5 * rival - rate))
        chance = poisson(demand, mean) * drift(turn, 0.1, 0.1) * bernoulli(follows, 0.3)
        return build_task(shape, chance, levels, (price - cost) * booked, reward_noise=20.0)

    return task


@family_of((7, 4), n_traits=4)
def cabs() -> Builder:
    """Towns that differ in where the fares are. The state is (district, time of day).

    Districts are in no order, and the time of day goes round. Action 0 waits for a fare, who pays
    by distance to a district of their choice. Actions 1 to 3 drive empty to the station, the
    offices or the airport. The map is the same in every call.
    """
    shape = cabs.state_shape
    district, time, move, hailed, goal, later = np.indices((*shape, 4, 2, 7, 2), sparse=True)
    places = np.array([1 + 4j, 6 + 6j, 3 + 3j, 0j, 9 + 1j, 4 + 5j, 2 + 7j])
    homes, offices, travel = np.array(
        [[1, 0.8, 0.2, 0.6, 0, 0.1, 0.9], [0, 0.1, 0.5, 0, 0, 1, 0.1], [0, 0, 0.6, 0, 1, 0.1, 0]]
    )
    morning = np.array([1, 0.4, 0.1, 0.3])[time]
    fare = (move == 0) & (hailed == 1)
    target = np.where(fare, goal, np.choose(move, [district, 2, 5, 4]))
    distance = np.abs(places[target] - places[district])

    def task(traits: Floats) -> MDP:
        commuters, business, tourists, fuel = [0.1, 0.1, 0.05, 0.1] + traits * [1, 1.5, 1, 0.6]
        calls = commuters * morning * homes[district] + tourists * travel[district]
        calls = calls + business * (1 - morning) * offices[district]
        appeal = 0.1 + morning * offices[goal] + (1 - morning) * homes[goal]
        appeal = appeal + tourists * travel[goal]
        chance = bernoulli(hailed, 1 - np.exp(-0.03 - calls)) * bernoulli(later, 0.25)
        chance = chance * appeal / appeal.sum(axis=4, keepdims=True)
        reward = fare * (3 + 1.5 * distance) - fuel * distance
        return build_task(shape, chance, (target, (time + later) % 4), reward, reward_noise=1.0)

    return task
