"""Markdown tables."""

import numpy as np


def show(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    print()
    show(*cells)
    print("|---" + "|--:" * (len(cells) - 1) + "|")


def number(value, style=".3f"):
    """Blank if it was not measured."""
    return "" if np.isnan(value) else format(value, style)


def share(value):
    return number(value, ".1%")


def ratio(numerator, denominator):
    return numerator / denominator if denominator > 0 else np.nan


def geometric_mean(ratios):
    """Of those that are defined."""
    defined = [value for value in ratios if not np.isnan(value)]
    return np.prod(defined) ** (1 / len(defined)) if defined else np.nan
