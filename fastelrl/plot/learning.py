"""Learning curves, and what the MB-ELRL learners have learned."""

from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from fastelrl import checks
from fastelrl.experiments.curves import Curves
from fastelrl.mdp.labels import label_text
from fastelrl.plot.canvas import MOST_NAMES, axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PARTS = ("transitions", "rewards")


def curves(results: Curves, ax: "Axes | None" = None, *, legend: bool = True) -> "Axes":
    """What `fastelrl.experiments.compare` found, with bars of two standard errors each way."""
    checks.instance_of("results", results, Curves)
    ax = axes_or_new(ax)
    order = np.argsort(results.rows)
    sizes = np.take(results.rows, order)
    lines = zip(results.learners, results.mean, results.standard_error, strict=True)
    for (name, mean, error), marker in zip(lines, cycle("os^Dv")):
        ax.errorbar(
            sizes, mean[order], 2 * error[order], label=name, marker=marker, ms=4, capsize=2
        )
    ax.set(xscale="log", xlabel="Rows a task", ylabel="Normalised score")
    ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
    ax.minorticks_off()
    ax.grid(alpha=0.3)
    if legend:
        ax.legend(frameon=False)
    return ax


def basis(learner: Any, ax: "Axes | None" = None, *, part: str = "transitions") -> "Axes":
    """The shared basis of "transitions" or "rewards" as a heat map, one line for each component."""
    matrix = getattr(_checked(learner), ("transition_basis", "reward_basis")[_position(part)])
    if not matrix.size:
        raise ValueError(f"the learner's basis of {part} has no components")
    ax = axes_or_new(ax)
    limit = np.abs(matrix).max() or 1.0
    image = ax.imshow(matrix.T, "RdBu_r", aspect="auto", vmin=-limit, vmax=limit)
    ax.figure.colorbar(image, ax=ax)
    entries = "State, action and outcome" if part == "transitions" else "State and action"
    ax.set(title=f"Basis of {part}", xlabel=entries, ylabel="Component")
    ax.set_yticks(range(matrix.shape[1]))
    return ax


def codes(learner: Any, ax: "Axes | None" = None, *, part: str = "transitions") -> "Axes":
    """Each task as a point, on the two components of its code that differ most between tasks.

    Tasks that lie together behave alike. A code of one component is drawn against the tasks' order.
    """
    tasks, position = list(_checked(learner).tasks), _position(part)
    matrix = np.array([learner.codes(task)[position] for task in tasks])
    if not matrix.size:
        raise ValueError(f"the learner's codes of {part} have no components")
    chosen = np.argsort(-matrix.std(axis=0), kind="stable")[:2]
    columns = {f"Component {component}": matrix[:, component] for component in chosen}
    if len(columns) == 1:
        columns = {"Task, in the order met": np.arange(len(tasks)), **columns}
    (x_name, x), (y_name, y) = columns.items()
    ax = axes_or_new(ax)
    ax.scatter(x, y, s=16)
    ax.set(title=f"Codes of {part}", xlabel=x_name, ylabel=y_name)
    if len(tasks) <= MOST_NAMES:
        for task, *point in zip(tasks, x, y, strict=True):
            style: dict[str, Any] = {"fontsize": "x-small", "parse_math": False}
            ax.annotate(label_text(task), tuple(point), (3, 3), textcoords="offset points", **style)
    return ax


def _position(part: str) -> int:
    return PARTS.index(checks.one_of("part", part, PARTS))


def _checked(learner: Any) -> Any:
    if not hasattr(learner, "codes") or not hasattr(learner, "partial_fit"):
        raise TypeError(f"learner must be an MBELRL or a BayesianMBELRL, not {learner!r:.80}")
    if not learner.tasks:
        raise ValueError("the learner has seen no tasks")
    return learner
