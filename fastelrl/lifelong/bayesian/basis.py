"""What the tasks share, fitted to all their counts at once."""

from dataclasses import dataclass

import numpy as np

from fastelrl import checks
from fastelrl._kernels.panel import gather
from fastelrl._kernels.posterior import Reader
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.factors import find_factors
from fastelrl.lifelong.bayesian.panel import Panel, Places
from fastelrl.lifelong.bayesian.patterns import reward_patterns, transition_patterns
from fastelrl.lifelong.bayesian.rewards import RewardTable, reward_part
from fastelrl.lifelong.bayesian.transitions import novelty, transition_part
from fastelrl.mdp.counts import Cells


@dataclass(frozen=True, eq=False)
class Basis:
    """`transition_loadings` has a row for each slot, and `reward_loadings` one for each block."""

    reader: Reader
    table: RewardTable
    pooled: Floats
    novelty: float
    pair: Places
    n_slots: Places
    outcome: Places
    transition_loadings: Floats
    reward_loadings: Floats

    def draw_offsets(self, rng: np.random.Generator) -> Floats:
        """Reward offsets from their posterior. Over the pooled rows, a block's still sum to 0."""
        if not self.table.offset_doubt.any():
            return self.table.offset
        error = np.sqrt(self.table.offset_doubt) * rng.standard_normal(len(self.pooled))
        drift = np.add.reduceat(self.pooled * error, self.n_slots.cumsum() - self.n_slots)
        return self.table.offset + error - drift.repeat(self.n_slots)


def fit_basis(tasks: list[Cells], n_states: int, n_actions: int, max_rank: int) -> Basis:
    """The basis of tasks that each have some rows."""
    panel = Panel(n_states, n_actions, *gather(tasks, n_states * n_actions, n_states))
    size = 1 + min(max_rank, (len(tasks) - 1) // 2)
    n_numbers = size * (2 * size * (len(panel.pair) + len(tasks)) + len(panel.outcome))
    checks.require_memory(8.0 * n_numbers, f"a basis with max_rank={max_rank}")
    transitions = transition_part(panel)
    rewards, table = reward_part(panel, len(tasks))
    if size > 1:
        transitions.patterns[:] = transition_patterns(panel, table.pooled_level)
        rewards.patterns[:] = reward_patterns(panel, table.pooled_level)
    moments, priors = find_factors([transitions, rewards], len(tasks), size - 1)
    moves = transitions.solver.solve(moments, priors[0])
    pays = rewards.solver.solve(moments, priors[1])
    pays[0][:, 0] += table.pooled_level
    return Basis(
        Reader(panel, transitions.side(*moves), rewards.side(*pays), table),
        table,
        panel.pooled,
        novelty(panel),
        panel.pair,
        panel.n_slots,
        panel.outcome,
        moves[0],
        table.unit * pays[0] + table.origin * np.eye(1, moments.shape[1]),
    )
