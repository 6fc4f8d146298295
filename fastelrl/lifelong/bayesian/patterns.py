"""Shapes that a factor often has across all blocks, and that are therefore quicker to learn.

A factor's loadings are normal about a learned mix of two patterns. The mix may differ by action.
"""

import numpy as np

from fastelrl._kernels.bayesian.walks import logged_returns
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.panel import Panel
from fastelrl.lifelong.bayesian.part import Part

GAMMA, HORIZON = 0.9, 11
# The length of a drift, in the chi-square metric. Like a reward pattern's, it does not follow the
# block's own variety, which is only that of the tasks that go there: often few, and alike.
DRIFT = 0.3
LEAST_SHARE_OF_VARIETY = 0.1


def set_reward_patterns(rewards: Part, level: Floats) -> None:
    """A shift of all rewards, and a change of their scale."""
    share = rewards.visits.block_rows / rewards.visits.block_rows.sum()
    level, variety = level - share @ level, share @ rewards.variety
    rewards.patterns[:, 0] = variety**0.5
    rewards.patterns[:, 1] = level * (variety / (share @ level**2 + 1e-6)) ** 0.5
    np.maximum(rewards.variety, LEAST_SHARE_OF_VARIETY * variety, out=rewards.variety)


def set_transition_patterns(transitions: Part, panel: Panel, slot_rewards: Floats) -> None:
    """A drift towards outcomes of high return, and one towards the usual outcome."""
    returns = logged_returns(panel, slot_rewards, GAMMA, HORIZON)
    transitions.patterns[:, 0] = _drift(panel, returns, 1e-6)
    transitions.patterns[:, 1] = _drift(panel, panel.pooled, 1 / panel.block_rows)


def _drift(panel: Panel, height: Floats, noise: float | Floats) -> Floats:
    """The change in each block's chances that most raises `height`.

    Its length is `DRIFT` where the heights' variance is well above `noise`.
    """
    height = panel.centred(height)
    change = panel.pooled * height
    return change * panel.to_slots(DRIFT / np.sqrt(panel.sum_slots(change * height) + noise))
