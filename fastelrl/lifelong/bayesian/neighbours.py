"""Lets a pair learn from the same action in the states next to its own.

In a queue, a stock or a corridor, an action moves the state by much the same steps wherever it is
taken. Where the order of the states means nothing, the evidence says so and nothing is borrowed.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastelrl._kernels.bayesian.neighbours import Neighbours
from fastelrl._kernels.bayesian.variances import posterior_means
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.novelty import Novelty
from fastelrl.lifelong.bayesian.panel import Panel, Places, lengths
from fastelrl.lifelong.bayesian.part import Fitted
from fastelrl.lifelong.bayesian.transitions import chi_square_metric

# The rows that the neighbours' true chances are worth, as a prior for the pair's.
STRENGTHS = np.array([0.0, 1, 4, 16, 64, 256, 1024])
LEAST_SHARE = 0.02


class Reach(NamedTuple):
    """The outcomes that a basis gives a chance: the panel's slots, and those that it borrowed.

    Attributes:
        origin: Each slot's own in the panel, or -1.
        pooled: Its share of the block's rows, borrowed ones included.
        panel_rows: The rows of the panel's slots.
    """

    pair: Places
    slot_start: Places
    outcome: Places
    origin: Places
    pooled: Floats
    panel_rows: Floats

    @property
    def pair_of_slot(self) -> Places:
        return self.pair.repeat(lengths(self.slot_start))


def borrow(panel: Panel, moves: Fitted, novelty: Novelty, order: Places) -> tuple[Reach, Fitted]:
    """Moves each pair's level and loadings towards its neighbours', as far as their rows agree.

    It uses up `moves`.
    """
    neighbours = Neighbours(panel, _line(panel, order))
    lent, by_chance, evidence = neighbours.evidence(STRENGTHS, novelty.anywhere, novelty.n_outcomes)
    weight = lent * moves.level_variance
    weight /= 1 + weight  # the neighbours', if they are just like the pair
    rows = weight / moves.level_variance + 1e-9
    strength = posterior_means(evidence, lent.nonzero()[0], len(lent), STRENGTHS, rows, True)
    # Sure moves that differ, as at a wall, are no sign that either might be the other.
    shares = by_chance * weight * strength / (strength + rows)
    shares[shares < LEAST_SHARE] = 0
    if not shares.any():
        slots = panel.slot_start, panel.outcome, np.arange(len(panel.outcome)), panel.pooled
        return Reach(panel.key, *slots, panel.slot_rows), moves
    start, outcome, origin, pooled, levels, loadings = neighbours.blend(
        shares, moves.levels, moves.loadings, _known_steps(panel)
    )
    reach = Reach(panel.key, start, outcome, origin, pooled, panel.slot_rows)
    metric = chi_square_metric(pooled, panel.block_rows, lengths(start))
    # Borrowing would remove its share of the doubt, but draws take neighbours' errors as unrelated.
    doubt_left = 1 - shares / 2
    moves.level_variance *= doubt_left
    moves.covariance.reshape(len(shares), -1)[:] *= doubt_left[:, None]
    return reach, replace(moves, levels=levels, loadings=loadings, metric=metric)


def _known_steps(panel: Panel) -> NDArray[np.int64]:
    """The steps that some action has made or undone. Others may cross a wall or a grid's edge."""
    state, outcome = panel.to_slots(panel.key // panel.n_actions), panel.outcome
    return np.sort(np.append((state << 32) + outcome, (outcome << 32) + state))


def _line(panel: Panel, order: Places) -> Places:
    """The states in order, from the first to the last in the rows.

    Codes above all in the rows are left out, so that states gained later change no basis.
    """
    seen = np.zeros(panel.n_states + 1, bool)  # the ending is the last
    seen[panel.outcome] = seen[panel.key // panel.n_actions] = True
    order = order[order <= seen[:-1].nonzero()[0][-1]]
    (places,) = seen[order].nonzero()
    return order[places[0] : places[-1] + 1]
