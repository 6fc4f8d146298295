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
from fastelrl.lifelong.bayesian.threads import one_blas_thread


class Fit(NamedTuple):
    """The tasks' posterior, and the objective before each sweep."""

    latents: Latents
    objective: list[float]


@one_blas_thread()
def fit(parts: list[Part], n_tasks: int, max_rank: int) -> Fit:
    codes, ages = np.ones((n_tasks, 1)), np.zeros(1)
    objective: list[float] = []
    tolerance = TOLERANCE * (n_tasks + 10 + len(parts[-1].rows.visits.task) / 400)
    last_start, held_until = DEPARTURES_FROM * (n_tasks > 1), 0
    for sweep in range(MOST_SWEEPS + 1):
        departures = [part.assemble(n_tasks) for part in parts]
        step = newton_step(
            [part.term for part in parts], codes, departures, sweep <= DEPARTURES_FROM
        )
        latents = step.to
        objective.append(step.evidence - sum(c.cost for part in parts for c in part.columns))
        settled = sweep > last_start + TRIAL and objective[-1] - objective[-4] < 3 * tolerance
        # A weak factor may yet grow, so it needs full evidence only once the rest has converged.
        least = FACTOR_EVIDENCE if settled else -FACTOR_SHORTFALL
        failing = _failing_factors(parts, latents, ages, least)
        if settled and not failing:
            break
        if sweep == MOST_SWEEPS:
            warnings.warn(f"the fit was still improving after {sweep} sweeps", stacklevel=2)
            break

        for number, part in enumerate(parts):
            before = np.hstack([codes[:, part.term.factors], departures[number]])
            part.take(step, number, before, learns_likelihood=sweep > held_until)
        codes, covariances = _standardised(parts, latents)
        del step  # it may be large
        room = min(max_rank, n_tasks // 3) + 1 - len(ages)
        varied = [part for part in parts if sweep in SEEDINGS and room and has_variation(part)]
        if varied:
            codes, covariances = _with_new_factors(parts, varied, codes, covariances, room)
            last_start, held_until = max(last_start, sweep), sweep + 2
        for part in parts:
            for k, column in enumerate(part.columns):
                is_new = k >= len(ages)
                if column.variances.any() or (sweep in SEARCHES and not is_new):
                    n_searches = (sweep in SEARCHES) * (1 + (is_new or not k))
                    part.update_column(k, codes[:, k].copy(), covariances[:, k], n_searches)
            if n_tasks > 1 and sweep == DEPARTURES_FROM:
                part.start_departures(n_tasks)
            elif n_tasks > 1 and sweep > DEPARTURES_FROM and sweep in SEARCHES and not varied:
                part.admit_departure(n_tasks)
        kept = sorted({k for part in parts for k in part.factors} - failing)
        codes, ages = codes[:, kept], np.pad(ages, (0, room))[kept] + 1
        for part in parts:
            part.columns = [part.columns[k] for k in kept]
    return Fit(latents, objective)


def _with_new_factors(
    parts: list[Part], varied: list[Part], codes: Floats, covariances: Floats, room: int
) -> tuple[Floats, Floats]:
    guesses = principal_codes(varied, len(codes), room)
    more = 0, guesses.shape[1]
    covariances = np.pad(covariances, [(0, 0), more, more])
    np.einsum("tii->ti", covariances)[:, codes.shape[1] :] = SEED_VARIANCE
    for part in parts:
        part.columns += [Regression.of_factor(part.design, part in varied) for _ in guesses.T]
    for part in varied:
        part.likelihood.narrow(SEED_CLAIM)
    return np.hstack([codes, guesses]), covariances


def _standardised(parts: list[Part], latents: Latents) -> tuple[Floats, Floats]:
    """The codes with mean 0 and variance 1, and their covariances.

    That changes no prediction, and saves the many sweeps that EM would need to get there.
    """
    centres = np.append(0, latents.codes[:, 1:].mean(axis=0))
    codes = latents.codes - centres
    scales = np.sqrt((codes**2 + np.einsum("tii->ti", latents.covariances)).mean(axis=0))
    for part in parts:
        part.standardise(centres, scales)
    return codes / scales, latents.covariances / np.outer(scales, scales)


def _failing_factors(parts: list[Part], latents: Latents, ages: Floats, least: float) -> set[int]:
    """Those past their trial whose evidence, less their loadings' penalty, is under `least`."""
    variances = np.einsum("tii->ti", latents.covariances)[:, 1:]
    gains = (latents.codes[:, 1:] ** 2 / variances + np.log(variances)).sum(axis=0) / 2
    # The gains already include the loadings' errors, at half a nat for each parameter.
    costs = np.sum(
        [[c.cost - c.n_parameters / 2 for c in part.columns[1:]] for part in parts], axis=0
    )
    return set(1 + np.flatnonzero((gains - costs < least) & (ages[1:] >= TRIAL)))
