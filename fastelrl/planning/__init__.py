"""Optimal values and policies of finite MDPs, with bounds on their error."""

from fastelrl.planning.batch import solve_batch
from fastelrl.planning.evaluation import backup, evaluate, normalized_score
from fastelrl.planning.solution import Solution
from fastelrl.planning.solver import solve

__all__ = [
    "Solution",
    "backup",
    "evaluate",
    "normalized_score",
    "solve",
    "solve_batch",
]
