"""The posterior of each task's latents: its code, and its departures in each part.

A code starts with a constant 1. Parts are independent given the code, so each part's departures
are integrated out first.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastelrl._kernels.schur import eliminate
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.constants import (
    FALSE_MODE_ODD,
    LONGEST_STEP,
    MISLEADING_FEATURES,
    MOST_SWEEPS,
    TASK_TOLERANCE,
)
from fastelrl.lifelong.bayesian.indexing import Places
from fastelrl.lifelong.bayesian.likelihoods import Likelihood, Local, Observations


class Term(NamedTuple):
    """A part, as tasks see it: its slots predict `basis @ [code[factors], departures]`.

    `error_rates` are the posterior variances of the loadings, for each unit of a task's precision.
    """

    rows: Observations
    likelihood: Likelihood
    basis: Floats
    factors: Places
    error_rates: Floats


class PartLatents(NamedTuple):
    """A part's latents in each task, and how they vary with its `factors` and apart from them."""

    factors: Places
    latents: Floats  # (tasks, n)
    slopes: Floats  # (tasks, n, factors)
    covariances: Floats  # (tasks, departures, departures)

    def whole_covariances(self, of_factors: Floats) -> Floats:
        whole = self.slopes @ of_factors @ self.slopes.mT
        whole[:, of_factors.shape[1] :, of_factors.shape[1] :] += self.covariances
        return whole


class Latents(NamedTuple):
    codes: Floats
    covariances: Floats
    by_part: list[PartLatents]

    @property
    def places(self) -> list[Places]:
        """For each part, where its latents lie among all: the code, then each part's departures."""
        places, first = [], self.codes.shape[1]
        for of_part in self.by_part:
            own = np.arange(first, first := first + of_part.covariances.shape[1])
            places.append(np.concatenate([of_part.factors, own]))
        return places

    @property
    def departures(self) -> list[Floats]:
        return [of_part.latents[:, len(of_part.factors) :] for of_part in self.by_part]

    def mean(self, task: int) -> Floats:
        return np.concatenate([self.codes[task], *(own[task] for own in self.departures)])

    def root(self, task: int) -> Floats:
        """The errors of `mean` are this matrix times standard normals."""
        n_codes, n = self.codes.shape[1], len(self.mean(task))
        root = np.zeros((n, n))
        root[1:n_codes, 1:n_codes] = np.linalg.cholesky(self.covariances[task, 1:, 1:])
        for of_part, places in zip(self.by_part, self.places, strict=True):
            own = places[len(of_part.factors) :]
            root[own] = of_part.slopes[task, len(of_part.factors) :] @ root[of_part.factors]
            root[own[:, None], own] = np.linalg.cholesky(of_part.covariances[task])
        return root[:, 1:]


class Prior(NamedTuple):
    """A normal prior in some orthogonal directions of the latents, in place of the standard one."""

    directions: Floats  # (directions, latents)
    mean: Floats
    covariance: Floats


class TaskLatents:
    """One task's `Latents.mean` and `Latents.root`, and the log evidence of its rows."""

    def __init__(self, latents: Latents, task: int, evidence: float) -> None:
        self._latents, self._task, self.evidence = latents, task, evidence
        self.mean, self.places = latents.mean(task), latents.places

    @cached_property
    def root(self) -> Floats:
        return self._latents.root(self._task)

    def adopt(self, prior: Prior) -> None:
        """Moves to the posterior under that prior, unless the rows are evidence against it."""
        precision = np.linalg.inv(prior.covariance)
        slopes, now = prior.directions @ self.root, prior.directions @ self.mean
        curvature = slopes.T @ (precision @ slopes - slopes)
        factor = np.linalg.cholesky(np.eye(len(curvature)) + curvature)
        pull = precision @ (prior.mean - now)
        inverse = np.linalg.inv(factor)
        step = inverse @ (slopes.T @ (pull + now))
        gain = step @ step + now @ now - pull @ (prior.mean - now)
        gain = (gain - np.linalg.slogdet(prior.covariance)[1]) / 2 - np.log(factor.diagonal()).sum()
        self.evidence += np.logaddexp(gain, -MISLEADING_FEATURES)
        if gain > -MISLEADING_FEATURES:
            self.root = self.root @ inverse.T
            self.mean = self.mean + self.root @ step


