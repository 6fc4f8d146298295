"""Families whose tasks follow from a few traits, so that they can have features, and can drift."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias, cast

import numpy as np

from fastelrl import checks
from fastelrl.checks import Floats, Seed
from fastelrl.mdp.model import MDP

# Makes the task that has these traits, each from 0 to 1.
Builder: TypeAlias = Callable[[Floats], MDP]


class Family(Protocol):
    state_shape: tuple[int, ...]
    n_traits: int
    builder: Callable[[], Builder]

    def __call__(self, n_tasks: int, *, rng: Seed = None) -> list[MDP]: ...


def family_of(shape: tuple[int, ...], n_traits: int) -> Callable[[Callable[[], Builder]], Family]:
    """Turns a function that returns a `Builder` into a family with uniformly drawn traits."""

    def wrap(builder: Callable[[], Builder]) -> Family:
        def draw(n_tasks: int, *, rng: Seed = None) -> list[MDP]:
            return list(map(builder(), _draw_traits(n_tasks, n_traits, rng)))

        for name in ("__module__", "__name__", "__qualname__", "__doc__"):
            setattr(draw, name, getattr(builder, name))
        vars(draw).update(state_shape=shape, n_traits=n_traits, builder=builder)
        return cast("Family", draw)

    return wrap


def described(
    family: Family,
    n_tasks: int,
    *,
    noise: float = 0.2,
    n_useless: int = 0,
    missing: float = 0.0,
    rng: Seed = None,
) -> tuple[list[MDP], dict[int, dict[str, float | str | None]]]:
    """The tasks of a family with columns, and their features for `set_features`, by task number.

    Each trait gives a feature `telling_N`. They are in turn skewed, far from 0 and falling, and
    plain. Each `useless_N` is in turn a skewed number and a label.

    Args:
        noise: Of a feature, as a share of its trait's standard deviation.
        missing: The share of values that are None.
    """
    noise = checks.real_number("noise", noise, 0, 10)
    missing = checks.real_number("missing", missing, 0, 1)
    n_useless = checks.whole_number("n_useless", n_useless, minimum=0, maximum=100)
    rng = np.random.default_rng(rng)
    traits = _draw_traits(n_tasks, _n_traits(family), rng)
    readings = traits + rng.normal(0, noise / np.sqrt(12), traits.shape)
    columns: dict[str, Any] = {
        f"telling_{n}": (310 * np.exp(2 * x), 5e4 - 3e3 * x, x)[n % 3]
        for n, x in enumerate(readings.T)
    }
    for n in range(n_useless):
        labels = rng.choice(["north", "east", "south", "west"], n_tasks)
        columns[f"useless_{n}"] = labels if n % 2 else rng.lognormal(3, 1, n_tasks)
    features = {
        task: {k: None if rng.random() < missing else v[task].item() for k, v in columns.items()}
        for task in range(n_tasks)
    }
    return list(map(family.builder(), traits)), features


def drifting(
    family: Family, n_stages: int, *, distance: float = 1.0, rng: Seed = None
) -> list[MDP]:
    """The stages of one task of a family with columns, which turns evenly into another.

    Args:
        n_stages: 2 is a sudden change.
        distance: The share of the way to the other task that the last stage has gone.
    """
    n_stages = checks.whole_number("n_stages", n_stages, minimum=2)
    distance = checks.real_number("distance", distance, 0, 1)
    first, other = _draw_traits(2, _n_traits(family), rng)
    last = first + distance * (other - first)
    return list(map(family.builder(), np.linspace(first, last, n_stages)))


def _n_traits(family: Family) -> int:
    try:
        return family.n_traits
    except AttributeError:
        raise TypeError("family must be one with columns, such as fe.domains.bakery") from None


def _draw_traits(n_tasks: int, n_traits: int, rng: Seed) -> Floats:
    """A row for each task. With one seed, the first tasks are alike."""
    n_tasks = checks.whole_number("n_tasks", n_tasks, minimum=0)
    return np.random.default_rng(rng).random((n_tasks, n_traits))
