"""Turns the matrices that users give `MDP` into checked ones of our own."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastelrl import checks
from fastelrl._kernels.arrays import compress, row_totals, sparse_row_totals
from fastelrl.checks import MAX_MAGNITUDE, PROBABILITY_TOLERANCE, Flags, Floats
from fastelrl.mdp.counts import check_size, sum_by
from fastelrl.mdp.dynamics import Dynamics

# With a smaller share of non-zeros, a backup over CSR is faster than one over the dense matrix.
_SPARSE_SHARE = 0.2


def read_transitions(transitions: Any) -> tuple[Any, tuple[int, int]]:
    """An (S*A, S) array, which may be the caller's, or a CSR matrix of our own; and (S, A)."""
    if _is_sparse(transitions):
        n_states = transitions.shape[-1]
        n_rows = int(np.prod(transitions.shape[:-1]))
        if transitions.ndim == 1 or n_states == 0 or n_rows % n_states:
            raise ValueError(f"sparse transitions must be (S*A, S), not {transitions.shape}")
        shape = check_size(n_states, n_rows // n_states)
        return _canonical_csr("transitions", transitions), shape
    if isinstance(transitions, list | tuple) and any(map(_is_sparse, transitions)):
        raise ValueError(
            "transitions is a list of sparse matrices; pass one (S*A, S) matrix with row s*A + a, "
            "as scipy.sparse.hstack(transitions).reshape(-1, S) makes from one for each action"
        )
    array = checks.numeric_array("transitions", transitions)
    if array.ndim != 3 or array.shape[0] != array.shape[2] or array.size == 0:
        mend = ""
        if array.ndim == 3 and array.size and array.shape[1] == array.shape[2]:
            mend = "; if it is (A, S, S), pass transitions.transpose(1, 0, 2)"
        raise ValueError(f"transitions must have shape (S, A, S), not {array.shape}{mend}")
    checks.require_memory(8 * array.size, f"transitions of shape {array.shape}")
    rows = checks.float_array("transitions", array, finite=False).reshape(-1, len(array))
    return rows, array.shape[:2]


def read_rewards(rewards: Any, shape: tuple[int, int]) -> tuple[Floats | None, Any]:
    """A new (S, A) array and None, or None and an (S*A, S) matrix with one for each transition."""
    n_states, n_actions = shape
    matrix_shapes = ((n_states, n_actions, n_states), (n_states * n_actions, n_states))
    if _is_sparse(rewards):
        if rewards.shape in matrix_shapes:
            return None, _canonical_csr("rewards", rewards)
        if rewards.shape != shape:
            raise ValueError(f"sparse rewards must be {matrix_shapes[1]}, not {rewards.shape}")
        rewards = rewards.toarray()
    array = checks.float_array("rewards", rewards, finite=False)
    if array.shape == shape:
        return array.copy(), None
    if array.shape in matrix_shapes:
        return None, array.reshape(matrix_shapes[1])
    raise ValueError(f"rewards must have shape {shape} or {matrix_shapes[0]}, not {array.shape}")


def forbidden_rows(rewards: Any) -> Flags:
    """Rows of a per-transition reward matrix that are -inf throughout."""
    return np.asarray((rewards == -np.inf).sum(axis=1)) == rewards.shape[1]


def check_rewards(rewards: Floats) -> None:
    """Expected rewards, with any leading axes before (S, A), may be -inf but not otherwise wild."""
    bad = ~((np.abs(rewards) <= MAX_MAGNITUDE) | (rewards == -np.inf))
    if bad.any():
        raise ValueError(
            f"rewards is {rewards[bad][0]} at {_name_pair(bad)}; it must be finite and at most "
            f"{MAX_MAGNITUDE:g} in size, or -inf for an action that is not available"
        )


def read_ending(ending: ArrayLike | None, shape: tuple[int, ...]) -> Floats:
    """A new array of chances. Rounding in `1 - transitions.sum(-1)` is forgiven."""
    if ending is None:
        return np.zeros(shape)
    chances = checks.float_array("ending", ending, shape, finite=False)
    bad = ~(np.abs(chances - 0.5) <= 0.5 + PROBABILITY_TOLERANCE)
    if bad.any():
        raise ValueError(f"ending is {chances[bad][0]} at {_name_pair(bad)}; it must be 0 to 1")
    return chances.clip(0, 1)


def normalised(rows: Any, ending: Floats, needed: Flags, dropped: Flags) -> tuple[Dynamics, Floats]:
    """Our own copy of the rows, and their endings, scaled to sum to 1 together.

    A row that is no distribution is refused if `needed`. Otherwise it ends at once, as do the
    `dropped` ones.
    """
    totals = np.empty(ending.size)
    is_dense = isinstance(rows, np.ndarray)
    if is_dense:
        squares = np.empty(ending.size)
        n_entries = row_totals(rows, totals, squares)
    else:
        sparse_row_totals(rows.indptr, rows.data, totals)
    totals += ending.ravel()
    invalid = ~(np.abs(totals - 1) <= PROBABILITY_TOLERANCE)
    refused = invalid.reshape(ending.shape) & needed
    if refused.any():
        raise ValueError(_explain_row(rows, ending, refused))
    void = invalid | dropped.ravel()
    totals[void] = 1
    ending = np.where(void, 1.0, ending.ravel() / totals).reshape(ending.shape)

    if is_dense and n_entries > min(_SPARSE_SHARE * rows.size, checks.MAX_INDEX):
        data = rows / totals[:, None]
        data[void] = squares[void] = 0
        return Dynamics(rows.shape[1], data, squares=squares / totals**2), ending
    if is_dense:
        indptr = np.empty(len(rows) + 1, np.int32)
        indices, data = np.zeros(n_entries, np.int32), np.zeros(n_entries)
        compress(rows, indptr, indices, data)
    else:
        indptr, indices, data = rows.indptr, rows.indices, rows.data
    data /= np.repeat(totals, np.diff(indptr))
    dynamics = Dynamics(rows.shape[1], data, indptr, indices)
    if void.any():
        dynamics = _select(dynamics, ~np.repeat(void, np.diff(indptr)))
    return dynamics, ending


def fold_terminal(dynamics: Dynamics, terminal: Flags) -> tuple[Dynamics, Floats]:
    """The matrix without its terminal columns, and each row's chance of entering one."""
    if dynamics.indptr is None:
        return replace(dynamics, data=dynamics.data * ~terminal), dynamics.data @ terminal
    rows, columns, data = dynamics.entries()
    enters = terminal[columns]
    return _select(dynamics, ~enters), sum_by(rows, data * enters, dynamics.shape[0])


def rewards_of_entries(dynamics: Dynamics, rewards: Any) -> tuple[Floats, Floats]:
    """The reward of each of `dynamics.entries()`, and the expected reward of each row."""
    rows, columns, data = dynamics.entries()
    paid = np.asarray(rewards[rows, columns]) if len(rows) else np.zeros(0)
    return paid, sum_by(rows, data * paid, dynamics.shape[0])


def _select(dynamics: Dynamics, kept: Flags) -> Dynamics:
    rows, columns, data = dynamics.entries()
    return Dynamics.from_entries(dynamics.shape, rows[kept], columns[kept], data[kept])


def _is_sparse(matrix: Any) -> bool:
    return hasattr(matrix, "tocsr")  # scipy.sparse is slow to import


def _canonical_csr(name: str, matrix: Any) -> Any:
    from scipy.sparse import csr_array

    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {matrix.dtype}")
    if matrix.nnz > checks.MAX_INDEX:
        raise ValueError(f"{name} has {matrix.nnz:,} entries; the limit is {checks.MAX_INDEX:,}")
    own = matrix.copy()
    if hasattr(own, "check_format"):
        own.check_format()
    own = csr_array(own.astype(np.float64, copy=False).reshape(-1, matrix.shape[-1]))
    own.sum_duplicates()
    own.eliminate_zeros()
    own.indptr = own.indptr.astype(np.int32, copy=False)
    own.indices = own.indices.astype(np.int32, copy=False)
    return own


def _name_pair(marked: Flags) -> str:
    *leading, state, action = np.unravel_index(marked.argmax(), marked.shape)
    return "".join(f"MDP {index}, " for index in leading) + f"state {state}, action {action}"


def _explain_row(rows: Any, ending: Floats, refused: Flags) -> str:
    pair = int(refused.argmax())
    row = rows[pair] if isinstance(rows, np.ndarray) else rows[[pair]].toarray()[0]
    bad = ~((row >= 0) & (row < np.inf))
    if bad.any():
        return (
            f"transitions is {row[bad][0]} at {_name_pair(refused)}, next state {bad.argmax()}; "
            "it must be a probability"
        )
    chance = ending.flat[pair]
    with_ending = f" and its ending is {chance:.9g}" if chance else ""
    return (
        f"transitions sums to {row.sum():.9g} at {_name_pair(refused)}{with_ending}; "
        "a row and its ending must sum to 1"
    )
