"""Saved learners and agents back in."""

from typing import Any

from fastelrl import storage
from fastelrl.composite import EQLearner, ModelBasedEQLearner, QLearner
from fastelrl.ella import ELLA, ELLAClassifier, ELLARegressor
from fastelrl.lifelong import MBELRL, BayesianMBELRL, EmpiricalBayes, IndependentMLE, PooledMLE

_CLASSES: tuple[type[storage.Saveable], ...] = (
    *(BayesianMBELRL, MBELRL, EmpiricalBayes, IndependentMLE, PooledMLE),
    *(EQLearner, QLearner, ModelBasedEQLearner),
    *(ELLA, ELLARegressor, ELLAClassifier),
)
KINDS = {kind.__name__: kind for kind in _CLASSES}


def load(path: storage.PathLike) -> Any:
    """The learner or agent whose `save` wrote `path`. Nothing in the file is run or unpickled."""
    kind, state = storage.read(path)
    if str(kind) not in KINDS:
        raise ValueError(f"{path} holds a {kind!r}, which this fastelrl does not know")
    try:
        return KINDS[kind]._restore(state)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a whole {kind}: {cause}") from error
