"""Gymnasium environments: their transition tables, and stepping them by state and action codes."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np

from fastelrl import checks
from fastelrl.checks import Flags
from fastelrl.mdp.counts import check_size, row_starts, sum_by
from fastelrl.mdp.outcomes import Outcomes
from fastelrl.mdp.spaces import key_function, numbering

# Gymnasium's wrappers that a table can stand in for, and those that only record or draw.
_IDLE_WRAPPERS = {"TimeLimit", "OrderEnforcing", "PassiveEnvChecker"}
_WATCHING_WRAPPERS = {
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "HumanRendering",
}
_TABLE_ENVIRONMENTS = {"FrozenLakeEnv", "CliffWalkingEnv", "TaxiEnv"}


class Environment:
    """A Gymnasium environment whose observations and actions are numbered from 0.

    Attributes:
        decode: From an action's number to the action; None if they are the same.
        codes: The state of each observation so far, by `key(observation)`.
        key: None while observations are their own keys.
    """

    def __init__(self, env: Any, name: str = "env") -> None:
        if not all(hasattr(env, part) for part in ("observation_space", "action_space", "step")):
            raise TypeError(
                f"{name} must be an MDP or a Gymnasium environment, not {type(env).__name__}"
            )
        if hasattr(env, "single_action_space"):
            raise TypeError(f"{name} must be a single environment, not a vector of them")
        self.env = env
        self.states = numbering("observation", env.observation_space)
        self.actions = numbering("action", env.action_space)
        self.n_states, self.n_actions = check_size(self.states.size, self.actions.size)
        self.decode = None if self.actions.is_identity else self.actions.decode
        self.codes: dict[Hashable, int] = {}
        self.key: Callable[[Any], Hashable] | None = None
        self._masks: dict[tuple[bytes, np.dtype], Flags | None] = {}

    def __reduce__(self) -> tuple:
        return type(self), (self.env,)

    def reset(self, seed: int | None) -> tuple[int, Any]:
        """The first state, and the environment's `info`."""
        observation, info = self.env.reset(seed=seed)
        return self.state_of(observation), info

    def state_of(self, observation: Any) -> int:
        try:
            return self.codes[self.key(observation) if self.key else observation]
        except (LookupError, TypeError) as missed:
            state = self._encode(observation)
            if isinstance(missed, TypeError):  # The key does not suit this form of observation.
                self.codes.clear()
                self.key = key_function(observation)
        self.codes[self.key(observation) if self.key else observation] = state
        return state

    def read_mask(self, mask: Any, state: int) -> Flags | None:
        """(A,), or None if it allows nothing. Equal arrays give the same object."""
        if type(mask) is not np.ndarray:
            return self._check_mask(mask, state)
        key = mask.tobytes(), mask.dtype
        if key not in self._masks:
            if len(self._masks) > self.n_states:
                self._masks.clear()
            self._masks[key] = self._check_mask(mask, state)
        return self._masks[key]

    def _check_mask(self, mask: Any, state: int) -> Flags | None:
        """From a flag for each action or, as `Space.sample` takes it, a mask for each part."""
        name = f"env's action_mask for {self.states.decode(state)!r}"
        space = self.env.action_space
        if isinstance(mask, Mapping) and isinstance(space, Mapping) and set(mask) == set(space):
            mask = tuple(mask[key] for key in space)
        if isinstance(mask, tuple) and any(map(np.ndim, mask)):
            mask = reduce(np.multiply.outer, mask).ravel()
        flags = checks.flag_array(name, mask, (self.n_actions,))
        return flags if flags.any() else None

    def _encode(self, observation: Any) -> int:
        try:
            return self.states.encode(observation)
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(
                f"env returned {observation!r}, which is not in its observation space "
                f"{self.env.observation_space}: {error}"
            ) from None


