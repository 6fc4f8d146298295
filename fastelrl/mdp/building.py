"""Turns the arrays that users give `MDP` into checked ones of our own."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastelrl import checks
from fastelrl._kernels import pairs as kernel
from fastelrl._kernels.model import Matrix
from fastelrl._kernels.rows import Reader
from fastelrl.checks import MAX_MAGNITUDE, PROBABILITY_TOLERANCE, Flags, Floats, Indices
from fastelrl.mdp.dynamics import Dynamics

# Each state's first pair, and each pair's action, reward and row of the user's matrix. The pairs
# of a terminal state have row -1.
Pairs = tuple[Indices, Indices, Floats, Indices]


def is_sparse(matrix: Any) -> bool:
    return hasattr(matrix, "tocsr")  # scipy.sparse is slow to import


def read_matrix(name: str, matrix: Any) -> Any:
    """A float64 array or CSR matrix, which may be the caller's own."""
    if not is_sparse(matrix):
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
    if not is_sparse(matrix):
        return matrix
    checks.require_memory(8 * matrix.shape[0] * matrix.shape[1], f"dense {name}")
    matrix = matrix.astype(np.float64)
    matrix.check_format()
    return matrix.toarray()


def read_transitions(transitions: Any) -> tuple[Any, tuple[int, int]]:
    """The (S*A, S) matrix, and (S, A)."""
    if isinstance(transitions, list | tuple) and any(map(is_sparse, transitions)):
        raise ValueError(
            "transitions is a list of sparse matrices; for one an action, use MDP.from_actions"
        )
    rows = read_matrix("transitions", transitions)
    shape = rows.shape
    if len(shape) == 3 and shape[0] == shape[2] and rows.size:
        return rows.reshape(-1, shape[0]), shape[:2]
    if len(shape) == 2 and 0 not in shape and shape[0] % shape[1] == 0:
        return rows, (shape[1], shape[0] // shape[1])
    mend = ""
    if len(shape) == 3 and rows.size and shape[1] == shape[2]:
        mend = "; if it is (A, S, S), use MDP.from_actions or pass transitions.transpose(1, 0, 2)"
    raise ValueError(f"transitions must have shape (S, A, S) or (S*A, S), not {shape}{mend}")


def read_actions(name: str, matrices: Any) -> tuple[Any, tuple[int, int]]:
    """From an (S, S) matrix for each action: the (A*S, S) matrix with row a*S + s, and (S, A)."""
    if isinstance(matrices, np.ndarray) and matrices.dtype == object:
        matrices = list(matrices)
    if isinstance(matrices, list | tuple) and any(map(is_sparse, matrices)):
        from scipy import sparse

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
    listed = isinstance(rewards, list | tuple) or getattr(rewards, "dtype", None) == np.dtype(
        object
    )
    if not (listed and any(map(is_sparse, rewards))) and read_matrix("rewards", rewards).ndim != 3:
        return rewards
    paid, found = read_actions("rewards", rewards)
    if found != shape:
        raise ValueError(f"rewards has {found[1]} matrices of {found[0]} states, unlike matrices")
    return paid[np.arange(paid.shape[0]).reshape(shape[::-1]).T.ravel()]


def read_rewards(rewards: Any, shape: tuple[int, int]) -> tuple[Floats, Any]:
    """An (S, A) array, and None.

    Where each transition has a reward: 0, or -inf for rows that hold nothing else, and the matrix.
    """
    n_states, n_actions = shape
    matrix_shapes = ((n_states, n_actions, n_states), (n_states * n_actions, n_states))
    given = read_matrix("rewards", rewards)
    if given.shape == shape and not is_sparse(given):
        return given, None
    if given.shape == shape[:1]:
        return given.repeat(n_actions).reshape(shape), None
    if given.shape in matrix_shapes:
        if is_sparse(given):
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
    """A new array of chances. Rounding in `1 - transitions.sum(-1)` is forgiven."""
    if ending is None:
        return None
    chances = checks.float_array("ending", ending, shape, finite=False)
    bad = ~(np.abs(chances - 0.5) <= 0.5 + PROBABILITY_TOLERANCE)
    if bad.any():
        place = _name_pair(bad) if bad.ndim == 2 else checks.place_of(bad)
        raise ValueError(f"ending is {chances[bad][0]} at {place}; it must be 0 to 1")
    return chances.clip(0, 1)


def feasible_pairs(rewards: Floats, available: Flags | None, terminal: Flags | None) -> Pairs:
    """From (S, A) rewards, which are -inf where an action is not available."""
    pairs = kernel.feasible_pairs(rewards, available, terminal, MAX_MAGNITUDE)
    if pairs is None:
        rewards = rewards if available is None else np.where(available, rewards, -np.inf)
        rewards = rewards if terminal is None else np.where(terminal[:, None], 0, rewards)
        bad = wild(rewards)
        if bad.any():
            raise wild_reward(rewards[bad][0], _name_pair(bad))
        raise no_action((rewards == -np.inf).all(axis=1).argmax())
    return pairs


def masked_rewards(rewards: Floats, available: Flags) -> Floats:
    """The rewards that a mask hides, as one number if they are all the same."""
    masked = ~available | (rewards == -np.inf)
    alike = rewards.min(where=masked, initial=np.inf) >= rewards.max(where=masked, initial=-np.inf)
    kept = rewards.flat[masked.argmax()] if alike else rewards
    return np.where(wild(kept), -np.inf, kept)


def listed_pairs(
    states: Indices, actions: Indices, rewards: Floats, shape: tuple[int, int], terminal: Any
) -> Pairs:
    """From pairs in any order. It takes over the arrays of codes."""
    rows = np.arange(len(states), dtype=np.int32)
    if (
        terminal is not None
        or not -MAX_MAGNITUDE <= rewards.min() <= rewards.max() <= MAX_MAGNITUDE
    ):
        ended = np.zeros(shape[0], bool) if terminal is None else terminal
        rows = rows[(rewards != -np.inf) & ~ended[states]]
        for row in rows[wild(rewards[rows])][:1]:
            raise wild_reward(rewards[row], f"state {states[row]}, action {actions[row]}")
        n_extra = int(ended.sum()) * shape[1]
        checks.require_memory(64 * n_extra, f"{shape[1]:,} actions in each terminal state")
        extra = np.flatnonzero(ended).repeat(shape[1]), np.arange(n_extra) % shape[1]
        states = np.concatenate([states[rows], extra[0]], dtype=np.int32)
        actions = np.concatenate([actions[rows], extra[1]], dtype=np.int32)
        rows = np.pad(rows, (0, n_extra), constant_values=-1)
        rewards = np.append(rewards, 0)[rows]
    else:
        rewards = rewards.copy()
    first = kernel.first_pairs(states, actions, shape[0])
    if first is None:
        order = np.argsort(states.astype(np.int64) * shape[1] + actions, kind="stable")
        states, actions, rewards, rows = states[order], actions[order], rewards[order], rows[order]
        for i in np.flatnonzero((np.diff(states) == 0) & (np.diff(actions) == 0))[:1]:
            raise ValueError(
                f"states and actions list state {states[i]}, action {actions[i]} twice: "
                f"at rows {rows[i]} and {rows[i + 1]}"
            )
        first = kernel.first_pairs(states, actions, shape[0])
    for state in np.flatnonzero(first[1:] == first[:-1])[:1]:
        raise no_action(state)
    return first, actions, rewards, rows


def distinct_rows(
    name: str, given: Any, ending: Floats | None, pairs: Pairs, terminal: Flags | None
) -> tuple[Matrix, Matrix | None]:
    """Our own copy of each row that a pair uses, once. The pairs' rows are renumbered to match.

    Entries that lead to terminal states count as endings, and come back as a second matrix.
    """
    first, actions, _, rows = pairs
    if isinstance(given, np.ndarray):
        reader = Reader(given, None, None, ending, given.shape[1])
    else:
        kind = np.int32 if given.indptr.dtype == given.indices.dtype == np.int32 else np.int64
        indptr, indices = (
            np.ascontiguousarray(part, kind) for part in (given.indptr, given.indices)
        )
        data = np.ascontiguousarray(given.data, np.float64)
        reader = Reader(data, indptr, indices, ending, given.shape[1])
    reader.deduplicate(rows)
    fields = reader.copy(terminal, PROBABILITY_TOLERANCE, False)
    if fields is None:
        pair, row = (rows == reader.faulty).argmax(), reader.originals[reader.faulty]
        place = f"state {np.searchsorted(first, pair, 'right') - 1}, action {actions[pair]}"
        raise ValueError(
            _explain_row(name, given, row, 0 if ending is None else ending[row], place)
        )
    matrix = _in_order(Matrix(*fields), given.shape[1])
    if terminal is None:
        return matrix, None
    entering = Matrix(*reader.copy(~terminal, PROBABILITY_TOLERANCE, True))
    ends = reader.originals < 0 if ending is None else np.append(ending, 1)[reader.originals] > 0
    return matrix, _in_order(entering, given.shape[1])._replace(ending=ends)


def unfolded(matrix: Matrix, entering: Matrix | None, n_states: int) -> tuple[Dynamics, Floats]:
    """The distinct rows and their endings as they were given, terminal columns included."""
    rows = Dynamics(n_states, *matrix[:3])
    if entering is None:
        return rows, np.zeros(rows.shape[0]) if matrix.ending is None else matrix.ending
    entered = Dynamics(n_states, *entering[:3]).to_sparse()
    whole = rows.to_sparse() + entered
    ending = np.maximum(matrix.ending - entered.sum(axis=1), 0) * entering.ending
    return Dynamics(n_states, whole.data, whole.indptr, whole.indices), ending


def wild(rewards: Any) -> Flags:
    return ~((np.abs(rewards) <= MAX_MAGNITUDE) | (rewards == -np.inf))


def wild_reward(reward: float, place: str) -> ValueError:
    return ValueError(
        f"rewards is {reward} at {place}; it must be finite and at most "
        f"{MAX_MAGNITUDE:g} in size, or -inf for an action that is not available"
    )


def no_action(state: Any) -> ValueError:
    return ValueError(
        f"state {state} has no available action: see `available` and any rewards of "
        "-inf, or mark the state terminal"
    )


def _in_order(matrix: Matrix, n_states: int) -> Matrix:
    if matrix.is_sorted:
        return matrix
    from scipy.sparse import csr_array

    shape = len(matrix.indptr) - 1, n_states
    rows = csr_array((matrix.data, matrix.indices, matrix.indptr), shape=shape)
    rows.sum_duplicates()
    return matrix._replace(data=rows.data, indptr=rows.indptr, indices=rows.indices, is_sorted=True)


def _name_pair(marked: Flags) -> str:
    return "state {}, action {}".format(*np.unravel_index(marked.argmax(), marked.shape))


def _explain_row(name: str, given: Any, row: int, ending: float, place: str) -> str:
    if isinstance(given, np.ndarray):
        columns, chances = np.arange(given.shape[1]), given[row]
    else:
        start, stop = given.indptr[row : row + 2]
        columns, chances = given.indices[start:stop], given.data[start:stop]
        inside = ((columns >= 0) & (columns < given.shape[1])).all()
        if not (inside and 0 <= start <= stop <= len(given.data)):
            return f"{name} is a damaged sparse matrix: an index at {place} is out of range"
    bad = ~((chances >= 0) & (chances < np.inf))
    if bad.any():
        return (
            f"{name} is {chances[bad][0]} at {place}, next state {columns[bad][0]}; "
            "it must be a probability"
        )
    with_ending = f" and its ending is {ending:.9g}" if ending else ""
    return (
        f"{name} sums to {chances.sum():.9g} at {place}{with_ending}; "
        "a row and its ending must sum to 1"
    )
