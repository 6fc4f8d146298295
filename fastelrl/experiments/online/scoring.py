"""The regret of each step in a known task."""

import numpy as np
from numpy.typing import NDArray

from fastelrl import checks
from fastelrl.checks import Floats
from fastelrl.mdp import MDP, Transitions
from fastelrl.planning import solve_average

_ROWS_AT_ONCE = 2**16


def action_gaps(task: MDP, max_steps: int | None) -> Floats:
    """(max_steps or 1, S, A): the expected reward that an action loses against the best one."""
    (transitions, _), rewards = task.to_sparse(), task.choice_rewards

    def action_values(values: Floats) -> Floats:
        return rewards + (transitions @ values).reshape(rewards.shape)

    if max_steps is None:
        best = solve_average(task, tol=0)
        restarts = task.ending * (task.initial @ best.bias)
        worth = task.initial @ best.gain + best.bias
        return (worth[:, None] - action_values(best.bias) - restarts)[None]
    checks.require_memory(8 * max_steps * rewards.size, f"action values for {max_steps:,} steps")
    gaps, values = np.empty((max_steps, *rewards.shape)), np.zeros(task.n_states)
    for step in reversed(range(max_steps)):
        q_values = action_values(values)
        values = q_values.max(axis=1)
        gaps[step] = values[:, None] - q_values
    return gaps


class Score:
    """One agent's regret and reward in one task, up to each of the `marks`, which count steps."""

    def __init__(self, gaps: Floats, marks: NDArray[np.int64]) -> None:
        self._gaps, self._marks = gaps, marks
        self._totals = np.zeros((2, len(marks)))  # between one mark and the next
        self._held: list[Transitions] = []
        self._n_held = self._n_steps = self._step_in_episode = 0

    def add(self, rows: Transitions) -> None:
        """The agent's next steps."""
        self._held.append(rows)
        self._n_held += len(rows)
        if self._n_held >= _ROWS_AT_ONCE:
            self._score_held()

    def totals(self) -> Floats:
        """(2, marks): the cumulative regret and reward."""
        self._score_held()
        if self._n_steps != self._marks[-1]:
            raise RuntimeError(f"an agent took {self._n_steps:,} steps of {self._marks[-1]:,}")
        return self._totals.cumsum(axis=1)

    def _score_held(self) -> None:
        if not self._n_held:
            return
        state, action, reward, terminated = (
            np.concatenate([getattr(rows, name) for rows in self._held])
            for name in ("state", "action", "reward", "terminated")
        )
        row = np.arange(self._n_held + 1)
        restarts = np.where(np.append(False, terminated), row, -self._step_in_episode)
        step = (row - np.maximum.accumulate(restarts)) % len(self._gaps)
        mark = np.searchsorted(self._marks, self._n_steps + row[1:])
        for totals, values in zip(
            self._totals, (self._gaps[step[:-1], state, action], reward), strict=True
        ):
            totals += np.bincount(mark, values, len(totals))
        self._n_steps, self._step_in_episode = self._n_steps + self._n_held, int(step[-1])
        self._held, self._n_held = [], 0
