"""Learners by name, and from files."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import fastelrl as fe

if TYPE_CHECKING:
    from fastelrl.lifelong.learner import Learner

CLASSES = {
    "independent": "IndependentMLE",
    "pooled": "PooledMLE",
    "empirical-bayes": "EmpiricalBayes",
    "mbelrl": "MBELRL",
    "bayesian": "BayesianMBELRL",
}
RANKS = ("transition_rank", "reward_rank")


def class_name(text: str) -> str:
    """From a learner's short name or its class's, in any case."""
    for names in CLASSES.items():
        if _letters(text) in map(_letters, names):
            return names[1]
    raise ArgumentTypeError(f"{text!r} is not one of {', '.join(CLASSES)}")


def describe_ranks(parser: ArgumentParser, default: int | None) -> None:
    for rank in RANKS:
        parser.add_argument(
            "--" + rank.replace("_", "-"),
            type=int,
            default=default,
            metavar="K",
            help="for mbelrl" + (f"; {default} by default" if default else ", which needs both"),
        )


def ranks(options: Namespace) -> dict[str, int]:
    return {rank: value for rank in RANKS if (value := getattr(options, rank)) is not None}


def load_learner(path: Path) -> "Learner":
    saved = fe.load(path)
    if type(saved).__name__ not in CLASSES.values():
        raise ValueError(f"{path} holds a {type(saved).__name__}, not a lifelong learner")
    return saved


def _letters(name: str) -> str:
    return "".join(filter(str.isalpha, name)).lower()
