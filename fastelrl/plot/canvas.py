"""Axes to draw on."""

from typing import TYPE_CHECKING

from fastelrl.checks import import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_NAMES = 40  # more would cover each other


def axes_or_new(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    return import_extra("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
