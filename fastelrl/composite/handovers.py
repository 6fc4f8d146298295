"""A check that undiscounted handovers form no loop, round which values would grow without limit."""

from collections.abc import Iterable

import numpy as np


class Handovers(set[tuple[int, int]]):
    """The (stage, next_stage) pairs that `update` has seen."""

    def admit(self, pairs: Iterable[tuple[int, int]]) -> None:
        """Adds them, unless they close a loop."""
        new = set(pairs) - self
        if new and any(after < stage for stage, after in new | self):
            _refuse_loops(new | self)
        self.update(new)


def _refuse_loops(pairs: set[tuple[int, int]]) -> None:
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    source, target = links = np.array(sorted(pairs), np.int32).T
    graph = csr_array((np.ones(len(source)), (source, target)), shape=(links.max() + 1,) * 2)
    _, labels = connected_components(graph, connection="strong")
    sizes = np.bincount(labels)
    if sizes.max() > 1:
        loop = np.flatnonzero(labels == sizes.argmax()).tolist()
        raise ValueError(
            f"next_stage closes a loop of stages {loop}, and handing over between sub-tasks is not "
            "discounted. For loops, pass task=, built by CompositeTask.from_machine"
        )
