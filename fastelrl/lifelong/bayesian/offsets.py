"""The rewards by outcome that all tasks share."""

from typing import NamedTuple, Self

import numpy as np

from fastelrl._kernels.bayesian.rewards import foresight, slot_gaps
from fastelrl._kernels.bayesian.variances import median, shrink_variances
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.panel import Panel, Places, lengths


class Offsets(NamedTuple):
    """Each slot's mean reward less its block's, shrunk as far as the data ask, and its error."""

    mean: Floats
    error: Floats
    pooled: Floats
    slot_start: Places

    @classmethod
    def none(cls, panel: Panel) -> Self:
        zeros = np.zeros(len(panel.pooled))
        return cls(zeros, zeros, panel.pooled, panel.slot_start)

    @classmethod
    def of(cls, panel: Panel, least: float) -> Self:
        gap, block_mean, inside, contrast, mean_square = slot_gaps(panel)
        dof, n_contrasts = panel.block_rows - panel.n_slots, panel.n_slots - 1.0
        noise = shrink_variances(inside / np.maximum(dof, 1), None, dof, least=least, default=1)
        error = noise * n_contrasts / contrast
        prior_rows = noise / shrink_variances(
            mean_square, error, n_contrasts, least=least, default=0, sceptical=True
        )

        # An outcome may merely mark the tasks that are paid more. Then other tasks' offsets fail to
        # predict the differences between outcomes within a task.
        product, square = foresight(panel, gap, block_mean, prior_rows)
        benefit = median(noise) + 1e-6  # of the doubt, worth one row
        trust = min(max(3 * (product + benefit) / (square + benefit) - 1, 0), 1)

        all_rows = panel.slot_rows + panel.to_slots(prior_rows)
        weight = panel.slot_rows / all_rows
        gap -= panel.to_slots(panel.sum_slots(weight * gap) / panel.sum_slots(weight))
        error = trust * np.sqrt(panel.to_slots(noise) / all_rows)
        return cls(trust * panel.centred(weight * gap), error, panel.pooled, panel.slot_start)

    def draw(self, rng: np.random.Generator) -> Floats:
        if not self.error.any():
            return self.mean
        error = self.error * rng.standard_normal(len(self.error))
        # The pooled rows fix the mean of a block's rewards, whatever its offsets are.
        drift = np.add.reduceat(self.pooled * error, self.slot_start[:-1])
        return self.mean + error - drift.repeat(lengths(self.slot_start))
