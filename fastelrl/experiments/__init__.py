"""The papers' protocols, and comparisons of learners."""

from fastelrl.experiments.curves import Curves, compare
from fastelrl.experiments.eq import reproduce_eq
from fastelrl.experiments.held_out import held_out_scores
from fastelrl.experiments.mbelrl import reproduce_mbelrl
from fastelrl.experiments.practice import local_practices, usual_practice
from fastelrl.experiments.repeats import repeat

__all__ = [
    "Curves",
    "compare",
    "held_out_scores",
    "local_practices",
    "repeat",
    "reproduce_eq",
    "reproduce_mbelrl",
    "usual_practice",
]
