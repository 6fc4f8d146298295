"""What the tasks share, fitted to all their counts at once."""

from dataclasses import dataclass

import numpy as np

from fastelrl import checks
from fastelrl._kernels.panel import gather
from fastelrl._kernels.posterior import Reader
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.factors import find_factors
from fastelrl.lifelong.bayesian.novelty import Novelty
from fastelrl.lifelong.bayesian.offsets import Offsets
from fastelrl.lifelong.bayesian.panel import Panel, Places
from fastelrl.lifelong.bayesian.part import Loadings, padded
from fastelrl.lifelong.bayesian.patterns import reward_patterns, transition_patterns
from fastelrl.lifelong.bayesian.rewards import reward_part
from fastelrl.lifelong.bayesian.scaling import UsualRewards
from fastelrl.lifelong.bayesian.transitions import transition_part
from fastelrl.mdp.counts import Cells


@dataclass(frozen=True, eq=False)
class Basis:
    """Block b is `pair[b]`; `transition_loadings` has a row for each slot, as does `outcome`."""

    reader: Reader
    offsets: Offsets
    usual: UsualRewards
    novelty: Novelty
    pair: Places
    outcome: Places
    transition_loadings: Loadings
    reward_columns: Floats


def fit_basis(tasks: list[Cells], n_states: int, n_actions: int, max_rank: int) -> Basis:
    """The basis of tasks that each have some rows."""
    usual = UsualRewards.of(tasks)
    scaled = [usual.admit(cells) for cells in tasks]
    tasks = [task.cells for task in scaled]
    panel = Panel(n_states, n_actions, *gather(tasks, n_states * n_actions, n_states))
    rank = min(max_rank, (len(tasks) - 1) // 2)
    n_rows = 2 * (1 + rank) * (len(panel.pair) + len(tasks)) + len(panel.outcome)
    checks.require_memory(8.0 * n_rows * padded(rank), f"a basis with max_rank={max_rank}")

    transitions = transition_part(panel)
    rewards, table = reward_part(panel, len(tasks))
    if rank:
        transitions.patterns[:] = transition_patterns(
            panel, table.pooled_level, table.offset, transitions.variety
        )
        rewards.patterns[:] = reward_patterns(panel, table.pooled_level)
    moments, priors = find_factors([transitions, rewards], len(tasks), rank)
    moves, pays = transitions.solve(moments, priors[0]), rewards.solve(moments, priors[1])
    pays.levels[:] += table.pooled_level

    offsets = Offsets(
        table.offset,
        np.sqrt(table.offset_doubt),
        panel.pooled,
        panel.slot_start[:-1],
        panel.n_slots,
    )
    unscaled = all(task.scale == 1 for task in scaled)
    reader = Reader(panel, transitions.side(moves), rewards.side(pays), table, unscaled)
    in_units = table.unit * pays.columns()
    in_units[:, 0] += table.origin
    return Basis(
        reader, offsets, usual, Novelty.of(panel), panel.pair, panel.outcome, moves, in_units
    )
