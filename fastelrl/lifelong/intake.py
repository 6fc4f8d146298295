"""Converts experience, labelled or not, to a learner's own state and action codes."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastelrl import checks
from fastelrl.lifelong.labels import Labels
from fastelrl.mdp.counts import Cells, Counts, check_cells, check_size, count_cells, recode
from fastelrl.mdp.labels import Column, ColumnLabels, Label, columns_of, text_of
from fastelrl.mdp.transitions import Transitions
from fastelrl.storage import State

Experience: TypeAlias = Transitions | Counts


@dataclass(frozen=True)
class Coding:
    """What a learner's codes stand for. Labels are None until labelled rows come.

    `shape` is the one that the learner was made with, if that has several columns.
    """

    n_states: int
    n_actions: int
    states: Labels | None = None
    actions: Labels | None = None
    shape: tuple[int, ...] | None = None

    @cached_property
    def levels(self) -> NDArray[np.intp]:
        """(columns, S): each state's level in each column, from 0 in the column's order."""
        if self.states is not None and self.states.n_columns > 1:
            return self.states.levels
        if self.shape is not None:
            return checks.frozen(np.indices(self.shape, np.intp).reshape(len(self.shape), -1))
        return checks.frozen(_ranks(self.states, self.n_states)[None])

    @cached_property
    def action_levels(self) -> NDArray[np.intp]:
        """(A,): each action's rank in the actions' order."""
        return checks.frozen(_ranks(self.actions, self.n_actions))

    @cached_property
    def state_shape(self) -> tuple[int, ...]:
        return tuple((self.levels.max(axis=1) + 1).tolist())

    def names(self, what: str) -> tuple[Label, ...]:
        """The label of each of the "states" or "actions", or else its levels or its code."""
        labels, size = getattr(self, what), getattr(self, f"n_{what}")
        if what == "states" and self._shape_has_codes():
            return tuple(product(*map(range, self.state_shape)))
        names = () if labels is None else labels.names
        return (*names, *range(len(names), size))

    def headings(self, what: str) -> list[str]:
        """The log's names for the columns of the "states" or "actions", or else ours."""
        labels, noun = getattr(self, what), what[:-1]
        if labels and labels.columns and not (what == "states" and self._shape_has_codes()):
            return [column.name for column in labels.columns]
        n_columns = len(self.levels) if what == "states" else labels.n_columns if labels else 1
        return [noun] if n_columns == 1 else [f"{noun}_{n}" for n in range(n_columns)]

    def _shape_has_codes(self) -> bool:
        """Whether the columns are the shape's, as no labels give them."""
        return self.shape is not None and not (self.states and self.states.n_columns > 1)

    def admit(self, experience: Experience, has_data: bool) -> tuple[Self, Cells]:
        """This coding, or a larger one if labels are new, and the experience's cells in it."""
        if not isinstance(experience, Experience):
            kind = type(experience).__name__
            raise TypeError(f"transitions must be Transitions or Counts, not {kind}")
        if experience.states is None and experience.actions is None and self._is_plain():
            return self, _cells(experience, self.n_states, self.n_actions)

        known = self.states
        if known is None and self.shape is not None and experience.states:
            known = _fill_shape(self.shape, experience.states, has_data)
        states, state_codes, state_limit = _match(
            known, self.n_states, experience.states, "states", has_data
        )
        actions, action_codes, action_limit = _match(
            self.actions, self.n_actions, experience.actions, "actions", has_data
        )
        coding = self
        if states is not self.states or actions is not self.actions:
            size = self._n_states_with(states), max(self.n_actions, len(actions or ()))
            coding = type(self)(*check_size(*size), states, actions, self.shape)
        cells = _cells(experience, state_limit, action_limit)
        if state_codes is not None or action_codes is not None or action_limit != coding.n_actions:
            state_codes = np.arange(state_limit) if state_codes is None else state_codes
            action_codes = np.arange(action_limit) if action_codes is None else action_codes
            cells = recode(cells, action_limit, state_codes, action_codes, coding.n_actions)
        return coding, cells

    def _is_plain(self) -> bool:
        return self.states is None and self.actions is None

    def _n_states_with(self, states: Labels | None) -> int:
        if states is None:
            return self.n_states
        if states.n_columns > 1:
            return len(states)  # a state with no label would have no levels
        if self.shape is not None and len(states) > self.n_states:
            raise ValueError(
                f"n_states is the shape {self.shape}, so a state's label must be a tuple, or a "
                f"code from 0 to {self.n_states - 1}, and not {states.names[self.n_states]!r}"
            )
        return max(self.n_states, len(states))

    def state(self) -> State:
        labels = {"states": self.states, "actions": self.actions}
        return {
            **{what: None if of is None else tuple(of.names) for what, of in labels.items()},
            "columns": {what: of.columns for what, of in labels.items() if of and of.columns},
        }

    def restored(self, state: State, n_states: int, n_actions: int) -> Self:
        """A coding of this shape with the labels in `state()`."""
        states, actions = (_restore_labels(state, what) for what in ("states", "actions"))
        coding = type(self)(n_states, n_actions, states, actions, self.shape)
        if coding._n_states_with(states) != n_states or len(actions or ()) > n_actions:
            raise ValueError("it has more labels than states or actions")
        return coding


