"""Shapes that a factor often has across all pairs, and that are therefore quicker to learn.

A factor's loadings are normal about a learned mix of two patterns. The mix may differ by action.
No pattern depends on how states are numbered.
"""

import numpy as np

from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.panel import Panel
from fastelrl.mdp.counts import sum_by

HORIZON = 10
# The length of a drift, in the chi-square metric. It is the same at every pair, since a pair's own
# variety is only that of the tasks which go there, and those are often alike.
DRIFT = 0.3


def reward_patterns(panel: Panel, level: Floats) -> Floats:
    """(blocks, 2): a shift of all rewards, and a change of their scale."""
    share = panel.block_rows / panel.block_rows.sum()
    level = level - share @ level
    return np.column_stack([np.ones(len(level)), level / np.sqrt(share @ level**2 + 1e-6)])


def transition_patterns(panel: Panel, level: Floats, offset: Floats, variety: Floats) -> Floats:
    """(slots, 2): a drift towards outcomes of high return, and one towards the usual outcome."""
    state, n_states = panel.pair // panel.n_actions, panel.n_states
    share = 1 / np.maximum(sum_by(state, panel.block_rows, n_states + 1), 1)
    reward = sum_by(state, panel.block_rows * level, n_states + 1) * share
    origin = state.repeat(panel.n_slots)
    step = 0.9 * panel.slot_rows * share[origin]
    value = reward  # of the logged behaviour; the last entry is the ending's
    for _ in range(HORIZON):
        value = reward + sum_by(origin, step * value[panel.outcome], n_states + 1)
    tilts = [_tilt(panel, offset + 0.9 * value[panel.outcome]), _tilt(panel, panel.pooled)]
    return np.column_stack(tilts) * (DRIFT / np.sqrt(variety)).repeat(panel.n_slots)[:, None]


def _tilt(panel: Panel, height: Floats) -> Floats:
    """The change in each block's chances, of chi-square length 1, that most raises `height`."""
    height = height - panel.sum_slots(panel.pooled * height).repeat(panel.n_slots)
    change = panel.pooled * height
    return change / np.sqrt(panel.sum_slots(change * height) + 1e-6).repeat(panel.n_slots)
