"""What the model-based baselines share: they count their steps, and follow one plan at a time."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastelrl import checks
from fastelrl._kernels.cells import CELL, merge
from fastelrl.checks import Floats, Indices, Seed
from fastelrl.mdp import Transitions
from fastelrl.mdp.counts import ENDING, check_size, count_cells, sum_by
from fastelrl.mdp.model import require_an_action


class Evidence(NamedTuple):
    """The steps so far. Outcome S is the ending, which is possible once it has been seen."""

    n_outcomes: int
    # For each outcome that a pair has had:
    pair: Indices
    outcome: Indices
    count: Floats  # type: ignore[assignment]
    # For each pair, with rewards in units of their range and measured from its middle:
    visits: Floats
    reward_mean: Floats
    reward_scatter: Floats


class Baseline(ABC):
    """An agent for one task, which seeks the undiscounted reward that `regret` measures.

    Args:
        n_states, n_actions: As the task has them.
        reward_range: The lowest and highest reward of a step, which the papers take as known.
        max_steps: The length of an episode. With None, it plans for the long-run reward per step.
        initial: (S,) where a step that ends leads, if there is no `max_steps`; uniform by default.
        available: (S, A) bool.
    """

    def __init__(
        self,
        n_states: int,
        n_actions: int,
        reward_range: tuple[float, float],
        max_steps: int | None,
        initial: ArrayLike | None,
        available: ArrayLike | None,
        rng: Seed,
    ) -> None:
        self.n_states, self.n_actions = size = check_size(n_states, n_actions)
        low, high = checks.float_array("reward_range", reward_range, (2,)).tolist()
        if low > high:
            raise ValueError(f"reward_range must be (lowest, highest), not {reward_range}")
        self._middle, self._range = (low + high) / 2, high - low or 1.0
        if max_steps is not None:
            max_steps = checks.whole_number("max_steps", max_steps)
            checks.require_memory(16 * max_steps * size[0], f"a policy for {max_steps:,} steps")
        self.max_steps = max_steps
        even = np.full(size[0], 1 / size[0])
        self._initial = (
            even if initial is None else checks.distribution("initial", initial, size[0])
        )
        self._available = np.ones(size, bool)
        if available is not None:
            self._available = checks.flag_array("available", available, size).copy()
            require_an_action(self._available)
        self._rng = np.random.default_rng(rng)
        self._cells = np.empty(0, CELL)
        self._steps: list[tuple] = []  # since the plan was made
        self._step_in_episode = self._last_plan_length = 0
        self._policy: NDArray | None = None
        # The plan is out of date once any of these is used up.
        self._tries_left, self._plan_length = [1] * (size[0] * size[1]), np.inf
        self._is_stale = True

    @abstractmethod
    def _plan(self, evidence: Evidence) -> NDArray:
        """(S,) actions, or (max_steps, S). It may set `_plan_length`."""

    def _may_replan(self) -> bool:
        return True

    def act(self, state: int) -> int:
        """The action to take."""
        if not 0 <= state < self.n_states:
            checks.whole_number("state", state, 0, self.n_states - 1)
        if self._policy is None or (self._is_stale and self._may_replan()):
            self._policy = self._replan()
        return self._policy.item(self._step_in_episode, state)

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool
    ) -> None:
        """Learns from one step."""
        n_states, n_actions = self.n_states, self.n_actions
        is_sound = 0 <= state < n_states and 0 <= action < n_actions and 0 <= next_state < n_states
        if not (is_sound and abs(reward) <= checks.MAX_MAGNITUDE):
            checks.whole_number("state", state, 0, n_states - 1)
            checks.whole_number("action", action, 0, n_actions - 1)
            checks.whole_number("next_state", next_state, 0, n_states - 1)
            checks.real_number("reward", reward)
        pair = state * n_actions + action
        self._tries_left[pair] -= 1
        self._steps.append((state, action, reward, next_state, terminated))
        if self._tries_left[pair] <= 0 or len(self._steps) >= self._plan_length:
            self._is_stale = True
        if self.max_steps is not None:
            self._step_in_episode = (
                0 if terminated else (self._step_in_episode + 1) % self.max_steps
            )

    def end_episode(self) -> None:
        """Says that an episode was cut short."""
        self._step_in_episode = 0

    def _replan(self) -> NDArray:
        evidence = self._evidence()
        policy = np.atleast_2d(self._plan(evidence))
        self._tries_left = np.maximum(evidence.visits, 1).astype(int).tolist()
        self._is_stale = False
        return policy

    def _evidence(self) -> Evidence:
        n_pairs = self.n_states * self.n_actions
        self._last_plan_length = len(self._steps)
        if self._steps:
            rows = Transitions.from_parts(*zip(*self._steps, strict=True))  # type: ignore[arg-type]
            batch = count_cells(rows, self.n_states, self.n_actions)
            self._cells, self._steps = merge(self._cells, batch), []
        cells = self._cells
        pair, count, ends = cells["pair"].copy(), cells["count"], cells["outcome"] == ENDING
        visits, means = sum_by(pair, count, n_pairs), (cells["mean"] - self._middle) / self._range
        mean = sum_by(pair, count * means, n_pairs) / np.maximum(visits, 1)
        scatters = cells["scatter"] / self._range**2 + count * (means - mean[pair]) ** 2
        outcome = np.where(ends, np.int32(self.n_states), cells["outcome"])
        n_outcomes, scatter = self.n_states + int(ends.any()), sum_by(pair, scatters, n_pairs)
        return Evidence(n_outcomes, pair, outcome, count, visits, mean, scatter)

    def _as_rewards(self, scaled: Floats) -> Floats:
        """(S, A), in the task's own units."""
        return (self._middle + self._range * scaled).reshape(self._available.shape)
