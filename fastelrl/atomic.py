"""Updates of several objects that Ctrl-C cannot interrupt halfway."""

import operator
from collections.abc import Callable, Iterable
from typing import TypeAlias

# A `functools.partial` of a compiled function or a built-in method, which cannot fail.
Step: TypeAlias = Callable[[], object]


def commit(steps: Iterable[Step]) -> None:
    """Runs all the steps or none: Python handles signals between bytecodes, and none runs here."""
    list(map(operator.call, steps))
