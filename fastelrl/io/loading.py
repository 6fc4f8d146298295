"""Loading a file whose class is not known beforehand."""

from typing import TypeAlias, cast

from fastelrl.composite.agent import Agent
from fastelrl.ella import ELLA, ELLAClassifier, ELLARegressor
from fastelrl.lifelong import Learner
from fastelrl.storage import PathLike, Saveable

Saved: TypeAlias = Learner | Agent | ELLA | ELLARegressor | ELLAClassifier


def load(path: PathLike) -> Saved:
    """The learner or agent whose `save` wrote `path`. Nothing in the file is run or unpickled.

    `BayesianMBELRL.load(path)` and the like also check the class. A subclass of one's own is
    loaded in that way only.
    """
    return cast("Saved", Saveable.load(path))
