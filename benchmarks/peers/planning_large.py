"""Planning on synthetic models ten times as large.

QuantEcon runs only the settings that were best at this size, since each takes seconds.
"""

from collections.abc import Iterator
from functools import partial

from benchmarks.peers.harness import Comparison
from benchmarks.peers.planning import batch, run, synthetic, uniform_rewards
from benchmarks.peers.planning_rivals import EXACT
from benchmarks.suites import planning_models as models


def jobs() -> Iterator[tuple]:
    yield "30,000 MDPs, S=5, A=2", batch, 30_000, 5, 2
    for kind, make in (("uniform", uniform_rewards), ("normal", models.dense)):
        job = f"Dense, S=3,000, A=10, {kind} rewards, gamma 0.99"
        yield job, synthetic, partial(make, 3_000, 10), 0.99, [(3, "rewards")]
    ring = partial(models.ring, 3_000, 5)
    yield "Dense slow ring, S=3,000, gamma 0.99", synthetic, ring, 0.99, EXACT
    garnet = partial(models.garnet, 1_000_000)
    yield "Garnet, S=1,000,000, gamma 0.99", synthetic, garnet, 0.99, [(8, "rewards")]
    grid = partial(models.grid, 950)
    yield "Slippery 950x950 grid with a goal, gamma 0.99", synthetic, grid, 0.99, [(60, "bound")]
    job = "Slippery 300x300 grid with random rewards, gamma 0.999"
    yield job, synthetic, partial(models.grid, 300, "random"), 0.999, [(100, "bound")]


def comparisons(only: str = "") -> Iterator[Comparison]:
    return run(jobs(), only)
