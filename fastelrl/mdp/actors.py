"""What chooses the actions of a live run, and is told of its steps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastelrl._kernels.stepping import layouts
from fastelrl._kernels.stepping.layouts import Guide, Learning
from fastelrl.checks import Flags
from fastelrl.mdp.policies import masked

UNDECIDED = -1
Shortcut: TypeAlias = tuple[Callable[..., None], Iterator[int]]


class Actor(ABC):
    """Chooses and observes. A mask is None where the environment gives none.

    Attributes:
        is_stale: Whether the run should stop before another episode.
    """

    is_stale = False

    def shortcut(self) -> Shortcut | None:
        """Stands for `observe` and `choose` within an episode that has no task and no masks.

        After `ask(state, action, reward, next_state)`, the next action is `next(actions)`.
        """
        return None

    @abstractmethod
    def choose(self, episode: int, step: int, stage: int, state: int, mask: Flags | None) -> int:
        """An action that `mask` allows, or UNDECIDED to pause the run."""

    @abstractmethod
    def observe(self, row: tuple, stage: int, verdicts: NDArray, mask: Flags | None) -> None:
        """`row` is the world's side of a step, as in `Rows`, and `mask` is the next state's."""


class Recorder(Actor):
    """Keeps the rows."""

    def __init__(self) -> None:
        self.rows: list[tuple] = []

    def observe(self, row: tuple, stage: int, verdicts: NDArray, mask: Flags | None) -> None:
        self.rows.append(row)


class Guided(Recorder):
    """Follows a guide as the `walk` kernel does. `available` is the run's own array."""

    def __init__(self, guide: Guide, available: Flags, random_state: NDArray) -> None:
        from fastelrl._kernels.stepping.single import single_step

        super().__init__()
        self._guide, self._available, self._random_state = guide, available, random_state
        self._tries = guide.tries.reshape(-1, guide.policy.shape[2])
        self._pick = single_step("choose")
        self._masked_rows: dict[tuple[int, int], tuple] = {}

    def choose(self, episode: int, step: int, stage: int, state: int, mask: Flags | None) -> int:
        (policy, greedy, _, by_step), was_stale = self._guide, self.is_stale
        if len(self._tries):
            tries = needed = self._tries[state]
            if mask is not None:
                forbidden = (tries > 0) & ~self._available[state]
                self.is_stale |= bool(forbidden.any())
                tries[forbidden] = 0
                needed = tries * mask
            if needed.max() > 0:
                action = self._pick(needed[None, None], self._random_state, True, 0, 0)
                tries[action] -= 1
                self.is_stale |= bool(tries[action] <= 0)
                return action
        if was_stale:
            return UNDECIDED
        layer = step if by_step else stage
        if mask is None:
            return self._pick(policy, self._random_state, greedy, layer, state)
        place = layer % len(policy), state
        last, row = self._masked_rows.get(place, (None, None))
        if last is not mask:
            row = masked(policy[place], greedy, mask)[None, None]
            self._masked_rows[place] = mask, row
        return self._pick(row, self._random_state, greedy, 0, 0)


class Trainee(Actor):
    """Acts and learns as the `train` kernel does, from episode `first` of the run on.

    A masked action's value becomes -inf if it is still the initial one. Any other value is kept,
    and left out only while the mask holds, since a state's mask may change.
    """

    def __init__(
        self, learning: Learning, share: bool, world_rewards: bool, first: int, seed: NDArray
    ) -> None:
        from fastelrl._kernels.stepping.single import single_step, stepper

        agent = learning.tables, learning.settings
        self._learning, self._q, self._episode, self._first = learning, learning.q, -1, first
        self._share, self._world_rewards = share, world_rewards
        self._ask_action, self._actions = stepper("act", *agent, seed)
        if share:
            self._update_all = partial(single_step("update_all"), *agent)
        else:
            self._ask_update, self._updates = stepper("update", *agent, seed)
        self._arrays = *agent, seed
        # For each state: its last mask, and whether the values of all masked actions are -inf.
        self._applied: dict[int, tuple[Flags, bool]] = {}

    def shortcut(self) -> Shortcut:
        from fastelrl._kernels.stepping.single import stepper

        return stepper("update_and_act", *self._arrays)

    def choose(self, episode: int, step: int, stage: int, state: int, mask: Flags | None) -> int:
        if episode != self._episode:
            learning, self._episode = self._learning, episode
            learning.settings[layouts.ALPHA] = learning.alpha[episode - self._first]
            learning.settings[layouts.EPSILON] = learning.epsilon[episode - self._first]
            if mask is None and episode == step == 0:
                learning.restrict(np.True_)
        self._ask_action(stage, state)
        if mask is None or self._apply(state, mask):
            return next(self._actions)
        with self._hiding(state, ~mask):
            return next(self._actions)

    def observe(self, row: tuple, stage: int, verdicts: NDArray, mask: Flags | None) -> None:
        state, action, reward, after, ends = row
        reward *= self._world_rewards
        if mask is not None and after == state and not mask[action]:
            mask = mask | (np.arange(len(mask)) == action)  # The entry to update must be finite.
        if mask is not None and not self._apply(after, mask):
            with self._hiding(after, ~mask):
                self.observe(row, stage, verdicts, None)
        elif self._share:
            self._update_all(verdicts, state * self._q.shape[2] + action, reward, after, ends)
        else:
            next_stage, paid, done = verdicts.item(stage)
            self._ask_update(stage, state, action, reward + paid, after, next_stage, ends or done)
            next(self._updates)

    def _apply(self, state: int, mask: Flags) -> bool:
        """Writes the mask into the tables; false if some masked action keeps a finite value."""
        last, is_exact = self._applied.get(state, (None, False))
        if last is not mask:
            q, initial_value = self._q[:, state], self._learning.settings[layouts.INITIAL_VALUE]
            q[(q == -np.inf) & mask] = initial_value
            q[(q == initial_value) & ~mask] = -np.inf
            is_exact = bool((q[:, ~mask] == -np.inf).all())
            self._applied[state] = mask, is_exact
        return is_exact

    @contextmanager
    def _hiding(self, state: int, actions: Flags) -> Iterator[None]:
        kept = self._q[:, state, actions]
        try:
            self._q[:, state, actions] = -np.inf
            yield
        finally:
            self._q[:, state, actions] = kept
