"""The exact value of an agent's greedy policy."""

import numpy as np

from fastelrl.checks import Floats
from fastelrl.composite.product import product_mdp
from fastelrl.composite.task import CompositeTask
from fastelrl.mdp.live import masked
from fastelrl.mdp.worlds import World
from fastelrl.planning import evaluate


class PolicyValue:
    """From action values to the start value of their greedy policy, as `solve_composite` counts."""

    def __init__(self, world: World, task: CompositeTask | None, gamma: float) -> None:
        if task is None:
            self._mdp, self._available = world.table()
        else:
            mdp, rules, self._available = task.tabulate()
            self._mdp = product_mdp(mdp, rules, self._available, gamma)
        self._gamma = gamma

    def __call__(self, q: Floats) -> float:
        policy = masked(q, True, self._available).argmax(axis=2)
        policy = np.resize(policy, self._mdp.n_states)
        return float(self._mdp.initial @ evaluate(self._mdp, policy, gamma=self._gamma))
