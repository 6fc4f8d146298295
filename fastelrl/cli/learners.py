"""Learners by name, and from files."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from fastelrl.io import load
from fastelrl.lifelong import (
    MBELRL,
    BayesianMBELRL,
    EmpiricalBayes,
    IndependentMLE,
    Learner,
    PooledMLE,
)

CLASSES: dict[str, type[Learner]] = {
    "independent": IndependentMLE,
    "pooled": PooledMLE,
    "empirical-bayes": EmpiricalBayes,
    "mbelrl": MBELRL,
    "bayesian": BayesianMBELRL,
}
RANKS = ("transition_rank", "reward_rank")


def class_named(text: str) -> type[Learner]:
    """By its short name or its own, in any case."""
    for name, kind in CLASSES.items():
        if _letters(text) in (_letters(name), _letters(kind.__name__)):
            return kind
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


def load_learner(path: Path) -> Learner:
    saved = load(path)
    if not isinstance(saved, Learner):
        raise ValueError(f"{path} holds a {type(saved).__name__}, not a lifelong learner")
    return saved


def _letters(name: str) -> str:
    return "".join(filter(str.isalpha, name)).lower()
