import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag

import fastelrl as fe
from fastelrl.ella import conjugate_gradients
from tests import oracles
from tests.lifelong.logs import random_log


def random_curvature(rng, d, size, n_rows=None):
    """D in the form that `size` calls for, and as a whole matrix."""
    X = rng.normal(size=(d // size, n_rows or 3 * size, size))
    blocks = X.mT @ X / X.shape[1]
    return {1: blocks.ravel(), d: blocks[0]}.get(size, blocks), block_diag(*blocks)


def assert_equals_the_kronecker_form(rng, d, rank, stream, n_rows=None):
    ours = fe.ELLA(d, rank, sparsity=0.01, basis_penalty=1e-3)
    literal = oracles.KroneckerELLA(d, rank, 0.01, 1e-3)
    for task, size in stream:
        theta = rng.normal(size=d)
        curvature, whole = random_curvature(rng, d, size, n_rows)
        ours.partial_fit(task, theta, curvature)
        literal.update(task, theta, whole)
    np.testing.assert_allclose(ours.basis, literal.L, rtol=0, atol=1e-6)
    for task in ours.tasks:
        np.testing.assert_allclose(ours.codes(task), literal.tasks[task][0], rtol=0, atol=1e-6)
        np.testing.assert_allclose(ours.parameters(task), literal.parameters(task), atol=1e-6)
    return ours


@pytest.mark.parametrize("size", [1, 4, 12], ids=["diagonal", "blocks", "dense"])
def test_each_kind_of_hessian_equals_the_kronecker_form(size):
    stream = [(step % 7, size) for step in range(16)]
    assert_equals_the_kronecker_form(np.random.default_rng(0), 12, 3, stream)


@given(
    seed=st.integers(0, 2**32),
    stream=st.lists(
        st.tuples(st.integers(0, 4), st.sampled_from([1, 2, 3, 6])), min_size=1, max_size=9
    ),
)
def test_tasks_may_mix_kinds_of_hessian(seed, stream):
    ours = assert_equals_the_kronecker_form(np.random.default_rng(seed), 6, 3, stream)
    copy = pickle.loads(pickle.dumps(ours))
    for ella in (ours, copy):
        ella.partial_fit(stream[0][0], np.arange(6), np.ones(6))
    np.testing.assert_array_equal(copy.basis, ours.basis)


@pytest.mark.parametrize(("n_rows", "converges"), [(2000, True), (30, False)])
def test_large_dense_hessians_equal_the_kronecker_form(monkeypatch, n_rows, converges):
    outcomes, iterate = [], conjugate_gradients._iterate

    def watched(*arguments):
        outcomes.append(iterate(*arguments))
        return outcomes[-1]

    monkeypatch.setattr(conjugate_gradients, "_iterate", watched)
    stream = [(step % 7, 160) for step in range(9)]
    assert_equals_the_kronecker_form(np.random.default_rng(0), 160, 4, stream, n_rows)
    assert (outcomes[-1] is not None) == converges


def test_saving_does_not_disturb_warm_starts():
    rng = np.random.default_rng(0)
    unbroken, resumed = (fe.ELLA(160, 4, sparsity=0.01, basis_penalty=1e-3) for _ in range(2))
    for task in range(7):
        terms = rng.normal(size=160), random_curvature(rng, 160, 160, 2000)[0]
        unbroken.partial_fit(task, *terms)
        resumed = pickle.loads(pickle.dumps(resumed.partial_fit(task, *terms)))
    np.testing.assert_array_equal(resumed.basis, unbroken.basis)


def test_the_single_loops_make_up_mbelrl():
    rng = np.random.default_rng(0)
    penalties = {"sparsity": 1e-3, "basis_penalty": 1e-4}
    learner = fe.MBELRL(5, 2, transition_rank=3, reward_rank=1, **penalties)
    ella = fe.ELLA(50, 3, **penalties)
    for task in range(8):
        rows = random_log(rng, 40, 5, 2, reach=1 + task // 2)
        learner.partial_fit(task, rows)
        ella.partial_fit(task, *fe.transition_terms(fe.count(rows, 5, 2)))
    np.testing.assert_allclose(ella.basis, learner.transition_basis, atol=1e-9)


@pytest.mark.parametrize(
    ("theta", "curvature", "message"),
    [
        ([1, 2, 3], np.eye(2), "theta must have shape"),
        ([1, np.nan], np.eye(2), "theta is nan at row 1"),
        ([1, 2], np.ones((3, 1, 1)), "curvature must be"),
        ([1, 2], [[1, 1], [0, 1]], "symmetric"),
        ([1, 2], [[1, 2], [2, 1]], "semi-definite"),
        ([1, 2], [1, -1], "semi-definite"),
    ],
)
def test_bad_terms_leave_it_as_it_was(theta, curvature, message):
    ella = fe.ELLA(2, 2, sparsity=0.1, basis_penalty=0.1).partial_fit("a", [1, 2], [1, 1])
    before = pickle.dumps(ella)
    with pytest.raises(ValueError, match=message):
        ella.partial_fit("a", theta, curvature)
    assert pickle.dumps(ella) == before


def test_no_tasks_and_no_information():
    ella = pickle.loads(pickle.dumps(fe.ELLA(3, 2, sparsity=0, basis_penalty=1)))
    assert ella.basis.tolist() == [[0, 0]] * 3
    assert not ella.partial_fit(0, [1, 2, 3], np.zeros((3, 3))).parameters(0).any()
    with pytest.raises(KeyError, match="nearest are 0"):
        ella.codes(1)
