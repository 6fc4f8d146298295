"""A basis that tasks share, for any model. It does not depend on MDPs."""

from fastelrl.ella.generic import ELLA
from fastelrl.ella.sparse_coding import lasso
from fastelrl.ella.supervised import ELLAClassifier, ELLARegressor

__all__ = ["ELLA", "ELLAClassifier", "ELLARegressor", "lasso"]
