"""The values of a given policy, and single backups."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from fastelrl import checks
from fastelrl._kernels.model import Model
from fastelrl._kernels.planning.iterate import follow, induct
from fastelrl.checks import Floats, Indices
from fastelrl.mdp import MDP
from fastelrl.mdp.policies import action_probabilities
from fastelrl.planning import discounted, episodic
from fastelrl.planning.graph import Graph, collapse
from fastelrl.planning.solver import q_table, solve

# Relative errors: the one that `evaluate` aims for, and the one above which it warns.
_TARGET, _WARNING_LEVEL = 1e-11, 1e-5


def backup(mdp: MDP, values: ArrayLike) -> Floats:
    """One Bellman backup: the (S, A) array R + gamma P values, with -inf where unavailable."""
    checks.instance_of("mdp", mdp, MDP)
    return q_table(mdp.compact, checks.float_array("values", values, (mdp.n_states,)))


def evaluate(
    mdp: MDP, policy: ArrayLike, *, horizon: int | None = None, gamma: float | None = None
) -> Floats:
    """The (S,) values of a policy, to about 1e-11 of the rewards' scale or as rounding allows.

    Args:
        policy: (S,) actions or (S, A) probabilities. With a horizon, also (horizon, S) integer
            actions, as `solve` returns them.
        horizon: Counts only this many steps.
        gamma: A discount to use in place of the model's.

    Raises:
        ValueError: At gamma = 1, if the policy's rewards never stop from some state.
    """
    checks.instance_of("mdp", mdp, MDP)
    gamma = mdp.gamma if gamma is None else checks.real_number("gamma", gamma, 0, 1)
    given = checks.numeric_array("policy", policy)
    if horizon is None:
        return _values(chain_of(mdp, given, gamma))[0]
    horizon = checks.whole_number("horizon", horizon, 0)
    values = np.zeros(mdp.n_states)
    if given.shape == (horizon, mdp.n_states) and given.dtype.kind in "iu":
        model = mdp.compact
        model = model if gamma == mdp.gamma else model.with_rewards(model.rewards, gamma)
        for actions in given[::-1]:
            values = follow(model, _pairs(mdp, actions), values)
    else:
        induct(chain_of(mdp, given, gamma), values, horizon)
    return values


def normalized_score(mdp: MDP, policy: ArrayLike) -> float:
    """A policy's value from the start distribution, scaled so that optimal is 1 and uniform is 0.

    It is 1 where the uniform policy is itself optimal.
    """
    checks.instance_of("mdp", mdp, MDP)
    chain = chain_of(mdp, checks.numeric_array("policy", policy), mdp.gamma)
    if not chain.is_discounted:  # loops that cannot be reached from the start are ignored
        graph, states = Graph(chain), np.arange(mdp.n_states, dtype=np.int32)
        unvisited = ~graph.reachable(states >= 0, mdp.initial > 0)
        chain = collapse(graph, unvisited, states, chain.rewards, np.zeros(len(states)))[0]
    value = mdp.initial @ _values(chain)[0]
    uniform, error = _values(mdp.compact.mixed(action_probabilities(mdp, None), mdp.gamma))
    optimal, optimal_error = _values(chain_of(mdp, solve(mdp, tol=None).policy, mdp.gamma))
    base, lead = mdp.initial @ uniform, mdp.initial @ (optimal - uniform)
    return 1.0 if lead <= error + optimal_error else float((value - base) / lead)


def chain_of(mdp: MDP, policy: np.ndarray, gamma: float) -> Model:
    """The model with one action, which follows the policy."""
    if policy.shape == (mdp.n_states,):
        return mdp.compact.following(_pairs(mdp, policy), gamma)
    return mdp.compact.mixed(action_probabilities(mdp, policy), gamma)


def _pairs(mdp: MDP, actions: np.ndarray) -> Indices:
    pairs = mdp.compact.pairs_of(actions)
    if pairs is None:
        pairs = mdp.compact.pairs_of(checks.index_array("policy", actions, mdp.n_actions))
    if pairs is None:
        action_probabilities(mdp, actions)  # which names the state
    return pairs


def _values(chain: Model) -> tuple[Floats, float]:
    if chain.is_discounted:
        aim = _TARGET * chain.reward_scale
        values, _, bound, _ = discounted.solve(chain, "auto", None, aim, checks.MAX_INDEX)
    else:
        values, _, bound, _ = episodic.solve(chain, None, 0, checks.MAX_INDEX)
    if (
        bound > _WARNING_LEVEL * chain.reward_scale
        and bound > _WARNING_LEVEL * np.abs(values).max() + 1e-200
    ):
        message = f"rounding may have put the policy's values off by {bound:.2g}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return values, bound
