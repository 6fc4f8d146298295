"""The Craft world: gather materials, and take them to workshops.

The recipes are those of Andreas, Klein and Levine (2017). As in Toro Icarte et al. (2022), entering
a place uses it, materials do not run out, and the stage holds what has been gathered.
"""

from fastelrl import checks
from fastelrl.composite.stages import list_stages
from fastelrl.composite.task import CompositeTask
from fastelrl.domains.grids import Grid

CRAFT = Grid.from_text("""
    ....g..........#.....
    .w.........i...#..G..
    .......###.....#.....
    ...T...#.......###.##
    .......#.....w.......
    ..............F....g.
    .i...................
    ......B....###.......
    ####.........#...i...
    .........g...#.......
    ..........S..........
    ..w..#...........T...
    .....#...............
    .....###....i.....###
    ..F..................
    ........w......#.....
    ...............#..w..
    ##.###....g....#.....
    .....#.......B.......
    ..D..#..i............
    .....#.............g.
""")

_PLACES = {
    "wood": "w",
    "grass": "g",
    "iron": "i",
    "toolshed": "T",
    "workbench": "B",
    "factory": "F",
    "gold": "G",
    "gem": "D",
}
# The places to visit, and which of the visits must come before each.
_RECIPES: dict[str, tuple[str, dict[int, list[int]] | None]] = {
    "plank": ("wood toolshed", None),
    "stick": ("wood workbench", None),
    "cloth": ("grass factory", None),
    "rope": ("grass toolshed", None),
    "bridge": ("iron wood factory", {2: [0, 1]}),
    "shears": ("wood workbench iron workbench", {1: [0], 3: [1, 2]}),
    "bed": ("wood toolshed grass workbench", {1: [0], 3: [1, 2]}),
    "axe": ("wood workbench iron toolshed", {1: [0], 3: [1, 2]}),
    "gold": ("iron wood factory gold", {2: [0, 1], 3: [2]}),
    "gem": ("wood workbench iron toolshed gem", {1: [0], 3: [1, 2], 4: [3]}),
}


def craft(goal: str, *, slip: float = 0.0, repeat: bool = False) -> CompositeTask:
    """A reward machine on `CRAFT` that pays 1 for the goal. Materials may come in any order.

    The map has wood (w), grass (g), iron (i), a toolshed (T), workbench (B) and factory (F), gold
    (G) and a gem (D).

    Args:
        goal: "plank", "stick", "cloth", "rope", "bridge", "shears", "bed", "axe", "gold" or "gem".
        repeat: Starts again with empty hands after each one, in place of succeeding.
    """
    recipe, requires = _RECIPES[checks.one_of("goal", goal, _RECIPES)]
    places = recipe.split()
    _, following = list_stages(len(places), requires)
    last: int | str = 0 if repeat else "success"
    edges = [
        (stage, place, last, 1) if after == len(following) else (stage, place, after, 0)
        for stage, row in enumerate(following.tolist())
        for place, after in zip(places, row, strict=True)
        if after >= 0
    ]
    events = {place: CRAFT.states(_PLACES[place]) for place in places}
    return CompositeTask.from_machine(CRAFT.world(slip=slip), events, edges)
