"""ELLA (Ruvolo and Eaton, 2013) for any model that has parameters and a Hessian."""

import math
import threading
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastelrl import checks
from fastelrl._kernels.system import System
from fastelrl._kernels.terms import Terms, uniform_terms
from fastelrl.atomic import commit
from fastelrl.checks import Floats
from fastelrl.ella.basis import MAX_RANK, SharedBasis, Sparsity
from fastelrl.ella.conjugate_gradients import solve_large_blocks
from fastelrl.ella.curvature import block_size, packed_blocks, regrouped
from fastelrl.storage import Saveable, State
from fastelrl.tasks import Task, check_task, known_task


class ELLA(Saveable):
    """A basis L that all tasks share, and a sparse code s for each, learned one task at a time.

    It minimises the mean over tasks of `|theta - L s|_D^2 + sparsity |s|_1`, plus
    `basis_penalty |L|_F^2`. An update finds the code of the task at hand, and then the best basis
    for all the stored codes. While a column is unused, it is set to the task's theta.

    Args:
        n_parameters: The length d of each task's theta.
        rank: The number of columns in L.
    """

    def __init__(
        self, n_parameters: int, rank: int, *, sparsity: float, basis_penalty: float
    ) -> None:
        self._n_parameters = checks.whole_number("n_parameters", n_parameters)
        self._rank = checks.whole_number("rank", rank, maximum=MAX_RANK)
        self._basis_penalty = checks.real_number("basis_penalty", basis_penalty, positive=True)
        self._block_size = 1
        sparse = Sparsity(checks.real_number("sparsity", sparsity, 0))
        self._shared = SharedBasis(self._empty_system(1), sparse)
        self._terms: dict[Task, tuple[Floats, Floats]] = {}
        self._lock = threading.RLock()

    @property
    def tasks(self) -> list[Task]:
        """The tasks so far, in order of first arrival."""
        return list(self._terms)

    @property
    def basis(self) -> Floats:
        """L, (n_parameters, rank)."""
        with self._lock:
            if not self._terms:
                return np.zeros((self._n_parameters, self._rank))
            solve_large_blocks(self._shared.system, self._block_size)
            return self._shared.system.basis()

    def codes(self, task: Task) -> Floats:
        """The task's s, (rank,)."""
        return self._shared.code(known_task(task, self._terms))

    def parameters(self, task: Task) -> Floats:
        """`basis @ codes(task)`: the task's parameters under the current basis."""
        with self._lock:
            return self.basis @ self.codes(task)

    def partial_fit(self, task: Task, theta: ArrayLike, curvature: ArrayLike) -> Self:
        """Learns a task. A revisit replaces its terms. If it raises, nothing has changed.

        Args:
            theta: (d,), the parameters that fit this task alone.
            curvature: D, half the Hessian of the task's mean loss at theta: its diagonal (d,), the
                whole matrix (d, d), or its diagonal blocks (blocks, m, m). Tasks may mix these.
        """
        task = check_task(task)
        d = self._n_parameters
        given = checks.float_array("theta", theta, (d,)).copy(), packed_blocks(curvature, d)
        with self._lock:
            size = math.lcm(self._block_size, block_size(given[1]))
            if size != self._block_size:
                self._resum(size)
            solve_large_blocks(self._shared.system, size)
            old = _in_blocks(*self._terms[task], size) if task in self._terms else None
            steps = self._shared.prepare(task, _in_blocks(*given, size), old)
            commit([*steps, partial(self._terms.__setitem__, task, given)])
            if self._shared.system.needs_resumming:
                self._resum(size)
        return self

    def _resum(self, size: int) -> None:
        shared = self._shared.summed_into(
            self._empty_system(size), lambda task: _in_blocks(*self._terms[task], size)
        )
        vars(self).update(_shared=shared, _block_size=size)

    def _empty_system(self, size: int) -> System:
        d, rank = self._n_parameters, self._rank
        n_numbers = d * (size + 3) * rank * (rank + 1) / 4 + 2 * d * rank + (size * rank) ** 2
        checks.require_memory(8 * n_numbers, f"a basis of rank {rank} over {d:,} parameters")
        return System(d // size, rank, self._basis_penalty)

    def _state(self) -> State:
        with self._lock:
            solve_large_blocks(self._shared.system, self._block_size)
            terms = self._terms.values()
            return {
                "arguments": {
                    "n_parameters": self._n_parameters,
                    "rank": self._rank,
                    "sparsity": self._shared.sparsity.value,
                    "basis_penalty": self._basis_penalty,
                },
                "block_size": self._block_size,
                "tasks": self.tasks,
                "thetas": np.array([theta for theta, _ in terms]),
                "block_sizes": [block_size(packed) for _, packed in terms],
                "curvatures": np.concatenate([[], *(packed.ravel() for _, packed in terms)]),
                "basis": self._shared.state(),
            }

    @classmethod
    def _restore(cls, state: State) -> Self:
        ella = cls(**state["arguments"])
        d, size = ella._n_parameters, checks.whole_number("block_size", state["block_size"])
        tasks, start = [check_task(task) for task in state["tasks"]], 0
        for task, theta, m in zip(tasks, state["thetas"], state["block_sizes"], strict=True):
            packed = state["curvatures"][start : start + d * (m + 1) // 2].reshape(d // m, -1)
            ella._terms[task] = theta, packed
            start += packed.size
        ella._shared = SharedBasis(ella._empty_system(size), ella._shared.sparsity)
        ella._shared.restore(state["basis"], tasks)
        ella._block_size = size
        return ella

    def __repr__(self) -> str:
        size = f"n_parameters={self._n_parameters}, rank={self._rank}"
        return f"<ELLA({size}) with {len(self._terms)} tasks>"


def _in_blocks(theta: Floats, packed: Floats, size: int) -> Terms:
    return uniform_terms(theta.reshape(-1, size), regrouped(packed, size))
