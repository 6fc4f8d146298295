"""Saved learners and agents back in."""

from typing import Any

import fastelrl
from fastelrl import storage

KINDS = (
    *("BayesianMBELRL", "MBELRL", "EmpiricalBayes", "IndependentMLE", "PooledMLE"),
    *("EQLearner", "QLearner", "ModelBasedEQLearner"),
    *("ELLA", "ELLARegressor", "ELLAClassifier"),
)


def load(path: storage.PathLike) -> Any:
    """The learner or agent whose `save` wrote `path`. Nothing in the file is run or unpickled."""
    kind, state = storage.read(path)
    if kind not in KINDS:
        raise ValueError(f"{path} holds a {kind!r}, which this fastelrl does not know")
    restore = getattr(fastelrl, kind)._restore
    try:
        return restore(state)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a whole {kind}: {cause}") from error
