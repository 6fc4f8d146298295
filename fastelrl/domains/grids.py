"""Grid worlds from text maps."""

from dataclasses import dataclass
from textwrap import dedent
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastelrl import checks
from fastelrl.checks import Indices, Seed
from fastelrl.mdp.model import MDP

# The change of row and column for the actions up, right, down and left.
HEADINGS = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])
WALL, FLOOR, START = "#", ".", "S"


@dataclass(frozen=True, eq=False)
class Grid:
    """A map. Every cell is a state, `row * width + column`, counted from the top left.

    Attributes:
        marks: (height, width) characters.
        moves: (S, 4): where going up, right, down and left leads. Walls leave the agent in place.
    """

    marks: NDArray[np.str_]
    moves: Indices

    @classmethod
    def from_text(cls, text: str, *, thin_walls: bool = False) -> Self:
        """Reads a map: `#` is a wall, `.` is floor, `S` is a start, and any other mark is a place.

        With `thin_walls`, only every second row and column holds cells, and `|`, `-` or `#`
        between two of them is a wall. Common indentation and blank outer lines are dropped.
        """
        checks.instance_of("text", text, str)
        lines = [line.rstrip() for line in dedent("\n".join(text.splitlines())).split("\n")]
        lines = "\n".join(lines).strip("\n").split("\n")
        width, gap = len(lines[0]), 2 if thin_walls else 1
        if not width:
            raise ValueError("text holds no map")
        for number, line in enumerate(lines):
            if len(line) > width or (len(line) < width and number % gap == 0):
                raise ValueError(
                    f"row {number} of the map has {len(line)} marks, and row 0 {width}"
                )
        drawing = np.array([list(line.ljust(width)) for line in lines])
        marks = drawing[::gap, ::gap]
        shut = np.pad(drawing == WALL, gap, constant_values=True)
        between = np.pad(np.isin(drawing, list("|-#")), gap) if thin_walls else shut
        places = gap * (np.argwhere(np.ones(marks.shape))[:, None] + 1)
        blocked = (
            shut[tuple((places + gap * HEADINGS).T)]
            | between[tuple((places + HEADINGS).T)]
            | (marks == WALL).ravel()
        )
        moves = np.arange(marks.size)[:, None] + ~blocked.T * (HEADINGS @ [marks.shape[1], 1])
        return cls(checks.frozen(marks), checks.frozen(moves.astype(np.int32)))

    def states(self, mark: str) -> list[int]:
        """The cells that have this mark."""
        states = np.flatnonzero(self.marks == mark).tolist()
        if not states:
            raise ValueError(f"the map has no {mark!r}, only {''.join(np.unique(self.marks))!r}")
        return states

    def world(self, *, slip: ArrayLike = 0.0, draught: ArrayLike = 0.0, gamma: float = 0.95) -> MDP:
        """The `MDP` of walking on this map. Rewards are 0; it starts at an `S`, or else anywhere.

        Args:
            slip: The chance of going to the left or right of the heading instead, half each. One
                number, or (height, width).
            draught: The chances of being blown up, right, down and left whatever the action. (4,),
                or (height, width, 4).
        """
        from scipy.sparse import coo_array

        slip = self._chances("slip", slip, 1)[:, :, None]
        draught = self._chances("draught", draught, 4)[:, None]
        ahead = np.eye(4)
        aside = (np.roll(ahead, 1, axis=1) + np.roll(ahead, -1, axis=1)) / 2
        calm = np.maximum(1 - draught.sum(axis=2, keepdims=True), 0)
        chances = calm * ((1 - slip) * ahead + slip * aside) + draught
        state, action, heading = np.nonzero(chances)
        entries = chances[state, action, heading], (4 * state + action, self.moves[state, heading])
        starts = (self.marks == START if START in self.marks else self.marks != WALL).ravel()
        if not starts.any():
            raise ValueError("the map is all walls")
        transitions = coo_array(entries, shape=(self.moves.size, len(self.moves)))
        return MDP(transitions, np.zeros(self.moves.shape), gamma, initial=starts / starts.sum())

    def _chances(self, name: str, given: ArrayLike, depth: int) -> checks.Floats:
        array = checks.float_array(name, given)
        full = (*self.marks.shape, depth)[: 2 + (depth > 1)]
        if array.shape not in ((), full[2:], full):
            raise ValueError(f"{name} must have shape {full[2:]} or {full}, not {array.shape}")
        chances = np.broadcast_to(array, full).reshape(-1, depth)
        if chances.min() < 0 or chances.sum(axis=1).max() > 1 + 1e-12:
            raise ValueError(f"{name} must hold chances that add up to at most 1 in each cell")
        return chances


def grid_world(text: str, *, slip: float = 0.0, gamma: float = 0.95) -> MDP:
    """Short for `Grid.from_text(text).world(slip=slip, gamma=gamma)`."""
    return Grid.from_text(text).world(slip=slip, gamma=gamma)


def maze(side: int, marks: str = "SKE", *, rng: Seed = None) -> Grid:
    """A random square maze with one route between any two cells, and `marks` on random cells."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import minimum_spanning_tree

    side, rng = checks.whole_number("side", side, maximum=2**11), np.random.default_rng(rng)
    if len(marks) > side * side:
        raise ValueError(f"{len(marks)} marks do not fit in a maze of side {side}")
    cells = np.arange(side * side, dtype=np.int32).reshape(side, side)  # older csgraph needs int32
    doors = np.append(cells[:, :-1], cells[:-1]), np.append(cells[:, 1:], cells[1:])
    weights = coo_array((1 + rng.random(len(doors[0])), doors), shape=(cells.size, cells.size))
    first, second = minimum_spanning_tree(weights).nonzero()
    drawing = np.full((2 * side - 1, 2 * side - 1), WALL)
    drawing[first // side + second // side, first % side + second % side] = " "
    drawing[::2, ::2] = FLOOR
    drawing[::2, ::2].flat[rng.choice(cells.size, len(marks), replace=False)] = list(marks)
    return Grid.from_text("\n".join(map("".join, drawing)), thin_walls=True)
