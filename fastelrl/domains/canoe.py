"""Wet Chicken, a benchmark of safe policy improvement."""

import numpy as np

from fastelrl.checks import Floats
from fastelrl.domains.columns import build_task, with_columns
from fastelrl.mdp.model import MDP


@with_columns(5, 5)
def wet_chicken() -> tuple[MDP, Floats]:
    """The task and its logging policy: Hans and Udluft, as Scholl et al. (2022) use it.

    A canoe at (x, y) on a 5x5 river earns x, and starts again if it goes over the fall at x = 5.
    The actions drift, hold, paddle back, and steer to either side. The logging policy steers to the
    middle, with a tenth of its actions random; it is worth 29.75, and the optimum 43.08.
    """
    shape = wet_chicken.state_shape
    x, y, action, landing = np.indices((*shape, 5, 6), sparse=True)
    centre = x + np.array([0, -1, -2, 0, 0])[action] + 0.6 * y
    turbulence = 3.5 - 0.6 * y  # uniform, this far to either side; the result is rounded
    below = np.clip((landing + 0.5 - centre + turbulence) / (2 * turbulence), 0, 1)
    afloat = landing < 5
    chance = np.diff(np.where(afloat, below, 1), prepend=0)
    levels = afloat * landing, afloat * (y + np.array([0, 0, 0, -1, 1])[action])
    rule = np.select([x > 2, y < 2, y > 2], [2, 4, 3], x).ravel()
    return build_task(shape, chance, levels, levels[0]), 0.9 * np.eye(5)[rule] + 0.02
