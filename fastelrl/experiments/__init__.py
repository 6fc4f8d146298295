"""The papers' protocols, and comparisons of learners."""

from fastelrl.experiments.curves import Curves, compare
from fastelrl.experiments.eq import reproduce_eq
from fastelrl.experiments.held_out import held_out_scores
from fastelrl.experiments.mbelrl import reproduce_mbelrl
from fastelrl.experiments.online.driving import OnlineAgent
from fastelrl.experiments.online.psrl import PSRL
from fastelrl.experiments.online.regrets import Regrets, regret
from fastelrl.experiments.online.ucrl import UCRL2B
from fastelrl.experiments.practice import local_practices, usual_practice
from fastelrl.experiments.repeats import repeat

__all__ = [
    "PSRL",
    "UCRL2B",
    "Curves",
    "OnlineAgent",
    "Regrets",
    "compare",
    "held_out_scores",
    "local_practices",
    "regret",
    "repeat",
    "reproduce_eq",
    "reproduce_mbelrl",
    "usual_practice",
]
