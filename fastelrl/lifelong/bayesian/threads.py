"""One BLAS thread for a fit, whose many small calls make NumPy's and SciPy's pools contend."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import RLock

from threadpoolctl import ThreadpoolController

_pools = cache(ThreadpoolController)  # finding them takes milliseconds
_turn = RLock()  # the limit is the process's, so overlapping fits would restore the wrong one


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with _turn, _pools().limit(limits=1, user_api="blas"):
        yield
