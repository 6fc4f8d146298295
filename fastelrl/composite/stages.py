"""The stages of a composite task: the sets of sub-tasks that can be finished so far."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fastelrl import checks
from fastelrl.checks import Indices

MAX_SUBTASKS = 2_000
MAX_STAGES = 2**16


def list_stages(n_subtasks: int, requires: Any) -> tuple[list[int], Indices]:
    """Each stage as a bit mask, smaller sets first, and `following[stage, subtask]`.

    That is the stage which finishing the sub-task leads to, or -1 if it is not open. The set of
    all sub-tasks is success, and is numbered after the stages.
    """
    if not 1 <= n_subtasks <= MAX_SUBTASKS:
        raise ValueError(f"subtasks must number from 1 to {MAX_SUBTASKS:,}, not {n_subtasks:,}")
    needs = _read_requirements(n_subtasks, requires)
    stages, numbers, links = [0], {0: 0}, []
    for stage, finished in enumerate(stages):  # The list grows as it is read.
        for subtask, needed in enumerate(needs):
            if finished & needed == needed and not finished >> subtask & 1:
                after = finished | 1 << subtask
                if after not in numbers:
                    numbers[after] = len(stages)
                    stages.append(after)
                links.append((stage, subtask, numbers[after]))
        if len(stages) - 1 > MAX_STAGES:
            raise ValueError(
                f"requires leaves more than {MAX_STAGES:,} stages, each of which needs a table: "
                "order more of the sub-tasks"
            )
    stuck = sorted(set(range(n_subtasks)) - members(stages[-1]))
    if stuck:
        raise ValueError(f"requires has a cycle, so sub-tasks {stuck} can never begin")
    following = np.full((len(stages) - 1, n_subtasks), -1, np.int32)
    rows, columns, targets = np.transpose(links)
    following[rows, columns] = targets
    return stages[:-1], following


def members(mask: int) -> frozenset[int]:
    return frozenset(place for place, bit in enumerate(reversed(f"{mask:b}")) if bit == "1")


def _read_requirements(n_subtasks: int, requires: Any) -> list[int]:
    if requires is None:
        return [1 << subtask >> 1 for subtask in range(n_subtasks)]
    checks.instance_of("requires", requires, Mapping)
    needs = [0] * n_subtasks
    for key, earlier in requires.items():
        subtask = checks.whole_number("a key of requires", key, 0, n_subtasks - 1)
        for first in earlier if isinstance(earlier, Iterable) else [earlier]:
            needs[subtask] |= 1 << checks.whole_number(f"requires[{key}]", first, 0, n_subtasks - 1)
    return needs
