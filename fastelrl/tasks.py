"""Names of tasks."""

import difflib
import re
from collections.abc import Collection
from numbers import Integral
from typing import Any, TypeAlias

Task: TypeAlias = str | int | tuple[str | int, ...]


def check_task(task: Any) -> Task:
    """A plain str or int, also from NumPy's kinds, or a tuple of them (from JSON, a list)."""
    if isinstance(task, tuple | list) and task:
        return tuple(_check_part(part, task) for part in task)
    return _check_part(task, task)


def _check_part(part: Any, task: Any) -> str | int:
    if isinstance(part, str):
        return str(part)
    if type(part) is int or (isinstance(part, Integral) and not isinstance(part, bool)):
        return int(part)
    raise TypeError(f"task must be a str or an int, or a tuple of them, not {task!r}")


def other_spelling(task: Task) -> Task:
    """A text file has "7" where pandas or Parquet has 7. Most names have no other spelling."""
    if isinstance(task, int):
        return str(task)
    return int(task) if isinstance(task, str) and re.fullmatch(r"0|[1-9][0-9]*", task) else task


def known_task(task: Any, tasks: Collection[Task]) -> Task:
    """As `check_task`, but raises `KeyError`, with the nearest names, unless it is in `tasks`."""
    name = check_task(task)
    if name in tasks:
        return name
    by_text = {str(known).lower(): known for known in tasks}
    nearest = difflib.get_close_matches(str(name).lower(), by_text, cutoff=0)
    if not nearest:
        raise KeyError(f"unknown task {name!r}: no task has been learned yet")
    names = ", ".join(repr(by_text[text]) for text in nearest)
    raise KeyError(f"unknown task {name!r}; the nearest are {names}")
