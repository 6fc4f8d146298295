"""Cumulative regret: the reward that agents lose while they learn a stream of tasks."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastelrl import checks
from fastelrl.checks import Floats, Seed
from fastelrl.experiments.curves import Learners, named, standard_error
from fastelrl.experiments.online.driving import drive, is_lifelong
from fastelrl.experiments.online.scoring import Score, action_gaps
from fastelrl.experiments.repeats import repeat
from fastelrl.experiments.trial import Family, state_shape
from fastelrl.lifelong import Learner
from fastelrl.lifelong.exploration import scheme_name
from fastelrl.mdp import MDP
from fastelrl.mdp.runs import UNLIMITED, Budget

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Regrets:
    """Cumulative regret along a stream of tasks, as `regrets[agent, point, repeat]`.

    Attributes:
        steps: (points,) counted over all the tasks. Each task's last step is one of them.
        rewards: Like `regrets`: the reward that was collected.
    """

    agents: tuple[str, ...]
    n_tasks: int
    steps: NDArray[np.int64]
    regrets: Floats
    rewards: Floats

    @property
    def mean(self) -> Floats:
        """(agents, points)"""
        return self.regrets.mean(axis=-1)

    @property
    def standard_error(self) -> Floats:
        """(agents, points), over the repeats; NaN with one repeat."""
        return standard_error(self.regrets)

    @property
    def by_task(self) -> Floats:
        """(agents, tasks, repeats): the regret within each task."""
        per_task = len(self.steps) // self.n_tasks
        return np.diff(self.regrets[:, per_task - 1 :: per_task], axis=1, prepend=0)

    def lead(self, agent: str, over: str) -> tuple[Floats, Floats]:
        """How much less `agent` has lost at each point, and the standard error of that.

        The two met the same tasks, so this is tighter than their own errors suggest.
        """
        first, second = (
            self.regrets[self.agents.index(checks.one_of("agent", name, self.agents))]
            for name in (agent, over)
        )
        return (second - first).mean(axis=-1), standard_error(second - first)

    def table(self) -> "pd.DataFrame":
        """One line for each agent and point: agent, steps, regret, standard_error, reward."""
        import pandas as pd

        lines = pd.MultiIndex.from_product([self.agents, self.steps], names=["agent", "steps"])
        columns = {
            "regret": self.mean.ravel(),
            "standard_error": self.standard_error.ravel(),
            "reward": self.rewards.mean(axis=-1).ravel(),
        }
        return pd.DataFrame(columns, lines).reset_index()

    def __str__(self) -> str:
        columns = {f"In {self.steps[-1]:,} steps": self.regrets[:, -1]}
        if self.n_tasks > 1:
            columns |= {"First task": self.by_task[:, 0], "Last task": self.by_task[:, -1]}
        lines = [("Regret", list(columns))]
        for at, name in enumerate(self.agents):
            of_agent = (column[at] for column in columns.values())
            lines.append((name, list(map(_mean_and_error, of_agent))))
        width = max(len(name) for name, _ in lines)
        return "\n".join(
            name.ljust(width) + "".join(cell.rjust(22) for cell in cells) for name, cells in lines
        )


def _mean_and_error(regrets: Floats) -> str:
    mean = regrets.mean()
    form = ",.0f" if abs(mean) >= 100 else ".3g"
    return f"{mean:{form}} ({standard_error(regrets):{form}})"


def regret(
    agents: Learners,
    tasks: MDP | Iterable[MDP] | Family,
    steps: int,
    *,
    n_tasks: int | None = None,
    max_steps: int | None = None,
    explore: str | Mapping[str, str | None] | None = "auto",
    repeats: int = 20,
    points: int = 100,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: str | None = "Running",
) -> Regrets:
    """Lets each agent act for `steps` steps in each task in turn, and adds up what it loses.

    A step's regret is the undiscounted reward that its action loses in expectation against the best
    action, in the true task: over the rest of the episode if there is `max_steps`, and otherwise
    in the long run. So it has none of the noise of the rewards.

    Args:
        agents: Classes, or {name: a class or a function that makes an agent}: a `Learner`, which
            acts by `interact`; a `QLearner`; or an `OnlineAgent`, such as `PSRL` and `UCRL2B`. Each
            is called with `n_states, n_actions`, and with those of the keywords `gamma`, `initial`,
            `available`, `max_steps`, `reward_range` and `rng` that its signature names.
        tasks: An MDP, a list of them, or a family, which draws `n_tasks` (by default 1) for each
            repeat. A `Learner` meets them all, and an agent for one task starts afresh in each.
        max_steps: The length of an episode. With None, a task goes on without a cut, and starts
            again from `initial` whenever it ends.
        explore: For `interact`: one scheme, or {name: scheme} where it is not "auto".
        points: How many totals are kept in each task, evenly spaced.
        rng, n_jobs, progress: As for `repeat`. The numbers depend on `rng` alone, and an agent's do
            not depend on which others there are.
    """
    makers = named(agents, "agent")
    steps = checks.whole_number("steps", steps, maximum=2**40)
    points = min(checks.whole_number("points", points, maximum=2**20), steps)
    limit = UNLIMITED if max_steps is None else checks.whole_number("max_steps", max_steps)
    if callable(tasks):
        n_tasks = 1 if n_tasks is None else checks.whole_number("n_tasks", n_tasks)
    else:
        tasks = _checked(tasks, n_tasks)
        n_tasks = len(tasks)
    usual = "auto" if isinstance(explore, Mapping) else explore
    schemes: dict[str, str | None] = dict.fromkeys(makers, usual)
    for name, scheme in explore.items() if isinstance(explore, Mapping) else ():
        schemes[checks.one_of("a key of explore", name, tuple(makers))] = scheme
    for scheme in schemes.values():
        scheme_name(scheme)
    marks = -(-steps * np.arange(1, points + 1) // points)
    trial = partial(_run_trial, makers, schemes, tasks, n_tasks, Budget(limit, steps=steps), marks)
    totals = np.stack(repeat(trial, repeats, rng=rng, n_jobs=n_jobs, progress=progress), axis=-1)
    axis = (steps * np.arange(n_tasks)[:, None] + marks).ravel()
    return Regrets(tuple(makers), n_tasks, checks.frozen(axis), *checks.frozen(totals))


def _checked(tasks: Any, n_tasks: int | None) -> list[MDP]:
    listed = list(tasks) if isinstance(tasks, Iterable) else [tasks]
    for task in listed:
        if not isinstance(task, MDP):
            raise TypeError(
                f"tasks must be MDPs, since regret needs the true model, and not {task!r:.60}; "
                "see MDP.from_gymnasium and CompositeTask.to_mdp"
            )
    if not listed or n_tasks not in (None, len(listed)):
        raise ValueError(f"tasks has {len(listed)} MDPs, but must have {n_tasks or 'at least one'}")
    return listed


def _run_trial(
    makers: Mapping[str, Callable],
    schemes: Mapping[str, str | None],
    source: list[MDP] | Family,
    n_tasks: int,
    budget: Budget,
    marks: NDArray[np.int64],
    rng: np.random.Generator,
) -> Floats:
    """(2, agents, points): the cumulative regret and reward."""
    tasks = _checked(source(n_tasks, rng=rng), n_tasks) if callable(source) else source
    max_steps = None if budget.max_steps == UNLIMITED else budget.max_steps
    totals = np.empty((2, len(makers), n_tasks, len(marks)))
    lifelong: dict[str, Any] = {}
    for number, task in enumerate(tasks):
        gaps, seeds = action_gaps(task, max_steps), rng.integers(2**63, size=2).tolist()
        for line, (name, make) in enumerate(makers.items()):
            if name in lifelong:
                agent = lifelong[name]
                _require_alike(name, tasks[0], task, number)
            else:
                agent = _make(make, source, task, max_steps, seeds[0])
            if is_lifelong(agent):
                lifelong[name] = agent
            score, world_rng = Score(gaps, marks), np.random.default_rng(seeds[1])
            try:
                drive(agent, number, task, budget, schemes[name], world_rng, score.add)
            except Exception as error:
                error.add_note(f"This was agent {name!r}, in task {number}.")
                raise
            totals[:, line, number] = score.totals()
    totals[:, :, 1:] += totals[:, :, :-1, -1:].cumsum(axis=2)
    return totals.reshape(2, len(makers), -1)


def _make(
    make: Callable, source: list[MDP] | Family, task: MDP, max_steps: int | None, seed: int
) -> Any:
    """Keywords that a `partial` has set are left as they are."""
    kind = make.func if isinstance(make, partial) else make
    offered = {
        "gamma": task.gamma,
        "initial": task.initial,
        "available": task.available,
        "max_steps": max_steps,
        "reward_range": _reward_range(task),
        "rng": np.random.default_rng(seed),
    }
    is_learner = isinstance(kind, type) and issubclass(kind, Learner)
    size = state_shape(source, task.n_states) if is_learner and callable(source) else task.n_states
    names, takes_any = _keywords(kind)
    if takes_any and not names & set(offered):
        raise TypeError(
            f"{make!r:.80} takes any keyword and names none, so it would get no rng and no gamma: "
            f"name those that it needs, of {', '.join(offered)}"
        )
    names -= set(make.keywords if isinstance(make, partial) else ())
    return make(size, task.n_actions, **{k: v for k, v in offered.items() if k in names})


def _keywords(make: Callable) -> tuple[set[str], bool]:
    """The names in its signature, and in its base's if a class passes `**options` on; and whether
    it takes any others."""
    names: set[str] = set()
    for function in make.__mro__[:-1] if isinstance(make, type) else [make]:
        parameters = inspect.signature(function).parameters
        names |= set(parameters)
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
            return names, False
    return names, True


def _reward_range(task: MDP) -> tuple[float, float]:
    """Of the steps that can be taken, with two standard deviations of the noise."""
    outcomes = task.outcomes
    possible = task.available.ravel().repeat(np.diff(outcomes.starts)) & (outcomes.probability > 0)
    rewards, noise = outcomes.reward[possible], 2 * task.reward_noise
    return float(rewards.min() - noise), float(rewards.max() + noise)


def _require_alike(agent: str, first: MDP, task: MDP, number: int) -> None:
    for name in ("n_states", "n_actions", "gamma", "available"):
        if not np.array_equal(getattr(task, name), getattr(first, name)):
            raise ValueError(f"tasks 0 and {number} differ in {name}, but {agent!r} meets both")
