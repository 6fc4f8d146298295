"""What agents lose while they learn."""

from typing import TYPE_CHECKING

import numpy as np

from fastelrl import checks
from fastelrl.experiments import Regrets
from fastelrl.plot.canvas import MOST_NAMES, axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def regret(results: Regrets, ax: "Axes | None" = None, *, legend: bool = True) -> "Axes":
    """What `fastelrl.experiments.regret` found, with bands of two standard errors each way.

    Ticks along the top mark where each new task starts.
    """
    checks.instance_of("results", results, Regrets)
    ax, steps = axes_or_new(ax), np.append(0, results.steps)
    curves = (np.pad(part, ((0, 0), (1, 0))) for part in (results.mean, results.standard_error))
    for name, mean, error in zip(results.agents, *curves, strict=True):
        (line,) = ax.plot(steps, mean, label=name)
        ax.fill_between(
            steps, mean - 2 * error, mean + 2 * error, color=line.get_color(), alpha=0.2, lw=0
        )
    if results.n_tasks <= MOST_NAMES:
        for start in steps[-1] * np.arange(1, results.n_tasks) / results.n_tasks:
            ax.axvline(start, 0.98, color="0.4", lw=0.8)
    ax.set(xlabel="Steps", ylabel="Cumulative regret", xlim=(0, steps[-1]))
    ax.grid(alpha=0.3)
    if legend:
        ax.legend(frameon=False)
    return ax
