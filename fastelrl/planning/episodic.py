"""Total rewards without a discount, by policy iteration over the policies that end.

A loop of unpaid steps is worth 0, so its states get one more action, which stops there.
"""

import numpy as np

from fastelrl._kernels.planning.bellman import Model
from fastelrl.checks import Flags, Floats
from fastelrl.mdp import MDP
from fastelrl.planning import discounted
from fastelrl.planning.linear import PolicySolver
from fastelrl.planning.models import model_of
from fastelrl.planning.reachability import Links
from fastelrl.planning.solution import Actions, Result

# The discounted methods are faster, and at this gamma their policy is a good first guess.
_NEARLY_ONE = 1 - 1e-6
# Relative to the values, a loop that gains less than this is taken to gain nothing.
_LEAST_GAIN = 1e-10
_NEARLY_CERTAIN = 1e-8
# Matrix entries to read without progress, about a second's worth, before a sum is given up.
_PATIENCE = 1e9


def _unbounded(state: np.integer, reason: str) -> ValueError:
    return ValueError(
        f"at gamma = 1 the value of state {state} is unbounded or undefined: {reason}. "
        "Use a lower gamma or a horizon, or mark where episodes end"
    )


def _unbounded_gain(state: np.integer) -> ValueError:
    return _unbounded(state, "a policy can collect rewards there for ever")


def _require_solved(values: Floats, residual: float, rewards: Floats) -> None:
    """A residual the size of the rewards leaves no digit of the values."""
    if not residual <= np.abs(rewards).max() / 10:
        raise _unbounded(np.abs(values).argmax(), "episodes can last too long to add up")


@np.errstate(all="ignore")
def solve(mdp: MDP, start: Floats | None, max_iter: int) -> Result:
    planner = _Planner(mdp, max_iter)
    homeward = planner.homeward()
    guess = planner.mend(planner.guess(mdp.choice_rewards, start), planner.can_rest, homeward)
    try:
        values, policy, gains, noise = planner.improve(planner.rewards, guess, None)
    except ValueError:  # the fault may be the guess's, if it drifts away from the end
        values, policy, gains, noise = planner.improve(planner.rewards, homeward, None)

    best = gains >= -noise
    quick = planner.quickest(best, policy)
    earned, steps, error = planner.earnings(quick, values)
    if not (values - earned).max() + error <= 1e3 * noise * max(1, np.median(steps)):
        quick, (earned, steps, error) = policy, planner.earnings(policy, values)
    ceiling = planner.ceiling(values, policy, gains, noise)
    bound = max(error, float((ceiling - earned).max()))
    actions = np.where(quick == mdp.n_actions, planner.rests.argmax(axis=1), quick)
    return earned, actions, bound, planner.n_backups


@np.errstate(all="ignore")
def evaluate(chain: Model) -> tuple[Floats, float]:
    """The values of a model with one action, and a bound on their error."""
    rewards = chain.rewards
    endless = Links(chain).endless(np.ones(rewards.shape, bool))
    if (endless & (rewards != 0)).any():
        state = (endless & (rewards != 0)).argmax()
        raise _unbounded(state, "the policy never ends from there, and its rewards never stop")
    sums = _Sums(chain.chain((~endless).astype(float), 1.0))
    values, residual = sums.of(rewards[:, 0], None)
    _require_solved(values, residual, rewards)
    return values, sums.error(residual)[1]


