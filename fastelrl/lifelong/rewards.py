"""A table of one's own rewards, matched to a learner's states and actions by label."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fastelrl import checks
from fastelrl.checks import Flags, Floats
from fastelrl.lifelong.intake import Coding
from fastelrl.lifelong.labels import DECIMAL
from fastelrl.mdp.labels import Label, levels_of, text_of

UNKNOWN = -1


def match_rewards(table: "pd.DataFrame | pd.Series", coding: Coding, needed: Flags) -> Floats:
    """(S, A) rewards from a wide or a long table, which must have all the `needed` pairs.

    Labels that the learner does not know are ignored. Pairs that are not needed and not given
    get the least reward.
    """
    states, actions = coding.names("states"), coding.names("actions")
    if isinstance(table, pd.Series):
        table = table.rename("reward").reset_index()
    if _heading(table, "reward") is None or "reward" in actions:
        state, action, reward = _from_wide(table, coding, states, actions)
    else:
        state = _codes(_long_labels(table, coding, "states"), states)
        action = _codes(_long_labels(table, coding, "actions"), actions)
        reward = table[_heading(table, "reward")].to_numpy()
    reward = checks.float_array("rewards", np.where(pd.isna(reward), np.nan, reward), finite=False)
    given = (state != UNKNOWN) & (action != UNKNOWN) & ~np.isnan(reward)
    pair, reward = state[given] * len(actions) + action[given], reward[given]

    def refuse(pairs: np.ndarray, fault: str) -> None:
        if len(pairs):
            s, a = divmod(int(pairs[0]), len(actions))
            raise ValueError(f"rewards has {fault} for state {states[s]!r}, action {actions[a]!r}")

    n_given = np.bincount(pair, minlength=needed.size)
    refuse(np.flatnonzero(n_given > 1), "more than one number")
    refuse(np.flatnonzero(needed.ravel() & (n_given == 0)), "no number")
    refuse(pair[np.abs(reward) > checks.MAX_MAGNITUDE], "a number that is too large")
    rewards = np.full(needed.size, reward.min() if len(reward) else 0.0)
    rewards[pair] = reward
    return rewards.reshape(needed.shape)


def _from_wide(
    table: pd.DataFrame, coding: Coding, states: Sequence[Label], actions: Sequence[Label]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The state, action and reward of each entry."""
    axes = []
    for what, index, names in (
        ("states", table.index, states),
        ("actions", table.columns, actions),
    ):
        headings = coding.headings(what)
        if index.nlevels > 1 and set(index.names) == set(headings):
            index = index.reorder_levels(headings)
        codes = _codes(index, names)
        is_unlabelled = index.name is None and index.equals(pd.RangeIndex(len(names)))
        axes.append(np.arange(len(names)) if is_unlabelled and (codes == UNKNOWN).all() else codes)
    state, action = np.meshgrid(*axes, indexing="ij")
    known = axes[1] != UNKNOWN
    return (
        state[:, known].ravel(),
        action[:, known].ravel(),
        table.loc[:, known].to_numpy().ravel(),
    )


def _long_labels(table: pd.DataFrame, coding: Coding, what: str) -> Iterable[Any]:
    """The label in each row, from the columns under the log's names or else under ours."""
    own = coding.headings(what)
    for headings in (own, [what[:-1]]):
        found = [_heading(table, name) for name in headings]
        if None not in found:
            return table[found[0]] if len(found) == 1 else table[found].itertuples(False, None)
    if len(coding.names(what)) == 1:
        return [coding.names(what)[0]] * len(table)
    raise ValueError(
        f"rewards needs the columns {list(own)} for its {what}, and has {table.columns.tolist()}"
    )


def _heading(table: pd.DataFrame, name: str) -> Hashable | None:
    found = [c for c in table.columns if str(c).strip().casefold() == name.strip().casefold()]
    if len(found) > 1:
        raise ValueError(f"rewards has {len(found)} columns named {name!r}")
    return found[0] if found else None


def _codes(given: Iterable[Any], names: Sequence[Label]) -> np.ndarray:
    """By text; failing that by value, so that 3.0 finds "3" unless "03" is there too."""
    by_text = {text_of(name): code for code, name in enumerate(names)}
    values = [_by_value(name) for name in names]
    n_sharing = Counter(values)
    by_value = {value: code for code, value in enumerate(values) if n_sharing[value] == 1}

    def code(label: Any) -> int:
        found = by_text.get(text_of(label))
        return by_value.get(_by_value(label), UNKNOWN) if found is None else found

    return np.fromiter(map(code, given), np.int64)


def _by_value(label: Any) -> tuple:
    texts = (str(level).strip() for level in levels_of(label))
    return tuple(float(t.replace(",", ".")) if DECIMAL.fullmatch(t) else t for t in texts)
