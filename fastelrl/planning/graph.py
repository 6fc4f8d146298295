"""Which states can end an episode, and which pairs can be repeated for ever."""

import numpy as np
from scipy import sparse

from fastelrl._kernels.model import LEAST_ENDING, Matrix, Model
from fastelrl._kernels.planning.bellman import greedy
from fastelrl._kernels.planning.ordered import prune
from fastelrl.checks import Flags, Floats, Indices
from fastelrl.mdp.counts import row_starts


def sparse_rows(model: Model) -> tuple[sparse.csr_array, Floats, Floats]:
    """The model's distinct rows as a SciPy matrix, with the spread and the ending of each."""
    data, indptr, indices, spread, ending, *_ = model.matrix
    if indptr is None:
        rows = sparse.csr_array(data)
    else:
        rows = sparse.csr_array((data, indices, indptr), shape=(len(indptr) - 1, model.n_states))
    zeros = np.zeros(rows.shape[0])
    return rows, zeros if spread is None else spread, zeros if ending is None else ending


def with_rows(model: Model, targets: np.ndarray, ending: Floats | Flags) -> Matrix:
    """The model's matrix and more rows, each of which ends or else leads to its target."""
    rows, spread, endings = sparse_rows(model)
    more = (1.0 - ending, targets, np.arange(len(targets) + 1))
    whole = sparse.vstack([rows, sparse.csr_array(more, (len(targets), model.n_states))], "csr")
    whole.eliminate_zeros()
    spreads = np.pad(spread, (0, len(targets))) if spread.any() else None
    return Matrix(whole.data, whole.indptr, whole.indices, spreads, np.append(endings, ending))


class Graph:
    """A state leads to its pairs' rows, and a row to its successors. Sets of pairs are masks.

    The nodes are the states, the end, a hub from a spread to every state, and the rows.
    """

    def __init__(self, model: Model) -> None:
        rows, spread, ending = sparse_rows(model)
        n_states = model.n_states
        self.model, self.states = model, model.states()
        self._nodes = n_states + 2 + model.row_numbers()
        jumps = sparse.csr_array(np.column_stack([ending * (ending > LEAST_ENDING), spread]))
        hub = np.zeros((2, n_states + 2))
        hub[1, :n_states] = spread.any() / n_states
        self._edges = sparse.vstack(
            [sparse.csr_array(hub), sparse.hstack([rows, jumps], "csr")], "csr"
        )
        np.maximum(self._edges.data, 0, out=self._edges.data)
        self._edges.eliminate_zeros()
        self._size = n_states + self._edges.shape[0]

    def end_components(self, pairs: Flags) -> tuple[Flags, Indices]:
        """Those of the pairs that some policy can repeat for ever, while it takes no others.

        States that reach each other by them get the same label.
        """
        from scipy.sparse.csgraph import connected_components

        n_states, self_loops = self.model.n_states, self.model.self_loops()
        kept = pairs & ~self_loops
        while True:
            graph = self._graph(kept)
            _, labels = connected_components(graph, connection="strong")
            sources = np.arange(self._size).repeat(np.diff(graph.indptr))
            alive = np.ones(self._size, bool)
            alive[sources[labels[sources] != labels[graph.indices]]] = False
            alive[sources[graph.indices == n_states + 1]] &= alive[n_states + 1]  # the hub
            inside = kept & alive[self._nodes] & (labels[self._nodes] == labels[self.states])
            if (inside == kept).all():
                return kept | (pairs & self_loops), labels[:n_states]
            graph = self._graph(inside)
            n_pairs, entering = np.diff(graph.indptr[: n_states + 1]), graph.tocsc()
            alive[:n_states] = n_pairs > 0
            prune(alive.view(np.uint8), n_pairs, entering.indptr, entering.indices)
            kept = inside & alive[self._nodes]

    def any(self, pairs: Flags) -> Flags:
        """The states that have one of these pairs."""
        return np.bincount(self.states[pairs], minlength=self.model.n_states) > 0

    def taken(self, policy: Indices) -> Flags:
        return np.bincount(policy, minlength=len(self.states)) > 0

    def reachable(self, pairs: Flags, starts: Flags) -> Flags:
        """The states that these pairs can lead to from those in `starts`."""
        from scipy.sparse.csgraph import dijkstra

        distances = dijkstra(self._graph(pairs), indices=np.flatnonzero(starts), min_only=True)
        return np.isfinite(distances[: len(starts)])

    def stuck(self, pairs: Flags, stops: Flags | None = None) -> Flags:
        """The states from which these pairs can neither end nor reach a state in `stops`."""
        return np.isinf(self._distances(pairs, stops)[: self.model.n_states])

    def towards_end(self, pairs: Flags, stops: Flags | None = None) -> Indices:
        """In each state, the one of these pairs that is likeliest to move nearer to the end."""
        distances = self._distances(pairs, stops)
        steps = self._edges[self._nodes - self.model.n_states].tocoo()
        nearer = steps.data * (distances[steps.col] < distances[self.states[steps.row]])
        return greedy(self.model, np.where(pairs, np.bincount(steps.row, nearer, len(pairs)), -1.0))

    def _distances(self, pairs: Flags, stops: Flags | None) -> Floats:
        from scipy.sparse.csgraph import dijkstra

        goals = np.append([] if stops is None else np.flatnonzero(stops), self.model.n_states)
        return dijkstra(self._graph(pairs).T, indices=goals.astype(int), min_only=True)

    def _graph(self, pairs: Flags) -> sparse.csr_array:
        """An edge's length is 1 / its chance, up to a million."""
        first = row_starts(self.states[pairs], self.model.n_states)
        indptr = np.concatenate([first, first[-1] + self._edges.indptr[1:]], dtype=np.int32)
        indices = np.concatenate([self._nodes[pairs], self._edges.indices], dtype=np.int32)
        lengths = np.append(np.full(first[-1], 0.01), 1 / np.maximum(self._edges.data, 1e-6))
        graph = sparse.csr_array((lengths, indices, indptr), shape=(self._size,) * 2)
        graph.sum_duplicates()
        return graph


def collapse(
    graph: Graph, inside: Flags, labels: Indices, rewards: Floats, stop_rewards: Floats
) -> tuple[Model, Indices]:
    """The undiscounted model in which each end component acts as one state (de Alfaro, 1997).

    Its lowest state has all the pairs that leave it, and one that ends with its `stop_rewards`.
    The others lead there. Also returns each pair's number in the old model, or -1 if it is new.
    """
    model, members = graph.model, np.flatnonzero(graph.any(inside))
    _, lowest, component = np.unique(labels[members], return_index=True, return_inverse=True)
    root = np.arange(model.n_states)
    root[members] = members[lowest][component]
    stops, n_new = root[members] == members, len(members)
    matrix = with_rows(model, root[members], stops)
    kept = np.flatnonzero(~inside & (model.rewards > -np.inf))
    owners = np.append(root[graph.states[kept]], members)
    order = np.argsort(owners, kind="stable")
    rewards = np.append(rewards[kept], stop_rewards[members] * stops)[order]
    used = np.append(model.row_numbers()[kept], len(matrix.ending) + np.arange(-n_new, 0))[order]
    first, origins = row_starts(owners, len(root)), np.append(kept, np.full(n_new, -1))[order]
    return Model(matrix, rewards, 1.0, 1, first, None, used, False), origins
