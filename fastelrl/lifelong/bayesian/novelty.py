"""How often a pair's next row reaches an outcome that no task has."""

from typing import NamedTuple, Self

import numpy as np

from fastelrl.lifelong.bayesian.panel import Panel
from fastelrl.mdp.counts import ENDING

# Where new outcomes are near by, plans would use more than this as a way to jump.
MOST_IF_NEAR = 0.15
# In a world any wider, even the least chance of a jump would be worth more than the walk.
MOST_HOPS = 10
_STRENGTHS = np.geomspace(1e-6, 1e6, 25)
_BLOCKS_SAMPLED, _SLOTS_SAMPLED = 1000, 50_000


class Novelty(NamedTuple):
    """Pseudo-counts, to be shared evenly by all of a pair's outcomes.

    Attributes:
        anywhere: What accounts for the number of outcomes that pairs have reached.
        far: Only as much of that as can land on any state, not just on one near by.
        wide: Whether some states are so many steps apart that plans must allow for no jumps.
    """

    anywhere: float
    far: float
    wide: bool

    @classmethod
    def of(cls, panel: Panel) -> Self:
        # Those in the data, so that states which a learner gains later change nothing.
        n_outcomes = int(np.count_nonzero(np.bincount(panel.outcome - ENDING)))
        strength = _strength(panel, n_outcomes)
        far = strength * _far_share(panel, n_outcomes) ** 2
        wide = n_outcomes > MOST_HOPS and _is_wide(panel)
        return cls(strength, max(far, min(strength, MOST_IF_NEAR)), wide)


def _is_wide(panel: Panel) -> bool:
    """Whether some state is over `MOST_HOPS` steps from the busiest one, there or back."""
    states, onward = panel.pair // panel.n_actions, panel.outcome != ENDING
    busiest = np.bincount(states, panel.block_rows).argmax()
    ends = states.repeat(panel.n_slots)[onward], panel.outcome[onward]
    for tails, heads in (ends, ends[::-1]):
        reached, n_reached = np.arange(panel.n_states) == busiest, 1
        for _ in range(MOST_HOPS + 1):
            reached[heads[reached[tails]]] = True
            if n_reached == (n_reached := int(np.count_nonzero(reached))):
                break
        else:
            return True
    return False


def _strength(panel: Panel, n_outcomes: int) -> float:
    """That of the even Dirichlet under which as many outcomes are expected as were seen."""
    step = 1 + len(panel.pair) // _BLOCKS_SAMPLED
    rows, strengths = panel.block_rows[::step], _STRENGTHS[:, None]
    fresh_draws = strengths * np.log1p((rows - 1) / (strengths + 0.5))
    expected = (1 - n_outcomes) * np.expm1(-fresh_draws / n_outcomes).sum(axis=1)
    seen = panel.n_slots[::step].sum() - len(rows)
    # Half a pseudo-outcome on each side draws a small log's estimate towards 1.
    logs = np.log(expected + _STRENGTHS / 2)
    return float(np.exp(np.interp(np.log(seen + 0.5), logs, np.log(_STRENGTHS))))


def _far_share(panel: Panel, n_outcomes: int) -> float:
    """1 if other actions in the same state reach an outcome seen once only by chance, down to 0."""
    block = np.arange(len(panel.pair)).repeat(panel.n_slots)[:_SLOTS_SAMPLED]
    state, n_slots = panel.pair[block] // panel.n_actions, panel.n_slots[block]
    keys = state * (panel.n_states + 1) + panel.outcome[: len(block)] - ENDING
    distinct, which, n_reaching = np.unique(keys, return_inverse=True, return_counts=True)
    shared = n_reaching[which] > 1
    others = np.bincount(distinct // (panel.n_states + 1))[state] - n_slots + shared
    by_chance = others / (n_outcomes - n_slots + 1)
    rare = (panel.slot_rows[: len(block)] == 1) & (n_slots > 1)
    return min(float((rare @ (1.0 - shared) + 1) / (rare @ (1 - by_chance) + 1)), 1.0)
