"""The model, fitted to all tasks at one moment. A task that has changed counts as several."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.basis import Basis
from fastelrl.lifelong.bayesian.features import Features
from fastelrl.lifelong.bayesian.latents import Prior
from fastelrl.lifelong.bayesian.layout import Layout
from fastelrl.lifelong.bayesian.posterior import Posterior
from fastelrl.lifelong.bayesian.priors import FeatureRegression
from fastelrl.lifelong.bayesian.stack import Stack
from fastelrl.lifelong.bayesian.timeline import Regimes, Timeline, joined
from fastelrl.lifelong.intake import Coding
from fastelrl.mdp.counts import Cells
from fastelrl.tasks import Task


class Snapshot:
    """Of timelines that have rows. Its methods take a task's timeline as it is now.

    Attributes:
        numbers: The place in the basis' fit of each task's current regime.
        regression: On the features of those tasks. Whoever changes them sets it to None.
    """

    def __init__(
        self, timelines: dict[Task, Timeline], coding: Coding, has_rewards: bool, max_rank: int
    ) -> None:
        self._timelines, self._coding = timelines, coding
        self._new_basis = partial(
            Basis,
            levels=coding.levels,
            ranks=coding.action_levels,
            has_rewards=has_rewards,
            max_rank=max_rank,
        )
        self.regression: FeatureRegression | None = None
        self._reviews: dict[Task | None, tuple[Timeline, Regimes]] = {}
        self._fit({task: timeline.regimes() for task, timeline in timelines.items()})
        self._regimes = {t: self.regimes(t, each, self.numbers[t]) for t, each in timelines.items()}
        if any(self._regimes[task].changes != each.changes for task, each in timelines.items()):
            self._fit(self._regimes)

    def _fit(self, regimes: dict[Task, Regimes]) -> None:
        parts = [(task, each.current) for task, each in regimes.items()]
        past = [(None, cells) for each in regimes.values() for cells in each.past]
        # In order of their rows, so that neither their names nor their order of arrival matter.
        ordered = sorted([*parts, *past], key=lambda part: _content(part[1]))
        self.numbers = {task: n for n, (task, _) in enumerate(ordered) if task is not None}
        self.layout = Layout(self._new_basis([cells for _, cells in ordered]))
        self._held: tuple[Cells | None, Layout] = None, self.layout

    def regimes(self, task: Task | None, timeline: Timeline, number: int | None = None) -> Regimes:
        """With `number`, the fit already has the latents of all the task's periods together."""
        if len(timeline.periods) < 2:
            return timeline.regimes()
        if task not in self._reviews or self._reviews[task][0] is not timeline:
            scorer = partial(_scores, self._holding(timeline.cells), timeline.periods, number)
            self._reviews[task] = timeline, timeline.reviewed(self._coding, scorer)
        return self._reviews[task][1]

    def has_missed_a_change(self, task: Task | None, timeline: Timeline) -> bool:
        known = self._regimes[task].changes if task in self._regimes else ()
        return len(self.regimes(task, timeline).changes) != len(known)

    def posterior(
        self, task: Task | None, timeline: Timeline, features: Mapping[Task, Features]
    ) -> Posterior:
        is_fitted = task is not None and self._timelines.get(task) is timeline
        return Posterior(
            self._holding(timeline.cells),
            Stack.of([self.regimes(task, timeline).current]),
            self.numbers[task] if is_fitted and task is not None else None,
            self._prior(task, features),
        )

    def evidence(
        self, rows: Cells, timelines: Mapping[Task, Timeline], features: Mapping[Task, Features]
    ) -> Floats:
        """The log-likelihood of these rows in each task, given its own; and last, in a new task."""
        newer = [each.cells for t, each in timelines.items() if self._timelines.get(t) is not each]
        layout = self.layout.holding(Stack.of([rows, *newer]))

        def gain(own: Cells, prior: Prior | None) -> float:
            both, alone = (Stack.of([cells]) for cells in (joined([own, rows]), own))
            with_rows = Posterior(layout, both, None, prior).evidence
            return with_rows - Posterior(layout, alone, None, prior).evidence

        found = []
        for task, timeline in timelines.items():
            _, past, current = self.regimes(task, timeline)
            gains = [gain(current, self._prior(task, features)), *(gain(own, None) for own in past)]
            found.append(np.logaddexp.reduce(gains) - np.log(len(gains)))
        return np.array([*found, gain(rows[:0], None)])

    def regressed(self, features: Mapping[Task, Features]) -> FeatureRegression:
        if self.regression is None:
            known = {n: features[task] for task, n in self.numbers.items() if features.get(task)}
            self.regression = FeatureRegression(known, self.layout.basis.fit.latents)
        return self.regression

    def _prior(self, task: Task | None, features: Mapping[Task, Features]) -> Prior | None:
        if task is None or not features.get(task):
            return None
        return self.regressed(features).prior(features[task], self.numbers.get(task))

    def _holding(self, cells: Cells) -> Layout:
        """The last is kept, since a larger layout is slow to make and a read asks twice."""
        if self._held[0] is not cells:
            self._held = cells, self.layout.holding(Stack.of([cells]))
        return self._held[1]


def _scores(
    layout: Layout,
    whole: Sequence[Cells],
    number: int | None,
    periods: Sequence[Cells],
    cells: Stack,
) -> tuple[Floats, Floats]:
    number = number if len(periods) == len(whole) else None
    return Posterior(layout, Stack.of([joined(periods)]), number).scores(cells)


def _content(cells: Cells) -> tuple:
    """Orders tasks in a way that the unit of reward does not change."""
    return (
        cells["pair"].tobytes(),
        cells["outcome"].tobytes(),
        cells["count"].tobytes(),
        cells["mean"].sum(),
    )