class Step(NamedTuple):
    """A Newton step of all tasks' latents, and what it found where it started."""

    to: Latents
    gain: float  # that it expects in the log posterior
    evidence: float  # by Laplace's approximation, given the basis
    locals: list[Local]
    traces: list[Floats]  # of each visit's precision
    information: list[Floats]  # each task's, on the part's latents


def newton_step(terms: list[Term], codes: Floats, departures: list[Floats], is_early: bool) -> Step:
    n_tasks, n_codes = codes.shape
    joint, prior = np.zeros((n_tasks, n_codes, n_codes)), np.ones((n_tasks, n_codes))
    locals_, traces, information, systems = [], [], [], []
    cost = np.vdot(codes[:, 1:], codes[:, 1:])
    for (rows, likelihood, basis, factors, error_rates), own in zip(terms, departures, strict=True):
        visits, n = rows.visits, len(factors)
        predictions = visits.predict(basis, np.hstack([codes.take(factors, 1), own]))
        local = likelihood.near(rows, predictions, is_early)
        system, trace = visits.by_task(local.precision, local.gradient, basis, n_tasks)
        information.append(system.copy())
        _add_prior(system, own, 1.0)
        cost += eliminate(system, n) + np.vdot(own, own)
        joint[:, factors[:, None], factors] += system[:, :n, :n]
        prior[:, factors] += np.bincount(visits.task, trace, n_tasks)[:, None] * error_rates
        locals_.append(local)
        traces.append(trace)
        systems.append(system)
    # The loadings' errors are counted with their own columns, and not here.
    plain = joint.copy()
    _add_prior(plain, codes[:, 1:], 1.0)
    evidence = sum(local.fit for local in locals_) - (cost + eliminate(plain, 1)) / 2
    _add_prior(joint, codes[:, 1:], prior[:, 1:])
    eliminate(joint, 1)
    gain, moved = -joint[:, 0, 0].sum() / 2, joint[:, 0].copy()
    moved[:, 0] = joint[:, 0] = joint[:, :, 0] = 0

    lengths, by_part = (moved**2).sum(axis=1), []
    for term, system in zip(terms, systems, strict=True):
        n = len(term.factors)
        slopes = -system[:, :, :n]
        slopes[:, :n] = np.eye(n)
        step = np.matvec(slopes, moved.take(term.factors, 1))
        step[:, n:] += system[:, n:, 0]
        lengths += (step[:, n:] ** 2).sum(axis=1)
        by_part.append(PartLatents(term.factors, step, slopes, -system[:, n:, n:]))
    share = 1 / np.maximum(np.sqrt(lengths) / LONGEST_STEP, 1)[:, None]
    for term, own, of_part in zip(terms, departures, by_part, strict=True):
        of_part.latents[:] = share * of_part.latents + np.hstack([codes.take(term.factors, 1), own])
    to = Latents(codes + share * moved, -joint, by_part)
    return Step(to, gain, evidence, locals_, traces, information)


def infer(terms: list[Term], n_codes: int) -> Step:
    """The last step to the posterior of one task's latents, given the basis.

    With many rows, contexts that seem odd at the start hardly move the latents, which makes a false
    mode. So if some are odd at the end, the mode at which none may be is tried as a start too.
    """
    codes = np.eye(1, n_codes)
    departures = [np.zeros((1, term.basis.shape[1] - len(term.factors))) for term in terms]
    step = _climb(terms, codes, departures)
    if sum(local.n_odd for local in step.locals) < FALSE_MODE_ODD:
        return step
    strict = [t._replace(likelihood=replace(t.likelihood, odd_share=1e-300)) for t in terms]
    start = _climb(strict, codes, departures).to
    other = _climb(terms, start.codes, start.departures)
    return max(step, other, key=lambda each: each.evidence + each.gain)


def _climb(terms: list[Term], codes: Floats, departures: list[Floats]) -> Step:
    for sweep in range(MOST_SWEEPS):
        step = newton_step(terms, codes, departures, is_early=not sweep)
        if sweep and step.gain < TASK_TOLERANCE:
            break
        codes, departures = step.to.codes, step.to.departures
    return step


def _add_prior(systems: Floats, latents: Floats, precisions: Floats | float) -> None:
    """A normal prior about 0 on the last latents. The first row and column hold the gradient."""
    n, first = systems.shape[1], systems.shape[1] - latents.shape[1]
    systems.reshape(len(systems), -1)[:, first * (n + 1) :: n + 1] += precisions
    systems[:, 0, first:] -= precisions * latents
    systems[:, first:, 0] = systems[:, 0, first:]
