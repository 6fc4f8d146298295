"""Families with a known relation between tasks: a few factors, a few clusters, or none."""

import numpy as np

from fastelrl import checks
from fastelrl.checks import Floats, Seed
from fastelrl.domains.family import dense_shape, draw_tasks
from fastelrl.mdp.model import MDP


def windy(n_tasks: int, *, rng: Seed = None, side: int = 5, reward_noise: float = 0.5) -> list[MDP]:
    """Square grids, each with its own wind and its own mix of three reward patterns.

    The actions move up, right, down and left. With a chance from 0.1 to 0.5 the wind moves the
    agent instead, in a direction drawn from the task's own Dirichlet(0.3) weights.
    """
    rng, side = np.random.default_rng(rng), checks.whole_number("side", side, maximum=2**15)
    shape = dense_shape(side * side, 4)
    row, column = np.divmod(np.arange(shape[0])[:, None], side)
    row, column = np.clip([row - [1, 0, -1, 0], column - [0, -1, 0, 1]], 0, side - 1)
    moves = np.eye(shape[0])[row * side + column]
    patterns = rng.normal(size=(*shape[:2], 3))

    def draw() -> tuple[Floats, Floats]:
        strength, directions = rng.uniform(0.1, 0.5), rng.dirichlet(np.full(4, 0.3))
        transitions = (1 - strength) * moves + strength * (directions @ moves)[:, None]
        return transitions, patterns @ rng.normal(size=3) / np.sqrt(3)

    return draw_tasks(n_tasks, draw, reward_noise)


def clustered(
    n_tasks: int,
    *,
    rng: Seed = None,
    n_states: int = 12,
    n_actions: int = 3,
    n_clusters: int = 4,
    reward_noise: float = 0.5,
) -> list[MDP]:
    """Small perturbations of a few prototypes, which have Dirichlet(0.15) rows and normal rewards.

    A task is one random prototype, with a tenth of its rows' mass and of its rewards' spread added
    from a draw of its own.
    """
    rng, shape = np.random.default_rng(rng), dense_shape(n_states, n_actions)
    n_clusters = checks.whole_number("n_clusters", n_clusters)
    checks.require_memory(8.0 * n_clusters * np.prod(shape), f"{n_clusters:,} prototypes")
    prototypes = [_random_task(rng, shape, 0.15) for _ in range(n_clusters)]

    def draw() -> tuple[Floats, Floats]:
        transitions, rewards = prototypes[rng.integers(n_clusters)]
        own_transitions, own_rewards = _random_task(rng, shape, 0.15)
        return 0.9 * transitions + 0.1 * own_transitions, rewards + 0.1 * own_rewards

    return draw_tasks(n_tasks, draw, reward_noise)


def unrelated(
    n_tasks: int,
    *,
    rng: Seed = None,
    n_states: int = 10,
    n_actions: int = 3,
    reward_noise: float = 0.5,
) -> list[MDP]:
    """Tasks that share nothing but their size: Dirichlet(0.2) rows and standard normal rewards."""
    rng, shape = np.random.default_rng(rng), dense_shape(n_states, n_actions)
    return draw_tasks(n_tasks, lambda: _random_task(rng, shape, 0.2), reward_noise)


def _random_task(
    rng: np.random.Generator, shape: tuple[int, int, int], weight: float
) -> tuple[Floats, Floats]:
    return rng.dirichlet(np.full(shape[2], weight), shape[:2]), rng.normal(size=shape[:2])
