"""Rates that change as an agent learns."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from fastelrl import checks
from fastelrl._kernels.stepping.layouts import PER_EPISODE, PER_STEP, PER_VISIT
from fastelrl.checks import Floats

_COUNTS = {"episode": PER_EPISODE, "step": PER_STEP, "visit": PER_VISIT}


@dataclass(frozen=True)
class Decay:
    """A rate of `end + (start - end) / (1 + n / half_life)`.

    With `end=0` it falls as Q-learning's convergence asks of alpha: the rates sum to infinity, and
    their squares do not.

    Args:
        per: What n counts: the agent's earlier "episode"s or "step"s; or with "visit", for alpha
            the earlier updates of the entry, and for epsilon those of all the state's entries in
            this stage. Visits are counted only while one of the agent's rates uses them.
    """

    start: float
    half_life: float
    end: float = 0.0
    per: Literal["episode", "step", "visit"] = "episode"

    def __post_init__(self) -> None:
        checks.one_of("per", self.per, _COUNTS)
        vars(self).update(
            start=checks.real_number("start", self.start, 0, 1),
            half_life=checks.real_number("half_life", self.half_life, positive=True),
            end=checks.real_number("end", self.end, 0, 1),
        )

    def __call__(self, n: Any) -> Any:
        return self.end + (self.start - self.end) / (1 + n / self.half_life)


Schedule: TypeAlias = float | Floats | Callable[[int], float]


def read_schedule(name: str, given: Any) -> Schedule:
    """A number, a function of the episode, or a rate for each episode, of which the last stays."""
    if callable(given):
        return given
    if np.ndim(given) == 0:
        return checks.real_number(name, given, 0, 1)
    listed = checks.float_array(name, given).copy()
    if listed.ndim != 1 or not listed.size:
        raise ValueError(f"{name} must list one rate for each episode, not shape {listed.shape}")
    checks.refuse_where((listed < 0) | (listed > 1), name, listed, "from 0 to 1")
    return checks.frozen(listed)


def rates(name: str, schedule: Schedule, first: int, count: int) -> Floats:
    """The rates of `count` episodes from `first` on."""
    if isinstance(schedule, float):
        return np.full(count, schedule)
    episodes = np.arange(first, first + count)
    if isinstance(schedule, np.ndarray):
        return schedule.take(episodes, mode="clip")
    if isinstance(schedule, Decay):
        return schedule(episodes)
    return np.array(
        [checks.real_number(f"{name}({n})", schedule(n), 0, 1) for n in episodes.tolist()], float
    )


def decay_settings(schedule: Schedule) -> tuple[float, ...]:
    """How the rate changes within an episode, as the kernels take it."""
    if isinstance(schedule, Decay):
        return _COUNTS[schedule.per], schedule.start, schedule.half_life, schedule.end
    return PER_EPISODE, 0, 0, 0


def is_function(schedule: Schedule) -> bool:
    return callable(schedule) and not isinstance(schedule, Decay)


def to_state(schedule: Schedule) -> Any:
    return asdict(schedule) if isinstance(schedule, Decay) else schedule


def from_state(state: Any) -> Any:
    return Decay(**state) if isinstance(state, dict) else state
