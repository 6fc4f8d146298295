"""Counting rows of experience."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastelrl import checks
from fastelrl._kernels.cells import (
    CELL,
    are_sound,
    dense_successors,
    pair_totals,
    sparse_successors,
    tally,
)
from fastelrl.checks import Floats
from fastelrl.mdp.labels import Label
from fastelrl.mdp.transitions import Transitions

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Records of (pair, outcome, count, mean, scatter), sorted; see _kernels/cells.pxd.
Cells: TypeAlias = NDArray[np.void]

# The cells of each period of time, end to end, and the position after each period's last.
PeriodCells: TypeAlias = tuple[Cells, NDArray[np.intp]]

# A number of states, or the number of levels in each of their columns.
StateSize: TypeAlias = int | Sequence[int]

Table = TypeVar("Table")

ENDING = -1
CELL_BYTES = np.dtype((np.void, CELL.itemsize))
_NO_BYTES = np.empty(0, CELL_BYTES)
_SURELY_FITS = 2**20  # pairs


@dataclass(frozen=True, init=False, eq=False)
class Counts:
    """All that the learners need to know of some rows; they take it in place of `Transitions`.

    Made by `count`. The tables are built when one is first read.
    """

    cells: Cells
    n_states: int
    n_actions: int
    states: tuple[Label, ...] | None = None
    actions: tuple[Label, ...] | None = None
    has_rewards: bool = True
    _by_period: PeriodCells | None = field(default=None, repr=False)

    def __init__(
        self,
        cells: Cells,
        n_states: int,
        n_actions: int,
        states: tuple[Label, ...] | None = None,
        actions: tuple[Label, ...] | None = None,
        has_rewards: bool = True,
        _by_period: PeriodCells | None = None,
    ) -> None:
        # A frozen dataclass's own __init__ takes longer than counting a few rows.
        fields = self.__dict__
        fields["cells"], fields["n_states"], fields["n_actions"] = cells, n_states, n_actions
        fields["states"], fields["actions"], fields["has_rewards"] = states, actions, has_rewards
        fields["_by_period"] = _by_period

    def periods(self) -> list[Self]:
        """The counts of each of the rows' `periods`, the earliest first."""
        if self._by_period is None:
            return [self]
        cells, ends = self._by_period
        shared = self.n_states, self.n_actions, self.states, self.actions, self.has_rewards
        return [type(self)(cells[a:b], *shared) for a, b in pairwise([0, *ends.tolist()])]

    @cached_property
    def successors(self) -> "csr_array":
        """Sparse (S*A, S): steps from row `s*A + a` that carried on to each state."""
        from scipy.sparse import csr_array

        shape = self.n_states * self.n_actions, self.n_states
        return csr_array(self._tabulated(sparse_successors), shape=shape)

    def to_dense(self) -> NDArray[np.int64]:
        """New (S, A, S): the same as `successors`, and quicker where there are few states."""
        checks.require_memory(8 * self.n_states**2 * self.n_actions, "the dense counts")
        return self._tabulated(dense_successors)

    @property
    def endings(self) -> NDArray[np.int64]:
        """(S, A): steps that ended the episode."""
        return self._pair_totals[0]

    @property
    def visits(self) -> NDArray[np.int64]:
        """(S, A): all steps."""
        return self._pair_totals[1]

    @property
    def reward_sums(self) -> Floats:
        """(S, A): the rewards of all steps."""
        return self._pair_totals[2]

    @cached_property
    def _pair_totals(self) -> tuple[NDArray, ...]:
        return self._tabulated(pair_totals)

    def _tabulated(self, kernel: Callable[[Cells, int, int], Table]) -> Table:
        return kernel(np.ascontiguousarray(self.cells, CELL), self.n_states, self.n_actions)


def count(transitions: Transitions, n_states: StateSize, n_actions: int) -> Counts:
    """Counts rows in one pass, in memory proportional to the rows.

    A terminated row counts as an ending, whatever its `next_state`.
    """
    n_states, n_actions = check_size(n_states, n_actions)
    checks.instance_of("transitions", transitions, Transitions)
    cells = count_cells(transitions, n_states, n_actions)
    labels = transitions.states, transitions.actions
    by_period = None
    if len(periods := transitions.periods()) > 1:
        parts = [count_cells(rows, n_states, n_actions) for rows in periods]
        by_period = checks.frozen(np.concatenate(parts)), np.cumsum(list(map(len, parts)))
    return Counts(cells, n_states, n_actions, *labels, transitions.reward is not None, by_period)


