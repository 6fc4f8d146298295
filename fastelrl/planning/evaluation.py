"""The values of a given policy, and single backups."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from fastelrl import checks
from fastelrl._kernels.planning.bellman import Model
from fastelrl._kernels.planning.iterate import induct
from fastelrl.checks import Floats
from fastelrl.mdp import MDP
from fastelrl.mdp.policies import action_probabilities
from fastelrl.planning import discounted, episodic
from fastelrl.planning.models import model_of, q_values
from fastelrl.planning.reachability import Links
from fastelrl.planning.solver import solve

# Relative errors: what `evaluate` aims for, and what it will not pass over in silence.
_AIM, _DOUBTFUL = 1e-11, 1e-5


def backup(mdp: MDP, values: ArrayLike) -> Floats:
    """One Bellman backup: the (S, A) array R + gamma P values, with -inf where unavailable."""
    checks.instance_of("mdp", mdp, MDP)
    return q_values(mdp, checks.float_array("values", values, (mdp.n_states,)))


def evaluate(
    mdp: MDP, policy: ArrayLike, *, horizon: int | None = None, gamma: float | None = None
) -> Floats:
    """The (S,) values of a policy, to about 1e-11 of the rewards' range or as rounding allows.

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
    model = model_of(mdp)
    given = checks.numeric_array("policy", policy)
    if horizon is None:
        return _values(_chain(mdp, model, given, gamma))[0]
    horizon = checks.whole_number("horizon", horizon, 0)
    values = np.zeros(mdp.n_states)
    if given.shape == (horizon, mdp.n_states) and given.dtype.kind in "iu":
        for actions in given[::-1]:
            induct(_chain(mdp, model, actions, gamma), values, 1)
    else:
        induct(_chain(mdp, model, given, gamma), values, horizon)
    return values


def normalized_score(mdp: MDP, policy: ArrayLike) -> float:
    """A policy's value from the start distribution, scaled so that optimal is 1 and uniform is 0.

    It is 1 where the uniform policy is itself optimal.
    """
    checks.instance_of("mdp", mdp, MDP)
    chain = _chain(mdp, model_of(mdp), checks.numeric_array("policy", policy), mdp.gamma)
    if not chain.is_discounted:  # a loop that the start never leads to does no harm
        visited = Links(chain).reachable(np.ones((mdp.n_states, 1), bool), mdp.initial > 0)
        chain = chain.chain(visited[:, None].astype(float), mdp.gamma)
    earned = mdp.initial @ _values(chain)[0]
    uniform, error = _values(model_of(mdp).chain(action_probabilities(mdp, None), mdp.gamma))
    best = solve(mdp, tol=None)
    optimal, optimal_error = _values(_chain(mdp, model_of(mdp), best.policy, mdp.gamma))
    base, lead = mdp.initial @ uniform, mdp.initial @ (optimal - uniform)
    return 1.0 if lead <= error + optimal_error else float((earned - base) / lead)


def _chain(mdp: MDP, model: Model, policy: np.ndarray, gamma: float) -> Model:
    weights = model.weights_of(policy)  # None unless it is plainly valid
    return model.chain(action_probabilities(mdp, policy) if weights is None else weights, gamma)


def _values(chain: Model) -> tuple[Floats, float]:
    if chain.is_discounted:
        aim = _AIM * chain.reward_range
        values, _, bound, _ = discounted.solve(chain, "auto", None, aim, checks.MAX_INDEX)
    else:
        values, bound = episodic.evaluate(chain)
    if bound > _DOUBTFUL * chain.reward_range and bound > _DOUBTFUL * np.abs(values).max():
        message = f"rounding may have put the policy's values off by {bound:.2g}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return values, bound
