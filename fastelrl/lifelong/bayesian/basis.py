"""What the tasks share, fitted to all their counts at once."""

from dataclasses import dataclass

import numpy as np

from fastelrl import checks
from fastelrl._kernels.bayesian.posterior import Reader
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.causes import WHOLE_STEP
from fastelrl.lifelong.bayesian.factors import Factors
from fastelrl.lifelong.bayesian.neighbours import Reach, borrow
from fastelrl.lifelong.bayesian.novelty import Novelty
from fastelrl.lifelong.bayesian.panel import Panel, Places
from fastelrl.lifelong.bayesian.part import Fitted
from fastelrl.lifelong.bayesian.patterns import set_reward_patterns, set_transition_patterns
from fastelrl.lifelong.bayesian.rewards import RewardTable, reward_part
from fastelrl.lifelong.bayesian.scaling import UsualRewards
from fastelrl.lifelong.bayesian.transitions import transition_part
from fastelrl.mdp.counts import Cells


@dataclass(eq=False)
class Basis:
    """`moves` has a row for each slot of `reach`, and `pays` one for each block of `table`."""

    rank: int
    reach: Reach
    moves: Fitted
    table: RewardTable
    pays: Fitted
    usual: UsualRewards
    novelty: Novelty

    def __post_init__(self) -> None:
        self.reader = Reader(self.reach, self.moves, self.pays, self.table, self.usual.fits_all)

    def transition_columns(self) -> Floats:
        """(slots, 1 + rank)"""
        return self.moves.columns(self.rank)

    def reward_columns(self) -> Floats:
        """(pairs with rows, 1 + rank), at the pooled frequencies of their outcomes."""
        units, offsets = self.table.units, self.table.offsets
        of_slots = offsets.pooled[:, None] * self.pays.columns(self.rank)[self.table.block]
        columns = units.unit * np.add.reduceat(of_slots, offsets.slot_start[:-1])
        columns[:, 0] += units.zero
        return columns


def fit_basis(
    tasks: list[Cells], n_states: int, n_actions: int, max_rank: int, order: Places
) -> Basis:
    """The basis of tasks that each have some rows. `order` lists the states in their own order."""
    usual = UsualRewards(tasks)
    panel = Panel.of(usual.admitted, n_states, n_actions)
    rank = min(max_rank, (len(tasks) - 1) // 2)
    transitions, (rewards, table) = transition_part(panel), reward_part(panel, rank > 0)
    n_areas = len(panel.key) + len(table.key) + 2 * len(tasks)
    n_rows = (rank + 4) * n_areas + 3 * len(panel.outcome)
    checks.require_memory(8.0 * n_rows * rank, f"a basis with max_rank={max_rank}")

    factors = Factors([transitions, rewards], rank)
    if rank:
        set_reward_patterns(rewards, table.pooled_level)
        slot_rewards = table.pooled_level[table.block] + table.offsets.mean
        set_transition_patterns(transitions, panel, slot_rewards)
        factors.search()
    if table.cause == WHOLE_STEP and not factors.rank:
        return fit_basis(tasks, n_states, n_actions, 0, order)
    moves = transitions.solve(factors.moments, factors.priors[0])
    pays = rewards.solve(factors.moments, factors.priors[1])
    pays.levels += table.pooled_level
    novelty = Novelty.of(panel)
    return Basis(factors.rank, *borrow(panel, moves, novelty, order), table, pays, usual, novelty)
