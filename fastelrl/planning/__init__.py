"""Optimal values and policies of finite MDPs, with bounds on their error."""

from fastelrl.planning.average import solve_average
from fastelrl.planning.batch import solve_batch
from fastelrl.planning.evaluation import backup, evaluate, normalized_score
from fastelrl.planning.occupancy import stationary
from fastelrl.planning.solution import AverageSolution, Solution, UnboundedValueError
from fastelrl.planning.solver import solve

__all__ = [
    "AverageSolution",
    "Solution",
    "UnboundedValueError",
    "backup",
    "evaluate",
    "normalized_score",
    "solve",
    "solve_average",
    "solve_batch",
    "stationary",
]
