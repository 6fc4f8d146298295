"""Reading a `ModelBasedEQLearner` of format version 1 or 2, which kept its own counts."""

import numpy as np

from fastelrl import checks
from fastelrl._kernels.cells import CELL, merge
from fastelrl.lifelong.count_store import NO_CELLS
from fastelrl.mdp.counts import ENDING, Cells, Counts, check_cells
from fastelrl.storage import State


def read_memory(state: State) -> tuple[Counts, State]:
    """The agent's steps, and the state of its explorer, with no plan."""
    n_states, n_actions, _ = state["size"]
    memory, stakes = state["memory"], state["stakes"]
    steps, ends = np.divmod(checks.numeric_array("keys", memory["keys"]).astype(np.int64), 2)
    cells = np.zeros(len(steps), CELL)
    cells["pair"], cells["outcome"] = np.divmod(steps, n_states)
    cells["count"] = checks.float_array("counts", memory["counts"], steps.shape)
    cells["mean"] = memory["reward_sums"] / cells["count"].clip(1)
    onward, endings = (
        check_cells(cells[(cells["count"] > 0) & (ends == flag)], n_states, n_actions)
        for flag in (0, 1)
    )
    keys, events = np.unique(steps, return_index=True)
    explorer = {
        "available": stakes["available"],
        "payoffs": {"last": stakes["best"], "world_rewards": stakes["world_rewards"]},
        "endings": endings,
        "n_steps": int(cells["count"].sum()),
        "verdicts": memory | {"keys": keys, "events": events},
        "plan": None,
    }
    return Counts(merge(onward, _as_endings(endings)), n_states, n_actions), explorer


def _as_endings(arrivals: Cells) -> Cells:
    """One cell for each pair, whatever the next state."""
    pooled = NO_CELLS
    for next_state in np.unique(arrivals["outcome"]):
        cells = arrivals[arrivals["outcome"] == next_state]
        cells["outcome"] = ENDING
        pooled = merge(pooled, cells)
    return pooled
