"""Every task's plan as one labelled table."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from fastelrl.checks import Flags
from fastelrl.lifelong.intake import Coding
from fastelrl.lifelong.labels import Labels
from fastelrl.lifelong.ledger import Ledger
from fastelrl.mdp.counts import ENDING, sum_by
from fastelrl.planning import Solution

if TYPE_CHECKING:
    import pandas as pd


def policy_table(plans: Iterable[Solution], ledger: Ledger, coding: Coding) -> "pd.DataFrame":
    """One row for each task and state, from the plan of each of the ledger's tasks."""
    import pandas as pd

    n_tasks, n_states = len(ledger.cells), coding.n_states
    actions, visits = np.empty((2, n_tasks, n_states), np.int64)
    values = np.empty((n_tasks, n_states))
    for row, (plan, cells) in enumerate(zip(plans, ledger.cells.values(), strict=True)):
        actions[row], values[row] = plan.policy, plan.values
        visits[row] = sum_by(cells["pair"] // coding.n_actions, cells["count"], n_states)
    if coding.states is not None:
        n_states = len(coding.states)
        values[:, _only_ended_in(ledger)] = 0

    def named(labels: Labels | None, size: int) -> "pd.Index":
        names = () if labels is None else labels.names
        return pd.Index([*names, *range(len(names), size)], tupleize_cols=False)

    return pd.DataFrame(
        {
            "task": pd.Index(list(ledger.cells), tupleize_cols=False).repeat(n_states),
            "state": named(coding.states, n_states)[np.tile(np.arange(n_states), n_tasks)],
            "action": named(coding.actions, coding.n_actions)[actions[:, :n_states].ravel()],
            "value": values[:, :n_states].ravel(),
            "visits": visits[:, :n_states].ravel(),
        }
    )


def _only_ended_in(ledger: Ledger) -> Flags:
    """Labels such as "won", which no row left or carried on to, are terminal states."""
    cells, terminal = ledger.pooled(), np.full(ledger.n_states, ledger.episodic)
    terminal[cells["pair"] // ledger.n_actions] = False
    terminal[cells["outcome"][cells["outcome"] != ENDING]] = False
    return terminal
