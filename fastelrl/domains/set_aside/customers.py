"""Families of dealings with people: donors, free trials and debts."""

import numpy as np

from fastelrl.checks import Floats
from fastelrl.domains.columns import bernoulli, build_task, drift
from fastelrl.domains.traits import Builder, family_of
from fastelrl.mdp.model import MDP


@family_of((8, 4, 3), n_traits=4)
def donors() -> Builder:
    """Charities that differ in generosity, in how their donors take to post, and in its cost.

    The state is (months since a gift, loyalty, weariness). The actions do nothing, email, write or
    telephone. A gift resets the first column and raises the second; asking wearies.
    """
    shape = donors.state_shape
    recency, loyalty, weary, ask, gives, tires, fades = np.indices(
        (*shape, 4, 2, 3, 2), sparse=True
    )
    levels = (
        np.where(gives, 0, recency + 1),
        loyalty + gives - (1 - gives) * fades,
        weary + tires - 1,
    )
    rest, strain = np.array([[0.6, 0.1, 0.1, 0], [0, 0.3, 0.15, 0.6]])[:, ask]

    def task(traits: Floats) -> MDP:
        warmth, post, gift, cost = [-2.8, 0.7, 15, 0.6] + traits * [1, 1.2, 25, 1.4]
        logit = warmth + np.array([0, 0.7, post, 2.2])[ask] + 0.35 * loyalty - 0.6 * weary
        logit = logit - 0.12 * recency - 0.8 * (recency == 0)
        chance = bernoulli(gives, 1 / (1 + np.exp(-logit))) * drift(tires, rest, strain)
        reward = gives * gift * (1 + 0.25 * loyalty) - cost * np.array([0, 0.1, 2, 5])[ask]
        return build_task(shape, chance * bernoulli(fades, 0.2), levels, reward, reward_noise=2.0)

    return task


@family_of((7, 3, 3), n_traits=4)
def trials() -> Builder:
    """Products that differ in what wins over a user on a free trial. A subscription pays 1.

    The state is (engagement, annoyance, the kind of user). It starts at engagement 2, with any
    kind; the kinds are in no order and never change. An episode ends with 0 at engagement 0, and
    with 1 at 6. The actions wait, send a tip, offer a demonstration, or ask for the sale.
    """
    shape = trials.state_shape
    engaged, annoyed, kind, contact, interest, buys, mood = np.indices(
        (*shape, 4, 3, 2, 3), sparse=True
    )
    levels = np.where(buys, 6, engaged + interest - 1), annoyed + mood - 1, kind
    ended, start = (engaged == 0) | (engaged == 6), (2, 0, slice(None))

    def task(traits: Floats) -> MDP:
        tips, demos, appeal, touchy = [0.05, 0.05, 0.01, 0.5] + traits * [0.3, 0.35, 0.06, 1]
        lifts = [0, tips * np.array([1, 0.4, 1.2])[kind], demos * np.array([0.7, 1.3, 0.3])[kind]]
        up = 0.12 + np.choose(contact, [*lifts, 0]) * (1 - 0.35 * annoyed)
        chance = drift(interest, 0.15 + 0.12 * annoyed, up)
        chance = chance * bernoulli(buys, (contact == 3) * appeal * (engaged - 1) ** 2 / 2)
        pushy = touchy * np.array([0, 0.12, 0.2, 0.5])[contact]
        chance = chance * drift(mood, 0.5 * (contact == 0), pushy)
        return build_task(shape, chance, levels, levels[0] == 6, start=start, terminal=ended)

    return task


@family_of((6, 6), n_traits=4)
def debts() -> Builder:
    """Lenders that differ in what their debtors respond to. A debt that is repaid pays 1.

    The state is (status, age of the debt). The statuses are in no order: silent, repaid, disputing,
    promising, written off and talking. Repayment ends an episode with 1, and a write-off with 0.
    The actions write, telephone, offer instalments, or threaten court.
    """
    shape = debts.state_shape
    status, age, approach, outcome, ages = np.indices((*shape, 4, 6, 2), sparse=True)
    silent, repaid, disputing, promising, lost, talking = (status == k for k in range(6))
    letter, call, offer, threat = (approach == k for k in range(4))

    def task(traits: Floats) -> MDP:
        means, phones, trust, fear = [0.5, 0.1, 0.2, 0.03] + traits * [1, 0.6, 1, 0.25]
        pays = 0.03 + 0.05 * talking + promising * (0.2 + 0.3 * letter) + fear * threat
        rates = [
            0.1 + 0.2 * talking * letter,
            means * pays * 0.85**age,
            0.03 + 0.35 * threat + 0.1 * promising * call,
            trust * offer * (0.08 + talking + 0.2 * disputing) + 0.3 * talking * call,
            0.02 + 0.025 * age + disputing * (0.1 + 0.2 * threat),
            phones * call + 0.1 * silent * letter + 0.4 * disputing * letter,
        ]
        weights = np.choose(outcome, rates) + (outcome == status)
        chance = weights / weights.sum(axis=3, keepdims=True) * bernoulli(ages, 0.4)
        levels = outcome, age + ages
        return build_task(shape, chance, levels, outcome == 1, terminal=repaid | lost)

    return task
