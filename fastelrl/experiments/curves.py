"""Learning curves: how good each learner's policies are, against the rows it has of each task."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from fastelrl import checks
from fastelrl.checks import Floats, Seed
from fastelrl.experiments.repeats import repeat
from fastelrl.experiments.trial import Family, MakeLearner, run_trial

if TYPE_CHECKING:
    import pandas as pd

Learners: TypeAlias = Mapping[str, MakeLearner] | Iterable[MakeLearner]


@dataclass(frozen=True, eq=False)
class Curves:
    """Normalised scores, each a mean over tasks, as `scores[learner, size, repeat]`.

    Attributes:
        harmed: Like `scores`: the share of tasks whose plan scores over 0.02 less than the practice
            that wrote their log. None for random logs.
        rule: (repeats,) the score of that practice without its lapses. None for random logs.
    """

    learners: tuple[str, ...]
    rows: tuple[int, ...]
    scores: Floats
    harmed: Floats | None = None
    rule: Floats | None = None

    @property
    def mean(self) -> Floats:
        """(learners, sizes)"""
        return self.scores.mean(axis=-1)

    @property
    def standard_error(self) -> Floats:
        """(learners, sizes), over the repeats; NaN with one repeat."""
        return standard_error(self.scores)

    def lead(self, learner: str, over: str) -> tuple[Floats, Floats]:
        """How far `learner` is ahead at each size, and the standard error of that.

        The two saw the same rows, so this is tighter than their own errors suggest.
        """
        first, second = (
            self.scores[self.learners.index(checks.one_of("learner", name, self.learners))]
            for name in (learner, over)
        )
        return (first - second).mean(axis=-1), standard_error(first - second)

    def table(self) -> "pd.DataFrame":
        """One line for each learner and size: learner, rows, score, standard_error.

        With a practice, also harmed and rule_score.
        """
        import pandas as pd

        lines = pd.MultiIndex.from_product([self.learners, self.rows], names=["learner", "rows"])
        columns = {"score": self.mean.ravel(), "standard_error": self.standard_error.ravel()}
        if self.harmed is not None and self.rule is not None:
            columns["harmed"] = self.harmed.mean(axis=-1).ravel()
            columns["rule_score"] = np.full(len(lines), self.rule.mean())
        return pd.DataFrame(columns, lines).reset_index()

    def __str__(self) -> str:
        def summary(scores: Floats) -> str:
            return f"{scores.mean():.3f} ({standard_error(scores):.3f})"

        lines = [("Rows a task", [f"{size:,}" for size in self.rows])]
        for name, scores in zip(self.learners, self.scores, strict=True):
            lines.append((name, [summary(at_size) for at_size in scores]))
        if self.harmed is not None and self.rule is not None:
            lines.append(("The rule", [summary(self.rule)] * len(self.rows)))
            for name, shares in zip(self.learners, self.harmed.mean(axis=-1), strict=True):
                lines.append((f"Harmed by {name}", [f"{share:.1%}" for share in shares]))
        width = max(len(name) for name, _ in lines)
        return "\n".join(
            name.ljust(width) + "".join(cell.rjust(16) for cell in cells) for name, cells in lines
        )


def compare(
    learners: Learners,
    family: Family,
    rows: int | Iterable[int] = (50, 200, 1000),
    *,
    n_tasks: int = 30,
    repeats: int = 20,
    horizon: int | None = 50,
    lapse: float | None = None,
    local: bool = False,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: str | None = "Comparing",
) -> Curves:
    """Scores each learner's policies on tasks from `family`, all learners on the same rows.

    A repeat draws `n_tasks` tasks and logs each. At each size, a fresh learner is fitted to the
    first rows of every log, and its `policy` for each task gets its `normalized_score` in the true
    task. A learner with no `policy` is scored by the optimum of its `model`. Where a plan is such
    an optimum, ties between actions are broken at random.

    Args:
        learners: Learner classes, or {name: a class or a `functools.partial` of one}. Each is
            called with `n_states, n_actions` and the keywords `gamma`, `initial` and `available`.
            If the family has a `state_shape`, that is passed as `n_states`.
        family: Called as `family(n_tasks, rng=rng)` for a list of MDPs; see `fastelrl.domains`.
            They must agree in their sizes, `gamma` and `available`.
        rows: The sizes: how many rows the learners get of each task.
        horizon: The logged episodes start again after this many steps.
        lapse: Logs under `usual_practice`, with this share of random actions. By default, all
            actions are random.
        local: With `lapse`, logs under `local_practices` instead.
        rng, n_jobs, progress: As for `repeat`. The numbers depend on `rng` alone.
    """
    makers = named(learners)
    listed = rows if isinstance(rows, Iterable) else [rows]
    sizes = tuple(checks.whole_number("rows", size) for size in listed)
    if not sizes:
        raise ValueError("rows must hold at least one size")
    if not callable(family):
        raise TypeError(f"family must be a function like fe.domains.chain, not {family!r:.80}")
    n_tasks = checks.whole_number("n_tasks", n_tasks)
    if lapse is not None:
        lapse = checks.real_number("lapse", lapse, 0, 1)
    elif local:
        raise ValueError("local practices need lapse=, their share of random actions")
    trial = partial(run_trial, list(makers.values()), family, sizes, n_tasks, horizon, lapse, local)
    trials = repeat(trial, repeats, rng=rng, n_jobs=n_jobs, progress=progress)
    figures = (checks.frozen(np.stack(part, axis=-1)) for part in zip(*trials, strict=True))
    return Curves(tuple(makers), sizes, *figures)


def named(learners: Learners, noun: str = "learner") -> dict[str, MakeLearner]:
    if isinstance(learners, Mapping):
        makers = dict(learners)
    else:
        listed = list(learners) if isinstance(learners, Iterable) else [learners]
        makers = {getattr(getattr(m, "func", m), "__name__", repr(m)): m for m in listed}
        if len(makers) < len(listed):
            raise ValueError(f"two {noun}s have the same name: pass a dict of {{name: {noun}}}")
    if not makers:
        raise ValueError(f"{noun}s must hold at least one {noun}")
    for maker in makers.values():
        if not callable(maker):
            raise TypeError(f"{noun}s must be classes, or functions that make one, not {maker!r}")
    return makers


def standard_error(samples: Floats) -> Floats:
    """Of the mean along the last axis."""
    n = samples.shape[-1]
    return samples.std(axis=-1, ddof=1) / n**0.5 if n > 1 else np.full(samples.shape[:-1], np.nan)
