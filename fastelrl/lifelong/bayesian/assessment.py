"""How far to trust a plan."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fastelrl.checks import Floats
from fastelrl.tasks import Task

if TYPE_CHECKING:
    import pandas as pd

N_DRAWS, MOST_DRAWS = 4000, 10_000_000


@dataclass(frozen=True)
class Assessment:
    """A policy's value from the start, over the models that the data allow.

    Attributes:
        value: Its posterior mean.
        interval: The central 90% of its posterior.
        chance_better: The chance that it is above the baseline's. A tie counts a half.
        baseline_value: The posterior mean of the baseline's.
        gain, gain_interval: Likewise, of the policy's value less the baseline's.
    """

    value: float
    interval: tuple[float, float]
    chance_better: float
    baseline_value: float
    gain: float
    gain_interval: tuple[float, float]


def summarise(
    values: Floats,
    errors: Floats,
    bounds: tuple[float, float],
    rng: np.random.Generator,
    n_draws: int,
) -> Assessment:
    """Of a policy and a baseline, whose values are `values + errors @ standard normals`."""
    root = np.linalg.qr(np.transpose([errors[0], errors[0] - errors[1]]), "r")
    noise, gain_noise = (rng.standard_normal(((n_draws + 1) // 2, 2)) @ root).T
    # Each draw comes with its mirror image, which steadies the result.
    ours, theirs = np.clip(
        values[:, None] + np.hstack([[noise, noise - gain_noise], [-noise, gain_noise - noise]]),
        *bounds,
    )
    value, rival = np.clip(values, *bounds).tolist()
    lead = np.where(np.isclose(ours, theirs, rtol=1e-6, atol=0), 0, np.sign(ours - theirs))
    low, high = np.quantile([ours, ours - theirs], [0.05, 0.95], axis=1, method="weibull").tolist()
    chance = float(lead.mean() + 1) / 2
    return Assessment(value, (low[0], high[0]), chance, rival, value - rival, (low[1], high[1]))


def report_table(lines: list[tuple[Task, int, Assessment, tuple[int, int, int]]]) -> "pd.DataFrame":
    """From each task's name, number of rows, assessment, and the numbers of the last columns."""
    import pandas as pd

    names = "task rows practice_value value low high gain gain_low gain_high chance_better"
    rows = [
        (
            task,
            n_rows,
            of.baseline_value,
            of.value,
            *of.interval,
            of.gain,
            *of.gain_interval,
            of.chance_better,
            *numbers,
        )
        for task, n_rows, of, numbers in lines
    ]
    return pd.DataFrame(rows, columns=[*names.split(), "states_changed", "changes", "current_rows"])
