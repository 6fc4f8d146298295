"""Fast reinforcement learning across many related finite MDPs."""

from importlib import import_module
from typing import Any

_HOMES = {
    "mdp": "MDP Transitions Counts count record",
    "planning": "Solution solve solve_batch evaluate normalized_score backup",
    "ella": "ELLA ELLARegressor ELLAClassifier lasso",
    "lifelong": "MBELRL IndependentMLE PooledMLE transition_terms",
    "lifelong.bayesian": "BayesianMBELRL EmpiricalBayes",
    "lifelong.interaction": "interact",
    "mdp.history": "History",
    "composite": "CompositeTask EQLearner QLearner ModelBasedEQLearner solve_composite",
    "io": "Log read_log load",
}


def __getattr__(name: str) -> Any:
    if name in ("domains", "experiments", "plot"):
        return import_module(f"fastelrl.{name}")
    for home, names in _HOMES.items():
        if name in names.split():
            globals()[name] = getattr(import_module(f"fastelrl.{home}"), name)
            return globals()[name]
    raise AttributeError(f"module 'fastelrl' has no attribute {name!r}")
