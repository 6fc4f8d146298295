"""Experience from a Gymnasium environment."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastelrl.checks import Flags, Seed
from fastelrl.mdp.actors import Recorder
from fastelrl.mdp.dynamics import Dynamics
from fastelrl.mdp.gym import Environment
from fastelrl.mdp.live import LiveRun
from fastelrl.mdp.model import MDP
from fastelrl.mdp.policies import masked, running_totals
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
    A truncated step is not `terminated`. An action that `info["action_mask"]` forbids is never
    taken: the policy's other chances are rescaled. Where it has none, the choice is uniform over
    the allowed actions, with a warning.

    Args:
        env: An environment with finite spaces, or an `MDP`.
        policy: (S,) actions or (S, A) probabilities, by those numbers; uniform by default. Or one
            for each step, as `MDP.sample` takes them. Or a function from the
            environment's own observation to its own action.
        horizon: Also resets after this many steps.
        rng: Fixes both the policy's draws and the environment.
    """
    n_steps, horizon = check_lengths(n_steps, horizon)
    generator = np.random.default_rng(rng)
    if callable(policy):
        rows, n_replaced = _record_function(env, n_steps, policy, horizon, generator)
    else:
        rows, n_replaced = _record_table(env, n_steps, policy, horizon, generator)
    if n_replaced:
        warnings.warn(
            f"on {n_replaced:,} steps, env's action_mask forbade all that policy would do, and a "
            "random allowed action was taken instead",
            stacklevel=2,
        )
    return rows


def _record_table(
    env: Any, n_steps: int, policy: ArrayLike | None, horizon: int, rng: np.random.Generator
) -> tuple[Transitions, int]:
    world = World.of(env, "env")
    model = world.source if isinstance(world.source, MDP) else _blank_model(*world.shape)
    totals, horizon = running_totals(model, policy, horizon)
    run = world.run(Budget(horizon), new_random_state(rng))
    allowed = totals if world.masks is None else masked(totals, False, world.masks)
    rows = run.sample(allowed, n_steps)
    if policy is None or run.available.all():
        return rows, 0
    chances = np.diff(totals, prepend=0).max(axis=0)[rows.state, rows.action]
    return rows, int((chances == 0).sum())


class _Asker(Recorder):
    """Asks the user's function for each action."""

    def __init__(
        self, environment: Environment, policy: Callable[[Any], Any], rng: np.random.Generator
    ) -> None:
        super().__init__()
        self._environment, self._policy, self._rng, self.n_replaced = environment, policy, rng, 0

    def choose(self, episode: int, step: int, stage: int, state: int, mask: Flags | None) -> int:
        environment = self._environment
        observation = environment.states.decode(state)
        action = self._policy(observation)
        try:
            code = environment.actions.encode(action)
        except (LookupError, TypeError, ValueError):
            raise ValueError(
                f"policy returned {action!r} for {observation!r}, not one of "
                f"{environment.env.action_space}"
            ) from None
        if mask is None or mask[code]:
            return code
        self.n_replaced += 1
        return int(self._rng.choice(np.flatnonzero(mask)))


def _record_function(
    env: Any, n_steps: int, policy: Callable[[Any], Any], horizon: int, rng: np.random.Generator
) -> tuple[Transitions, int]:
    if isinstance(env, MDP):
        raise TypeError("policy must be an array where env is an MDP, not a function")
    environment, rows = Environment(env), blank_rows(n_steps)
    asker = _Asker(environment, policy, rng)
    LiveRun(environment, Budget(horizon), new_random_state(rng)).fill(rows, asker)
    return Transitions.from_parts(*rows), asker.n_replaced


def _blank_model(n_states: int, n_actions: int) -> MDP:
    """A stand-in of the right size, to check a policy against."""
    no_entries = np.zeros(0, np.int32)
    shape = (n_states * n_actions, n_states)
    dynamics = Dynamics.from_entries(shape, no_entries, no_entries, np.zeros(0))
    return MDP.from_parts(dynamics, np.zeros((n_states, n_actions)), 1.0)
