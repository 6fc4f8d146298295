"""The transition matrix with a row for every state and action."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from fastelrl import checks
from fastelrl._kernels.arrays import freeze
from fastelrl.checks import Floats, Indices
from fastelrl.mdp.counts import row_starts


@dataclass(frozen=True, eq=False)
class Dynamics:
    """An (S*A, S) matrix with row `s*A + a`, dense or CSR. It owns its arrays and freezes them.

    Learned models give a little mass to every successor. So that their rows stay sparse, `spread`
    holds for each row a weight that all states share evenly, on top of the entries. An entry may
    then be negative, down to `-spread / S`.
    """

    n_states: int
    data: Floats
    indptr: Indices | None = None
    indices: Indices | None = None
    spread: Floats | None = None

    def __post_init__(self) -> None:
        freeze(self.data, self.indptr, self.indices, self.spread)

    @classmethod
    def from_entries(
        cls,
        shape: tuple[int, int],
        sorted_rows: Indices,
        columns: Indices,
        data: Floats,
        spread: Floats | None = None,
    ) -> Self:
        """CSR from entries that are in order and distinct."""
        indices = np.ascontiguousarray(columns, np.int32)
        starts = row_starts(sorted_rows, shape[0])
        return cls(shape[1], np.ascontiguousarray(data), starts, indices, spread)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.data) if self.indptr is None else len(self.indptr) - 1, self.n_states

    def entries(self) -> tuple[Any, Any, Floats]:
        """The row, column and value of each stored non-zero, in order, without the spread."""
        if self.indptr is None:
            rows, columns = np.nonzero(self.data)
            return rows, columns, self.data[rows, columns]
        rows = np.repeat(np.arange(self.shape[0], dtype=np.int32), np.diff(self.indptr))
        return rows, self.indices, self.data

    def take(self, rows: Indices) -> "Dynamics":
        """These rows of a matrix with no spread. Row -1 is empty."""
        if self.indptr is None:
            checks.require_memory(8 * len(rows) * self.n_states, f"{len(rows):,} dense rows")
            data = self.data[rows]
            data[rows < 0] = 0
            return Dynamics(self.n_states, data)
        sizes = np.append(np.diff(self.indptr), 0)[rows]
        starts = np.append(0, np.cumsum(sizes))
        if starts[-1] > checks.MAX_INDEX:
            raise ValueError(f"the rows have {starts[-1]:,} entries, over {checks.MAX_INDEX:,}")
        checks.require_memory(28 * starts[-1], f"a sparse matrix of {starts[-1]:,} entries")
        places = np.arange(starts[-1]) + np.repeat(self.indptr[rows] - starts[:-1], sizes)
        indices = np.asarray(self.indices)[places]
        return Dynamics(self.n_states, self.data[places], starts.astype(np.int32), indices)

    def to_dense(self) -> Floats:
        n_rows, n_states = self.shape
        checks.require_memory(8 * n_rows * n_states, f"a dense {n_rows:,} x {n_states:,} matrix")
        if self.indptr is None:
            return self.data.copy()
        dense = np.zeros(self.shape)
        rows, columns, data = self.entries()
        dense[rows, columns] = data
        if self.spread is not None:
            dense += self.spread[:, None] / n_states
            np.maximum(dense, 0, out=dense)
        return dense

    def to_sparse(self) -> csr_array:
        if self.indptr is None:
            return csr_array(self.data)
        matrix = csr_array((self.data, self.indices, self.indptr), shape=self.shape, copy=True)
        if self.spread is None:
            return matrix
        n_entries = int(np.count_nonzero(self.spread)) * self.n_states
        checks.require_memory(40 * n_entries, f"a sparse matrix of {n_entries:,} entries")
        even = csr_array(np.full((1, self.n_states), 1 / self.n_states))
        matrix = (matrix + csr_array(self.spread[:, None]) @ even).maximum(0)
        matrix.sort_indices()
        return matrix