class _Sums:
    """Expected sums of rewards along a model with one action, which is sure to end."""

    def __init__(self, chain: Model) -> None:
        self._chain, self._solver = chain, PolicySolver(chain)

    def of(self, rewards: Floats, start: Floats | None, enough: float = 0) -> tuple[Floats, float]:
        """The sums, and a bound on their residual."""
        *rows, _, ending = self._chain.parts()
        chain = Model(*rows, rewards[:, None], ending, 1.0)
        values = np.zeros(len(rewards)) if start is None or not rewards.any() else start.copy()
        policy = np.zeros(len(rewards), np.intp)
        # Rounds, and products, that may go by without halving the residual.
        max_products = _PATIENCE / (chain.n_entries + chain.n_states) + 10 * chain.n_states**0.5
        least, n_stale, n_products = np.inf, 0, 0
        while True:
            target = chain.q_values(values)[:, 0]
            residual = np.abs(target - values).max()
            noise = 2 * chain.rounding * max(np.abs(values).max(), np.abs(target).max())
            if residual < least / 2:
                least, n_stale, n_products = residual, 0, 0
            if (
                not max(noise, enough) < residual < np.inf
                or n_stale > 20
                or n_products > max_products
            ):
                return target, float(residual + noise)
            made = self._solver.correct(policy, target, values, max(noise, enough) / 8 / residual)
            n_stale, n_products = n_stale + 1 + 10 * made.direct, n_products + made.n_products

    def error(self, residual: float) -> tuple[Floats, float]:
        """The expected steps to the end, and the error that a residual can add up to over them."""
        steps, slack = self.of(np.ones(self._chain.n_states), None, 0.25)
        return steps, residual * float(steps.max()) / (1 - slack) if slack < 1 else np.inf


