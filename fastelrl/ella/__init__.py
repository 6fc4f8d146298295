"""A basis that tasks share, for any model. Knows nothing of MDPs."""

from fastelrl.ella.sparse_coding import lasso

__all__ = ["lasso"]
