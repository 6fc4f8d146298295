"""Whether sharing helps on a log: how well each learner predicts rows that it has not seen."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from math import ceil
from typing import TYPE_CHECKING

import numpy as np

from fastelrl import checks
from fastelrl.checks import Floats, Seed
from fastelrl.experiments.curves import Learners, named
from fastelrl.io import Log
from fastelrl.lifelong.intake import Experience
from fastelrl.mdp import Counts, Transitions
from fastelrl.tasks import Task

if TYPE_CHECKING:
    import pandas as pd


def held_out_scores(
    learners: Learners,
    log: Log[Transitions],
    *,
    share: float = 0.2,
    rng: Seed = None,
    progress: str | None = "Comparing",
) -> "pd.DataFrame":
    """Fits each learner to the same rows of `log`, and scores it on a random `share` of each task.

    Each line has `learner` and, for `transitions` and for `rewards` if the log has them, the
    learner's `score` over all held-out rows, its `_gain` over the first learner, and the `_error`:
    that gain's standard error across tasks. Higher scores are better. A later learner that refuses
    the log, as too large for it, is left out with a warning.
    """
    checks.instance_of("log", log, Log)
    share = checks.real_number("share", share, 0, 1, positive=True)
    train, test = _split(log, share, np.random.default_rng(rng))
    return prediction_scores(learners, replace(log, tasks=train), test, progress)


def prediction_scores(
    learners: Learners,
    log: Log,
    test: Mapping[Task, Experience],
    progress: str | None = "Comparing",
) -> "pd.DataFrame":
    """The table of `held_out_scores`, for learners that are fitted to `log`."""
    import pandas as pd
    from tqdm import tqdm

    makers = named(learners)
    if not test:
        raise ValueError("no rows can be held out: the tasks have too few")
    weights = np.array(
        [r.cells["count"].sum() if isinstance(r, Counts) else len(r) for r in test.values()], float
    )
    weights /= weights.sum()
    parts = ("transitions", "rewards") if log.has_rewards else ("transitions",)
    lines: list[dict[str, object]] = []
    baseline: dict[str, Floats] = {}
    for name in tqdm(makers, progress, leave=False, disable=None if progress else True):
        learner = makers[name](log.n_states, log.n_actions)
        try:
            learner.fit(log.tasks)
        except ValueError as refusal:
            if not lines:
                raise
            warnings.warn(f"{name} is left out: {refusal}", stacklevel=2)
            continue
        line: dict[str, object] = {"learner": name}
        for part in parts:
            scores = np.array([learner.score(task, rows, part=part) for task, rows in test.items()])
            gains = scores - baseline.setdefault(part, scores)
            line[part] = weights @ scores
            line[f"{part}_gain"] = weights @ gains
            line[f"{part}_error"] = _error_of_weighted_mean(gains, weights)
        lines.append(line)
    return pd.DataFrame(lines)


def _split(log: Log[Transitions], share: float, rng: np.random.Generator) -> tuple[dict, dict]:
    train, test = {}, {}
    for task, rows in log.tasks.items():
        checks.instance_of(f"log.tasks[{task!r}]", rows, Transitions)
        # A held-out row may be of any time, so the learners model all of them as one period.
        rows = Transitions.from_parts(
            rows.state,
            rows.action,
            rows.reward,
            rows.next_state,
            rows.terminated,
            rows.states,
            rows.actions,
        )
        held = rng.permutation(len(rows)) < min(ceil(share * len(rows)), len(rows) - 1)
        train[task] = rows[~held]
        if held.any():
            test[task] = rows[held]
    return train, test


def _error_of_weighted_mean(values: Floats, weights: Floats) -> float:
    if len(values) < 2:
        return np.nan
    shares = weights * (values - weights @ values)
    return float(np.sqrt(shares @ shares / (1 - weights @ weights)))
