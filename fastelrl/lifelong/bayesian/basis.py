"""What all tasks share: the model's parts, fitted to their counts."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from fastelrl.checks import Flags, Floats
from fastelrl.lifelong.bayesian import effects
from fastelrl.lifelong.bayesian.columns import meaningful_levels
from fastelrl.lifelong.bayesian.constants import MOST_SUCCESSORS, N_ERRORS, NEW_ACTION_ROWS
from fastelrl.lifelong.bayesian.design import Design
from fastelrl.lifelong.bayesian.effects import Effect
from fastelrl.lifelong.bayesian.extremes import Table
from fastelrl.lifelong.bayesian.fitted import Fitted
from fastelrl.lifelong.bayesian.fitting import Fit, fit
from fastelrl.lifelong.bayesian.indexing import Places
from fastelrl.lifelong.bayesian.likelihoods import Choices, Dirichlet, Normal, Payments
from fastelrl.lifelong.bayesian.part import Part
from fastelrl.lifelong.bayesian.stack import Stack
from fastelrl.lifelong.bayesian.steps import Space, Steps
from fastelrl.lifelong.bayesian.support import Support
from fastelrl.lifelong.bayesian.units import Units
from fastelrl.mdp.counts import ENDING, Cells, sum_by


class Basis:
    """Attributes:
    seen: The steps that carried on, as `pair * S + next state`.
    prefixes: For each column, a number for each state's levels in the columns before it; and last,
        for all its levels. `branches[c]` lists `prefixes[c] * S + level` in the next one's order.
    parts: By name, those that have rows: each column's number, "endings", "rewards" of steps that
        carry on, and "last rewards". The last two have `units`.
    """

    def __init__(
        self, tasks: list[Cells], levels: Places, ranks: Places, has_rewards: bool, max_rank: int
    ) -> None:
        self._tasks, cells = tasks, Stack.of(tasks)
        self.visits = sum_by(cells.pair, cells.n_rows, levels.shape[1] * len(ranks))
        levels = meaningful_levels(levels, cells, len(ranks))
        self.n_tasks, self.n_states, self.n_actions = len(tasks), levels.shape[1], len(ranks)
        continuing, ends = (
            cells.where(cells.outcome != ENDING),
            cells.where(cells.outcome == ENDING),
        )
        self.seen, step = np.unique(
            continuing.pair * self.n_states + continuing.outcome, False, True
        )
        self.n_errors = N_ERRORS[len(self.seen) > MOST_SUCCESSORS]
        pair, outcome = np.divmod(self.seen, self.n_states)
        state, action = np.divmod(pair, self.n_actions)
        self.space, n_columns = Space.of(levels, ranks, state, action, outcome), len(levels)
        self.prefixes, self.branches = [np.zeros(self.n_states, np.intp)], []
        self.supports: list[Support] = []
        self.units: dict[int | str, Units] = {}
        parts: dict[int | str, Part] = {}
        for column, level in enumerate(levels):
            branches, prefix = np.unique(self.prefixes[-1] * self.n_states + level, False, True)
            self.branches.append(branches)
            self.prefixes.append(prefix)
            if len(pair):
                steps = level[state], action, level[outcome], sum_by(step, continuing.n_rows, 0)
                self.supports.append(Support(*steps, int(level.max()) + 1, self.n_actions))
                parts[column] = self._column_part(column, continuing, step)
        if len(ends.pair):
            pairs, group = np.unique(cells.pair, return_inverse=True)
            steps_, slot = self.space.endings(pairs), 2 * group + (cells.outcome == ENDING)
            parts["endings"] = _choices(steps_, effects.of_ending(n_columns), cells, slot)
        if has_rewards and len(pair):
            candidates, steps_ = effects.of_reward(n_columns), self.space.steps(pair, outcome)
            parts["rewards"], self.units["rewards"] = _payments(
                steps_, candidates, continuing, step
            )
        if has_rewards and len(ends.pair):
            pairs, group = np.unique(ends.pair, return_inverse=True)
            steps_ = self.space.steps(pairs, pairs // self.n_actions)
            paid = _payments(steps_, effects.of_pair(n_columns), ends, group)
            parts["last rewards"], self.units["last rewards"] = paid
        del cells, continuing, ends, step, pair, outcome, state, action  # these may be large
        self.fit = fit(list(parts.values()), len(tasks), max_rank)
        self.parts = {
            name: Fitted(part, n, self.n_errors) for n, (name, part) in enumerate(parts.items())
        }

    @cached_property
    def practice(self) -> tuple[Fitted, Fit]:
        """The logged choice of actions. It shares no code, lest an agent confirm itself."""
        cells = Stack.of(self._tasks)
        state, action = np.divmod(cells.pair, self.n_actions)
        states, group = np.unique(state, return_inverse=True)
        candidates, slot = effects.of_practice(len(self.branches)), group * self.n_actions + action
        part = _choices(self.space.choices(states), candidates, cells, slot)
        result = fit([part], self.n_tasks, 0)
        return Fitted(part, len(self.parts), self.n_errors), result

    @cached_property
    def starts(self) -> tuple[bool, Floats]:
        """Whether logs start again and again; and all tasks' starts if so, or else their states."""
        started, visited = Stack.of(self._tasks).start_counts(self.n_states, self.n_actions)
        restarts = started.any() and ("endings" in self.parts or started.sum() > self.n_tasks)
        counts = started if restarts else visited
        return bool(restarts), counts / counts.sum()

    def extra_errors(self, rewards: str) -> tuple[Table, ...]:
        """Errors that this part's posterior lacks: its lotteries', and one for each action with few
        rows, since rewards that are nearly free of noise would make those look like proof."""
        units, n_rows = self.units[rewards], self.visits.reshape(-1, self.n_actions).sum(axis=0)
        by_rank = (NEW_ACTION_ROWS / (NEW_ACTION_ROWS + n_rows))[self.space.ranks.argsort()]
        errors = (lottery.errors for lottery in units.lotteries if units.scale)
        scaled = (each._replace(numbers=each.numbers * units.unit / units.scale) for each in errors)
        return Table((effects.ACTION,), np.arange(self.n_actions), by_rank), *scaled

    def covers(self, cells: Cells) -> bool:
        """Whether it has a part for each kind of step in these cells."""
        return bool(self.covered(cells).all())

    def covered(self, cells: Cells) -> Flags:
        return np.where(cells["outcome"] == ENDING, "endings" in self.parts, 0 in self.parts)

    def _column_part(self, column: int, continuing: Stack, step: Places) -> Part:
        levels, (pair, outcome) = self.space.levels, np.divmod(self.seen, self.n_states)
        state, action = np.divmod(pair, self.n_actions)
        contexts = pair * self.n_states + self.prefixes[column][outcome]
        contexts, first, group = np.unique(contexts, True, True)
        owner, onward = self.supports[column].options(levels[column, state[first]], action[first])
        like = first[owner]
        earlier = levels[:column, outcome[like]]
        steps = Steps(
            self.space, state[like], action[like], [*earlier, onward], contexts[owner], onward
        )
        keys = owner * self.n_states + onward
        slot = keys.searchsorted(group * self.n_states + levels[column, outcome])
        return _choices(steps, effects.of_column(column, len(levels)), continuing, slot[step])


def _choices(steps: Steps, candidates: Iterable[Effect], cells: Stack, slot: Places) -> Part:
    design = Design(steps, candidates, sum_by(slot, cells.n_rows, len(steps.state)))
    rows = Choices.of(design.starts, design.context_of, cells.task, slot, cells.n_rows)
    return Part(design, rows, Dirichlet())


def _payments(
    steps: Steps, candidates: Iterable[Effect], cells: Stack, slot: Places
) -> tuple[Part, Units]:
    design, units = (
        Design(steps, candidates, sum_by(slot, cells.n_rows, 0)),
        Units(cells, steps, slot),
    )
    standardised, scales, _ = units.standardise(cells, steps, slot)
    rows = Payments.of(design.context_of, steps.action, cells.task, slot, standardised, scales)
    return Part(
        design, rows, Normal(np.full(len(steps.space.ranks), 0.3), units.least_noise)
    ), units
