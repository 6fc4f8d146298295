"""Tasks' features: as users give them, and the forms in which they may enter a regression."""

import datetime
import math
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.constants import FEW_NUMBERS, MOST_FEATURES, MOST_LEVELS
from fastelrl.lifelong.bayesian.indexing import Places
from fastelrl.tasks import Task, check_task, other_spelling

if TYPE_CHECKING:
    import pandas as pd

Features: TypeAlias = dict[str, float | str]
FeatureTable: TypeAlias = "Mapping[Any, Mapping[Any, Any]] | pd.DataFrame"


def read_features(table: FeatureTable) -> dict[Task, dict[str, Any]]:
    """Each task's features as floats and text, with None for a missing one."""
    pandas = sys.modules.get("pandas")  # unless it is loaded, this is not one of its tables
    if pandas and isinstance(table, pandas.DataFrame):
        if "task" in table.columns and table.index.name is None:
            table = table.set_index("task")
        for what, labels in (("task", table.index), ("feature", table.columns)):
            if labels.has_duplicates:
                raise ValueError(
                    f"features has the {what} {labels[labels.duplicated()][0]!r} twice"
                )
        table = table.to_dict("index")
    if not isinstance(table, Mapping):
        raise TypeError(f"features must be a mapping or a DataFrame, not {type(table).__name__}")
    found = {}
    for task, own in table.items():
        if not isinstance(own, Mapping) and not (pandas and isinstance(own, pandas.Series)):
            raise TypeError(f"the features of task {task!r} must be {{name: value}}, not {own!r}")
        if len(own) > MOST_FEATURES:
            raise ValueError(
                f"task {task!r} has {len(own):,} features; the limit is {MOST_FEATURES:,}"
            )
        found[check_task(task)] = {str(k): _plain(v, task, k) for k, v in own.items()}
    return found


def matched(given: dict[Task, Features], known: Collection[Task]) -> dict[Task, Features]:
    """Under the learner's own spelling of each task that it knows."""
    names = {task: other_spelling(task) for task in given if task not in known}
    names = {task: name for task, name in names.items() if name in known and name not in given}
    given = {names.get(task, task): own for task, own in given.items()}
    if len(given) > 1 and not any(task in known for task in given):
        _refuse_misplaced_tasks(given, known)
    return given


def _refuse_misplaced_tasks(given: dict[Task, Features], known: Collection[Task]) -> None:
    """A table of only new tasks may really be of the known ones, with their names elsewhere."""

    def names_tasks(cells: Collection[Any]) -> bool:
        words = {cell for cell in cells if isinstance(cell, str) and not cell.isdecimal()}
        return 2 * sum(word in known for word in words) > len(cells) > 1

    first = next(iter(given.values()))
    if names_tasks(first):
        raise ValueError("features must be {task: {name: value}}, not {name: {task: value}}")
    for name in first if all(str(task).isdecimal() for task in given) else ():
        if names_tasks([own.get(name) for own in given.values()]):
            raise ValueError(f"the feature {name!r} holds the tasks' names: call that column task")


def _plain(value: Any, task: Any, name: Any) -> float | str | None:
    pandas = sys.modules.get("pandas")
    if value is None or (pandas and (value is pandas.NA or value is pandas.NaT)):
        return None
    if isinstance(value, str):
        return str(value).strip() or None
    if isinstance(value, datetime.date | np.datetime64):
        day = np.datetime64(value.isoformat()[:10] if isinstance(value, datetime.date) else value)
        value = (day - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
    if not isinstance(value, Real | Decimal | np.bool_):
        raise TypeError(f"feature {name!r} of task {task!r} is no number, date or text: {value!r}")
    if abs(number := float(value)) > 1e100:
        raise ValueError(f"feature {name!r} of task {task!r} is {value}; None is a missing value")
    return None if math.isnan(number) else number


@dataclass(frozen=True, eq=False)
class Scale:
    """A number on some scale. That is linear between the knots, and level beyond them."""

    feature: str
    knots: Floats
    heights: Floats

    def columns(self, tasks: Sequence[Features]) -> Floats:
        return np.interp(numbers(tasks, self.feature), self.knots, self.heights)[:, None]


@dataclass(frozen=True, eq=False)
class Levels:
    """A column for each of a label's levels. Any other level counts as missing."""

    feature: str
    places: dict[float | str | None, int]

    def columns(self, tasks: Sequence[Features]) -> Floats:
        n = len(self.places)
        rows = np.vstack([np.eye(n), np.full(n, np.nan)])
        return rows[[self.places.get(_level(own.get(self.feature)), n) for own in tasks]]


Form: TypeAlias = Scale | Levels


def forms_of(tasks: Sequence[Features], feature: str) -> Iterator[Form]:
    """A number as it is, by its logarithm and by its rank; a label, or a code for one, by level."""
    values = numbers(tasks, feature)
    values, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(values) > 1:
        # A trend goes on for a quarter of the range past either end.
        reach = np.array([-0.25, 0.25])
        knots = np.insert(values, [0, len(values)], values[[0, -1]] + reach * np.ptp(values))
        yield _standard(feature, knots, knots, counts)
    if len(values) > 2:
        yield _standard(feature, values, np.pad(counts.cumsum() - counts / 2, 1), counts)
        if values[0] > 0 and values[-1] > 3 * values[0]:
            logs = np.log(values)
            logs = np.insert(logs, [0, len(logs)], logs[[0, -1]] + reach * np.ptp(logs))
            yield _standard(feature, np.exp(logs), logs, counts)
    levels = Counter(_level(own[feature]) for own in tasks if feature in own)
    is_label = any(isinstance(level, str) for level in levels)
    if 2 - is_label < len(levels) <= (levels.total() * 2 / 3 if is_label else FEW_NUMBERS):
        common = sorted(levels, key=lambda level: (-levels[level], str(level)))[:MOST_LEVELS]
        yield Levels(feature, {level: place for place, level in enumerate(common)})


def numbers(tasks: Sequence[Features], feature: str) -> Floats:
    """NaN where the feature is missing, or is text that is no number."""
    levels = (_level(own.get(feature)) for own in tasks)
    return np.array([level if isinstance(level, float) else np.nan for level in levels])


def _level(value: float | str | None) -> float | str | None:
    """Text that is a number is that number, and letter case makes no other label."""
    if not isinstance(value, str):
        return value
    try:
        return float(value) if abs(float(value)) <= 1e100 else None
    except ValueError:
        return value.casefold()


def _standard(feature: str, knots: Floats, heights: Floats, counts: Places) -> Scale:
    """With mean 0 and variance 1. The first and last heights are past the tasks' values."""
    heights = heights - np.average(heights[1:-1], weights=counts)
    heights = heights / abs(heights[1:-1]).max()
    heights /= np.sqrt(np.average(heights[1:-1] ** 2, weights=counts))
    return Scale(feature, knots, heights if len(knots) == len(heights) else heights[1:-1])
