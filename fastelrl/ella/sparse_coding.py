"""The Lasso in Gram form."""

import numpy as np
from numpy.typing import ArrayLike

from fastelrl import checks
from fastelrl._kernels.lasso import Status, solve_stack
from fastelrl.checks import Floats

_FAULTS = {
    Status.UNBOUNDED: "the objective has no minimum: linear lies outside the range of gram",
    Status.INDEFINITE: "gram must be positive semi-definite",
    Status.MALFORMED: "gram must be symmetric, with no negative entry on its diagonal",
}


def lasso(gram: ArrayLike, linear: ArrayLike, penalty: ArrayLike) -> Floats:
    """Solves `argmin_s  s'Gs - 2 q's + penalty |s|_1` to the optimality conditions.

    For `|y - X s|^2`, G is `X'X` and q is `X'y`. Leading axes hold stacks of problems, and
    broadcast against each other.

    Args:
        gram: G, (..., n, n), symmetric and positive semi-definite.
        linear: q, (..., n).
        penalty: A number from 0 upwards, or one for each problem.
    """
    G = checks.float_array("gram", gram, finite=False)
    q = checks.float_array("linear", linear, finite=False)
    if q.ndim == 0 or G.shape[-2:] != q.shape[-1:] * 2:
        raise ValueError(f"gram {G.shape} and linear {q.shape} must be (..., n, n) and (..., n)")
    n = q.shape[-1]
    if G.ndim == 2 and q.ndim == 1 and isinstance(penalty, float):
        shape, weights = q.shape, np.array([checks.real_number("penalty", penalty, 0)])
        G, q = G[None], q[None]
    else:
        weights = checks.float_array("penalty", penalty)
        if (weights < 0).any():
            raise ValueError(f"penalty must be at least 0, not {weights.min()}")
        stack = np.broadcast_shapes(G.shape[:-2], q.shape[:-1], weights.shape)
        shape, count = (*stack, n), int(np.prod(stack))
        G = G.reshape(1, n, n) if G.ndim == 2 else _flattened(G, stack, (count, n, n))
        q, weights = _flattened(q, stack, (count, n)), _flattened(weights, stack, (count,))
    codes = np.empty(q.shape)
    if codes.size == 0:
        return codes.reshape(shape)
    problem, status = solve_stack(G, q, weights, codes)
    if problem < 0:
        return codes.reshape(shape)
    checks.float_array("gram", gram)
    checks.float_array("linear", linear)
    place = f" (problem {problem})" if len(shape) > 1 else ""
    if status == Status.STALLED:
        raise RuntimeError(f"the Lasso did not reach its optimum{place}")
    raise ValueError(_FAULTS[Status(status)] + place)


def _flattened(array: Floats, stack: tuple[int, ...], shape: tuple[int, ...]) -> Floats:
    return np.ascontiguousarray(np.broadcast_to(array, stack + shape[1:])).reshape(shape)
