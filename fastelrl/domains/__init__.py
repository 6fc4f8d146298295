"""Task families and worlds.

A family is a function `family(n_tasks, *, rng=None, ...)` that returns a list of related `MDP`s.
Each has gamma 0.95 and starts in state 0, unless it says otherwise. Where states have columns,
`family.state_shape` holds their sizes, and state codes are `np.ravel_multi_index`'s.
"""

from fastelrl.domains.canoe import wet_chicken
from fastelrl.domains.crafts import CRAFT, craft
from fastelrl.domains.errands import (
    KEY_AND_EXIT,
    OFFICE,
    buildings,
    key_and_exit,
    office,
    office_loop,
)
from fastelrl.domains.grids import Grid, grid_world, maze
from fastelrl.domains.health import herds, wards
from fastelrl.domains.operations import machines, queues, shops
from fastelrl.domains.plants import lines, pumps
from fastelrl.domains.published import chain, random_mdp
from fastelrl.domains.river import river_swim
from fastelrl.domains.set_aside.customers import debts, donors, trials
from fastelrl.domains.set_aside.farms import fields, greenhouses
from fastelrl.domains.set_aside.waters import fisheries, reservoirs
from fastelrl.domains.synthetic import clustered, unrelated, windy
from fastelrl.domains.trade import bakery, cabs, hotels
from fastelrl.domains.traits import described, drifting

__all__ = [
    "CRAFT",
    "KEY_AND_EXIT",
    "OFFICE",
    "Grid",
    "bakery",
    "buildings",
    "cabs",
    "chain",
    "clustered",
    "craft",
    "debts",
    "described",
    "donors",
    "drifting",
    "fields",
    "fisheries",
    "greenhouses",
    "grid_world",
    "herds",
    "hotels",
    "key_and_exit",
    "lines",
    "machines",
    "maze",
    "office",
    "office_loop",
    "pumps",
    "queues",
    "random_mdp",
    "reservoirs",
    "river_swim",
    "shops",
    "trials",
    "unrelated",
    "wards",
    "wet_chicken",
    "windy",
]
