"""Reward machines (Toro Icarte et al., 2022): stages, and edges between them that events open."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastelrl import checks
from fastelrl._kernels.stepping.layouts import VERDICT
from fastelrl.checks import Flags, Floats, Indices
from fastelrl.composite.conditions import CONSTANTS, NAME, Condition, read_condition
from fastelrl.composite.stages import MAX_STAGES

FAILURE = -1


@dataclass(frozen=True, eq=False)
class Machine:
    """In each stage the first edge whose condition holds is taken.

    Attributes:
        source, condition, target, reward: An entry for each edge. `condition` is a place in
            `conditions`. A target of `n_stages` is success, and one of FAILURE is failure.
        discounts_handover: Whether a step that changes the stage is discounted like any other.
    """

    n_stages: int
    conditions: Sequence[Condition]
    source: Indices
    condition: Indices
    target: Indices
    reward: Floats
    discounts_handover: bool

    @classmethod
    def of_subtasks(cls, following: Indices, reward: float, failure_reward: float) -> Self:
        """From `following[stage, subtask]`. Event i is sub-task i, and the last one is failure."""
        n_stages, n_subtasks = following.shape
        stages, subtasks = np.nonzero(following >= 0)
        source, condition, target = np.hstack(
            [
                np.broadcast_arrays(np.arange(n_stages), n_subtasks, FAILURE),
                (stages, subtasks, following[stages, subtasks]),
            ],
            dtype=np.int32,
        )
        paid = np.select([target == FAILURE, target == n_stages], [failure_reward, reward])
        conditions = [Condition("&", (event,)) for event in range(n_subtasks + 1)]
        return cls(n_stages, conditions, source, condition, target, paid, False)

    @classmethod
    def of_edges(cls, names: Iterable[Any], edges: Any) -> Self:
        """From the events' names, in order, and the `edges` of `CompositeTask.from_machine`."""
        numbers = {name: number for number, name in enumerate(names)}
        for name in numbers:
            if not isinstance(name, str) or not NAME.fullmatch(name) or name in CONSTANTS:
                raise ValueError(
                    f"events has the name {name!r}; a name is text without spaces or any of "
                    "& | ! ~ ( ), and is not true or false"
                )
        if not isinstance(edges, Iterable) or isinstance(edges, Set | Mapping | str):
            raise TypeError(f"edges must be a list, not {type(edges).__name__}")
        rows = [_read_edge(f"edges[{i}]", edge, numbers) for i, edge in enumerate(edges)]
        if not rows:
            raise ValueError("edges is empty")
        source, conditions, target, reward = zip(*rows, strict=True)
        n_stages = 1 + max(stage for stage in source + target if isinstance(stage, int))
        ends = {"success": n_stages, "failure": FAILURE}
        places = {condition: place for place, condition in enumerate(dict.fromkeys(conditions))}
        columns = source, [places[each] for each in conditions], [ends.get(k, k) for k in target]
        stage, condition, next_stage = np.array(columns, np.int32)
        return cls(n_stages, list(places), stage, condition, next_stage, np.array(reward), True)

    def verdicts(self, met: Collection[int]) -> NDArray:
        """What each stage makes of a step that meets these events. Failure keeps the stage."""
        holds = self._holds_without_events.copy()
        for place in {place for event in met for place in self._mentions.get(event, ())}:
            holds[place] = self.conditions[place].holds(met)
        open_edges = np.flatnonzero(holds[self.condition])
        stages, first = np.unique(self.source[open_edges], return_index=True)
        edges = open_edges[first]
        target, verdicts = self.target[edges], unchanged(self.n_stages)
        verdicts["next_stage"][stages] = np.where(target == FAILURE, stages, target)
        verdicts["reward"][stages] = self.reward[edges]
        verdicts["done"][stages] = (target == FAILURE) | (target == self.n_stages)
        return verdicts

    @cached_property
    def needs_events(self) -> bool:
        """Whether a step that meets no event takes no edge, in any stage."""
        return not self._holds_without_events.any()

    def best_reward(self, target: int) -> float:
        """The most that an edge into `target` pays; 0 if there is none."""
        paid = self.reward[self.target == target]
        return float(paid.max()) if len(paid) else 0.0

    @cached_property
    def _holds_without_events(self) -> Flags:
        return np.array([condition.holds(()) for condition in self.conditions])

    @cached_property
    def _mentions(self) -> dict[int, list[int]]:
        """For each event, the conditions that name it."""
        mentions = defaultdict(list)
        for place, condition in enumerate(self.conditions):
            for event in condition.events():
                mentions[event].append(place)
        return mentions


def unchanged(n_stages: int) -> NDArray:
    """The verdicts on a step that takes no edge."""
    verdicts = np.zeros(n_stages, VERDICT)
    verdicts["next_stage"] = np.arange(n_stages)
    return verdicts


def _read_edge(name: str, edge: Any, numbers: Mapping[str, int]) -> tuple:
    try:
        stage, condition, target, reward = edge
    except (TypeError, ValueError):
        raise TypeError(
            f"{name} must be (stage, condition, next_stage, reward), not {edge!r}"
        ) from None
    if isinstance(target, str):
        checks.one_of(f"the next_stage of {name}, if not a number,", target, ("success", "failure"))
    else:
        target = checks.whole_number(f"the next_stage of {name}", target, 0, MAX_STAGES - 1)
    return (
        checks.whole_number(f"the stage of {name}", stage, 0, MAX_STAGES - 1),
        read_condition(f"the condition of {name}", condition, numbers),
        target,
        checks.real_number(f"the reward of {name}", reward),
    )
