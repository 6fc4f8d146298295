"""Optimism in the face of uncertainty."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastelrl import checks
from fastelrl._kernels.planning.optimistic import Intervals
from fastelrl.checks import Floats, Seed
from fastelrl.experiments.online.baseline import Baseline, Evidence
from fastelrl.mdp.counts import row_starts

# The share of each backup that is taken, so that a periodic model converges too.
_DAMPING = 0.9
# Where some states cannot be reached, the backups needed grow in proportion to the steps.
_MAX_BACKUPS = 2000


class UCRL2B(Baseline):
    """UCRL2 with empirical Bernstein bounds (Fruit, Pirotta and Lazaric, 2020).

    It follows the best policy of the best model within the bounds, until some pair's visits have
    doubled. After N visits, a chance or a reward of variance v, in units of its range, is within
    `2 sqrt(v L / N) + 6 L / N` of its mean, where `L = caution * log(6 S A N / delta)`.

    Args:
        caution: 1 gives the paper's bounds and its guarantee. They are far wider than is needed in
            practice, and the default learns many times as fast.
        delta: The chance that the paper's bounds fail.
        reward_range: The lowest and highest reward of a step.
        max_steps: The length of an episode. With None, it plans for the long-run reward per step.
        initial, available: As for `MDP`.
    """

    def __init__(
        self,
        n_states: int,
        n_actions: int,
        *,
        caution: float = 0.005,
        delta: float = 0.05,
        reward_range: tuple[float, float] = (0.0, 1.0),
        max_steps: int | None = None,
        initial: ArrayLike | None = None,
        available: ArrayLike | None = None,
        rng: Seed = None,
    ) -> None:
        super().__init__(n_states, n_actions, reward_range, max_steps, initial, available, rng)
        self.caution = checks.real_number("caution", caution, 0, 1e9)
        self.delta = checks.real_number("delta", delta, 0, 1, positive=True)

    def _plan(self, evidence: Evidence) -> NDArray:
        models, values = self._plausible_models(evidence), np.zeros(evidence.n_outcomes)
        first = self._rng.integers(self.n_actions, size=self.n_states, dtype=np.intp)
        iterate = self._long_run if self.max_steps is None else self._by_step
        return iterate(models, values, first, self._range / np.sqrt(1 + evidence.visits.sum()))

    def _long_run(self, models: Intervals, values: Floats, first: NDArray, tol: float) -> NDArray:
        """Extended value iteration. An ending is worth what a new start is."""
        of_states, of_ending = np.split(values, [self.n_states])
        for _ in range(_MAX_BACKUPS):
            best, policy = models.backup(values, first)
            gains = best - of_states
            if gains.max() - gains.min() <= tol:
                break
            of_states += _DAMPING * (gains - gains[0])
            of_ending[:] = self._initial @ of_states
        return policy

    def _by_step(self, models: Intervals, values: Floats, first: NDArray, tol: float) -> NDArray:
        """Backward induction. Once all states gain alike, earlier steps have the same actions."""
        policy = np.empty((self.max_steps or 0, self.n_states), np.intp)
        for step in reversed(range(len(policy))):
            best, policy[step] = models.backup(values, first)
            gains = best - values[: self.n_states]
            # With losses, an ending becomes the more attractive the more steps are left.
            if gains.max() - (least := gains.min()) <= tol and least >= 0:
                policy[:step] = policy[step]
                break
            values[: self.n_states] = best
        return policy

    def _plausible_models(self, evidence: Evidence) -> Intervals:
        pair, visits, n_pairs = evidence.pair, np.maximum(evidence.visits, 1), len(evidence.visits)
        ratio = self.caution * np.log(6 * n_pairs * visits / self.delta) / visits
        ratio[evidence.visits == 0] = 1  # which allows anything
        chance = evidence.count / visits[pair]
        radius = _bernstein(chance * (1 - chance), ratio[pair])
        rewards = evidence.reward_mean + _bernstein(evidence.reward_scatter / visits, ratio)
        return Intervals(
            row_starts(pair, n_pairs),
            evidence.outcome,
            np.maximum(chance - radius, 0),
            chance + radius,
            6 * ratio,
            np.where(self._available, self._as_rewards(np.minimum(rewards, 0.5)), -np.inf),
        )


def _bernstein(variance: Floats, ratio: Floats) -> Floats:
    """`ratio` is L / N."""
    return 2 * np.sqrt(variance * ratio) + 6 * ratio
