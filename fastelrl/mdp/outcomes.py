"""What each action can lead to, one transition at a time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastelrl.checks import Flags, Floats, Indices
from fastelrl.mdp.counts import row_starts, sum_by
from fastelrl.mdp.dynamics import Dynamics


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Pair `s*A + a` has the outcomes from `starts[pair]` up to `starts[pair + 1]`."""

    starts: Indices
    probability: Floats
    next_state: Indices
    reward: Floats
    ends: Flags

    @classmethod
    def of_model(
        cls,
        dynamics: Dynamics,
        rewards: Floats,
        ending: Floats,
        paid: Floats | None = None,
        terminal: Flags | None = None,
    ) -> Self:
        """`paid` is the reward of each of `dynamics.entries()`, where rewards differ among them.

        A step that ends by `ending` has no next state of its own, and stays where it was.
        """
        if dynamics.spread is None:
            pairs, successors, chances = dynamics.entries()
        else:
            matrix = dynamics.to_sparse().tocoo()
            pairs, successors, chances = matrix.row, matrix.col, matrix.data
        enders = np.flatnonzero(ending)
        pair = np.concatenate([pairs, enders])
        order = np.argsort(pair, kind="stable")
        enters_terminal = np.zeros(len(pairs), bool) if terminal is None else terminal[successors]
        return cls(
            row_starts(pair, rewards.size),
            np.concatenate([chances, ending.ravel()[enders]])[order],
            np.concatenate([successors, enders // rewards.shape[1]])[order].astype(np.int32),
            (rewards.ravel()[pair] if paid is None else np.pad(paid, (0, len(enders))))[order],
            np.pad(enters_terminal, (0, len(enders)), constant_values=True)[order],
        )

    @cached_property
    def pair(self) -> Indices:
        """The pair that each outcome belongs to."""
        return np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), np.diff(self.starts))

    @cached_property
    def cumulative(self) -> Floats:
        """Running totals of `probability` within each pair."""
        from fastelrl._kernels.stepping import running_totals

        return running_totals(self.starts, self.probability)

    def to_matrices(self, n_actions: int) -> tuple[Any, Floats, Floats]:
        """The transitions, rewards and ending that `MDP` takes."""
        from scipy.sparse import coo_array

        n_pairs = len(self.starts) - 1
        entries = (self.probability * ~self.ends, (self.pair, self.next_state))
        rewards = sum_by(self.pair, self.probability * self.reward, n_pairs)
        ending = sum_by(self.pair, self.probability * self.ends, n_pairs)
        return (
            coo_array(entries, shape=(n_pairs, n_pairs // n_actions)),
            rewards.reshape(-1, n_actions),
            ending.reshape(-1, n_actions),
        )
