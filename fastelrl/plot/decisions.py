"""What plans change, and what they gain."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastelrl import checks
from fastelrl.lifelong import Learner
from fastelrl.lifelong.learner import Rewards
from fastelrl.mdp.labels import label_text, levels_of
from fastelrl.plot.canvas import MOST_NAMES, axes_or_new
from fastelrl.tasks import Task

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MOST_TICKS = 12
PLAIN: dict[str, Any] = {"parse_math": False}  # a label may hold two dollar signs


def gains(report: "pd.DataFrame", ax: "Axes | None" = None) -> "Axes":
    """Each task's gain over its practice, with the 90% interval, from `learner.report()`."""
    needed = ["task", "gain", "gain_low", "gain_high"]
    if not set(needed) <= set(getattr(report, "columns", ())):
        raise TypeError(f"report must be what learner.report() gives, with the columns {needed}")
    report = report.sort_values("gain", kind="stable")
    ax = axes_or_new(ax)
    rank, sure = np.arange(len(report)), report["gain_low"].to_numpy() > 0
    is_named = len(report) <= MOST_NAMES
    for shown, colour, name in ((sure, "C0", "Interval above 0"), (~sure, "C7", "Not sure")):
        part = report[shown]
        if len(part):
            ax.hlines(rank[shown], part["gain_low"], part["gain_high"], colour, alpha=0.6)
            ax.plot(
                part["gain"], rank[shown], "o", color=colour, ms=4 if is_named else 1, label=name
            )
    ax.axvline(0, color="black", lw=0.8)
    ax.set(xlabel="Gain of the plan over the practice, with its 90% interval")
    if is_named:
        ax.set_yticks(rank, list(map(label_text, report["task"])), fontsize="x-small", **PLAIN)
    else:
        ax.set(ylabel="Tasks, by gain")
    if len(report):
        ax.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return ax


def plan(
    learner: Learner,
    task: Task,
    axes: "Sequence[Axes] | None" = None,
    *,
    columns: Sequence[str] | None = None,
    rewards: Rewards = None,
) -> "tuple[Axes, Axes]":
    """A task's usual actions beside its plan, on a pair of Axes. Dots mark where they differ.

    A place that no task's rows have left is blank.

    Args:
        columns: One or two of the state's, by name; by default its first two. Over any others, a
            place shows the action that covers most of all tasks' rows.
        rewards: As for `learner.policy`.
    """
    checks.instance_of("learner", learner, Learner)
    headings = learner._coding.headings("states")
    chosen = [columns] if isinstance(columns, str) else list(columns or headings[:2])
    if len(chosen) > 2 or len(set(chosen) & set(headings)) < len(chosen):
        raise ValueError(f"columns must be one or two of {headings}, not {chosen}")
    places = [headings.index(name) for name in chosen]
    advised, usual = learner.policy(task, rewards=rewards), learner._usual_actions(task)
    grids = [_grid(learner, places, actions) for actions in (usual, advised)]

    pyplot = checks.import_extra("matplotlib.pyplot", "plot")
    if axes is None:
        size = (9, 4) if len(places) == 2 else (9, 2.5)
        axes = pyplot.subplots(1, 2, figsize=size, layout="constrained", sharey=True)[1]
    left, right = axes
    names = learner._coding.names("actions")
    order = np.argsort(learner._coding.action_levels)
    colours = pyplot.get_cmap("viridis").resampled(max(len(names), 2))
    for ax, grid, title in zip((left, right), grids, ("Practice", "Plan"), strict=True):
        image = ax.imshow(
            grid, colours, origin="lower", aspect="auto", vmin=-0.5, vmax=colours.N - 0.5
        )
        ax.set_title(f"{title}: {label_text(task)}", **PLAIN)
        ax.set_yticks([])
        for axis, place in zip((ax.xaxis, ax.yaxis), places, strict=False):
            axis.set_label_text(headings[place], **PLAIN)
            axis.set_ticks(*_ticks(_level_names(learner, place)), **PLAIN)
        ax.tick_params("x", labelrotation=45, labelsize="small")
    y, x = np.nonzero((grids[0] != grids[1]).filled(False))
    right.scatter(x, y, s=14, color="white", edgecolors="black")
    bar = right.figure.colorbar(image, ax=[left, right], label="Action")
    bar.set_ticks(_ticks(order)[0], labels=_ticks([names[code] for code in order])[1], **PLAIN)
    return left, right


def _grid(learner: Learner, places: list[int], actions: np.ndarray) -> np.ma.MaskedArray:
    """(rows, columns) ranks of actions; the first state column runs across."""
    shape = [learner.state_shape[place] for place in places]
    checks.require_memory(8.0 * np.prod(shape, dtype=float) * learner.n_actions, "the plot")
    weights = np.zeros((*shape, learner.n_actions))
    where = (*learner._coding.levels[places], learner._coding.action_levels[actions])
    np.add.at(weights, where, learner.visits(None).sum(axis=1))
    return np.ma.atleast_2d(np.ma.masked_array(weights.argmax(axis=-1), ~weights.any(axis=-1)).T)


def _level_names(learner: Learner, place: int) -> list:
    _, examples = np.unique(learner._coding.levels[place], return_index=True)
    names = learner._coding.names("states")
    return [levels_of(names[state])[place] for state in examples]


def _ticks(names: Any) -> tuple[range, list[str]]:
    shown = range(0, len(names), -(-len(names) // MOST_TICKS))
    return shown, [label_text(names[place]) for place in shown]
