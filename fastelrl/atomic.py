"""Changing several objects so that Ctrl-C cannot fall between them."""

import operator
from collections.abc import Callable, Iterable
from typing import TypeAlias

# A `functools.partial` of a compiled function or a built-in method, which cannot fail.
Step: TypeAlias = Callable[[], object]


def commit(steps: Iterable[Step]) -> None:
    """Runs all the steps or none: Python hears signals only between bytecodes, and none run."""
    list(map(operator.call, steps))
