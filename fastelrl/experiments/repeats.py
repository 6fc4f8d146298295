"""Seeded repeats of one trial, here or on other processes and machines."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from fastelrl import checks
from fastelrl.checks import Seed

Result = TypeVar("Result")


def repeat(
    trial: Callable[[np.random.Generator], Result],
    repeats: int,
    *,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: str | None = None,
) -> list[Result]:
    """Call `trial(generator)` `repeats` times, and return the results in order.

    Each call has its own generator, fixed by `rng` and the call's number, so the results do not
    depend on where the calls run, and more repeats extend fewer.

    `n_jobs` is joblib's: -1 uses every core, and None is serial unless `joblib.parallel_config`
    says otherwise, which is also how the calls are sent to Dask. `progress` is the title of a bar
    that is drawn on standard error if that is a terminal.
    """
    from joblib import Parallel, delayed
    from joblib.parallel import get_active_backend
    from tqdm import tqdm

    repeats = checks.whole_number("repeats", repeats)
    entropy = np.random.default_rng(rng).integers(2**63, size=2)
    generators = np.random.default_rng(entropy).spawn(repeats)
    streams = get_active_backend()[0].supports_return_generator
    results = Parallel(n_jobs, return_as="generator" if streams else "list")(
        delayed(trial)(generator) for generator in generators
    )
    return list(tqdm(results, progress, repeats, leave=False, disable=None if progress else True))
