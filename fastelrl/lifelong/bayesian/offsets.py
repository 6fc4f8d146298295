"""The rewards by outcome that all tasks share."""

from typing import NamedTuple

import numpy as np

from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.panel import Places


class Offsets(NamedTuple):
    """Each slot's reward offset, its deviation, and the slot's share of its block's rows."""

    mean: Floats
    error: Floats
    pooled: Floats
    first_slot: Places  # of each block
    n_slots: Places

    def draw(self, rng: np.random.Generator) -> Floats:
        if not self.error.any():
            return self.mean
        error = self.error * rng.standard_normal(len(self.error))
        # The pooled rows fix the mean of a block's rewards, whatever its offsets are.
        drift = np.add.reduceat(self.pooled * error, self.first_slot)
        return self.mean + error - drift.repeat(self.n_slots)