def count_cells(rows: Transitions, n_states: int, n_actions: int) -> Cells:
    cells = tally(
        rows.state, rows.action, rows.reward, rows.next_state, rows.terminated, n_states, n_actions
    )
    if cells is None:
        for name, size in (("state", n_states), ("action", n_actions), ("next_state", n_states)):
            checks.index_array(name, getattr(rows, name), size)
    assert cells is not None
    return checks.frozen(cells)


def end_to_end(parts: Iterable[Cells]) -> Cells:
    """A new array. NumPy copies plain bytes several times as fast as it copies records."""
    return np.concatenate([_NO_BYTES, *(cells.view(CELL_BYTES) for cells in parts)]).view(CELL)


def check_cells(cells: NDArray, n_states: int, n_actions: int, *, ordered: bool = True) -> Cells:
    """Our own copy of cells that came from outside, once a kernel can trust them."""
    if not isinstance(cells, np.ndarray) or cells.ndim != 1 or cells.dtype.names != CELL.names:
        raise ValueError("the counts are not in the form that `count` makes")
    cells = end_to_end([cells.astype(CELL, copy=False)])
    if not are_sound(cells, n_states, n_actions, ordered):
        raise ValueError(f"the counts do not fit {n_states} states and {n_actions} actions")
    return checks.frozen(cells)


def recode(
    cells: Cells, n_actions: int, state_codes: NDArray, action_codes: NDArray, new_n_actions: int
) -> Cells:
    """The same cells, with each state and action given a new and distinct code."""
    state, action = np.divmod(cells["pair"], n_actions)
    pair = state_codes[state].astype(np.int64) * new_n_actions + action_codes[action]
    outcome = np.where(cells["outcome"] == ENDING, ENDING, state_codes[cells["outcome"]])
    recoded = cells.copy()
    recoded["pair"], recoded["outcome"] = pair, outcome
    return checks.frozen(recoded[np.argsort((pair << 32) + outcome)])


def check_shape(n_states: StateSize) -> tuple[int, ...]:
    is_shape = isinstance(n_states, tuple | list) or np.ndim(n_states) == 1
    sizes: Any = n_states if is_shape else [n_states]
    if not len(sizes):
        raise ValueError("n_states must be a number, or a shape with at least one column")
    return tuple(checks.whole_number("n_states", size, maximum=2**62) for size in sizes)


def check_size(n_states: StateSize, n_actions: int) -> tuple[int, int]:
    # Plain sizes pass without a call, since counting a few rows takes no longer than those.
    if (
        type(n_states) is int
        and type(n_actions) is int
        and 0 < n_actions <= n_states * n_actions < _SURELY_FITS
    ):
        return n_states, n_actions
    n_states = math.prod(check_shape(n_states))
    n_actions = checks.whole_number("n_actions", n_actions, maximum=2**62)
    n_pairs = n_states * n_actions
    # A model and its plan take about eight numbers for each pair.
    checks.require_memory(64 * n_pairs, f"{n_states:,} states with {n_actions:,} actions")
    if n_pairs >= checks.MAX_INDEX:
        raise ValueError(f"n_states * n_actions is {n_pairs:,}; the limit is {checks.MAX_INDEX:,}")
    return n_states, n_actions


def row_starts(sorted_rows: NDArray, n_rows: int) -> checks.Indices:
    """The CSR `indptr` of entries that lie in the given rows."""
    starts = np.zeros(n_rows + 1, np.int32)
    np.cumsum(np.bincount(sorted_rows, minlength=n_rows), out=starts[1:])
    return starts


def sum_by(groups: NDArray, weights: NDArray, n_groups: int) -> Floats:
    """The total weight in each group; floats even when there are no weights."""
    return np.bincount(groups, weights, n_groups).astype(np.float64, copy=False)
