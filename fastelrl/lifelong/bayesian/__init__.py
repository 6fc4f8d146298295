"""Learners that find out for themselves how much their tasks have in common."""

from fastelrl.lifelong.bayesian.assessment import Assessment
from fastelrl.lifelong.bayesian.learners import BayesianMBELRL, EmpiricalBayes

__all__ = ["Assessment", "BayesianMBELRL", "EmpiricalBayes"]
