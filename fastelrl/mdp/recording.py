"""Experience from a Gymnasium environment."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastelrl._kernels.stepping.layouts import Guide
from fastelrl.checks import Seed
from fastelrl.mdp.dynamics import Dynamics
from fastelrl.mdp.gym import Environment
from fastelrl.mdp.live import LiveRun
from fastelrl.mdp.model import MDP
from fastelrl.mdp.policies import action_probabilities
from fastelrl.mdp.runs import Budget, blank_rows, new_random_state
from fastelrl.mdp.sampling import check_lengths
from fastelrl.mdp.transitions import Transitions
from fastelrl.mdp.worlds import World


def record(
    env: Any,
    n_steps: int,
    policy: ArrayLike | Callable[[Any], Any] | None = None,
    *,
    horizon: int | None = None,
    rng: Seed = None,
) -> Transitions:
    """Takes `n_steps` steps in a Gymnasium environment, and resets it when an episode is over.

    States and actions are numbered from 0: `Discrete(n, start=5)` loses its offset, and the parts
    of a `Tuple`, `Dict` or `MultiDiscrete` are read as digits, the last one varying fastest.
    A truncated step is not `terminated`.

    Args:
        env: An environment with finite spaces, or an `MDP`.
        policy: (S,) actions or (S, A) probabilities, by those numbers; uniform by default. Or a
            function from the environment's own observation to its own action.
        horizon: Also resets after this many steps.
        rng: Fixes both the policy's draws and the environment.
    """
    n_steps, horizon = check_lengths(n_steps, horizon)
    if callable(policy):
        return _record_function(env, n_steps, policy, horizon, rng)
    world = World.of(env, "env")
    if isinstance(world.source, MDP):
        horizon = min(horizon, world.step_limit or horizon)
        return world.source.sample(n_steps, policy, horizon=horizon, rng=rng)
    choices = action_probabilities(_blank_model(*world.shape), policy).cumsum(axis=1)[None]
    return world.run(Budget(horizon), new_random_state(rng)).walk(Guide(choices, False), n_steps)


def _record_function(
    env: Any, n_steps: int, policy: Callable[[Any], Any], horizon: int, rng: Seed
) -> Transitions:
    if isinstance(env, MDP):
        raise TypeError("policy must be an array where env is an MDP, not a function")
    environment = Environment(env)

    def choose(_episode: int, _step: int, _stage: int, state: int) -> int:
        observation = environment.states.decode(state)
        action = policy(observation)
        try:
            return environment.actions.encode(action)
        except (KeyError, TypeError, ValueError):
            raise ValueError(
                f"policy returned {action!r} for {observation!r}, not one of {env.action_space}"
            ) from None

    rows = blank_rows(n_steps)
    LiveRun(environment, Budget(horizon), new_random_state(rng)).follow(choose, rows)
    return Transitions.from_parts(*rows)


def _blank_model(n_states: int, n_actions: int) -> MDP:
    """A stand-in of the right size, to check a policy against."""
    no_entries = np.zeros(0, np.int32)
    shape = (n_states * n_actions, n_states)
    dynamics = Dynamics.from_entries(shape, no_entries, no_entries, np.zeros(0))
    return MDP.from_parts(dynamics, np.zeros((n_states, n_actions)), 1.0)
