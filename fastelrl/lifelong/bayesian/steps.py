"""What effects may depend on: the columns of a state, and the variables of a step."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from fastelrl.lifelong.bayesian.constants import LARGE_KEYS
from fastelrl.lifelong.bayesian.indexing import Places

# The range of variables that may have too many values to count. Keys then wrap, as hashes do.
MIXER = 0x1E3779B97F4A7C15


class Variable(NamedTuple):
    """One of `Steps`' variables, of one column of the state if it has to do with one."""

    kind: str
    column: int = -1


class Space(NamedTuple):
    """The columns of the states, and how far each action has been seen to move them."""

    levels: Places  # (columns, S)
    sizes: Places  # (columns,)
    ranks: Places  # (A,) each action's place in their order
    highest: Places  # (columns, A): the largest step
    lowest: Places
    transitions: list[Places]  # seen in each column, as (level * size + next level) * A + action

    @classmethod
    def of(
        cls, levels: Places, ranks: Places, state: Places, action: Places, onward: Places
    ) -> Self:
        highest, lowest = np.zeros((2, len(levels), len(ranks)), np.intp)
        sizes, transitions = levels.max(axis=1) + 1, []
        for level, size, high, low in zip(levels, sizes, highest, lowest, strict=True):
            transitions.append(
                np.unique((level[state] * size + level[onward]) * len(ranks) + action)
            )
            step = level[onward] - level[state]
            high[action] = low[action] = step
            np.maximum.at(high, action, step)
            np.minimum.at(low, action, step)
        return cls(levels, sizes, ranks, highest, lowest, transitions)

    def steps(self, pair: Places, onward: Places, levels: list[Places] | None = None) -> "Steps":
        """Slots that are whole steps. The next `levels` are by default those of the next states."""
        state, action = np.divmod(pair, len(self.ranks))
        return Steps(self, state, action, levels or list(self.levels[:, onward]), pair, onward)

    def endings(self, pairs: Places) -> "Steps":
        """Two slots for each pair: it carries on, or it ends."""
        pair = pairs.repeat(2)
        return Steps(self, *np.divmod(pair, len(self.ranks)), [], pair, np.arange(len(pair)) % 2)

    def choices(self, states: Places) -> "Steps":
        """A slot for each action in each state."""
        n_actions = len(self.ranks)
        state, action = states.repeat(n_actions), np.tile(np.arange(n_actions), len(states))
        return Steps(self, state, action, [], state, action)


@dataclass(eq=False)
class Steps:
    """The slots of a part: a state, an action, and the next levels of the first columns.

    `context` numbers a slot's group, and `option` tells the slots of a group apart.
    """

    space: Space
    state: Places
    action: Places
    onward: list[Places]
    context: Places
    option: Places
    _known: dict[Variable, tuple[Places, int]] = field(default_factory=dict)

    def __getitem__(self, variable: Variable) -> tuple[Places, int]:
        """Its whole values, and a number that their range is under."""
        if variable not in self._known:
            kind, column = variable
            self._known[variable] = (
                self._of_step(kind) if column < 0 else self._of_column(*variable)
            )
        return self._known[variable]

    def _of_step(self, kind: str) -> tuple[Places, int]:
        n_states, n_actions = self.space.levels.shape[1], len(self.space.ranks)
        match kind:
            case "action":
                return self.space.ranks[self.action], n_actions
            case "acts":  # any action but the first, which is often to do nothing
                return np.minimum(self.space.ranks, 1)[self.action], 2
            case "state":
                return self.state, n_states
            case "move":  # of the columns whose next levels are known
                return self.key(tuple(Variable("step", c) for c in range(len(self.onward)))), MIXER
            case "edges":
                return self.key(
                    tuple(Variable("edge", c) for c in range(len(self.space.sizes)))
                ), MIXER
            case "context":
                return self.context, MIXER
        return self.option, max(n_states, n_actions, 2)

    def _of_column(self, kind: str, column: int) -> tuple[Places, int]:
        space, size = self.space, int(self.space.sizes[column])
        if kind == "level":
            return space.levels[column][self.state], size
        level = self[Variable("level", column)][0]
        match kind:
            case "edge":
                return (level == size - 1).astype(np.intp) - (level == 0), 3
            case "quarter":
                return level * 4 // size, 4
            case "sixteenth":
                return level * 16 // size, 16
            case "top":  # as the stock is once an order has come, and before any is sold
                return (level + space.highest[column][self.action]).clip(0, size - 1), size
            case "bottom":
                return (level + space.lowest[column][self.action]).clip(0, size - 1), size
        onward = self.onward[column]
        match kind:
            case "next":
                return onward, size
            case "step":
                return onward - level, 2 * size
            case "direction":
                return np.sign(onward - level), 3
            case "stays":
                return (onward == level).astype(np.intp), 2
            case "bound":
                return (onward == size - 1).astype(np.intp) - (onward == 0), 3
            case "precedent":  # whether other actions have made this step, and any has undone it
                transitions, n_actions = space.transitions[column], len(space.ranks)
                there, back = (
                    (level * size + onward) * n_actions,
                    (onward * size + level) * n_actions,
                )
                own = there + self.action
                others, undone, own = (
                    transitions.searchsorted(first + n) - transitions.searchsorted(first)
                    for first, n in ((there, n_actions), (back, n_actions), (own, 1))
                )
                return 2 * (others > own) + ((undone > 0) & (onward != level)), 4
            case "under top":
                return self[Variable("top", column)][0] - onward, 2 * size
        return onward - self[Variable("bottom", column)][0], 2 * size

    def is_too_fine(self, variable: Variable) -> bool:
        """A column of very many levels is no stock, so an action's reach says nothing of it."""
        of_reach = variable.kind in ("top", "bottom", "under top", "over bottom")
        return of_reach and self.space.sizes[variable.column] > LARGE_KEYS

    def forget(self) -> None:
        self._known.clear()

    def key(self, variables: tuple[Variable, ...]) -> Places:
        """One number for each combination of these variables' values."""
        key = np.zeros(len(self.state), np.intp)
        for variable in variables:
            values, span = self[variable]
            key = key * span + values
        return key
