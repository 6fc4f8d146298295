from itertools import pairwise, product

import numpy as np
import pytest

import fastelrl as fe
from fastelrl.domains import CRAFT, OFFICE
from tests.composite.reference import distance


def start_value(task, gamma):
    return task.world.initial @ fe.solve_composite(task, gamma)[0].max(axis=1)


@pytest.mark.parametrize(
    ("goal", "orders"),
    [
        ("plank", ["wT"]),
        ("stick", ["wB"]),
        ("cloth", ["gF"]),
        ("rope", ["gT"]),
        ("bridge", ["iwF", "wiF"]),
        ("shears", ["wBiB", "wiBB", "iwBB"]),
        ("bed", ["wTgB", "wgTB", "gwTB"]),
        ("axe", ["wBiT", "wiBT", "iwBT"]),
        ("gold", ["iwFG", "wiFG"]),
        ("gem", ["wBiTD", "wiBTD", "iwBTD"]),
    ],
)
def test_a_craft_is_worth_its_shortest_tour(goal, orders):
    tours = [tour for order in orders for tour in product(*map(CRAFT.states, "S" + order))]
    legs = {leg for tour in tours for leg in pairwise(tour)}
    # To enter the same place again, away from any wall, takes a step out and a step back.
    moves = {leg: distance(CRAFT, *leg) or 2 - (leg[0] in CRAFT.moves[leg[0]]) for leg in legs}
    shortest = min(sum(map(moves.get, pairwise(tour))) for tour in tours)
    assert start_value(fe.domains.craft(goal), 0.9) == pytest.approx(0.9 ** (shortest - 1))


def test_a_repeated_craft_pays_again_and_again():
    once, again = (fe.domains.craft("plank", repeat=repeat) for repeat in (False, True))
    lap = 2 * min(distance(CRAFT, *leg) for leg in product(*map(CRAFT.states, "wT")))
    assert start_value(again, 0.99) == pytest.approx(start_value(once, 0.99) / (1 - 0.99**lap))


def test_deliveries_are_a_geometric_series():
    value = start_value(fe.domains.office_loop("deliveries"), 0.9)
    assert value == pytest.approx(0.9**14 / (1 - 0.9**6))


@pytest.mark.parametrize(("gamma", "pay"), [(0.8, 1), (0.99, 8)])
def test_only_a_patient_agent_takes_the_mail(gamma, pay):
    task = fe.domains.office_loop("orders")
    policy = fe.solve_composite(task, gamma).argmax(axis=2).ravel()
    assert set(task.to_mdp(gamma).sample(200, policy, rng=0).reward) == {0, pay}


def test_rounds_fail_at_a_plant_in_every_stage():
    task, (plant, *_) = fe.domains.office_loop("rounds"), OFFICE.states("*")
    verdicts = [task.advance(stage, plant - 1, 1, plant) for stage in range(4)]
    assert verdicts == [(stage, 0, True) for stage in range(4)]
    assert task.advance(3, 0, 0, *OFFICE.states("d")) == (0, 1, False)
    assert np.isfinite(start_value(task, 0.99))