def all_labels(experiences: Collection[Experience]) -> Transitions:
    """No rows, and every label of these experiences, so that a learner grows once for them all."""

    def union(what: str) -> ColumnLabels | None:
        parts = {id(labels): labels for one in experiences for labels in [getattr(one, what, None)]}
        if len(parts) < 2 or any(labels is None for labels in parts.values()):
            return None
        names: dict[object, Label] = {}
        for labels in parts.values():
            for label in labels or ():
                names.setdefault(text_of(label), label)
        return ColumnLabels(names.values(), columns_of(next(iter(parts.values()))))

    return Transitions([], [], None, [], states=union("states"), actions=union("actions"))


def has_rewards(experience: Experience) -> bool:
    if isinstance(experience, Counts):
        return experience.has_rewards
    return experience.reward is not None


def _ranks(labels: Labels | None, size: int) -> NDArray[np.intp]:
    """Each code's place in the order of the labels. Codes without one come last."""
    ranks = np.arange(size, dtype=np.intp)
    if labels:
        ranks[labels.in_order] = np.arange(len(labels))
    return ranks


def _restore_labels(state: State, what: str) -> Labels | None:
    if state[what] is None:
        return None
    columns = (
        Column(name, order and tuple(order), None if edges is None else tuple(edges))
        for name, order, edges in state.get("columns", {}).get(what, ())
    )
    labels = Labels(state[what], columns)
    labels.check(what)
    return labels


def _fill_shape(shape: tuple[int, ...], first: tuple[Label, ...], has_data: bool) -> Labels:
    """A label for every state of the shape, in the order of `np.ravel_multi_index`."""
    given = Labels(first, columns_of(first))
    given.check("states")
    if given.n_columns == 1:
        return Labels(range(int(np.prod(shape))))
    if given.n_columns != len(shape):
        raise ValueError(f"n_states is the shape {shape}, but a state is labelled {first[0]!r}")
    axes = []
    for size, levels in zip(shape, given.column_levels, strict=True):
        if {*map(str, levels)} <= {*map(str, range(size))}:
            levels = list(map(type(levels[0]), range(size)))
        elif len(levels) != size or has_data:
            raise ValueError(
                f"n_states is the shape {shape}, but it is not known which of a column's {size} "
                f"levels are {', '.join(map(repr, levels[:5]))}: label them from 0, or start a "
                "learner with n_states=log.n_states, which takes its columns from the labels"
            )
        axes.append(levels)
    return Labels(product(*axes), given.columns)


def _match(
    known: Labels | None, size: int, given: tuple[Label, ...] | None, what: str, has_data: bool
) -> tuple[Labels | None, np.ndarray | None, int]:
    """The labels afterwards, the new code of each given one, and how many codes may be given."""
    if given is None:
        return known, None, size if known is None else len(known)
    if known is None and has_data and not all(str(label).isdecimal() for label in given):
        raise ValueError(
            f"this learner has learned from {what} without labels, so it cannot tell which of "
            f"them are {', '.join(map(repr, given[:3]))}: label all of its rows, or none"
        )
    if known is None:
        known = Labels(range(size) if has_data else ())
    return *known.match(given, what), len(given)


def _cells(experience: Experience, n_states: int, n_actions: int) -> Cells:
    """Cells whose codes are below the limits, numbered with `n_actions` actions."""
    if isinstance(experience, Transitions):
        return count_cells(experience, n_states, n_actions)
    cells = experience.cells
    if experience.n_actions != n_actions:
        cells = check_cells(cells, experience.n_states, experience.n_actions)
        if len(cells) and (cells["pair"] % experience.n_actions).max() >= n_actions:
            raise ValueError(f"the counts have more than the {n_actions} actions that are known")
        codes = np.arange(experience.n_states), np.arange(experience.n_actions)
        cells = recode(cells, experience.n_actions, *codes, n_actions)
    return check_cells(cells, n_states, n_actions)
