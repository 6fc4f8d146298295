import numpy as np
import pytest

import fastelrl as fe
from fastelrl.domains import OFFICE, Grid
from tests.composite.reference import distance


def test_slip_goes_sideways_and_a_draught_overrides_the_action():
    grid = Grid.from_text("...\n.S#\n...")
    transitions, _ = grid.world(slip=0.2, draught=[0, 0, 0.5, 0]).to_dense()
    np.testing.assert_allclose(transitions[4, 0], [0, 0.4, 0, 0.05, 0.05, 0, 0, 0.5, 0])


def test_indentation_and_windows_line_ends_change_nothing():
    plain, messy = Grid.from_text("S.#\n..E"), Grid.from_text("\r\n  S.# \r\n  ..E\r\n\r\n")
    assert (plain.moves == messy.moves).all()
    assert messy.states("E") == [5]


@pytest.mark.parametrize(
    ("text", "slip", "message"),
    [("S.\n.", 0, "row 1"), (" ", 0, "no map"), ("#", 0, "all walls"), ("S.", 1.5, "slip")],
)
def test_bad_maps_are_refused(text, slip, message):
    with pytest.raises(ValueError, match=message):
        fe.domains.grid_world(text, slip=slip)


def test_the_office_has_its_published_places_and_doors():
    def cell(x, y):
        return (8 - y) * 12 + x

    places = {"S": [(2, 1)], "a": [(1, 1)], "c": [(10, 7)], "M": [(7, 4)], "C": [(3, 6), (8, 2)]}
    for mark, spots in places.items():
        assert OFFICE.states(mark) == [cell(*spot) for spot in spots]
    for x, y in np.ndindex(12, 9):
        up = y % 3 < 2 or (y == 5 and x % 3 == 1) or (y == 2 and x in (1, 10))
        right = x % 3 < 2 or (x < 11 and y in (1, 7))
        assert OFFICE.moves[cell(x, y), :2].tolist() == [cell(x, y + up), cell(x + right, y)]


def test_a_maze_is_a_tree():
    grid = fe.domains.maze(6, rng=0)
    assert (grid.moves != np.arange(36)[:, None]).sum() == 2 * 35
    assert all(distance(grid, 0, state) > 0 for state in range(1, 36))


def test_buildings_share_a_plan_and_differ_in_their_floors():
    first, second = (world.to_dense()[0] for world in fe.domains.buildings(2, rng=0))
    assert (first.any(axis=1) == second.any(axis=1)).all()
    assert np.abs(first - second).max() > 0.02


def test_swimming_up_is_best_and_rarely_found_by_chance():
    river = fe.domains.river_swim()
    assert fe.solve(river).policy.tolist() == [1] * 6
    assert (river.sample(20_000, rng=0).reward == 1).mean() < 0.005
