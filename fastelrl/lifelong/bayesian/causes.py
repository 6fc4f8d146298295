"""What a task's rewards depend on."""

from typing import NamedTuple

import numpy as np

from fastelrl._kernels.bayesian.rewards import differences
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.panel import Panel, Places, Visits

SIGNIFICANT = 2.5  # a normal score
FEWEST_REPEATS = 30


class Cause(NamedTuple):
    """Cells that agree in these have one reward in each task, but for offsets that tasks share."""

    state: bool
    action: bool
    outcome: bool

    def keys(self, panel: Panel) -> Places:
        """That of each slot, as `_kernels/bayesian/posterior.pyx` also has them."""
        pair = panel.to_slots(panel.key)
        if not self.outcome:
            return pair
        place = np.arange(len(pair)) if self.state else 1 + panel.outcome
        return place * panel.n_actions + pair % panel.n_actions * self.action


PAIR = Cause(True, True, False)
ARRIVAL = Cause(False, False, True)
ACTION_AND_ARRIVAL = Cause(False, True, True)
WHOLE_STEP = Cause(True, True, True)


def find_cause(panel: Panel, offsets: Floats, least: float, factored: bool) -> tuple[Cause, Visits]:
    """The pair, unless outcomes are seen to matter; then the simplest cause that loses nothing.

    Only factors let a task's rows at one outcome speak of the next, so `WHOLE_STEP` needs them.
    """
    no_offsets, n_rows = np.zeros(len(offsets)), panel.block_rows.sum()
    repeats, scatter = n_rows - len(panel.count), panel.scatter.sum()
    noise = scatter / max(repeats, 1) + least

    between, score = differences(panel, no_offsets, least)
    spread = (scatter + between) / max(n_rows - len(panel.rows), 1)
    if score < SIGNIFICANT and not (repeats >= FEWEST_REPEATS and spread > 4 * noise):
        return PAIR, panel
    for cause in (ARRIVAL, ACTION_AND_ARRIVAL):
        visits = panel.regrouped(cause.keys(panel))
        between, score = differences(visits, no_offsets, least)
        # The second test hears one task with very many rows, which the score is deaf to.
        if score < SIGNIFICANT and between < 2 * noise * (len(panel.count) - len(visits.rows)):
            return cause, visits
    if factored and differences(panel, offsets, least)[1] >= SIGNIFICANT:
        return WHOLE_STEP, panel.regrouped(WHOLE_STEP.keys(panel))
    return PAIR, panel
