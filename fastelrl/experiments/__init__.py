"""The papers' protocols, and comparisons of learners."""

from fastelrl.experiments.repeats import repeat

__all__ = ["repeat"]
