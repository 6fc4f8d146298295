"""How often a pair's next row reaches an outcome that no task has."""

from typing import NamedTuple, Self

import numpy as np

from fastelrl._kernels.bayesian.walks import is_wide, lone_outcomes
from fastelrl.lifelong.bayesian.panel import Panel
from fastelrl.mdp.counts import ENDING

# Where new outcomes are near by, plans would use more than this as a way to jump.
MOST_IF_NEAR = 0.15
# In a world any wider, even the least chance of a jump would be worth more than the walk.
MOST_HOPS = 10
_STRENGTHS = np.geomspace(1e-6, 1e6, 25)
_BLOCKS_SAMPLED = 1000


class Novelty(NamedTuple):
    """Pseudo-counts, to be shared evenly by all of a pair's outcomes.

    Attributes:
        anywhere: What accounts for the number of outcomes that pairs have reached.
        far: Only as much of that as can land on any state, not just on one near by.
        wide: Whether some states are so many steps apart that plans must allow for no jumps.
        n_outcomes: Those in the rows, so that states which a learner gains later change nothing.
    """

    anywhere: float
    far: float
    wide: bool
    n_outcomes: int

    @classmethod
    def of(cls, panel: Panel) -> Self:
        n_outcomes = int(np.count_nonzero(np.bincount(panel.outcome - ENDING)))
        strength = _strength(panel, n_outcomes)
        lone, by_chance = lone_outcomes(panel, n_outcomes)
        far = strength * min((lone + 1) / (by_chance + 1), 1) ** 2
        busiest = int(np.bincount(panel.key // panel.n_actions, panel.block_rows).argmax())
        wide = n_outcomes > MOST_HOPS and is_wide(panel, busiest, MOST_HOPS)
        return cls(strength, max(far, min(strength, MOST_IF_NEAR)), wide, n_outcomes)


def _strength(panel: Panel, n_outcomes: int) -> float:
    """That of the even Dirichlet under which as many outcomes are expected as were seen."""
    step = 1 + len(panel.key) // _BLOCKS_SAMPLED
    rows, strengths = panel.block_rows[::step], _STRENGTHS[:, None]
    fresh_draws = strengths * np.log1p((rows - 1) / (strengths + 0.5))
    expected = (1 - n_outcomes) * np.expm1(-fresh_draws / n_outcomes).sum(axis=1)
    seen = panel.n_slots[::step].sum() - len(rows)
    # Half a pseudo-outcome on each side draws a small log's estimate towards 1.
    logs = np.log(expected + _STRENGTHS / 2)
    return float(np.exp(np.interp(np.log(seen + 0.5), logs, np.log(_STRENGTHS))))
