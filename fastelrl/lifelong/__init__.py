"""Learners that take one task at a time."""

from fastelrl.lifelong.baselines import IndependentMLE, PooledMLE
from fastelrl.lifelong.bayesian import BayesianMBELRL, EmpiricalBayes
from fastelrl.lifelong.learner import Learner
from fastelrl.lifelong.mbelrl import MBELRL, transition_terms

__all__ = [
    "MBELRL",
    "BayesianMBELRL",
    "EmpiricalBayes",
    "IndependentMLE",
    "Learner",
    "PooledMLE",
    "transition_terms",
]
