"""Which states can end an episode, and where one can go on for ever."""

from typing import Any

import numpy as np

from fastelrl._kernels.planning.bellman import Model
from fastelrl._kernels.planning.graph import prune
from fastelrl.checks import Flags, Floats
from fastelrl.mdp.dynamics import Dynamics
from fastelrl.planning.solution import Actions

# A smaller chance of ending is what rounding leaves in `1 - transitions.sum(-1)`.
_LEAST_ENDING = 1e-14


class Links:
    """The moves that each state-action pair can make. Sets of pairs are (S, A) masks.

    A spread leads to an extra state, number S, whose one pair leads to every state.
    """

    def __init__(self, model: Model) -> None:
        from scipy.sparse import csr_array

        data, indptr, indices, spread, _, ending = model.parts()
        n_states, self._n_actions = self._shape = ending.shape
        pairs, targets, chances = Dynamics(n_states, data, indptr, indices).entries()
        if spread is not None:
            spreading = np.flatnonzero(spread)
            pairs = np.concatenate([pairs, spreading, np.full(n_states, ending.size)])
            targets = np.concatenate([targets, np.full(len(spreading), n_states), range(n_states)])
            chances = np.concatenate([chances, spread[spreading], np.ones(n_states)])
        moves = (chances > 0) & (targets != pairs // self._n_actions)
        entries = chances[moves], (targets[moves], pairs[moves])
        entering = csr_array(entries, shape=(n_states + 1, ending.size + 1))
        self._starts, self._pairs = entering.indptr.astype(int), entering.indices.astype(int)
        self._sources, self._chances = self._pairs // self._n_actions, entering.data
        self._targets = np.repeat(np.arange(n_states + 1), np.diff(self._starts))
        self._ending = ending
        self.exits: Flags = ending > _LEAST_ENDING

    def endless(self, pairs: Flags) -> Flags:
        """Those of the pairs that some policy can repeat for ever, while it takes no others."""
        from scipy.sparse.csgraph import connected_components

        kept = np.append(pairs & ~self.exits, True)
        while True:
            prune(kept.view(np.uint8), self._n_actions, self._starts, self._pairs)
            _, component = connected_components(self._backwards(kept), connection="strong")
            leaving = self._pairs[component[self._sources] != component[self._targets]]
            if not kept[leaving].any():
                return kept[:-1].reshape(self._shape)
            kept[leaving] = False

    def distances(self, pairs: Flags, goals: Flags) -> Floats:
        """The fewest steps by these pairs to one of the goal states, the extra state's last."""
        from scipy.sparse.csgraph import dijkstra

        if not goals.any():
            return np.full(len(goals) + 1, np.inf)
        graph = self._backwards(np.append(pairs, True))
        return dijkstra(graph, indices=np.flatnonzero(goals), min_only=True)

    def reachable(self, pairs: Flags, starts: Flags) -> Flags:
        """The states that these pairs can lead to from those in `starts`."""
        from scipy.sparse.csgraph import dijkstra

        graph = self._backwards(np.append(pairs, True)).T
        return np.isfinite(dijkstra(graph, indices=np.flatnonzero(starts), min_only=True)[:-1])

    def _distances_to_end(self, pairs: Flags, stops: Flags) -> Floats:
        return self.distances(pairs, stops | (pairs & self.exits).any(axis=1))

    def stuck(self, pairs: Flags, stops: Flags) -> Flags:
        """The states from which these pairs can neither end nor reach a state in `stops`."""
        return np.isinf(self._distances_to_end(pairs, stops)[:-1])

    def homeward(self, pairs: Flags, stops: Flags) -> Actions:
        """In each state, the one of these pairs that is likeliest to bring the end nearer."""
        distances = self._distances_to_end(pairs, stops)
        nearer = self._chances * (distances[self._targets] < distances[self._sources])
        chances = np.bincount(self._pairs, nearer, pairs.size + 1)[:-1].reshape(self._shape)
        return np.where(pairs, chances + self._ending * self.exits, -1).argmax(axis=1)

    def _backwards(self, kept: Flags) -> Any:
        from scipy.sparse import csr_array

        used = kept[self._pairs]
        starts = np.append(0, np.cumsum(used))[self._starts].astype(np.int32)
        size = len(starts) - 1
        sources = self._sources[used].astype(np.int32)
        graph = csr_array((np.ones(len(sources)), sources, starts), shape=(size, size))
        graph.sum_duplicates()
        graph.data[:] = 1
        return graph
