"""Composite tasks on fixed maps: key-and-exit, the Office world, and buildings on its plan."""

import numpy as np

from fastelrl import checks
from fastelrl.checks import Seed
from fastelrl.composite.task import CompositeTask
from fastelrl.domains.grids import Grid
from fastelrl.mdp.model import MDP

# The way to the key has to be walked back, so no single table over the cells can hold the route.
KEY_AND_EXIT = Grid.from_text("""
    ......E
    .......
    .###...
    .#S....
    .#.###.
    .#...#.
    .#..K#.
""")

# Toro Icarte et al.'s Office: corners a to d, Coffee, Mail, the Office itself, and plants.
OFFICE = Grid.from_text(
    """
    . . .|. . .|. . .|. . .

    . b . . * . . * . . c .

    . . .|C . .|. . .|. . .
    -   - -   - -   - -   -
    . . .|. . .|. . .|. . .

    . * .|. O .|. M .|. * .

    . . .|. . .|. . .|. . .
    -   - - - - - - - -   -
    . . .|. . .|. . C|. . .

    . a S . * . . * . . d .

    . . .|. . .|. . .|. . .
    """,
    thin_walls=True,
)

_OFFICE_ERRANDS = {"coffee": "CO", "mail": "MO", "both": "CMO", "patrol": "abcd"}
_OFFICE_PLACES = {"coffee": "C", "mail": "M", "office": "O", "plant": "*"} | {c: c for c in "abcd"}
_OFFICE_LOOPS: dict[str, list[tuple[int, str, int | str, float]]] = {
    "deliveries": [(0, "coffee", 1, 0), (1, "office", 0, 1)],
    "rounds": [(0, "a", 1, 0), (1, "b", 2, 0), (2, "c", 3, 0), (3, "d", 0, 1)],
    "orders": [
        (0, "coffee", 1, 0),
        (0, "mail", 2, 0),
        (1, "plant", 0, -1),
        (1, "office", 0, 1),
        (2, "plant", "failure", 0),
        (2, "office", 0, 8),
    ],
}


def key_and_exit(*, slip: float = 0.0) -> CompositeTask:
    """The EQ-Learning paper's task, on `KEY_AND_EXIT`: fetch the key, then leave. 17 moves."""
    return CompositeTask(KEY_AND_EXIT.world(slip=slip), map(KEY_AND_EXIT.states, "KE"))


def office(errand: str, *, slip: float = 0.0, world: MDP | None = None) -> CompositeTask:
    """An errand on `OFFICE`. Stepping on a plant fails it.

    Args:
        errand: "coffee" or "mail": take that to the office, in 15 or 29 moves. "both": fetch them
            in either order first, 29 moves. "patrol": visit a, b, c and d in order, 30 moves.
        world: One of `buildings`, in place of the plain floor with `slip`.
    """
    marks = _OFFICE_ERRANDS[checks.one_of("errand", errand, _OFFICE_ERRANDS)]
    return CompositeTask(
        _floor(slip, world),
        map(OFFICE.states, marks),
        failure=OFFICE.states("*"),
        requires={2: [0, 1]} if errand == "both" else None,
    )


def office_loop(errand: str, *, slip: float = 0.0, world: MDP | None = None) -> CompositeTask:
    """A reward machine on `OFFICE` that starts again each time it pays, and never succeeds.

    Args:
        errand: "deliveries": take coffee to the office, for 1. "rounds": visit a, b, c and d in
            order, for 1. Stepping on a plant fails both. "orders": take coffee to the office for 1,
            or mail for 8; a plant spills the coffee, which costs 1, and with mail it is a failure.
        world: One of `buildings`, in place of the plain floor with `slip`.
    """
    edges = _OFFICE_LOOPS[checks.one_of("errand", errand, _OFFICE_LOOPS)]
    if errand != "orders":
        edges = edges + [(stage, "plant", "failure", 0) for stage, *_ in edges]
    events = {name: OFFICE.states(mark) for name, mark in _OFFICE_PLACES.items()}
    return CompositeTask.from_machine(_floor(slip, world), events, edges)


def _floor(slip: float, world: MDP | None) -> MDP:
    if world is not None and slip:
        raise ValueError("give slip or world, not both")
    return OFFICE.world(slip=slip) if world is None else world


def buildings(n_tasks: int, *, rng: Seed = None) -> list[MDP]:
    """Worlds on the plan of `OFFICE`, which start at its `S` and pay nothing.

    Each of the twelve rooms has its own floor, with a slip of up to 0.1. Each building has a
    draught of up to 0.1, which blows one way in all its rooms.
    """
    rng = np.random.default_rng(rng)
    return [
        OFFICE.world(
            slip=np.kron(rng.uniform(0, 0.1, (3, 4)), np.ones((3, 3))),
            draught=rng.uniform(0, 0.1) * np.eye(4)[rng.integers(4)],
        )
        for _ in range(checks.whole_number("n_tasks", n_tasks, minimum=0))
    ]
