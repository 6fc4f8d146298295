"""Composite tasks, which pay only when all their sub-tasks are done, and agents that learn them."""

from fastelrl.composite.agent import Rollout
from fastelrl.composite.eq import EQLearner, QLearner
from fastelrl.composite.exact import solve_composite
from fastelrl.composite.model_based import ModelBasedEQLearner
from fastelrl.composite.schedules import Decay
from fastelrl.composite.task import CompositeTask

__all__ = [
    "CompositeTask",
    "Decay",
    "EQLearner",
    "ModelBasedEQLearner",
    "QLearner",
    "Rollout",
    "solve_composite",
]
