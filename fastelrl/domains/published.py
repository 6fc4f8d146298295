"""The two families of the MB-ELRL paper."""

import numpy as np

from fastelrl.checks import Floats, Seed
from fastelrl.domains.family import dense_shape, draw_tasks
from fastelrl.mdp.model import MDP


def chain(n_tasks: int, *, rng: Seed = None, n_states: int = 5) -> list[MDP]:
    """Chains (Dearden et al., 1998) that differ in how often they slip.

    Action 0 moves right, and pays 10 for staying in the last state. Action 1 returns to the first
    state and pays 2. With a chance drawn for each task from 0.1 to 0.2, the other action happens.
    """
    rng, shape = np.random.default_rng(rng), dense_shape(n_states, 2)
    states = np.arange(shape[0])
    intended, rewards = np.zeros(shape), np.zeros(shape)
    intended[states, 0, np.minimum(states + 1, states[-1])] = intended[:, 1, 0] = 1
    rewards[:, :, 0], rewards[-1, :, -1] = 2, 10

    def draw() -> tuple[Floats, Floats]:
        slip = rng.uniform(0.1, 0.2)
        return (1 - slip) * intended + slip * intended[:, ::-1], rewards

    return draw_tasks(n_tasks, draw)


def random_mdp(
    n_tasks: int,
    *,
    rng: Seed = None,
    shared_rewards: bool = False,
    n_states: int = 5,
    reward_noise: float | None = None,
) -> list[MDP]:
    """Rings in which action 0 tends to stay and action 1 to move on.

    Each row is Dirichlet, with weight 10 on that state and 1 on the others. Rewards are standard
    normal: each task's own, or with `shared_rewards` one table for all. By default shared rewards
    are seen through noise of deviation 1, and a task's own without noise.
    """
    rng, shape = np.random.default_rng(rng), dense_shape(n_states, 2)
    stay = np.eye(shape[0])
    weights = 1 + 9 * np.stack([stay, np.roll(stay, 1, axis=1)], axis=1)
    shared = rng.normal(size=shape[:2])

    def draw() -> tuple[Floats, Floats]:
        rows, own = rng.standard_gamma(weights), rng.normal(size=shape[:2])
        return rows / rows.sum(axis=2, keepdims=True), shared if shared_rewards else own

    noise = float(shared_rewards) if reward_noise is None else reward_noise
    return draw_tasks(n_tasks, draw, noise)
