"""The compiled learners against the same method in dense NumPy, and against SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import dirichlet_multinomial

import fastelrl as fe
from fastelrl._kernels.bayesian import loadings, loadings_avx512
from fastelrl._kernels.bayesian.dirichlet import dirichlet_evidence
from fastelrl._kernels.bayesian.variances import shrink_variances
from fastelrl.lifelong.bayesian.panel import Panel
from tests.lifelong.bayesian import reference
from tests.lifelong.bayesian.worlds import episodic, goals, logged, streamed, unfitted
from tests.lifelong.logs import random_log


def assert_agree(learner, oracle, task):
    for ours, theirs in zip(learner.model(task).to_dense(), oracle.model(task), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-7 * np.abs(theirs).max())


@pytest.mark.parametrize("max_rank", [0, 2, 8, 11])
@pytest.mark.parametrize(
    "family", [fe.domains.clustered, fe.domains.shops, fe.domains.queues, episodic, goals]
)
def test_a_stream_with_revisits_matches_numpy(family, max_rank):
    tasks, logs = logged(family, 58, 120)
    learner = unfitted(tasks, max_rank=max_rank)
    oracle = reference.Learner(learner.n_states, learner.n_actions, max_rank)
    for task, rows in logs.items():
        for name, part in ((task, rows[:100]), (task // 2, rows[100:])):
            learner.partial_fit(name, part)
            oracle.partial_fit(name, part)
            if task in (0, 1, 9, 56, 57):
                assert_agree(learner, oracle, name)
    assert_agree(learner, oracle, None)
    assert min(max_rank, 2) <= learner.rank <= max_rank


@pytest.mark.parametrize("kernel", [loadings, loadings_avx512])
def test_either_width_of_vector_matches_numpy(kernel, monkeypatch):
    monkeypatch.setattr("fastelrl.lifelong.bayesian.part.SOLVER", kernel.Solver)
    tasks, logs = logged(fe.domains.windy, 30, 300)
    assert_agree(unfitted(tasks).fit(logs), streamed(reference.Learner(25, 4), logs), 3)


def test_pairs_and_outcomes_that_come_after_the_fit_match_numpy():
    rng = np.random.default_rng(0)
    logs = {task: random_log(rng, 300, 30, 2, reach=2, visit=29) for task in range(5)}
    learner, oracle = streamed(fe.BayesianMBELRL(30, 2), logs), reference.Learner(30, 2)
    late = fe.Transitions([29, 29, 0, 0], [0, 0, 1, 1], [2.0, 2.1, 0, 0], [3, 4, 9, 9])
    learner.partial_fit(2, late)
    streamed(oracle, logs).partial_fit(2, late)
    assert oracle.checkpoint.n_rows == 1500
    assert_agree(learner, oracle, 2)
    assert_agree(learner, oracle, None)
    assert learner.model(2).rewards[29, 0] > 1.5


def test_empirical_bayes_is_the_model_without_factors():
    tasks, logs = logged(fe.domains.clustered, 12, 100)
    oracle = streamed(reference.Learner(12, 3, max_rank=0), logs)
    assert_agree(unfitted(tasks, fe.EmpiricalBayes).fit(logs), oracle, 3)


@given(seed=st.integers(0, 2**32), n_rows=st.sampled_from([1, 5, 150, 5000]))
def test_the_evidence_is_dirichlet_multinomial(seed, n_rows):
    rng = np.random.default_rng(seed)
    counts = rng.multinomial(n_rows, rng.dirichlet(np.ones(3), 4)) + np.eye(4, 3, dtype=int)
    outcomes = [np.repeat(range(3), row) for row in counts]
    cells = [fe.count(fe.Transitions(0 * x, 0 * x, 0 * x, x), 3, 1).cells for x in outcomes]
    grid, rows = reference.VARIETIES, counts.sum(axis=1)
    (ours,) = dirichlet_evidence(Panel.of(cells, 3, 1), grid, np.array([0])).T
    theirs = []
    for variety in grid:
        weights = rows / (1 + (rows - 1) * variety)
        prior = (1 / variety - 1) * np.average(counts / rows[:, None], 0, weights)
        theirs.append(
            dirichlet_multinomial.logpmf(counts, prior, rows).sum() - np.log(weights.sum())
        )
    np.testing.assert_allclose(ours - ours[0], np.subtract(theirs, theirs[0]), atol=1e-6)


@pytest.mark.parametrize("n_blocks", [300, 10_000])
def test_variances_are_pooled_within_each_kind_of_block(n_blocks):
    rng = np.random.default_rng(0)
    truth, dof = np.where(rng.random(n_blocks) < 0.2, 100.0, 1.0), np.full(n_blocks, 8.0)
    raw = truth * rng.chisquare(dof) / dof
    shrunk = shrink_variances(raw, None, dof, least=1e-14, default=1)
    assert np.abs(np.log(shrunk / truth)).mean() < np.abs(np.log(raw / truth)).mean() / 2
