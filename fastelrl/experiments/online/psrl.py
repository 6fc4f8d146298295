"""Posterior sampling for reinforcement learning."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastelrl import checks
from fastelrl.checks import Floats, Seed
from fastelrl.experiments.online.baseline import Baseline, Evidence
from fastelrl.mdp import MDP
from fastelrl.mdp.counts import sum_by
from fastelrl.mdp.dynamics import Dynamics
from fastelrl.planning import solve, solve_average

# The last stick takes what is left of the prior's share, which is about exp(-this).
_STICK_DEPTH = 8
# Smaller chances would leave the long-run reward to rounding error.
_LEAST_WEIGHT = 1e-8


class PSRL(Baseline):
    """Posterior sampling: follows the optimal policy of a model drawn from the posterior.

    With `max_steps`, it draws for each episode (Osband, Russo and Van Roy, 2013). Without, it draws
    when a pair's visits have doubled or the plan has outlasted the one before (Ouyang, Gagrani,
    Nayyar and Jain, 2017). Each pair has a Dirichlet prior on its outcomes, and a normal-gamma
    prior on its reward, centred on `reward_range`.

    Args:
        prior_count: The Dirichlet's total weight, which all outcomes share evenly.
        reward_spread: A guess at the standard deviation of a pair's rewards, in ranges.
        reward_range: The lowest and highest reward of a step.
        max_steps: The length of an episode. With None, it plans for the long-run reward per step.
        initial, available: As for `MDP`.
    """

    def __init__(
        self,
        n_states: int,
        n_actions: int,
        *,
        prior_count: float = 1.0,
        reward_spread: float = 0.1,
        reward_range: tuple[float, float] = (0.0, 1.0),
        max_steps: int | None = None,
        initial: ArrayLike | None = None,
        available: ArrayLike | None = None,
        rng: Seed = None,
    ) -> None:
        super().__init__(n_states, n_actions, reward_range, max_steps, initial, available, rng)
        self.prior_count = checks.real_number("prior_count", prior_count, 0.1, 1e9)
        self.reward_spread = checks.real_number("reward_spread", reward_spread, 1e-6, 1e6)

    def _may_replan(self) -> bool:
        return not self._step_in_episode

    def _plan(self, evidence: Evidence) -> NDArray:
        model = self._draw_model(evidence)
        if self.max_steps is not None:
            self._plan_length = 0
            return solve(model, horizon=self.max_steps, tol=None).policy
        self._plan_length = self._last_plan_length + 1
        return solve_average(model, tol=1e-3 * self._range).policy

    def _draw_model(self, evidence: Evidence) -> MDP:
        n_sticks = int(np.ceil(_STICK_DEPTH * self.prior_count))
        # Drawing every outcome is the quicker up to about this many.
        is_small = evidence.n_outcomes <= 5 * n_sticks
        dynamics, ending = (
            self._draw_dense(evidence) if is_small else self._draw_sparse(evidence, n_sticks)
        )
        return MDP.from_parts(
            dynamics,
            self._draw_rewards(evidence),
            1.0,
            initial=self._initial,
            ending=None if ending is None else ending.reshape(self._available.shape),
            available=None if self._available.all() else self._available,
        )

    def _draw_rewards(self, evidence: Evidence) -> Floats:
        """A mean's prior has a scale of half the range, and a variance's is worth two steps."""
        visits, mean = evidence.visits, evidence.reward_mean
        prior_weight = (2 * self.reward_spread) ** 2
        weight = visits + prior_weight
        scatter = evidence.reward_scatter + mean**2 * visits * prior_weight / weight
        rate = self.reward_spread**2 + scatter / 2
        shape = 1 + visits / 2
        error = np.sqrt(rate / (shape * weight)) * self._rng.standard_t(2 * shape)
        return self._as_rewards(mean * visits / weight + error)

    def _draw_dense(self, evidence: Evidence) -> tuple[Dynamics, Floats | None]:
        n_states, n_outcomes = self.n_states, evidence.n_outcomes
        weights = np.full((len(evidence.visits), n_outcomes), self.prior_count / n_outcomes)
        weights[evidence.pair, evidence.outcome] += evidence.count
        chances = self._rng.standard_gamma(weights) + _LEAST_WEIGHT
        chances /= chances.sum(axis=1, keepdims=True)
        ending = chances[:, n_states].copy() if n_outcomes > n_states else None
        return Dynamics(n_states, np.ascontiguousarray(chances[:, :n_states])), ending

    def _draw_sparse(self, evidence: Evidence, n_sticks: int) -> tuple[Dynamics, Floats | None]:
        """The prior's part of a row is a Dirichlet process, drawn by stick-breaking."""
        from scipy.sparse import csr_array

        rng, n_states, n_pairs = self._rng, self.n_states, len(evidence.visits)
        gaps = rng.standard_exponential((n_pairs, n_sticks)) / self.prior_count
        left = np.exp(gaps[:, :1] - gaps.cumsum(axis=1))
        left *= rng.standard_gamma(self.prior_count, (n_pairs, 1)) + _LEAST_WEIGHT
        sticks = -np.diff(left, append=0)
        weight = np.append(sticks, rng.standard_gamma(evidence.count))
        pair = np.append(np.arange(n_pairs, dtype=np.int32).repeat(n_sticks), evidence.pair)
        drawn = rng.integers(evidence.n_outcomes, size=sticks.size, dtype=np.int32)
        outcome = np.append(drawn, evidence.outcome)
        chance, ends = weight / np.bincount(pair, weight)[pair], outcome == n_states
        rows = csr_array((chance[~ends], (pair[~ends], outcome[~ends])), (n_pairs, n_states))
        ending = sum_by(pair[ends], chance[ends], n_pairs) if ends.any() else None
        return Dynamics(n_states, rows.data, rows.indptr, rows.indices), ending
