"""Solves large blocks of the basis without factorising their (rank * d)-square systems.

The last basis is the first guess. The preconditioner rotates the columns so that the tasks' codes
are uncorrelated, and keeps the d-square system of each: exact if all tasks have the same D.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from fastelrl._kernels.kronecker import add_product
from fastelrl._kernels.system import System
from fastelrl.checks import Floats, Indices

TOLERANCE = 1e-10
# A factorisation of n unknowns costs about as much as n / 25 iterations.
UNKNOWNS_PER_ITERATION = 25
FEWEST_ITERATIONS = 25


def solve_large_blocks(system: System, block_size: int) -> None:
    """Solves those that it can more cheaply than a factorisation, and leaves the rest unsolved."""
    if block_size * system.rank < FEWEST_ITERATIONS * UNKNOWNS_PER_ITERATION:
        return
    for index in range(system.n_blocks):
        if (block := system.unsolved_block(index)) is None:
            continue
        A, b, L, used = block
        max_iter = block_size * len(used) // UNKNOWNS_PER_ITERATION
        if max_iter < FEWEST_ITERATIONS:
            return
        solved = _iterate(A, used, system.n_tasks * system.penalty, b[used], L[used], max_iter)
        if solved is not None:
            basis = np.zeros(L.shape)
            basis[used] = solved
            system.accept(index, basis)


def _iterate(
    A: Floats, used: Indices, ridge: float, b: Floats, x: Floats, max_iter: int
) -> Floats | None:
    """x with (A + ridge I) x = b, or None once convergence is too slow for `max_iter`."""

    def times(vector: Floats) -> Floats:
        product = ridge * vector
        add_product(A, used, vector, product)
        return product

    precondition = _preconditioner(A, used, ridge, b.shape[1])
    if precondition is None:
        return None
    residual = b - times(x)
    direction, previous, first_error = np.zeros(x.shape), 1.0, np.inf
    for iteration in range(max_iter):
        correction = precondition(residual)
        error, goal = np.abs(correction).max(), TOLERANCE * np.abs(x).max()
        if error <= goal:
            return x
        if iteration == 5:
            first_error = error
        if iteration >= 15 and error > first_error * (goal / first_error) ** (
            iteration / max_iter / 2
        ):
            return None
        current = float(np.vdot(residual, correction))
        direction = correction + current / previous * direction
        product = times(direction)
        step, previous = current / np.vdot(direction, product), current
        x += step * direction
        residual -= step * product
    return None


def _preconditioner(
    A: Floats, used: Indices, ridge: float, d: int
) -> Callable[[Floats], Floats] | None:
    row, column = np.tril_indices(len(used))
    packed_index = used[row] * (used[row] + 1) // 2 + used[column]
    diagonal = np.arange(d) * (np.arange(d) + 3) // 2
    moments = np.zeros((len(used), len(used)))
    moments[row, column] = A[:, diagonal].sum(axis=1)[packed_index]
    rotation = np.linalg.eigh(moments)[1]
    weights = np.zeros((len(used), len(A)))
    weights[:, packed_index] = (rotation[row] * rotation[column]).T * np.where(row == column, 1, 2)
    factors = []
    for packed in weights @ A:
        packed[diagonal] += ridge
        factor, failed = lapack.dpotrf(lapack.dtpttr(d, packed[:-1])[0], clean=0, overwrite_a=1)
        if failed:
            return None
        factors.append(lapack.dtrttp(factor)[0])

    def precondition(residual: Floats) -> Floats:
        rotated = zip(factors, rotation.T @ residual, strict=True)
        return rotation @ np.array(
            [lapack.dpptrs(d, U, row[:, None])[0][:, 0] for U, row in rotated]
        )

    return precondition
