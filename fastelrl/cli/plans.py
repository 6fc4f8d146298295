"""What the commands that plan with a saved learner have in common."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fastelrl.cli import logs
from fastelrl.cli.learners import load_learner
from fastelrl.cli.printing import counted, listed, say
from fastelrl.lifelong import Learner
from fastelrl.lifelong.learner import UNTRIED
from fastelrl.mdp.labels import label_text

if TYPE_CHECKING:
    import pandas as pd

NO_ALTERNATIVES = (
    "The log holds no alternatives: no state has more than one action tried, so it cannot show "
    "that another would do better."
)


def describe_plans(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file that `fit` wrote")
    parser.add_argument(
        "--rewards",
        type=Path,
        metavar="FILE",
        help="a table of state, action and reward, in place of the learned rewards",
    )
    parser.add_argument(
        "--confidence",
        metavar="C",
        help="how sure a plan must be of its gain, such as 0.95; none for the model's optimum",
    )
    parser.add_argument("--gamma", type=float, metavar="G", help="in place of the saved discount")
    parser.add_argument(
        "--untried", choices=UNTRIED, help="whether to advise what no task has tried in a state"
    )
    logs.describe_text(parser.add_argument_group("reading the rewards"))


def load(options: Namespace) -> tuple[Any, "pd.DataFrame | None"]:
    """The learner, with the settings that were asked for, and the rewards."""
    from fastelrl.io.rewards import read_rewards

    learner: Any = load_learner(options.model)
    if options.confidence is not None:
        require_bayesian(learner, "confidence", "--confidence")
        learner.confidence = _confidence(options.confidence)
    for setting in ("gamma", "untried"):
        if (value := getattr(options, setting)) is not None:
            setattr(learner, setting, value)
    if options.rewards is None:
        return learner, None
    return learner, read_rewards(options.rewards, learner, options.encoding, options.decimal)


def task_bar(doing: str, learner: Learner, *, hidden: bool = False) -> Any:
    from tqdm import tqdm

    n_tasks = len(learner.tasks)
    return tqdm(None, doing, n_tasks, leave=False, unit=" tasks", disable=hidden or None)


def require_bayesian(learner: Learner, attribute: str, what: str) -> None:
    if not hasattr(learner, attribute):
        raise ValueError(
            f"{what} needs a learner that knows its uncertainty, which {type(learner).__name__} "
            "does not: fit the log with --learner bayesian, the default"
        )


def say_changes(learner: Any) -> None:
    """Names the tasks that have changed. That needs the basis, so `fit` does not say it."""
    found = [
        f"{label_text(task)!r} after {counted(changes[-1], 'row')}"
        for task in (learner.tasks if hasattr(learner, "changes") else ())
        if (changes := learner.changes(task))
    ]
    if found:
        line = f"{counted(len(found), 'task')} changed: {listed(found, 5)}."
        say(f"{line} Plans are for the tasks as they are now.")


def n_with_alternatives(learner: Learner) -> int:
    return int((np.count_nonzero(learner.visits(None), axis=1) > 1).sum())


def alternatives(learner: Learner) -> str:
    if n_states := n_with_alternatives(learner):
        all_states = counted(learner.n_states, "state")
        return f"More than one action was tried in {n_states:,} of {all_states}."
    return NO_ALTERNATIVES


def _confidence(text: str) -> float | None:
    try:
        return None if text.lower() == "none" else float(text)
    except ValueError:
        raise ValueError(f"--confidence must be a number or none, not {text!r}") from None
