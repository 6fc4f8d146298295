"""What each action can lead to, one transition at a time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import coo_array

from fastelrl.checks import Flags, Floats, Indices
from fastelrl.mdp.counts import row_starts, sum_by
from fastelrl.mdp.dynamics import Dynamics

# As a next state: any that the pair's earlier outcomes, which are in order, do not list.
ELSEWHERE = -1


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Pair `s*A + a` has one or more outcomes, from `starts[pair]` up to `starts[pair + 1]`."""

    starts: Indices
    probability: Floats
    next_state: Indices
    reward: Floats
    ends: Flags
    terminal: Flags | None = None

    @classmethod
    def of_model(
        cls,
        dynamics: Dynamics,
        rewards: Floats,
        ending: Floats,
        entry_rewards: Floats | None = None,
        terminal: Flags | None = None,
    ) -> Self:
        """`entry_rewards` has one for each of `dynamics.entries()`, if a pair's rewards differ.

        A step that ends by `ending` has no next state of its own, and stays where it was.
        """
        n_pairs, n_states = dynamics.shape
        pairs, successors, chances = dynamics.entries()
        ends = np.zeros(len(pairs), bool) if terminal is None else terminal[successors]
        parts = [(pairs, chances, successors, ends)]
        n_listed = np.bincount(pairs, minlength=n_pairs)
        if dynamics.spread is not None:
            each = dynamics.spread / n_states
            parts = [(pairs, np.maximum(chances + each[pairs], 0), successors, ends)]
            unlisted = each * (n_states - n_listed)
            wide = np.flatnonzero(unlisted)
            parts.append((wide, unlisted[wide], np.full(len(wide), ELSEWHERE), wide < 0))
            n_listed[wide] += 1
        chance_of_ending = np.where(n_listed > 0, ending.ravel(), 1.0)
        ending_pairs = np.flatnonzero(chance_of_ending)
        parts.append(
            (
                ending_pairs,
                chance_of_ending[ending_pairs],
                ending_pairs // rewards.shape[1],
                ending_pairs >= 0,
            )
        )

        columns: Any = parts[0]
        if any(len(part[0]) for part in parts[1:]):
            columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
            order = np.argsort(columns[0], kind="stable")
            columns = [column[order] for column in columns]
            entry_rewards = (
                None
                if entry_rewards is None
                else np.pad(entry_rewards, (0, len(ending_pairs)))[order]
            )
        pair, probability, next_state, ends = columns
        starts = row_starts(pair, n_pairs)
        reward = rewards.repeat(np.diff(starts)) if entry_rewards is None else entry_rewards
        return cls(
            starts, probability, next_state.astype(np.int32, copy=False), reward, ends, terminal
        )

    @cached_property
    def pair(self) -> Indices:
        """The pair that each outcome belongs to."""
        return np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), np.diff(self.starts))

    def to_matrices(self, n_states: int) -> tuple[Any, Floats, Floats]:
        """The transitions, expected reward and ending of each pair."""
        n_pairs = len(self.starts) - 1
        entries = (self.probability * ~self.ends, (self.pair, self.next_state))
        rewards = sum_by(self.pair, self.probability * self.reward, n_pairs)
        ending = sum_by(self.pair, self.probability * self.ends, n_pairs)
        return coo_array(entries, shape=(n_pairs, n_states)), rewards, ending