class _Planner:
    """Its policies and its (S, A + 1) arrays have the action that stops in the last place."""

    def __init__(self, mdp: MDP, max_iter: int) -> None:
        self.mdp, self.max_iter, self.n_backups = mdp, max_iter, 0
        self.unpaid = model_of(mdp, np.zeros(mdp.rewards.shape))
        self.links = Links(self.unpaid)
        self.states = np.arange(mdp.n_states)
        self.rests = self.links.endless(mdp.choice_rewards >= 0)
        paying = (self.rests & (mdp.rewards > 0)).any(axis=1)
        if paying.any():
            raise _unbounded_gain(paying.argmax())
        self.can_rest = np.asarray(self.rests.any(axis=1))
        stuck = self.links.stuck(mdp.available, self.can_rest)
        if stuck.any():
            raise _unbounded(stuck.argmax(), "no policy ends from there, and rewards never stop")
        self.rewards = np.column_stack([mdp.choice_rewards, np.where(self.can_rest, 0, -np.inf)])

    def taken(self, policy: Actions) -> tuple[Flags, Flags]:
        """The pairs that a policy takes, and the states where it stops."""
        return policy[:, None] == np.arange(self.mdp.n_actions), policy == self.mdp.n_actions

    def sums(self, policy: Actions) -> _Sums:
        return _Sums(self.unpaid.chain(self.taken(policy)[0].astype(float), 1.0))

    def guess(self, rewards: Floats, start: Floats | None) -> Actions:
        model = model_of(self.mdp, rewards, _NEARLY_ONE)
        max_iter = 12 + min(1_000, 10**6 // (1 + model.n_entries))
        return discounted.solve(model, "auto", start, 1e-4 * model.reward_range, max_iter)[1]

    def homeward(self) -> Actions:
        actions = self.links.homeward(self.mdp.available, self.can_rest)
        return np.where(self.can_rest, self.mdp.n_actions, actions)

    def mend(self, policy: Actions, may_stop: Flags, fallback: Actions) -> Actions:
        """Where the policy would never end, it stops if it may, or else follows one that ends."""
        pairs, _ = self.taken(policy)
        looping = self.links.endless(pairs).any(axis=1)
        policy = np.where(looping & may_stop, self.mdp.n_actions, policy)
        return np.where(self.links.stuck(*self.taken(policy)), fallback, policy)

    def improve(
        self, rewards: Floats, policy: Actions, values: Floats | None, limit: Floats | None = None
    ) -> tuple[Floats, Actions, Floats, float]:
        """Policy iteration. Returns values, policy, every action's gain, and their rounding."""
        seen, n_trifling = set(), 0
        while True:
            paid = rewards[self.states, policy]
            values, residual = self.sums(policy).of(paid, values)
            _require_solved(values, residual, paid)
            gains = rewards - values[:, None]
            gains[:, :-1] += self.unpaid.q_values(values)
            self.n_backups += 1
            noise = 2 * (residual + self.unpaid.rounding * np.abs(values).max())
            better = np.where(gains.max(axis=1) > noise, gains.argmax(axis=1), policy)
            stuck = self.links.stuck(*self.taken(better))
            if stuck.any():
                looping = self.links.endless(self.taken(better)[0]).any(axis=1)
                least_gain = _LEAST_GAIN * np.abs(values).max() + 1e3 * noise
                gaining = looping & (gains[self.states, better] > least_gain)
                if gaining.any():
                    raise _unbounded_gain(gaining.argmax())
                better[stuck] = policy[stuck]
            seen.add(hash(policy.tobytes()))
            too_high = limit is not None and not (values <= limit).all()
            # Gains near the rounding level can trickle on for hundreds of rounds.
            n_trifling += gains.max() <= 32 * noise
            finished = hash(better.tobytes()) in seen or n_trifling > 2
            if finished or too_high or self.n_backups >= self.max_iter:
                return values, policy, gains, float(noise)
            policy = better

    def quickest(self, best: Flags, policy: Actions) -> Actions:
        """Among the best actions, those that end soonest."""
        best[self.states, policy] = True
        pairs, may_stop = best[:, :-1] | self.rests & best[:, -1:], best[:, -1]
        if (pairs.sum(axis=1) == 1).all():
            return policy
        must_stop = may_stop & self.links.stuck(pairs, np.zeros_like(may_stop))
        costs = np.where(self.rests & must_stop[:, None], 0.0, -1.0)
        return self.mend(self.guess(np.where(pairs, costs, -np.inf), None), may_stop, policy)

    def earnings(self, policy: Actions, start: Floats) -> tuple[Floats, Floats, float]:
        """A policy's values, its expected steps, and a bound on the values' error."""
        sums = self.sums(policy)
        values, residual = sums.of(self.rewards[self.states, policy], start)
        return values, *sums.error(residual)

    def ceiling(self, values: Floats, policy: Actions, gains: Floats, noise: float) -> Floats:
        """Values that no policy exceeds: the optimum when each step earns more than its rounding.

        Steps within loops of tied actions earn no bonus, or there would be no optimum.
        """
        size, cap = np.abs(values).max(), self.most_possible()
        paid = np.ones(gains.shape, bool)
        paid[:, :-1] = ~self.links.endless(gains[:, :-1] >= -_LEAST_GAIN * size - noise)
        # Where success is all but certain, ties let a policy dawdle for aeons, so stop there.
        certain = values >= cap * (1 - _NEARLY_CERTAIN)
        policy = np.where(certain, self.mdp.n_actions, policy)
        limit = values + 0.01 * size + noise
        for bonus in max(noise, gains.max()) * np.array([2, 32, 512]):
            rewards = self.rewards + bonus * paid
            rewards[certain, :-1], rewards[certain, -1] = -np.inf, cap[certain] + bonus
            try:
                raised, policy, left, slack = self.improve(rewards, policy, values, limit)
            except ValueError:
                break
            if (left <= np.where(paid, bonus - slack / 2, max(bonus, slack))).all():
                return np.minimum(raised, cap + noise)
            if not (raised <= limit).all():
                break
        return cap + noise

    def most_possible(self) -> Floats:
        """Values that no backup raises. They are finite if any reward may well be the last."""
        paying = self.mdp.choice_rewards > 0
        hopeful = np.isfinite(self.links.distances(self.mdp.available, paying.sum(axis=1) > 0)[:-1])
        last = self.mdp.ending + self.unpaid.q_values((~hopeful).astype(float))
        return np.where(hopeful, (self.mdp.rewards[paying] / last[paying]).max(initial=0), 0.0)
