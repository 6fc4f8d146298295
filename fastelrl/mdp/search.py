"""Finds the states of a model that is given as a function, by a search from the start."""

from array import array
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastelrl import checks
from fastelrl.checks import Flags, Floats, Indices
from fastelrl.mdp.counts import row_starts, sum_by
from fastelrl.mdp.outcomes import Outcomes


@dataclass(frozen=True, eq=False)
class Found:
    """The labels, the feasible pairs by their indices, and the outcomes of those pairs."""

    states: tuple[Hashable, ...]
    actions: tuple[Hashable, ...]
    initial: Floats
    terminal: Flags
    pair_states: Indices
    pair_actions: Indices
    outcomes: Outcomes

    def of_every_pair(self) -> Outcomes:
        """The outcomes of pair `s*A + a`. An unlisted one ends the episode with no reward."""
        n_actions, listed = len(self.actions), self.outcomes
        pairs = self.pair_states * n_actions + self.pair_actions
        others = np.setdiff1d(np.arange(len(self.states) * n_actions, dtype=np.int32), pairs)
        owners = np.append(pairs[listed.pair], others)
        order = np.argsort(owners, kind="stable")
        return Outcomes(
            row_starts(owners, len(pairs) + len(others)),
            np.append(listed.probability, np.ones(len(others)))[order],
            np.append(listed.next_state, others // n_actions)[order],
            np.append(listed.reward, np.zeros(len(others)))[order],
            np.append(listed.ends, others >= 0)[order],
            self.terminal,
        )


def search(outcomes: Callable, start: Any, actions: Any, max_states: int) -> Found:
    """A state is terminal if it has no actions, or if only steps that end the episode enter it."""
    if not callable(outcomes):
        raise TypeError(f"outcomes must be a function of a state and an action, not {outcomes!r}")
    starts = start if isinstance(start, Mapping) else {_hashable("start", start): 1.0}
    initial = checks.distribution("start", list(starts.values()), len(starts))
    fixed = None if callable(actions) else _listed(actions, "actions")
    action_indices = {action: index for index, action in enumerate(fixed or ())}
    state_indices = {state: index for index, state in enumerate(starts)}
    queue, queued = list(starts), bytearray([True] * len(starts))
    pairs, steps = array("i"), array("d")
    for state in queue:
        for action in _listed(actions(state), f"actions({state!r})") if fixed is None else fixed:
            number = len(pairs) // 2
            pairs.extend(
                (state_indices[state], action_indices.setdefault(action, len(action_indices)))
            )
            listed = outcomes(state, action)
            if not isinstance(listed, Iterable):
                raise TypeError(f"outcomes({state!r}, {action!r}) gave {listed!r}, not a list")
            for outcome in listed:
                try:
                    chance, following, reward, ends = outcome
                    if chance == 0:
                        continue
                    index, ends = (
                        state_indices.setdefault(following, len(state_indices)),
                        bool(ends),
                    )
                    steps.extend((number, chance, index, reward, ends))
                except (TypeError, ValueError, OverflowError) as error:
                    raise TypeError(
                        f"outcomes({state!r}, {action!r}) gave {outcome!r}, which is not "
                        f"(chance, hashable next state, reward, terminated): {error}"
                    ) from None
                if index == len(queued):
                    queued.append(False)
                    if index >= max_states:
                        raise ValueError(
                            f"outcomes leads to more than max_states={max_states:,} states, such "
                            f"as {following!r}; bound them, or raise max_states"
                        )
                if not (ends or queued[index]):
                    queued[index] = True
                    queue.append(following)
    if not pairs:
        raise ValueError(f"actions gives none for the start, {start!r}")

    pair_states, pair_actions = np.array(pairs, np.int32).reshape(-1, 2).T.copy()
    states, labels = tuple(state_indices), tuple(action_indices)
    columns: Any = np.frombuffer(steps).reshape(-1, 5).T.copy()
    pair, chances, following, rewards, ends = columns
    pair, following = pair.astype(np.int32), following.astype(np.int32)
    totals, in_range = (
        sum_by(pair, chances, len(pair_states)),
        np.abs(rewards) <= checks.MAX_MAGNITUDE,
    )
    for bad, owners, values, fault in (
        (~(chances >= 0), pair, chances, "a chance of {}"),
        (~in_range, pair, rewards, "a reward of {}, which is not finite or is too large"),
        (np.abs(totals - 1) > checks.PROBABILITY_TOLERANCE, None, totals, "chances that sum to {}"),
    ):
        if bad.any():
            i = bad.argmax() if owners is None else owners[bad.argmax()]
            call = f"outcomes({states[pair_states[i]]!r}, {labels[pair_actions[i]]!r})"
            raise ValueError(f"{call} gave {fault.format(format(values[bad][0], '.9g'))}")
    terminal = np.bincount(pair_states, minlength=len(states)) == 0
    ends = (ends != 0) | terminal[following]
    found = Outcomes(
        row_starts(pair, len(totals)), chances / totals[pair], following, rewards, ends
    )
    initial = np.pad(initial, (0, len(states) - len(initial)))
    return Found(states, labels, initial, terminal, pair_states, pair_actions, found)


def _hashable(name: str, value: Any) -> Hashable:
    try:
        hash(value)
    except TypeError:
        raise TypeError(f"{name} must be hashable, as a tuple is, and {value!r} is not") from None
    return value


def _listed(actions: Any, name: str) -> list[Hashable]:
    if not isinstance(actions, Iterable):
        raise TypeError(f"{name} must be a list of actions, not {actions!r}")
    listed = list(actions)
    if len({_hashable(f"each of {name}", action) for action in listed}) < len(listed):
        raise ValueError(f"{name} lists an action twice: {listed!r}")
    return listed
