"""The feasible state-action pairs of a model, and the checks of their rewards."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastelrl import checks
from fastelrl._kernels import pairs as kernel
from fastelrl.checks import MAX_MAGNITUDE, Flags, Floats, Indices
from fastelrl.mdp.building import name_pair

# Each state's first pair, and each pair's action, reward and row of the user's matrix. The pairs
# of a terminal state have row -1.
Pairs = tuple[Indices, Indices, Floats, Indices]


def feasible_pairs(rewards: Floats, available: Flags | None, terminal: Flags | None) -> Pairs:
    """From (S, A) rewards, which are -inf where an action is not available."""
    pairs = kernel.feasible_pairs(rewards, available, terminal, MAX_MAGNITUDE)
    if pairs is None:
        rewards = rewards if available is None else np.where(available, rewards, -np.inf)
        rewards = rewards if terminal is None else np.where(terminal[:, None], 0, rewards)
        bad = _out_of_range(rewards)
        if bad.any():
            raise _bad_reward(rewards[bad][0], name_pair(bad))
        raise no_action((rewards == -np.inf).all(axis=1).argmax())
    return pairs


def masked_rewards(rewards: Floats, available: Flags) -> Floats:
    """The rewards that a mask hides, as one number if they are all the same."""
    masked = ~available | (rewards == -np.inf)
    alike = rewards.min(where=masked, initial=np.inf) >= rewards.max(where=masked, initial=-np.inf)
    kept = rewards.flat[masked.argmax()] if alike else rewards
    return np.where(_out_of_range(kept), -np.inf, kept)


def read_indices(
    states: ArrayLike, actions: ArrayLike, n_pairs: int, n_states: int, n_actions: int | None
) -> tuple[Indices, Indices, tuple[int, int]]:
    """New arrays of the pairs' states and actions, and (S, A)."""
    n_states = checks.whole_number("the number of states", n_states)
    most = checks.MAX_INDEX if n_actions is None else checks.whole_number("n_actions", n_actions)
    sources, choices = (
        checks.index_array(name, checks.numeric_array(name, given, (n_pairs,)), size)
        for name, given, size in (("states", states, n_states), ("actions", actions, most))
    )
    return sources, choices, (n_states, int(choices.max()) + 1 if n_actions is None else most)


def listed_pairs(
    states: Indices,
    actions: Indices,
    rewards: Floats,
    shape: tuple[int, int],
    terminal: Flags | None,
) -> Pairs:
    """From pairs in any order. It takes over `states` and `actions`."""
    rows = np.arange(len(states), dtype=np.int32)
    if (
        terminal is not None
        or not -MAX_MAGNITUDE <= rewards.min() <= rewards.max() <= MAX_MAGNITUDE
    ):
        ended = np.zeros(shape[0], bool) if terminal is None else terminal
        rows = rows[(rewards != -np.inf) & ~ended[states]]
        for row in rows[_out_of_range(rewards[rows])][:1]:
            raise _bad_reward(rewards[row], f"state {states[row]}, action {actions[row]}")
        n_extra = int(ended.sum()) * shape[1]
        checks.require_memory(64 * n_extra, f"{shape[1]:,} actions in each terminal state")
        extra = np.flatnonzero(ended).repeat(shape[1]), np.arange(n_extra) % shape[1]
        states = np.concatenate([states[rows], extra[0]], dtype=np.int32)
        actions = np.concatenate([actions[rows], extra[1]], dtype=np.int32)
        rows = np.pad(rows, (0, n_extra), constant_values=-1)
        rewards = np.append(rewards, 0)[rows]
    else:
        rewards = rewards.copy()
    first = kernel.first_pairs(states, actions, shape[0])
    if first is None:
        order = np.argsort(states.astype(np.int64) * shape[1] + actions, kind="stable")
        states, actions, rewards, rows = states[order], actions[order], rewards[order], rows[order]
        for i in np.flatnonzero((np.diff(states) == 0) & (np.diff(actions) == 0))[:1]:
            raise ValueError(
                f"states and actions list state {states[i]}, action {actions[i]} twice: "
                f"at rows {rows[i]} and {rows[i + 1]}"
            )
        first = kernel.first_pairs(states, actions, shape[0])
    for state in np.flatnonzero(first[1:] == first[:-1])[:1]:
        raise no_action(state)
    return first, actions, rewards, rows


def _out_of_range(rewards: Any) -> Flags:
    return ~((np.abs(rewards) <= MAX_MAGNITUDE) | (rewards == -np.inf))


def _bad_reward(reward: float, place: str) -> ValueError:
    return ValueError(
        f"rewards is {reward} at {place}; it must be finite and at most "
        f"{MAX_MAGNITUDE:g} in size, or -inf for an action that is not available"
    )


def no_action(state: Any) -> ValueError:
    return ValueError(
        f"state {state} has no available action: see `available` and any rewards of "
        "-inf, or mark the state terminal"
    )
