"""The update that ELLA and MB-ELRL share (Ruvolo and Eaton, 2013; Lee et al., Algorithm 1)."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np

from fastelrl import checks
from fastelrl._kernels.system import System
from fastelrl._kernels.terms import Terms
from fastelrl.atomic import Step
from fastelrl.checks import Floats
from fastelrl.storage import State
from fastelrl.tasks import Task

MAX_RANK = 1000


@dataclass(frozen=True)
class Sparsity:
    """The Lasso penalty on a task's code: `value` itself, or that share of `theta' D theta`."""

    value: float
    relative: bool = False


@dataclass(frozen=True)
class SharedBasis:
    """A basis L and each task's code s. Its owner keeps, or can rebuild, the tasks' terms."""

    system: System
    sparsity: Sparsity
    codes: dict[Task, Floats] = field(default_factory=dict)

    def prepare(self, task: Task, terms: Terms, old_terms: Terms | None) -> list[Step]:
        """Finds the task's code, and returns the steps that put it in place of its old one."""
        code = self.system.encode(terms, self.sparsity.value, self.sparsity.relative)
        return [
            partial(self.system.update, terms, code, old_terms, self.codes.get(task)),
            partial(self.codes.__setitem__, task, code),
        ]

    def summed_into(self, system: System, terms_of: Callable[[Task], Terms]) -> Self:
        """The same codes over a new, empty system, with A and b added up from the tasks' terms."""
        for task, code in self.codes.items():
            terms = terms_of(task)
            system.reserve(terms)
            system.update(terms, code)
        return type(self)(system, self.sparsity, dict(self.codes))

    def code(self, task: Task | None) -> Floats:
        """A copy of the task's code; for None, the mean code."""
        if task is not None:
            return self.codes[task].copy()
        return self._all_codes().sum(axis=0) / max(len(self.codes), 1)

    def state(self) -> State:
        return {"codes": self._all_codes(), **self.system.state()}

    def restore(self, state: State, tasks: list[Task]) -> None:
        """Fills an empty basis from `state()`."""
        codes = checks.float_array("codes", state["codes"], (len(tasks), self.system.rank))
        self.system.restore(state, codes)
        self.codes.update(zip(tasks, codes, strict=True))

    def _all_codes(self) -> Floats:
        return np.array(list(self.codes.values())).reshape(-1, self.system.rank)
