"""Learning curves: how good each learner's policies are, against the rows it has of each task."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fastelrl import checks
from fastelrl.checks import Floats, Seed
from fastelrl.experiments.repeats import repeat
from fastelrl.mdp import MDP
from fastelrl.planning import Solution, normalized_score, solve

if TYPE_CHECKING:
    import pandas as pd

MakeLearner: TypeAlias = Callable[..., Any]
Learners: TypeAlias = Mapping[str, MakeLearner] | Iterable[MakeLearner]
Family: TypeAlias = Callable[..., list[MDP]]

TIE = 1e-9  # relative to the largest value


@dataclass(frozen=True, eq=False)
class Curves:
    """Normalised scores, each a mean over tasks, as `scores[learner, size, repeat]`."""

    learners: tuple[str, ...]
    rows: tuple[int, ...]
    scores: Floats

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
        """One line for each learner and size: learner, rows, score, standard_error."""
        import pandas as pd

        lines = pd.MultiIndex.from_product([self.learners, self.rows], names=["learner", "rows"])
        columns = {"score": self.mean.ravel(), "standard_error": self.standard_error.ravel()}
        return pd.DataFrame(columns, lines).reset_index()

    def __str__(self) -> str:
        width = max(map(len, ("Rows a task", *self.learners)))
        lines = ["Rows a task".ljust(width) + "".join(f"{size:>16,}" for size in self.rows)]
        for name, means, errors in zip(self.learners, self.mean, self.standard_error, strict=True):
            cells = (f"{m:.3f} ({e:.3f})".rjust(16) for m, e in zip(means, errors, strict=True))
            lines.append(name.ljust(width) + "".join(cells))
        return "\n".join(lines)


def compare(
    learners: Learners,
    family: Family,
    rows: int | Iterable[int] = (50, 200, 1000),
    *,
    n_tasks: int = 30,
    repeats: int = 20,
    horizon: int | None = 50,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: str | None = "Comparing",
) -> Curves:
    """Scores each learner's policies on tasks from `family`, all learners on the same rows.

    A repeat draws `n_tasks` tasks and logs each under the uniform policy. At each size, a fresh
    learner is fitted to the first rows of every log, and the plan for each of its models gets its
    `normalized_score` in the true task. Ties between actions are broken at random.

    Args:
        learners: Learner classes, or {name: a class or a `functools.partial` of one}. Each is
            called with `n_states, n_actions` and the keywords `gamma`, `initial` and `available`.
        family: Called as `family(n_tasks, rng=rng)` for a list of MDPs; see `fastelrl.domains`.
        rows: The sizes: how many rows the learners get of each task.
        horizon: The logged episodes start again after this many steps.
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
    trial = partial(_trial, list(makers.values()), family, sizes, n_tasks, horizon)
    scores = repeat(trial, repeats, rng=rng, n_jobs=n_jobs, progress=progress)
    return Curves(tuple(makers), sizes, checks.frozen(np.stack(scores, axis=-1)))


def named(learners: Learners) -> dict[str, MakeLearner]:
    if isinstance(learners, Mapping):
        makers = dict(learners)
    else:
        listed = list(learners)
        makers = {getattr(getattr(m, "func", m), "__name__", repr(m)): m for m in listed}
        if len(makers) < len(listed):
            raise ValueError("two learners have the same name: pass a dict of {name: learner}")
    if not makers:
        raise ValueError("learners must hold at least one learner")
    for maker in makers.values():
        if not callable(maker):
            raise TypeError(f"learners must be classes, or functions that make one, not {maker!r}")
    return makers


def standard_error(samples: Floats) -> Floats:
    """Of the mean along the last axis."""
    n = samples.shape[-1]
    return samples.std(axis=-1, ddof=1) / n**0.5 if n > 1 else np.full(samples.shape[:-1], np.nan)


def _trial(
    makers: list[MakeLearner],
    family: Family,
    sizes: tuple[int, ...],
    n_tasks: int,
    horizon: int | None,
    rng: np.random.Generator,
) -> Floats:
    tasks = list(family(n_tasks, rng=rng))
    first = tasks[0]
    shape = (first.n_states, first.n_actions)
    if any((task.n_states, task.n_actions) != shape for task in tasks):
        raise ValueError("the tasks of a family must all have the same states and actions")
    settings = {"gamma": first.gamma, "initial": first.initial, "available": first.available}
    preferences = rng.random((len(tasks), *shape))
    logs = [
        task.sample(max(sizes), horizon=horizon, rng=generator)
        for task, generator in zip(tasks, rng.spawn(len(tasks)), strict=True)
    ]
    scores = np.empty((len(makers), len(sizes), len(tasks)))
    known: dict[tuple[int, bytes], float] = {}  # learners often agree on a policy
    for line, column in np.ndindex(scores.shape[:2]):
        learner = makers[line](*shape, **settings)
        learner.fit({number: log[: sizes[column]] for number, log in enumerate(logs)})
        plans = [solve(learner.model(number), tol=None) for number in range(len(tasks))]
        for number, (task, plan) in enumerate(zip(tasks, plans, strict=True)):
            policy = _best_actions(plan, preferences[number])
            if (key := (number, policy.tobytes())) not in known:
                known[key] = normalized_score(task, policy)
            scores[line, column, number] = known[key]
    return scores.mean(axis=-1)


def _best_actions(solution: Solution, preference: Floats) -> np.ndarray:
    """An optimal policy, which of tied actions takes the one with the highest preference."""
    q_values = solution.q_values
    floor = q_values.max(axis=1, keepdims=True) - TIE * np.abs(solution.values).max()
    return np.where(q_values >= floor, preference, -1).argmax(axis=1)
