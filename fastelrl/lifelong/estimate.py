"""A task's estimated transitions and rewards, and how well they predict other rows."""

from typing import NamedTuple, Self

import numpy as np

from fastelrl._kernels.estimate import sparse_rows
from fastelrl.checks import Flags, Floats
from fastelrl.mdp.counts import ENDING, Cells
from fastelrl.mdp.dynamics import Dynamics
from fastelrl.mdp.model import MDP

# No outcome is scored as less likely than this, so that a score is always finite.
LEAST_CHANCE = 1e-12


class Estimate(NamedTuple):
    """The learned part of a model. `rewards` and `ending` have one entry for each pair.

    Only a user's own estimate has `available` and `initial`.
    """

    dynamics: Dynamics
    rewards: Floats
    ending: Floats
    available: Flags | None = None
    initial: Floats | None = None

    @classmethod
    def from_model(cls, name: str, model: MDP, allowed: Flags) -> Self:
        """From what a user's `estimate` returned. `allowed` is the learner's `available`."""
        if not isinstance(model, MDP):
            raise TypeError(f"{name} must return an MDP, not {type(model).__name__}")
        if (model.n_states, model.n_actions) != allowed.shape:
            raise ValueError(
                f"{name} has {model.n_states} states and {model.n_actions} actions, but the "
                f"learner now has {allowed.shape[0]} and {allowed.shape[1]}"
            )
        available = model.available & allowed
        if not available.any(axis=1).all():
            state = available.any(axis=1).argmin()
            raise ValueError(f"{name} offers none of the learner's actions in state {state}")
        rewards = np.where(model.rewards > -np.inf, model.rewards, 0).ravel()
        mask = None if available.all() else available
        return cls(model.dynamics, rewards, model.ending.ravel(), mask, model.initial)

    @classmethod
    def from_cells(
        cls,
        cells: Cells,
        chances: Floats,
        elsewhere: Floats,
        rewards: Floats,
        n_states: int,
        episodic: bool,
    ) -> Self:
        """Gives each cell its chance, and shares `elsewhere` among all of a pair's outcomes."""
        rows = sparse_rows(cells, chances, elsewhere, n_states, episodic)
        return cls(Dynamics(n_states, *rows[:4]), rewards, rows[4])

    def chances(self, pair: np.ndarray, outcome: np.ndarray) -> Floats:
        """The probability of each outcome. A state beyond the model counts as one never reached."""
        dynamics, n_states = self.dynamics, self.dynamics.n_states
        rows, columns, data = dynamics.entries()
        keys = np.append(rows.astype(np.int64) * n_states + columns, np.iinfo(np.int64).max)
        wanted = pair.astype(np.int64) * n_states + outcome
        place = np.searchsorted(keys, wanted)
        chances = np.append(data, 0)[place] * ((keys[place] == wanted) & (outcome < n_states))
        if dynamics.spread is not None:
            chances += dynamics.spread[pair] / n_states
        return np.where(outcome == ENDING, self.ending.ravel()[pair], chances)


def score(estimate: Estimate, cells: Cells, n_actions: int, part: str) -> float:
    """Scores cells numbered with `n_actions`, which may hold states and actions beyond the model.

    At such pairs every outcome is taken as equally likely, and the reward as 0.
    """
    n_states = estimate.dynamics.n_states
    known_actions = estimate.rewards.size // n_states
    state, action = np.divmod(cells["pair"], n_actions)
    known = (state < n_states) & (action < known_actions)
    pair = np.where(known, state * known_actions + action, 0)
    n_rows = max(cells["count"].sum(), 1)
    if part == "rewards":
        errors = cells["mean"] - estimate.rewards.ravel()[pair] * known
        return -float((cells["count"] @ errors**2 + cells["scatter"].sum()) / n_rows)
    chances = np.where(known, estimate.chances(pair, cells["outcome"]), 1 / (n_states + 1))
    return float(cells["count"] @ np.log(np.maximum(chances, LEAST_CHANCE)) / n_rows)
