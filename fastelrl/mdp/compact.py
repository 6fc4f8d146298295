"""The form of a model that the planner reads: its feasible pairs, and each distinct row once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fastelrl._kernels.model import Matrix, Model
from fastelrl._kernels.rows import Reader
from fastelrl.checks import PROBABILITY_TOLERANCE, Flags, Floats, Indices
from fastelrl.mdp.counts import check_size, sum_by
from fastelrl.mdp.dynamics import Dynamics
from fastelrl.mdp.outcomes import Outcomes
from fastelrl.mdp.pairs import Pairs, feasible_pairs


def build(
    name: str,
    given: Any,
    ending: Floats | None,
    pairs: Pairs,
    n_actions: int,
    gamma: float,
    terminal: Flags | None,
    by_transition: Any = None,
) -> tuple[Model, Callable[[], Outcomes]]:
    """The model whose pairs use rows of the user's matrix, and a function that lists its outcomes.

    `by_transition` is an (S*A, S) matrix of rewards, which replace those of the pairs.
    """
    matrix, entering = _distinct_rows(name, given, ending, pairs, terminal)
    first, actions, rewards, rows = pairs
    n_states = len(first) - 1
    starts, listed = (None, None) if len(rewards) == n_states * n_actions else (first, actions)
    shared = None if rows[-1] == len(rows) - 1 else rows
    model, of_entries = Model(matrix, rewards, gamma, n_actions, starts, listed, shared), None
    if by_transition is not None:
        dynamics = _unfolded(matrix, entering, n_states)[0].take(row_table(model))
        sources, successors, chances = dynamics.entries()
        of_entries = np.asarray(by_transition[sources, successors] if len(sources) else [], float)
        of_entries = of_entries.ravel()
        expected = sum_by(sources, chances * of_entries, dynamics.shape[0]).reshape(-1, n_actions)
        feasible_pairs(expected + model.table(rewards, -np.inf), None, terminal)  # only to check
        model = model.with_rewards(expected[model.table(rewards == 0, False)], gamma)
    return model, partial(_list_outcomes, model, entering, of_entries, terminal)


def tabulate(model: Model, of_pairs: np.ndarray, missing: float) -> np.ndarray:
    """(S, A), from an entry for each pair. Few pairs may stand for a table too large to make."""
    if model.first is not None:
        check_size(model.n_states, model.n_actions)
    return model.table(of_pairs, missing)


def row_table(model: Model) -> Indices:
    """The row of pair `s*A + a` in the model's matrix, or -1 if it is not available."""
    return tabulate(model, model.row_numbers(), -1).ravel()


def _list_outcomes(
    model: Model, entering: Matrix | None, of_entries: Floats | None, terminal: Flags | None
) -> Outcomes:
    distinct, ending = _unfolded(model.matrix, entering, model.n_states)
    rows, rewards = row_table(model), model.table(model.rewards, -np.inf)
    return Outcomes.of_model(distinct.take(rows), rewards, ending[rows], of_entries, terminal)


def _distinct_rows(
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


def _unfolded(matrix: Matrix, entering: Matrix | None, n_states: int) -> tuple[Dynamics, Floats]:
    """The distinct rows and their endings as they were given, terminal columns included."""
    rows = Dynamics(n_states, *matrix[:3])
    if entering is None:
        return rows, np.zeros(rows.shape[0]) if matrix.ending is None else matrix.ending
    entered = Dynamics(n_states, *entering[:3]).to_sparse()
    whole = rows.to_sparse() + entered
    ending = np.maximum(matrix.ending - entered.sum(axis=1), 0) * entering.ending
    return Dynamics(n_states, whole.data, whole.indptr, whole.indices), ending


def _in_order(matrix: Matrix, n_states: int) -> Matrix:
    if matrix.is_sorted:
        return matrix
    shape = len(matrix.indptr) - 1, n_states
    rows = csr_array((matrix.data, matrix.indices, matrix.indptr), shape=shape)
    rows.sum_duplicates()
    return matrix._replace(data=rows.data, indptr=rows.indptr, indices=rows.indices, is_sorted=True)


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
