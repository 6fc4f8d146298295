"""A task's model beside its practice: the cautious plan, and what a policy would gain."""

from collections.abc import Callable
from functools import cached_property
from statistics import NormalDist

import numpy as np
from scipy.special import ndtr

from fastelrl.checks import Flags, Floats
from fastelrl.lifelong.bayesian.assessment import Assessment, summarise
from fastelrl.lifelong.bayesian.chains import Chains
from fastelrl.lifelong.bayesian.constants import CAUTIONS, EXTREME, MOST_GAMMA_TO_PLAN, USUAL_ODDS
from fastelrl.lifelong.bayesian.indexing import Places
from fastelrl.lifelong.bayesian.posterior import Errors, Posterior
from fastelrl.mdp.model import MDP
from fastelrl.planning import Solution, solve


class Evaluator:
    """Errors are taken to first order: a value's is each backup's, summed over the policy's steps.

    Args:
        exact: States whose rows in the model are not the posterior's.
        learned_rewards: False if the model's rewards are the user's own, and so are exact.
    """

    def __init__(
        self,
        posterior: Posterior,
        model: MDP,
        practice: Floats,
        starts: Callable[[], Floats],
        exact: Flags,
        learned_rewards: bool,
    ) -> None:
        self.posterior, self.model, self.practice = posterior, model, practice
        self._starts, self._learned_rewards = starts, learned_rewards
        # From 0 for actions that are at least half as likely as the commonest, to 1 for unseen ones
        self._avoided = np.maximum(1 - 2 * practice / practice.max(axis=1, keepdims=True), 0)
        self._states, self._pairs = posterior.layout.states, posterior.layout.pairs
        self._exact = exact[self._pairs // model.n_actions].nonzero()[0]
        self._rewards = np.where(np.isfinite(model.rewards), model.rewards, 0)

    @cached_property
    def _chains(self) -> Chains:
        return Chains(self.model, self._starts())

    def plan(self, confidence: float, visited: Flags) -> Places:
        """Of several candidates, the one whose gain over the practice has the best lower bound.

        Each lowers an action's reward by a multiple of its advantage's standard error, as far as
        the practice avoids it. The last takes only usual actions, as all of them do in states
        that no task has `visited`.
        """
        model, practice, avoided = self.model, self.practice, self._avoided
        if not avoided[model.available].any():
            return self._solve(self._rewards, model.available, None).policy
        usual, errors = model.available & (avoided == 0), self._of_practice[1]
        offered, plans, values = np.where(visited[:, None], model.available, usual), {}, None
        for caution, available in (*((each, offered) for each in CAUTIONS), (0, usual)):
            rewards = self._informed_rewards - caution * avoided * self._advantage_errors
            solution = self._solve(rewards, available, values)
            plans[solution.policy.tobytes()], values = solution.policy, solution.values
        candidates = list(plans.values())
        if len(candidates) == 1:
            return candidates[0]
        policies = np.equal.outer(candidates, np.arange(model.n_actions))
        steps = self._chains.occupancies(np.concatenate([policies, practice[None]]))
        contrasts = (steps[:-1] - steps[-1]).reshape(len(plans), -1)
        inside = contrasts[:, self._pairs]
        variances = ((inside @ errors.shared) ** 2).sum(axis=1) + inside**2 @ errors.own_variance
        gains = contrasts @ self._informed_rewards.ravel()
        bounds = gains - NormalDist().inv_cdf(confidence) * np.sqrt(variances)
        rounding = 1e-12 * (steps.reshape(len(steps), -1) @ abs(self._rewards).ravel()).max()
        best = bounds >= bounds.max() - 1e-6 * np.ptp(bounds) - rounding
        return candidates[best.nonzero()[0][-1]]  # of equal ones, the most cautious

    def _solve(self, rewards: Floats, available: Flags, values: Floats | None) -> Solution:
        """At gamma = 1 a slight discount prefers the short way to waiting on some tiny chance."""
        model, gamma = self.model, min(self.model.gamma, MOST_GAMMA_TO_PLAN)
        penalised = MDP.from_parts(
            model.dynamics, rewards, gamma, ending=model.ending, available=available
        )
        return solve(penalised, tol=None, initial_values=values)

    def assess(
        self, policy: Floats, baseline: Floats | None, rng: np.random.Generator, n_draws: int
    ) -> Assessment:
        """Of (S, A) chances. The baseline is by default the practice."""
        policies = np.array([policy, self.practice if baseline is None else baseline])
        steps = self._chains.occupancies(policies)
        is_known = baseline is None and self._capped_rewards is self._rewards
        found = [
            self._evaluate(policy, self._rewards),
            self._of_practice if is_known else self._evaluate(policies[1], self._rewards),
        ]
        slopes = [
            [taken @ errors.shared, taken * np.sqrt(errors.own_variance), [0.0]]
            for (_, errors), taken in zip(found, steps.reshape(2, -1)[:, self._pairs], strict=True)
        ]
        if baseline is None:
            # Actions that the practice has never taken are not part of it.
            advantages = (found[1][0] * (self.practice > 0)).ravel()[self._pairs]
            variance = self.posterior.practice_variance(
                advantages, steps[1, self._states].sum(axis=1)
            )
            slopes[1][2] = [np.sqrt(variance)]
        values = np.tensordot(steps, self._informed_rewards)
        errors_ = np.array([np.concatenate(each) for each in slopes])
        return summarise(values, errors_, self._value_bounds(), rng, n_draws)

    def _evaluate(self, policy: Floats, rewards: Floats) -> tuple[Floats, Errors]:
        """The advantages of all actions over a policy, and the errors of its Q-values."""
        onward = self._chains.gamma * self._chains.values(policy, rewards)
        q_values = rewards + self._chains.expected(onward)
        errors = self.posterior.errors(onward, self._learned_rewards)
        errors.shared[self._exact] = errors.own_variance[self._exact] = 0
        return q_values - np.vecdot(policy, q_values)[:, None], errors

    @cached_property
    def _of_practice(self) -> tuple[Floats, Errors]:
        return self._evaluate(self.practice, self._capped_rewards)

    @cached_property
    def _capped_rewards(self) -> Floats:
        """Without huge fines: no plan pays them, and their errors would dominate all others."""
        offered = self._rewards[self.model.available]
        middle = np.partition(offered, len(offered) // 2)[len(offered) // 2]
        floor = middle - EXTREME * (offered.max() - middle or np.inf)
        return np.maximum(self._rewards, floor) if offered.min() < floor else self._rewards

    @cached_property
    def _advantage_errors(self) -> Floats:
        """(S, A): the standard error of each action's advantage over the practice."""
        shares, errors = self.practice[self._states], self._of_practice[1]
        shared, own = (
            errors.shared.reshape(*shares.shape, -1),
            errors.own_variance.reshape(shares.shape),
        )
        shared = shared - shares[:, None] @ shared
        variances = (
            np.vecdot(shared, shared) + (1 - 2 * shares) * own + np.vecdot(shares**2, own)[:, None]
        )
        deviations = np.zeros(self.practice.shape)
        deviations[self._states] = np.sqrt(np.maximum(variances, 0))
        return deviations

    @cached_property
    def _informed_rewards(self) -> Floats:
        """The rewards, lowered for the actions that the practice avoids.

        A practice is more often right than wrong. That multiplies an advantage's normal posterior
        by the odds where it is negative, and the shift is that of its mean. Random logs have none.
        """
        practice, deviations = self.practice, self._advantage_errors
        z = self._of_practice[0].clip(-30 * deviations, 30 * deviations) / np.maximum(
            deviations, 1e-300
        )
        odds = USUAL_ODDS**self._avoided - 1
        shifts = (
            deviations * odds * np.exp(-z * z / 2) / (np.sqrt(2 * np.pi) * (1 + odds * ndtr(-z)))
        )
        return self._rewards - shifts + np.vecdot(practice, shifts)[:, None]

    def _value_bounds(self) -> tuple[float, float]:
        """What any policy earns at least and at most, if no reward is unlike all that were seen."""
        known = self.posterior.reward_bounds if self._learned_rewards else {}
        each = known.get("rewards", (0, 0) if known else (self._rewards.min(), self._rewards.max()))
        totals = [*np.divide(each, 1 - self._chains.gamma), *known.get("last rewards", ())]
        if len(self._exact) or (self.model.ending.any() and not known):
            totals += [0, *each]
        return min(totals), max(totals)
