"""Reads the arrays that users give `MDP`, and checks their types and shapes."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastelrl import checks
from fastelrl.checks import PROBABILITY_TOLERANCE, Flags, Floats


def _lists_sparse(given: Any) -> bool:
    """Whether it is a list, tuple or object array that holds a sparse matrix."""
    if isinstance(given, np.ndarray):
        return given.dtype == object and any(map(sparse.issparse, given.flat))
    return isinstance(given, list | tuple) and any(map(sparse.issparse, given))


def read_matrix(name: str, matrix: Any) -> Any:
    """A float64 array or CSR matrix, which may be the caller's own."""
    if not sparse.issparse(matrix):
        array = checks.numeric_array(name, matrix)
        checks.require_memory(8 * array.size, f"{name} of shape {array.shape}")
        return np.asarray(array, np.float64, order="C")
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {matrix.dtype}")
    if matrix.ndim == 1 or 0 in matrix.shape:
        raise ValueError(f"sparse {name} must be a matrix with rows, not of shape {matrix.shape}")
    if matrix.format != "csr":
        matrix = matrix.copy()
        if hasattr(matrix, "check_format"):  # converting trusts the indices
            matrix.check_format()
        matrix = matrix.astype(np.float64, copy=False).reshape(-1, matrix.shape[-1]).tocsr()
    if len(matrix.indptr) != matrix.shape[0] + 1 or len(matrix.indices) != len(matrix.data):
        raise ValueError(f"{name} is a damaged sparse matrix: its arrays do not fit its shape")
    if len(matrix.data) > checks.MAX_INDEX:
        raise ValueError(f"{name} has {matrix.nnz:,} entries; the limit is {checks.MAX_INDEX:,}")
    return matrix


def to_dense(name: str, matrix: Any) -> Floats:
    """Of what `read_matrix` returned."""
    if not sparse.issparse(matrix):
        return matrix
    checks.require_memory(8 * matrix.shape[0] * matrix.shape[1], f"dense {name}")
    matrix = matrix.astype(np.float64)
    matrix.check_format()
    return matrix.toarray()


def read_transitions(transitions: Any) -> tuple[Any, tuple[int, int]]:
    """The (S*A, S) matrix, and (S, A)."""
    if _lists_sparse(transitions):
        raise ValueError(
            "transitions is a list of sparse matrices; for one an action, use MDP.from_actions"
        )
    rows = read_matrix("transitions", transitions)
    shape = rows.shape
    if len(shape) == 3 and shape[0] == shape[2] and rows.size:
        return rows.reshape(-1, shape[0]), shape[:2]
    if len(shape) == 2 and 0 not in shape and shape[0] % shape[1] == 0:
        return rows, (shape[1], shape[0] // shape[1])
    hint = ""
    if len(shape) == 3 and rows.size and shape[1] == shape[2]:
        hint = "; if it is (A, S, S), use MDP.from_actions or pass transitions.transpose(1, 0, 2)"
    raise ValueError(f"transitions must have shape (S, A, S) or (S*A, S), not {shape}{hint}")


def read_actions(name: str, matrices: Any) -> tuple[Any, tuple[int, int]]:
    """From an (S, S) matrix for each action: the (A*S, S) matrix with row a*S + s, and (S, A)."""
    if isinstance(matrices, np.ndarray) and matrices.dtype == object:
        matrices = list(matrices)
    if _lists_sparse(matrices):
        parts = [read_matrix(f"{name}[{action}]", part) for action, part in enumerate(matrices)]
        for action, part in enumerate(parts):
            if not parts[0].shape == part.shape == part.shape[-1:] * 2:
                raise ValueError(
                    f"{name}[{action}] has shape {part.shape}; all must have the same, (S, S)"
                )
            parts[action] = sparse.csr_array(part)
            parts[action].check_format()
        return read_matrix(name, sparse.vstack(parts, "csr")), (parts[0].shape[0], len(parts))
    stack = read_matrix(name, matrices)
    if stack.ndim != 3 or stack.shape[1] != stack.shape[2] or not stack.size:
        raise ValueError(f"{name} must be an (S, S) matrix for each action, not {stack.shape}")
    return stack.reshape(-1, stack.shape[2]), (stack.shape[1], len(stack))


def by_state(rewards: Any, shape: tuple[int, int]) -> Any:
    """Rewards that come as a matrix for each action, with row s*A + a. Others pass unchanged."""
    if not _lists_sparse(rewards) and read_matrix("rewards", rewards).ndim != 3:
        return rewards
    matrix, found = read_actions("rewards", rewards)
    if found != shape:
        raise ValueError(f"rewards has {found[1]} matrices of {found[0]} states, unlike matrices")
    return matrix[np.arange(matrix.shape[0]).reshape(shape[::-1]).T.ravel()]


def read_rewards(rewards: Any, shape: tuple[int, int]) -> tuple[Floats, Any]:
    """An (S, A) array, and None.

    Where each transition has a reward: 0, or -inf for rows that hold nothing else, and the matrix.
    """
    n_states, n_actions = shape
    matrix_shapes = ((n_states, n_actions, n_states), (n_states * n_actions, n_states))
    given = read_matrix("rewards", rewards)
    if given.shape == shape and not sparse.issparse(given):
        return given, None
    if given.shape == shape[:1]:
        return given.repeat(n_actions).reshape(shape), None
    if given.shape in matrix_shapes:
        if sparse.issparse(given):
            given = given.copy()
            given.check_format()
            given.sum_duplicates()
        given = given.reshape(matrix_shapes[1])
        forbidden = np.asarray((given == -np.inf).sum(axis=1)) == n_states
        return np.where(forbidden, -np.inf, 0).reshape(shape), given
    if given.shape == shape:
        return to_dense("rewards", given), None
    raise ValueError(
        f"rewards must have shape {shape}, {shape[:1]} or {matrix_shapes[0]}, not {given.shape}"
    )


def read_ending(ending: ArrayLike | None, shape: tuple[int, ...]) -> Floats | None:
    """A new array of chances. Rounding in `1 - transitions.sum(-1)` is allowed for."""
    if ending is None:
        return None
    chances = checks.float_array("ending", ending, shape, finite=False)
    bad = ~(np.abs(chances - 0.5) <= 0.5 + PROBABILITY_TOLERANCE)
    if bad.any():
        place = name_pair(bad) if bad.ndim == 2 else checks.place_of(bad)
        raise ValueError(f"ending is {chances[bad][0]} at {place}; it must be 0 to 1")
    return chances.clip(0, 1)


def name_pair(marked: Flags) -> str:
    return "state {}, action {}".format(*np.unravel_index(marked.argmax(), marked.shape))
