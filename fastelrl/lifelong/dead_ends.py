"""States that rows enter, and that no row of any task leaves."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastelrl.checks import Flags, Floats
from fastelrl.mdp.counts import ENDING, Cells, sum_by
from fastelrl.mdp.dynamics import Dynamics
from fastelrl.mdp.labels import Label
from fastelrl.mdp.model import MDP
from fastelrl.planning import UnboundedValueError, solve

# The family-wise rate, over a log's states, of taking one for an ending where logs only stopped.
FALSE_ALARM = 1e-4
# Logs stop more often at the edge of the known states, such as the highest mileage, than elsewhere.
LEAST_STOP_RATE = 0.25


class DeadEnds(NamedTuple):
    """(S,) flags, and whether any episode ends.

    Attributes:
        known: Some row leaves the state.
        endings: Entered too often never to have been left by chance.
        stops: Entered and never left, plausibly because logs stop.
    """

    known: Flags
    endings: Flags
    stops: Flags
    episodic: bool


def find_dead_ends(pooled: Cells, departures: np.ndarray) -> DeadEnds:
    """From all tasks' cells, and their number of rows from each state."""
    outcome = pooled["outcome"] - ENDING
    n_ended, arrivals = np.split(sum_by(outcome, pooled["count"], len(departures) + 1), [1])
    known = departures > 0
    unleft = ~known & (arrivals > 0)
    n_unleft = max(int(unleft.sum()), 1)
    # Arrivals in excess of departures are stops. Each other state that was never left adds one.
    n_stops = np.maximum(arrivals - departures, 0)[known].sum() + n_unleft - 1
    stop_rate = max((n_stops + 1) / (arrivals[known].sum() + n_unleft + 1), LEAST_STOP_RATE)
    endings = unleft & (arrivals * np.log(stop_rate) < np.log(FALSE_ALARM / n_unleft))
    return DeadEnds(known, endings, unleft & ~endings, bool(n_ended.any() or endings.any()))


def warn_of_endings(names: list[Label]) -> None:
    listing = ", ".join(map(repr, names[:10])) + f" and {len(names) - 10:,} more" * (
        len(names) > 10
    )
    warnings.warn(
        "these states are entered again and again and never left, so they are taken to end the "
        f"episode: {listing}. To say so yourself, mark the rows that enter them as terminated",
        stacklevel=4,
    )


def with_endings(model: MDP, dead_ends: DeadEnds) -> MDP:
    """The model in which the `endings` end the episode, with reward 0."""
    if not dead_ends.endings.any():
        return model
    return _with_rows(model, dead_ends.endings, reward=0, ending=1)


def with_stops(model: MDP, dead_ends: DeadEnds) -> MDP:
    """The model in which the `stops` are worth as little as the worst known state."""
    if not dead_ends.stops.any():
        return model
    worst = _worst_value(model, dead_ends)
    if model.gamma == 1:
        return _with_rows(model, dead_ends.stops, reward=worst, ending=1)
    return _with_rows(model, dead_ends.stops, reward=(1 - model.gamma) * worst, stay=1)


def _worst_value(model: MDP, dead_ends: DeadEnds) -> float:
    """The least value of a known state, if unknown ones have the least reward and uniform rows."""
    known = dead_ends.known
    ceiling = 0.0 if dead_ends.episodic else np.inf  # the episode may be about to end
    least_reward = min(model.choice_rewards[known].max(axis=1).min(), ceiling)
    if least_reward == ceiling:
        return ceiling
    neutral = _with_rows(model, ~known & ~dead_ends.endings, reward=least_reward, spread=1)
    try:
        return min(solve(neutral, tol=None).values[known].min(), ceiling)
    except UnboundedValueError:  # planning reports this, if the final model has it too
        return least_reward


def _with_rows(
    model: MDP,
    states: Flags,
    *,
    reward: float,
    ending: float = 0,
    stay: float = 0,
    spread: float = 0,
) -> MDP:
    """The model in which every action in these states has the given reward and chances."""
    pairs = states.repeat(model.n_actions)
    dynamics = without_rows(model.dynamics, pairs)
    if spread:
        others = 0.0 if dynamics.spread is None else dynamics.spread
        dynamics = replace(dynamics, spread=others + spread * pairs)
    if stay:
        rows = np.flatnonzero(pairs)
        dynamics = _with_entries(dynamics, rows, rows // model.n_actions, stay)
    return MDP.from_parts(
        dynamics,
        np.where(states[:, None], float(reward), model.rewards),
        model.gamma,
        initial=model.initial,
        ending=np.where(states[:, None], float(ending), model.ending),
        available=model.available,
    )


def without_rows(dynamics: Dynamics, dropped: Flags) -> Dynamics:
    """The matrix with these rows empty."""
    spread: Floats | None = None if dynamics.spread is None else dynamics.spread * ~dropped
    rows, columns, data = dynamics.entries()
    kept = ~dropped[rows]
    return Dynamics.from_entries(dynamics.shape, rows[kept], columns[kept], data[kept], spread)


def _with_entries(
    dynamics: Dynamics, rows: np.ndarray, columns: np.ndarray, chance: float
) -> Dynamics:
    """Puts one entry in each of these empty rows."""
    old_rows, old_columns, data = dynamics.entries()
    at = np.searchsorted(old_rows, rows)
    entries = np.insert(old_rows, at, rows), np.insert(old_columns, at, columns)
    return Dynamics.from_entries(
        dynamics.shape, *entries, np.insert(data, at, chance), dynamics.spread
    )
