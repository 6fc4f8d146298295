"""The kernels and the fit, against dense algebra, SciPy and tasks drawn from the model's prior."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, optimize, special, stats

import fastelrl as fe
from fastelrl._kernels import choices, effects
from fastelrl.lifelong.bayesian.design import Design
from fastelrl.lifelong.bayesian.effects import ACTION, Effect
from fastelrl.lifelong.bayesian.latents import Term, infer
from fastelrl.lifelong.bayesian.likelihoods import Normal, Payments
from fastelrl.lifelong.bayesian.regression import Regression
from fastelrl.lifelong.bayesian.steps import Space, Variable
from tests.lifelong.bayesian.worlds import logged, unfitted

seeds = st.integers(0, 2**32)


def grouped_precision(rng, lengths, softmax=False):
    """A `Precision`, and the same as a matrix."""
    starts, weights = np.append(0, np.cumsum(lengths)), rng.gamma(2, size=sum(lengths)) + 0.1
    groups = np.split(weights, starts[1:-1])
    shared = rng.random(len(lengths))
    if softmax:
        by_part = [np.diag(w) - np.outer(w, w) / w.sum() for w in groups]
    else:
        by_part = [np.linalg.inv(np.diag(1 / w) + v) for w, v in zip(groups, shared, strict=True)]
    of_means = np.array([0.0 if softmax else of_part.sum() for of_part in by_part])
    return effects.Precision(starts, weights, of_means), linalg.block_diag(*by_part)


def design_of(n_states, n_actions=3):
    """Two slots for each pair, with a slope, a small effect and a larger one."""
    pair = np.arange(n_states * n_actions).repeat(2)
    onward = np.arange(len(pair)) % 2
    space = Space.of(
        np.arange(n_states)[None], np.arange(n_actions), *np.divmod(pair, n_actions), onward
    )
    level = Variable("level", 0)
    candidates = [Effect((), (level,)), Effect((ACTION,)), Effect((level,))]
    return Design(space.steps(pair, onward), candidates, np.ones(len(pair)))


def dense(design, effect):
    keys, values = design.entries(effect)
    return np.eye(design.sizes[effect])[keys] * values[:, None]


@given(seed=seeds, softmax=st.booleans())
def test_sums_by_key_are_those_of_the_dense_matrices(seed, softmax):
    rng, design = np.random.default_rng(seed), design_of(4)
    precision, P = grouped_precision(rng, np.diff(design.starts), softmax)
    columns, X = design.columns(np.arange(2, 5)), np.hstack([dense(design, e) for e in (2, 3, 4)])
    x, root = rng.normal(size=len(X)), rng.normal(size=(X.shape[1],) * 2)
    np.testing.assert_allclose(precision.times(x), P @ x, atol=1e-10)
    np.testing.assert_allclose(P @ precision.solve(P @ x), P @ x, atol=1e-10)
    np.testing.assert_allclose(columns.gram(precision), X.T @ P @ X, atol=1e-10)
    scores, information = columns.scores(precision, x)
    np.testing.assert_allclose(scores[0], X.T @ x, atol=1e-10)
    np.testing.assert_allclose(information[0], np.diag(X.T @ P @ X), atol=1e-10)
    V, sums = P @ X @ root @ root.T @ X.T @ P, dense(design, 1)
    of_slot, of_group = columns.explained(precision, root @ root.T)
    np.testing.assert_allclose(of_slot, np.diag(V), atol=1e-8)
    np.testing.assert_allclose(of_group, np.diag(sums.T @ V @ sums), atol=1e-8)


@given(
    seed=seeds, n_rows=st.sampled_from([1, 3, 40, 5000]), strength=st.sampled_from([0.1, 5, 900])
)
def test_the_likelihood_is_scipy_s_and_its_gradients_are_numerical(seed, n_rows, strength):
    rng, starts = np.random.default_rng(seed), np.array([0, 4])
    logits, counts = rng.normal(size=4), rng.multinomial(n_rows, rng.dirichlet(np.ones(4)))

    def expected(point):
        alphas = np.outer([strength * np.exp(point[4]), 0.05], special.softmax(point[:4]))
        fits = stats.dirichlet_multinomial.logpmf(counts, alphas, n_rows)
        orderings = special.gammaln(n_rows + 1) - special.gammaln(counts + 1).sum()
        return special.logsumexp(fits, b=[0.9, 0.1]) - orderings

    chances, point = choices.softmax(starts, logits), np.append(logits, 0)
    fit, gradient, _, _, by_strength = choices.dirichlet_multinomial(
        starts, chances, counts.astype(float), (strength, 0.05), 0.1
    )
    assert fit == pytest.approx(expected(point), abs=1e-4)
    slopes = [(expected(point + h) - expected(point - h)) / 2e-4 for h in 1e-4 * np.eye(5)]
    np.testing.assert_allclose([*gradient, *by_strength], slopes, atol=1e-3, rtol=1e-4)


def regression_problem(n_states):
    rng, design = np.random.default_rng(0), design_of(n_states)
    precision, P = grouped_precision(rng, np.diff(design.starts))
    kernels = [dense(design, e) @ dense(design, e).T for e in range(5)]
    noise, variances = np.linalg.inv(P), np.array([1, 2, 3, 2, 1.0])
    y = rng.multivariate_normal(np.zeros(len(P)), noise + np.tensordot(variances, kernels, 1))
    return Regression(design, variances, is_mean=False), precision, y, noise, kernels


@pytest.mark.parametrize("n_states", [6, 220], ids=["jointly", "by conjugate gradients"])
def test_a_column_and_its_errors_are_a_gaussian_process_s_posterior(n_states):
    column, precision, y, noise, kernels = regression_problem(n_states)
    prior = np.tensordot(column.variances, kernels, 1)
    gain = prior @ np.linalg.inv(prior + noise)
    column.update(precision.times(y), precision, 0, has_logits=False)
    np.testing.assert_allclose(column.fitted, gain @ y, atol=0.02)
    drawn = column.draw_errors(precision, 400, 0.0, np.random.default_rng(0))
    errors = sum(dense(column.design, e) @ weights for e, (weights, _) in drawn.items())
    ratios = (errors**2).mean(axis=1) / np.diag(prior - gain @ prior)
    assert ratios.mean() == pytest.approx(1, abs=0.05)
    np.testing.assert_allclose(ratios, 1, atol=0.35)


def test_the_variances_go_to_the_greatest_evidence():
    column, precision, y, noise, kernels = regression_problem(30)

    def evidence(variances):
        return stats.multivariate_normal(cov=noise + np.tensordot(variances, kernels, 1)).logpdf(y)

    for _ in range(100):
        column.update(precision.times(y - column.fitted), precision, 0, has_logits=False)
    best = optimize.minimize(lambda logs: -evidence(np.exp(logs)), np.zeros(5))
    assert evidence(column.variances) == pytest.approx(-best.fun, abs=0.01)


def test_a_task_s_latents_are_those_of_bayesian_linear_regression():
    rng, level = np.random.default_rng(0), Normal(np.ones(1), 0.0, by_step=0.0, by_pair=0.0)
    slot, X, y, terms = np.arange(6), np.zeros((12, 7)), rng.normal(size=12), []
    for part, (factors, own) in enumerate([([0, 1, 2], [3, 4]), ([0, 2], [5, 6])]):
        basis, span = rng.normal(size=(6, len(factors) + 2)), slice(6 * part, 6 * part + 6)
        X[span, factors + own] = basis
        rows = Payments.of(
            slot, 0 * slot, 0 * slot, slot, np.array([np.ones(6), y[span], np.zeros(6)]), np.ones(1)
        )
        terms.append(Term(rows, level, basis, np.array(factors), np.zeros(len(factors))))
    covariance = np.linalg.inv(np.eye(6) + X[:, 1:].T @ X[:, 1:])
    mean = covariance @ X[:, 1:].T @ (y - X[:, 0])
    found = infer(terms, 3).to
    np.testing.assert_allclose(found.mean(0)[1:], mean, atol=0.01)
    root = found.root(0)[1:]
    np.testing.assert_allclose(root @ root.T, covariance, atol=0.01)


@pytest.mark.parametrize("family", [fe.domains.windy, fe.domains.shops, fe.domains.queues])
def test_the_objective_rises_and_settles(family):
    tasks, logs = logged(family, 30, 200)
    objective = unfitted(tasks).fit(logs)._posterior(0).layout.basis.fit.objective
    assert objective[-1] > max(objective) - 3
    assert objective[-1] - objective[-4] < 0.01 * (objective[-1] - objective[0])


def test_intervals_are_calibrated_on_tasks_from_the_model_s_own_prior():
    def from_the_prior(n_tasks, rng):
        step = np.subtract.outer(np.arange(6), np.arange(6)).T[:, None]
        logits = rng.normal(0, 0.7, (6, 3, 6)) + rng.normal(0, 0.3, (3, 1)) * step
        rewards, loadings = rng.normal(size=(2, 6, 3))
        for code in rng.normal(size=(n_tasks, 2)):
            weights = rng.gamma(30 * special.softmax(logits + 0.2 * code[0] * step, axis=2)) + 1e-99
            paid = rewards + 0.5 * code[1] * loadings + rng.normal(0, 0.2, (6, 3))
            yield fe.MDP(weights / weights.sum(axis=2, keepdims=True), paid, 0.95, reward_noise=1.0)

    inside = []
    for seed in range(12):
        tasks, logs = logged(lambda n, rng: list(from_the_prior(n, rng)), 30, 100, seed)
        learner = unfitted(tasks).fit(logs)
        table, plans = learner.report(), learner.policies()
        true = [fe.evaluate(task, plans[n]).mean() for n, task in enumerate(tasks)]
        inside.append((table["low"] <= true) & (true <= table["high"]))
    assert 0.85 <= np.mean(inside) <= 0.96
