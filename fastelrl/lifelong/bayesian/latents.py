"""The posterior of each task's latents: its code, and its departures in each part.

A code starts with a constant 1. Parts are independent given the code, so each part's departures
are integrated out first.
"""

from typing import NamedTuple

import numpy as np

from fastelrl._kernels.effects import eliminate
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.constants import LONGEST_STEP, MOST_SWEEPS, TASK_TOLERANCE
from fastelrl.lifelong.bayesian.indexing import Places
from fastelrl.lifelong.bayesian.likelihoods import Level, Local, Rows


class Term(NamedTuple):
    """A part, as tasks see it: its slots predict `basis @ [code[factors], departures]`.

    `error_rates` are the posterior variances of the loadings, for each unit of a task's precision.
    """

    rows: Rows
    level: Level
    basis: Floats
    factors: Places
    error_rates: Floats


class Block(NamedTuple):
    """A part's latents in each task, and how they vary with its `factors` and apart from them."""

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
    blocks: list[Block]

    def roots(self, task: int, factors: list[Places]) -> list[Floats]:
        """For each part, its latents' errors as a matrix times standard normals: first those of the
        code, which all parts share, and then its own."""
        n_codes, roots = self.codes.shape[1] - 1, []
        of_code = np.vstack([np.zeros(n_codes), np.linalg.cholesky(self.covariances[task, 1:, 1:])])
        for block, used in zip(self.blocks, factors, strict=True):
            root = np.zeros((block.slopes.shape[1], n_codes + block.covariances.shape[1]))
            root[:, :n_codes] = block.slopes[task] @ of_code[used]
            root[len(used) :, n_codes:] = np.linalg.cholesky(block.covariances[task])
            roots.append(root)
        return roots


class Step(NamedTuple):
    """A Newton step of all tasks' latents, and what it found where it started."""

    to: Latents
    gain: float  # that it expects in the log posterior
    evidence: float  # by Laplace's approximation, given the basis
    locals: list[Local]
    traces: list[Floats]  # of each visit's precision
    information: list[Floats]  # each task's, on the part's latents


def newton_step(terms: list[Term], codes: Floats, departures: list[Floats]) -> Step:
    n_tasks, n_codes = codes.shape
    joint, prior = np.zeros((n_tasks, n_codes, n_codes)), np.ones((n_tasks, n_codes))
    locals_, traces, information, systems = [], [], [], []
    cost = np.vdot(codes[:, 1:], codes[:, 1:])
    for (rows, level, basis, factors, error_rates), own in zip(terms, departures, strict=True):
        visits, n = rows.visits, len(factors)
        local = level.near(rows, visits.predict(basis, np.hstack([codes.take(factors, 1), own])))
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

    lengths, blocks = (moved**2).sum(axis=1), []
    for term, system in zip(terms, systems, strict=True):
        n = len(term.factors)
        slopes = -system[:, :, :n]
        slopes[:, :n] = np.eye(n)
        step = np.matvec(slopes, moved.take(term.factors, 1))
        step[:, n:] += system[:, n:, 0]
        lengths += (step[:, n:] ** 2).sum(axis=1)
        blocks.append(Block(step, slopes, -system[:, n:, n:]))
    share = 1 / np.maximum(np.sqrt(lengths) / LONGEST_STEP, 1)[:, None]
    for term, own, block in zip(terms, departures, blocks, strict=True):
        block.latents[:] = share * block.latents + np.hstack([codes.take(term.factors, 1), own])
    to = Latents(codes + share * moved, -joint, blocks)
    return Step(to, gain, evidence, locals_, traces, information)


def infer(terms: list[Term], n_codes: int) -> Latents:
    """The posterior of one task's latents, given the basis."""
    codes = np.eye(1, n_codes)
    departures = [np.zeros((1, term.basis.shape[1] - len(term.factors))) for term in terms]
    for _ in range(MOST_SWEEPS):
        step = newton_step(terms, codes, departures)
        if step.gain < TASK_TOLERANCE:
            break
        codes, blocks = step.to.codes, step.to.blocks
        departures = [b.latents[:, len(t.factors) :] for b, t in zip(blocks, terms, strict=True)]
    return step.to


def _add_prior(systems: Floats, latents: Floats, precisions: Floats | float) -> None:
    """A normal prior about 0 on the last latents. The first row and column hold the gradient."""
    n, first = systems.shape[1], systems.shape[1] - latents.shape[1]
    systems.reshape(len(systems), -1)[:, first * (n + 1) :: n + 1] += precisions
    systems[:, 0, first:] -= precisions * latents
    systems[:, first:, 0] = systems[:, 0, first:]
