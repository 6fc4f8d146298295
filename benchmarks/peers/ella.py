"""One ELLA update at rank 10, with a dense Hessian, at the 15th task."""

import copy

import numpy as np

import fastelrl as fe
from benchmarks.peers.harness import Entrant, race
from benchmarks.suites.problems import regression_terms
from tests.oracles import KroneckerELLA


def comparisons():
    yield update_race(50, 2)
    yield update_race(200, 2)
    yield update_race(500, 2)
    yield update_race(200, 0.25)


def update_race(d, rows_per_parameter):
    *earlier, last = regression_terms(15, d, rows_per_parameter)
    ours = fe.ELLA(d, 10, sparsity=1e-3, basis_penalty=1e-3)
    literal = KroneckerELLA(d, 10, 1e-3, 1e-3, fe.lasso)
    for task, (theta, D) in enumerate(earlier):
        literal.add(task, ours.partial_fit(task, theta, D).codes(task), theta, D)
    literal.solve()
    literal.divide = lambda matrix, vector: np.linalg.inv(matrix) @ vector  # as ELLA's author does

    def by_kronecker(model):
        model.update("last", *last)
        return model.L

    expected = copy.deepcopy(ours).partial_fit("last", *last).basis
    return race(
        f"`ELLA.partial_fit` and `basis`, d={d}, {rows_per_parameter * d:.0f} rows a task",
        Entrant(
            lambda model: model.partial_fit("last", *last).basis, lambda: (copy.deepcopy(ours),)
        ),
        {"`np.kron` and `inv`": Entrant(by_kronecker, lambda: (copy.deepcopy(literal),))},
        lambda basis: np.testing.assert_allclose(basis, expected, rtol=0, atol=1e-6),
        note="too ill-conditioned for conjugate gradients" if rows_per_parameter < 1 else "",
    )
