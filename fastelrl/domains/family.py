"""What all task families have in common."""

from collections.abc import Callable

import numpy as np

from fastelrl import checks
from fastelrl.checks import Floats
from fastelrl.mdp.model import MDP

GAMMA = 0.95


def draw_tasks(
    n_tasks: int, draw: Callable[[], tuple[Floats, Floats]], reward_noise: float = 0.0
) -> list[MDP]:
    """Tasks from `draw() -> (transitions, rewards)`, in turn: a larger n_tasks only appends."""
    tasks = []
    for _ in range(checks.whole_number("n_tasks", n_tasks, minimum=0)):
        transitions, rewards = draw()
        start = np.eye(1, len(transitions))[0]
        tasks.append(MDP(transitions, rewards, GAMMA, initial=start, reward_noise=reward_noise))
    return tasks


def dense_shape(n_states: int, n_actions: int) -> tuple[int, int, int]:
    """(S, A, S), if those are sizes at which a few such arrays fit in memory."""
    n_states = checks.whole_number("n_states", n_states)
    n_actions = checks.whole_number("n_actions", n_actions)
    checks.require_memory(64.0 * n_states**2 * n_actions, f"a dense task of {n_states:,} states")
    return n_states, n_actions, n_states
