"""RiverSwim, a test of exploration."""

import numpy as np

from fastelrl import checks
from fastelrl.domains.family import GAMMA, dense_shape
from fastelrl.mdp.model import MDP


def river_swim(n_states: int = 6, *, gamma: float = GAMMA) -> MDP:
    """A river with a small reward at the near bank, where it starts, and a large one upstream.

    Action 0 always drifts one state down, and pays 0.005 in the first. Action 1 swims up: it gains
    a state with chance 0.35, stays with 0.6, and loses one with 0.05. In the first state it gains
    with 0.6. In the last it pays 1, and loses a state with 0.4.
    """
    n_states = checks.whole_number("n_states", n_states, minimum=2)
    transitions, rewards = np.zeros(dense_shape(n_states, 2)), np.zeros((n_states, 2))
    down, stay, up = (np.eye(n_states, k=step) for step in (-1, 0, 1))
    transitions[:, 0], transitions[:, 1] = down, 0.05 * down + 0.6 * stay + 0.35 * up
    transitions[0, 0, 0], transitions[0, 1, :2], transitions[-1, 1, -2:] = 1, (0.4, 0.6), (0.4, 0.6)
    rewards[0, 0], rewards[-1, 1] = 0.005, 1
    return MDP(transitions, rewards, gamma, initial=stay[0])
