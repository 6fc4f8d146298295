"""Brings experience, labelled or not, into a learner's own codes."""

from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from fastelrl.lifelong.labels import Labels
from fastelrl.mdp.counts import Cells, Counts, check_cells, check_size, count_cells, recode
from fastelrl.mdp.transitions import Label, Transitions

Experience: TypeAlias = Transitions | Counts


@dataclass(frozen=True)
class Coding:
    """What a learner's codes stand for. Labels are None until labelled rows come."""

    n_states: int
    n_actions: int
    states: Labels | None = None
    actions: Labels | None = None

    def admit(self, experience: Experience, has_data: bool) -> tuple[Self, Cells]:
        """This coding, or a larger one if labels are new, and the experience's cells in it."""
        if not isinstance(experience, Experience):
            kind = type(experience).__name__
            raise TypeError(f"transitions must be Transitions or Counts, not {kind}")
        if experience.states is None and experience.actions is None and self._is_plain():
            return self, _cells(experience, self.n_states, self.n_actions)

        states, state_codes, state_limit = _match(
            self.states, self.n_states, experience.states, "states", has_data
        )
        actions, action_codes, action_limit = _match(
            self.actions, self.n_actions, experience.actions, "actions", has_data
        )
        coding = self
        if states is not self.states or actions is not self.actions:
            size = max(self.n_states, len(states or ())), max(self.n_actions, len(actions or ()))
            coding = type(self)(*check_size(*size), states, actions)
        cells = _cells(experience, state_limit, action_limit)
        if state_codes is not None or action_codes is not None or action_limit != coding.n_actions:
            state_codes = np.arange(state_limit) if state_codes is None else state_codes
            action_codes = np.arange(action_limit) if action_codes is None else action_codes
            cells = recode(cells, action_limit, state_codes, action_codes, coding.n_actions)
        return coding, cells

    def _is_plain(self) -> bool:
        return self.states is None and self.actions is None


def has_rewards(experience: Experience) -> bool:
    if isinstance(experience, Counts):
        return experience.has_rewards
    return experience.reward is not None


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
