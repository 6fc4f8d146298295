"""Fast reinforcement learning across many related finite MDPs."""

from fastelrl import domains, experiments, plot
from fastelrl.composite import (
    CompositeTask,
    Decay,
    EQLearner,
    ModelBasedEQLearner,
    QLearner,
    Rollout,
    solve_composite,
)
from fastelrl.ella import ELLA, ELLAClassifier, ELLARegressor, lasso
from fastelrl.io import Log, count_log, load, read_log
from fastelrl.lifelong import (
    MBELRL,
    BayesianMBELRL,
    EmpiricalBayes,
    IndependentMLE,
    Learner,
    PooledMLE,
    transition_terms,
)
from fastelrl.lifelong.interaction import interact
from fastelrl.mdp import MDP, Counts, Transitions, count, record
from fastelrl.mdp.history import History
from fastelrl.planning import (
    AverageSolution,
    Solution,
    backup,
    evaluate,
    normalized_score,
    solve,
    solve_average,
    solve_batch,
    stationary,
)

__version__ = "0.1.0"

__all__ = [
    "ELLA",
    "MBELRL",
    "MDP",
    "AverageSolution",
    "BayesianMBELRL",
    "CompositeTask",
    "Counts",
    "Decay",
    "ELLAClassifier",
    "ELLARegressor",
    "EQLearner",
    "EmpiricalBayes",
    "History",
    "IndependentMLE",
    "Learner",
    "Log",
    "ModelBasedEQLearner",
    "PooledMLE",
    "QLearner",
    "Rollout",
    "Solution",
    "Transitions",
    "backup",
    "count",
    "count_log",
    "domains",
    "evaluate",
    "experiments",
    "interact",
    "lasso",
    "load",
    "normalized_score",
    "plot",
    "read_log",
    "record",
    "solve",
    "solve_average",
    "solve_batch",
    "solve_composite",
    "stationary",
    "transition_terms",
]
