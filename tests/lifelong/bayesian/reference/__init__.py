"""Bayesian MB-ELRL in dense NumPy: the oracle of the tests, and the peer of the benchmark.

Counts are (task, pair, outcome) arrays, whose last outcome is the ending. Only the rule for when
to refit is taken from the package. Tasks must have rewards of like scale.
"""

from tests.lifelong.bayesian.reference.basis import VARIETIES
from tests.lifelong.bayesian.reference.learner import Learner

__all__ = ["VARIETIES", "Learner"]
