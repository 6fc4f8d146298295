"""SuperLU, for a single policy that wanders slowly over a model no wider than a plane."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fastelrl._kernels.planning.bellman import Model
from fastelrl.checks import Floats


class Factoriser:
    """For a sparse model with one action and no spread.

    Attributes:
        work: What factorising would cost, in sparse entries read, going by the bandwidth.
    """

    def __init__(self, chain: Model) -> None:
        from scipy import sparse
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        data, indptr, indices, *_ = chain.parts()
        n_states = chain.n_states
        rows = sparse.csr_array((data, indices, indptr), shape=(n_states, n_states), copy=True)
        self._system = sparse.eye_array(n_states, format="csr") - chain.gamma * rows
        rank = np.argsort(reverse_cuthill_mckee(self._system))
        width = float(np.abs(np.repeat(rank, np.diff(indptr)) - rank[indices]).max(initial=0))
        self.work = n_states * (2_000 + 10 * width) + 20 * width**3

    def factorise(self) -> Callable[[Floats], Floats] | None:
        """A function that solves (I - gamma P) x = d, or None if rounding makes that singular."""
        from scipy.sparse.linalg import splu

        options = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}
        worker = ThreadPoolExecutor(1)  # so that Ctrl-C need not wait for it
        try:
            return worker.submit(splu, self._system.tocsc(), **options).result().solve
        except RuntimeError:
            return None
        finally:
            worker.shutdown(wait=False)
