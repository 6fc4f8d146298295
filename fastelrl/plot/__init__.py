"""Matplotlib figures. Each function draws on the Axes it is given, or on new ones."""

from fastelrl.plot.learning import basis, codes, curves

__all__ = ["basis", "codes", "curves"]
