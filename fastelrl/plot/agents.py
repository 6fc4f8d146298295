"""What agents have learned, and how fast."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastelrl import checks
from fastelrl.domains.grids import FLOOR, HEADINGS, WALL, Grid
from fastelrl.mdp.history import History
from fastelrl.plot.canvas import axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def arrows(grid: Grid, values: ArrayLike, ax: "Axes | None" = None) -> "Axes":
    """The map, with an arrow for each cell's best action; none where all are equal.

    Args:
        values: (S, 4), such as one stage of `q_values`.
    """
    checks.instance_of("grid", grid, Grid)
    values = checks.float_array("values", values, grid.moves.shape, finite=False)
    ax = axes_or_new(ax)
    ax.imshow(grid.marks == WALL, "Greys", vmin=0, vmax=1.6)
    cells = np.argwhere(np.ones(grid.marks.shape))

    state, heading = np.nonzero(grid.moves == np.arange(len(cells))[:, None])
    middle, half = cells[state] + HEADINGS[heading] / 2, HEADINGS[heading, ::-1] / 2
    rows, columns = np.transpose([middle - half, middle + half, middle * np.nan]).reshape(2, -1)
    ax.plot(columns, rows, color="0.3", linewidth=2, clip_on=False)

    decided = values.max(axis=1) > values.min(axis=1)
    down, right = 0.55 * HEADINGS[values[decided].argmax(axis=1)].T
    style = {"angles": "xy", "scale_units": "xy", "scale": 1, "pivot": "middle", "color": "C0"}
    ax.quiver(*cells[decided].T[::-1], right, down, **style)  # type: ignore[arg-type]
    for row, column in np.argwhere(~np.isin(grid.marks, [FLOOR, WALL, " "])):
        mark = grid.marks[row, column]
        ax.text(column - 0.42, row - 0.42, mark, va="top", color="C3", weight="bold")
    ax.set(xticks=[], yticks=[])
    return ax


def episode_steps(steps: Mapping[str, ArrayLike], ax: "Axes | None" = None) -> "Axes":
    """Learning curves: the mean length of each episode, in a band of two standard errors.

    Args:
        steps: For each method's name, (runs, episodes), or one run's `History.steps`.
    """
    checks.instance_of("steps", steps, Mapping)
    ax = axes_or_new(ax)
    for name, given in steps.items():
        runs = np.atleast_2d(checks.float_array(f"steps[{name!r}]", given))
        mean, error = _mean_and_error(runs)
        episodes = 1 + np.arange(len(mean))
        ax.plot(episodes, mean, label=name, linewidth=1)
        ax.fill_between(episodes, (mean - 2 * error).clip(1), mean + 2 * error, alpha=0.25)
    ax.set(yscale="log", xlabel="Episode", ylabel="Steps")
    ax.grid(alpha=0.3)
    ax.legend(frameon=False)
    return ax


def policy_values(
    histories: Mapping[str, History | Sequence[History]],
    ax: "Axes | None" = None,
    *,
    optimum: float | None = None,
) -> "Axes":
    """The greedy policy's mean value against steps, in a band of two standard errors.

    Args:
        histories: For each method's name, what `train` returned with `evaluate_every`, once or
            for each seed.
        optimum: Drawn as a dashed line.
    """
    checks.instance_of("histories", histories, Mapping)
    curves = {name: _evaluations(f"histories[{name!r}]", runs) for name, runs in histories.items()}
    best = None if optimum is None else checks.real_number("optimum", optimum)
    ax = axes_or_new(ax)
    for name, (steps, values) in curves.items():
        mean, error = _mean_and_error(np.where(np.isfinite(values), values, np.nan))
        (line,) = ax.plot(steps, mean, label=name, linewidth=1)
        band = mean - 2 * error, mean + 2 * error
        ax.fill_between(steps, *band, color=line.get_color(), alpha=0.25, linewidth=0)
    if best is not None:
        ax.axhline(best, color="0.3", linestyle="--", linewidth=1, label="optimum")
    ax.set(xlabel="Steps", ylabel="Value of the greedy policy")
    ax.grid(alpha=0.3)
    ax.legend(frameon=False)
    return ax


def _evaluations(name: str, given: History | Sequence[History]) -> tuple[np.ndarray, np.ndarray]:
    """The steps at which all the runs were evaluated, and (runs, evaluations) values."""
    runs = [given] if isinstance(given, History) else list(given)
    for run in runs:
        checks.instance_of(f"each of {name}", run, History)
    steps = runs[0].evaluated_at if runs else None
    if steps is None or not all(np.array_equal(np.asarray(r.evaluated_at), steps) for r in runs):
        raise ValueError(f"{name} must hold runs with the same steps and evaluate_every")
    return steps, np.array([run.values for run in runs])


def _mean_and_error(runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return runs.mean(axis=0), runs.std(axis=0) / np.sqrt(max(len(runs) - 1, 1))
