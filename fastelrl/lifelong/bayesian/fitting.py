"""Fits the parts of a model, which share each task's code, by variational EM.

The objective is the log evidence under Laplace's approximation, with the tasks' latents and each
column of each basis independent in the posterior. A sweep takes a Newton step in each of them, and
a fixed-point step in each variance. The mean comes first, then factors, then departures, since a
later kind would otherwise take what an earlier one explains better.
"""

import warnings
from typing import NamedTuple

import numpy as np

from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.constants import (
    DEPARTURES_FROM,
    FACTOR_EVIDENCE,
    FACTOR_SHORTFALL,
    MOST_SWEEPS,
    SEARCHES,
    SEED_CLAIM,
    SEED_VARIANCE,
    SEEDINGS,
    TOLERANCE,
    TRIAL,
)
from fastelrl.lifelong.bayesian.latents import Latents, newton_step
from fastelrl.lifelong.bayesian.part import Part
from fastelrl.lifelong.bayesian.regression import Regression
from fastelrl.lifelong.bayesian.seeding import has_variation, principal_codes


class Fit(NamedTuple):
    """The tasks' posterior, and the objective before each sweep."""

    latents: Latents
    objective: list[float]


def fit(parts: list[Part], n_tasks: int, max_rank: int) -> Fit:
    codes, ages = np.ones((n_tasks, 1)), np.zeros(1)
    objective: list[float] = []
    last_start, held_until = DEPARTURES_FROM * (n_tasks > 1), 0
    for sweep in range(MOST_SWEEPS + 1):
        departures = [part.assemble(n_tasks) for part in parts]
        step = newton_step([part.term for part in parts], codes, departures)
        objective.append(step.evidence - sum(c.cost for part in parts for c in part.columns))
        gain = objective[-1] - objective[-4] if sweep > last_start + TRIAL else np.inf
        settled = gain < 3 * TOLERANCE * (n_tasks + 10)
        # A weak factor may yet grow, so it has to pay in full only once the rest has settled.
        failing = _failing_factors(
            parts, step.to, ages, FACTOR_EVIDENCE if settled else -FACTOR_SHORTFALL
        )
        if settled and not failing:
            break
        if sweep == MOST_SWEEPS:
            warnings.warn(f"the fit was still improving after {sweep} sweeps", stacklevel=2)
            break

        for part, own, block, *found in zip(
            parts, departures, step.to.blocks, *step[3:], strict=True
        ):
            before = np.hstack([codes[:, part.term.factors], own])
            part.take(before, block, step.to.covariances, *found)
            if sweep > held_until:
                part.update_level()
        codes, covariances = _standardised(parts, step.to)
        n_old, n_new = len(ages), min(max_rank, n_tasks // 3) + 1 - len(ages)
        varied = [part for part in parts if sweep in SEEDINGS and n_new > 0 and has_variation(part)]
        if varied:
            codes = np.hstack([codes, principal_codes(varied, n_tasks, n_new)])
            n_new = codes.shape[1] - n_old
            covariances, ages = (
                np.pad(covariances, [(0, 0), (0, n_new), (0, n_new)]),
                np.pad(ages, (0, n_new)),
            )
            np.einsum("tii->ti", covariances)[:, n_old:] = SEED_VARIANCE
            last_start, held_until = max(last_start, sweep), sweep + 2
            for part in varied:
                part.level.narrow(SEED_CLAIM)
        for part in parts:
            part.columns += [
                Regression.of_factor(part.design, part in varied) for _ in ages[n_old:]
            ]
            for k, column in enumerate(part.columns):
                if column.variances.any() or (sweep in SEARCHES and k < n_old):
                    n_searches = (sweep in SEARCHES) * (1 + (not k or k >= n_old))
                    part.update_column(k, codes[:, k].copy(), covariances[:, k], n_searches)
            if n_tasks > 1 and sweep == DEPARTURES_FROM:
                part.start_departures(n_tasks)
            elif n_tasks > 1 and sweep > DEPARTURES_FROM and sweep in SEARCHES and not varied:
                part.admit_departure(n_tasks)
        kept = sorted({k for part in parts for k in part.factors} - failing)
        codes, ages = codes[:, kept], ages[kept] + 1
        for part in parts:
            part.columns = [part.columns[k] for k in kept]
    return Fit(step.to, objective)


def _standardised(parts: list[Part], latents: Latents) -> tuple[Floats, Floats]:
    """The codes with mean 0 and variance 1, and their covariances.

    That changes no prediction, and saves the many sweeps in which EM would creep there.
    """
    centres = np.append(0, latents.codes[:, 1:].mean(axis=0))
    codes = latents.codes - centres
    scales = np.sqrt((codes**2 + np.einsum("tii->ti", latents.covariances)).mean(axis=0))
    for part in parts:
        part.standardise(centres, scales)
    return codes / scales, latents.covariances / np.outer(scales, scales)


def _failing_factors(parts: list[Part], latents: Latents, ages: Floats, least: float) -> set[int]:
    """Those past their trial whose evidence, once their cost is paid, is under `least`."""
    variances = np.einsum("tii->ti", latents.covariances)[:, 1:]
    gains = (latents.codes[:, 1:] ** 2 / variances + np.log(variances)).sum(axis=0) / 2
    # The gains have already paid for the loadings' errors, at half a nat for each parameter.
    costs = np.sum(
        [[c.cost - c.n_parameters / 2 for c in part.columns[1:]] for part in parts], axis=0
    )
    return set(1 + np.flatnonzero((gains - costs < least) & (ages[1:] >= TRIAL)))
