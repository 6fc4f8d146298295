"""Task families and worlds.

A family is a function `family(n_tasks, *, rng=None, ...)` that returns a list of related `MDP`s.
Each has gamma 0.95 and starts in state 0, except that maps say where their start is.
"""

from fastelrl.domains.errands import KEY_AND_EXIT, OFFICE, buildings, key_and_exit, office
from fastelrl.domains.grids import Grid, grid_world, maze
from fastelrl.domains.operations import machines, queues, shops
from fastelrl.domains.published import chain, random_mdp
from fastelrl.domains.river import river_swim
from fastelrl.domains.synthetic import clustered, unrelated, windy

__all__ = [
    "KEY_AND_EXIT",
    "OFFICE",
    "Grid",
    "buildings",
    "chain",
    "clustered",
    "grid_world",
    "key_and_exit",
    "machines",
    "maze",
    "office",
    "queues",
    "random_mdp",
    "river_swim",
    "shops",
    "unrelated",
    "windy",
]
