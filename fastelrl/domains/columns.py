"""Building tasks whose states have columns.

A task is written on an open grid, `np.indices(sizes, sparse=True)`. Its first axes are the state's
columns, the next is the action, and the rest are the random events of one step.
"""

from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from fastelrl.checks import Floats
from fastelrl.domains.family import GAMMA
from fastelrl.mdp.model import MDP

Arguments = ParamSpec("Arguments")
Result_co = TypeVar("Result_co", covariant=True)


class Shaped(Protocol[Arguments, Result_co]):
    """A function that makes tasks, and the sizes of their states' columns."""

    state_shape: tuple[int, ...]

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result_co: ...


def with_columns(
    *shape: int,
) -> Callable[[Callable[Arguments, Result_co]], Shaped[Arguments, Result_co]]:
    """Gives a function the attribute `state_shape`."""

    def mark(function: Callable[Arguments, Result_co]) -> Shaped[Arguments, Result_co]:
        shaped = cast("Shaped[Arguments, Result_co]", function)
        shaped.state_shape = shape
        return shaped

    return mark


def bernoulli(event: np.ndarray, chance: Any) -> Floats:
    """The chance of `event`, which is 0 or 1."""
    return np.where(event, chance, 1 - chance)


def drift(event: np.ndarray, down: Any, up: Any) -> Floats:
    """The chance of a step of `event - 1`, where `event` is 0, 1 or 2."""
    return np.choose(event, [down, 1 - down - up, up])


def poisson(count: np.ndarray, mean: Any) -> Floats:
    """The chance of `count`, whose largest value stands for that many or more."""
    from scipy.special import gammainc, gammaln

    exactly = np.exp(count * np.log(mean) - mean - gammaln(count + 1))
    return np.where(count < count.max(), exactly, gammainc(count.max(), mean))


def build_task(
    shape: tuple[int, ...],
    chance: ArrayLike,
    next_levels: Sequence[ArrayLike],
    reward: ArrayLike,
    *,
    start: tuple[int | slice, ...] | None = None,
    terminal: np.ndarray | None = None,
    reward_noise: float = 0.0,
) -> MDP:
    """The task with these outcomes on the grid. Levels are clipped to their columns.

    Events that lead to the same next state get their mean reward. `start` is a level or a slice
    of levels for each column, all 0 by default, and `terminal` is a mask on the grid.
    """
    from scipy.sparse import csr_array

    chance, reward, *levels = np.broadcast_arrays(chance, reward, *next_levels)
    n_states = int(np.prod(shape))
    n_pairs = n_states * chance.shape[len(shape)]
    possible = chance > 0
    pair = np.flatnonzero(possible) // (chance.size // n_pairs)
    successor = np.ravel_multi_index([level[possible] for level in levels], shape, mode="clip")
    entries, entry = np.unique(pair * n_states + successor, return_inverse=True)
    chances = np.bincount(entry, chance[possible])
    rewards = np.bincount(entry, chance[possible] * reward[possible]) / chances
    places = np.divmod(entries, n_states)
    initial = np.zeros(shape)
    initial[start or (0,) * len(shape)] = 1
    if terminal is not None:
        terminal = np.broadcast_to(terminal.reshape(terminal.shape[: len(shape)]), shape).ravel()
    return MDP(
        csr_array((chances, places), (n_pairs, n_states)),
        csr_array((rewards, places), (n_pairs, n_states)),
        GAMMA,
        initial=initial.ravel() / initial.sum(),
        terminal=terminal,
        reward_noise=reward_noise,
    )
