"""Reads the transition table of a Gymnasium environment."""

from typing import Any

import numpy as np

from fastelrl import checks
from fastelrl.mdp.outcomes import Outcomes


def read_table(env: Any) -> tuple[Outcomes, int, Any]:
    """The outcomes, the number of actions, and the start distribution or None."""
    table = getattr(env.unwrapped, "P", None)
    if table is None:
        raise ValueError("env has no transition table `P`")
    states, actions = env.observation_space, env.action_space
    first_state, first_action = int(states.start), int(actions.start)
    lists = [
        table[first_state + state][first_action + action]
        for state in range(int(states.n))
        for action in range(int(actions.n))
    ]
    chance, successor, reward, ends = zip(*(row for rows in lists for row in rows), strict=True)
    outcomes = Outcomes(
        np.cumsum([0, *map(len, lists)], dtype=np.int32),
        checks.float_array("the table's probability", chance),
        checks.index_array("the table's state", np.subtract(successor, first_state), int(states.n)),
        checks.float_array("the table's reward", reward),
        np.array(ends, bool),
    )
    return outcomes, int(actions.n), getattr(env.unwrapped, "initial_state_distrib", None)
