import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LassoLars

import fastelrl as fe
from tests import oracles


def problem(rng, n_rows, n, correlation=0.0):
    X = np.sqrt(1 - correlation) * rng.normal(size=(n_rows, n))
    X += np.sqrt(correlation) * rng.normal(size=(n_rows, 1))
    return X, X @ (rng.normal(size=n) * (rng.random(n) < 0.5)) + rng.normal(size=n_rows)


def assert_optimal(X, y, penalty, tolerance=1e-10):
    code = fe.lasso(X.T @ X, X.T @ y, penalty)
    slope = X.T @ (y - X @ code)
    excess = np.where(
        code != 0, np.abs(slope - penalty / 2 * np.sign(code)), np.abs(slope) - penalty / 2
    )
    assert (excess <= tolerance * np.linalg.norm(X, axis=0) * np.linalg.norm(y)).all()
    return code


@pytest.mark.parametrize("n", [5, 20, 100])
@pytest.mark.parametrize("correlation", [0, 0.9, 0.99])
def test_agrees_with_lars(n, correlation):
    X, y = problem(np.random.default_rng(n), 3 * n, n, correlation)
    penalty = 0.01 * np.abs(X.T @ y).max()
    lars = LassoLars(penalty / (2 * len(y)), fit_intercept=False, max_iter=5000).fit(X, y)
    np.testing.assert_allclose(assert_optimal(X, y, penalty), lars.coef_, atol=1e-7)


@given(
    seed=st.integers(0, 2**32),
    n_rows=st.integers(1, 30) | st.just(300),
    n=st.integers(1, 25) | st.just(60),
    correlation=st.sampled_from([0, 0.9, 0.9999]),
    share=st.sampled_from([0, 1e-8, 1e-4, 0.1, 3]),
    twins=st.booleans(),
    uneven=st.booleans(),
)
def test_meets_the_optimality_conditions(seed, n_rows, n, correlation, share, twins, uneven):
    rng = np.random.default_rng(seed)
    X, y = problem(rng, n_rows, n, correlation)
    if twins:
        X = X[:, rng.integers(n, size=n)] * rng.choice([0, 1, 1, -1, 2], size=n)
    if uneven:
        X = X * 10.0 ** rng.integers(-4, 5, size=n)
    assert_optimal(X, y, share * np.abs(X.T @ y).max(), tolerance=1e-8)


def test_nearly_parallel_columns():
    X = np.array([[1, 1], [1, 1.01]])
    np.testing.assert_allclose(assert_optimal(X, X @ [0, 1], 1e-8), [0, 1], atol=1e-5)


def test_nothing_to_fit_gives_zeros():
    assert not fe.lasso(np.eye(3), np.zeros(3), 0.1).any()
    assert not fe.lasso(np.zeros((3, 3)), np.zeros(3), 0).any()
    assert fe.lasso(np.zeros((0, 0)), np.zeros(0), 1.0).shape == (0,)


def test_stacks_broadcast():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2, 1, 9, 4))
    gram, linear, penalty = X.mT @ X, rng.normal(size=(3, 4)), np.array([0.1, 0.5, 1.0])
    codes = fe.lasso(gram, linear, penalty)
    for i, j in np.ndindex(2, 3):
        np.testing.assert_allclose(codes[i, j], oracles.lasso(gram[i, 0], linear[j], penalty[j]))
    np.testing.assert_array_equal(fe.lasso(gram[1, 0], linear, penalty), codes[1])


@pytest.mark.parametrize(
    ("gram", "linear", "penalty", "message"),
    [
        (np.eye(2), [1, 2, 3], 1, "must be"),
        ([[1, np.nan], [np.nan, 1]], [1, 2], 1, r"gram is nan at index \(0, 1\)"),
        (np.eye(2), [1, np.inf], 1, "linear is inf at row 1"),
        (np.eye(2), [1, 2], -1.0, "penalty"),
        (np.eye(2), [1, 2], [1, -1], "penalty"),
        ([[1, 0.5], [0, 1]], [1, 2], 1, "symmetric"),
        ([[1, 2], [2, 1]], [1, -1], 0.1, "semi-definite"),
        ([[1, 1], [1, 1]], [1, -1], 0.1, "no minimum"),
        ([[1, 0], [0, 0]], [1, 1], 0.1, "no minimum"),
    ],
)
def test_bad_problems_are_named(gram, linear, penalty, message):
    with pytest.raises(ValueError, match=message):
        fe.lasso(gram, linear, penalty)
