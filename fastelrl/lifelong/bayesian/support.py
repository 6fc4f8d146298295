"""Which next levels of a column are possible at all."""

import numpy as np

from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.constants import MOST_PROPOSALS, PROPOSAL_SHARE, SMALL_COLUMN
from fastelrl.lifelong.bayesian.indexing import Places, find, spans


class Support:
    """From a level: those seen from it, and the steps and landing places seen from many levels.

    Anything more would give plans false shortcuts, and make large models dense. `n_surprises`
    counts the rows whose outcome would not be possible without them.
    """

    def __init__(
        self,
        level: Places,
        action: Places,
        onward: Places,
        n_rows: Floats,
        size: int,
        n_actions: int,
    ) -> None:
        self._size, self._n_actions = size, n_actions
        transitions = np.unique((level * size + onward) * n_actions + action)
        links = np.unique(transitions // n_actions)
        source, target = np.divmod(links, size)
        self._kinds, kind = np.unique((onward - level) * n_actions + action, return_inverse=True)
        # Actions share their outcomes, unless the rows show that they hardly ever do.
        self._stride = (
            n_actions if len(transitions) - len(links) < PROPOSAL_SHARE * len(transitions) else 1
        )
        keys = [self._origin(level, action) * size + onward]

        # A landing place counts only for the links whose steps are less common than it is.
        step = target - source + size
        by_step = np.bincount(step, minlength=2 * size)
        landings = np.bincount(target[np.bincount(target)[target] > by_step[step]], minlength=size)
        shares = np.append(by_step, landings) / len(np.unique(source))
        # An action that is taken at few levels shows its steps in its rows.
        of_rows = (
            np.bincount(kind, n_rows) / (np.bincount(action, n_rows) + 100)[self._kinds % n_actions]
        )
        np.maximum.at(shares, self._kinds // n_actions + size, 3 * of_rows)
        chosen = np.argsort(-shares, kind="stable")[
            : MOST_PROPOSALS if size > SMALL_COLUMN else None
        ]
        chosen = chosen[shares[chosen] > PROPOSAL_SHARE]
        origin = np.arange(size * self._stride)[:, None]
        proposed = np.where(
            chosen < 2 * size, origin // self._stride + chosen - size, chosen - 2 * size
        )
        keys.append((origin * size + proposed)[(proposed >= 0) & (proposed < size)])
        once = np.bincount(links.searchsorted(level * size + onward), n_rows) == 1
        self.n_surprises = int(
            (once & ~np.isin(step, chosen) & ~np.isin(2 * size + target, chosen)).sum()
        )
        origins, self._targets = np.divmod(np.unique(np.concatenate(keys)), size)
        self._starts = origins.searchsorted(np.arange(len(origin) + 1))

    def options(self, level: Places, action: Places) -> tuple[Places, Places]:
        """For each possible next level of these contexts: the context's number, and that level."""
        places, starts = spans(self._starts, self._origin(level, action))
        return np.arange(len(level)).repeat(np.diff(starts)), self._targets[places]

    def has_seen(self, step: Places, action: Places) -> np.ndarray:
        return find(self._kinds, step * self._n_actions + action) >= 0

    def _origin(self, level: Places, action: Places) -> Places:
        return level * self._stride + action % self._stride