def read_table(env: Any) -> tuple[Outcomes, int, Any]:
    """The outcomes, the number of actions, and the start distribution or None."""
    codes = Environment(env)
    inner = getattr(env, "unwrapped", env)
    if getattr(inner, "P", None) is None:
        raise ValueError("env has no transition table `P`; it can only be stepped")
    for wrapper in _wrappers(env):
        if not (_is_among(wrapper, _IDLE_WRAPPERS | _WATCHING_WRAPPERS) or _passes_on(wrapper)):
            raise ValueError(
                f"env is wrapped in {type(wrapper).__name__}, which may make its table false. "
                "Step the environment instead, or pass env.unwrapped if the wrapper changes no "
                "observation, action, reward or ending"
            )
    if method := _overridden(inner):
        raise ValueError(
            f"env, a {type(inner).__name__}, has its own {method}, which may make the table "
            "that it inherits false. Step the environment instead"
        )
    if getattr(inner, "fickle_passenger", False):
        raise ValueError("env has a fickle_passenger, whose changes of mind are not in its table")

    actions = [codes.actions.decode(action) for action in range(codes.n_actions)]
    rows = []
    for state in range(codes.n_states):
        observation = codes.states.decode(state)
        for pair, action in enumerate(actions, state * len(actions)):
            try:
                for chance, successor, reward, ends in inner.P[observation][action]:
                    if chance != 0:
                        rows.append((pair, chance, codes.states.encode(successor), reward, ends))
            except (LookupError, TypeError, ValueError) as error:
                raise ValueError(
                    f"env's table P[{observation!r}][{action!r}] is not a list of "
                    f"(probability, next state, reward, terminated): {error!r}"
                ) from None
    columns = checks.float_array("env's table", rows).reshape(-1, 5).T.copy()
    pairs, chances, n_pairs = columns[0].astype(np.int32), columns[1], codes.n_states * len(actions)
    checks.refuse_where(chances < 0, "a probability in env's table", chances, "at least 0")
    totals = sum_by(pairs, chances, n_pairs)
    wrong = np.abs(totals - 1) > checks.PROBABILITY_TOLERANCE
    if wrong.any():
        state, action = divmod(int(wrong.argmax()), len(actions))
        raise ValueError(
            f"env's table sums to {totals[wrong][0]:.9g} at state {state}, action {action}, not 1"
        )
    outcomes = Outcomes(
        row_starts(pairs, n_pairs),
        chances / totals[pairs],
        columns[2].astype(np.int32),
        columns[3],
        columns[4] != 0,
    )
    return outcomes, len(actions), getattr(inner, "initial_state_distrib", None)


def is_its_table(env: Any) -> bool:
    """Whether drawing from the table is surely the same as stepping, with no side effect lost."""
    inner = getattr(env, "unwrapped", env)
    return (
        _is_among(inner, _TABLE_ENVIRONMENTS)
        and inner.render_mode != "human"
        and not getattr(inner, "fickle_passenger", False)
        and all(_is_among(wrapper, _IDLE_WRAPPERS) for wrapper in _wrappers(env))
    )


def masks(env: Any) -> Flags | None:
    """The (S, A) action masks that go with a table. Of Gymnasium's own, only Taxi has any."""
    inner = getattr(env, "unwrapped", env)
    if not _is_among(inner, {"TaxiEnv"}):
        return None
    return checks.frozen(np.array(list(map(inner.action_mask, range(len(inner.P)))), bool))


def step_limit(env: Any) -> int | None:
    """The lowest limit of any `TimeLimit` round `env`."""
    limits = [
        layer._max_episode_steps for layer in _wrappers(env) if _is_among(layer, {"TimeLimit"})
    ]
    return min(limits, default=None)


def _wrappers(env: Any) -> Iterator[Any]:
    while env is not getattr(env, "unwrapped", env):
        yield env
        env = env.env


def _is_among(layer: Any, names: set[str]) -> bool:
    """Whether this is one of Gymnasium's own classes by those names, and has not been patched."""
    kind = type(layer)
    is_stock = kind.__module__.startswith("gymnasium.") and kind.__name__ in names
    return is_stock and not vars(layer).keys() & {"step", "reset"}


def _overridden(inner: Any) -> str | None:
    """The first of `step` and `reset` that is not that of the stock class which made the table."""
    for kind in type(inner).__mro__:
        if kind.__module__.startswith("gymnasium.") and kind.__name__ in _TABLE_ENVIRONMENTS:
            for name in ("step", "reset"):
                if getattr(getattr(inner, name), "__func__", None) is not getattr(kind, name):
                    return name
    return None


def _passes_on(wrapper: Any) -> bool:
    base = checks.import_extra("gymnasium", "gym").Wrapper
    methods = ((wrapper.step, base.step), (wrapper.reset, base.reset))
    return all(getattr(method, "__func__", None) is plain for method, plain in methods)
