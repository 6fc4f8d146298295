"""Planning on synthetic and toy models, to an error of 1e-6.

No side's time includes building its model. `solve` keeps nothing from one call to the next.
"""

import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np

import fastelrl as fe
from benchmarks.peers import planning_rivals as rivals
from benchmarks.peers.__main__ import duration
from benchmarks.peers.harness import Comparison, Entrant, race
from benchmarks.peers.planning_rivals import EXACT, MODIFIED
from benchmarks.studies import planning_sepsis
from benchmarks.suites import planning_models as models

# On grids, fewer steps were always slower, and exact policy iteration takes minutes.
LONG = ((20, "rewards"), (60, "bound"))
ROWS = "[[[0.6, 0.4]], [[0.4, 0.6]]]"
FIRST_SOLVE = f"import fastelrl as fe; print(fe.solve(fe.MDP({ROWS}, [[1], [2]], 0.9)).values[0])"
THEIR_FIRST_SOLVE = (
    "from quantecon.markov import DiscreteDP; "
    f"print(DiscreteDP([[1.0], [2.0]], {ROWS}, 0.9).solve().v[0])"
)


def agrees_with(values: np.ndarray) -> Callable:
    def check(answer) -> None:
        np.testing.assert_allclose(answer[: len(values)], values, rtol=0, atol=2 * rivals.TOL)

    return check


def race_model(
    job: str, build: Callable[[], fe.MDP], peers: dict, seconds: float = 0.3
) -> Comparison:
    building = Entrant(build)
    mdp = building.time_once()
    ours = Entrant(lambda: fe.solve(mdp).values)
    check = agrees_with(fe.solve(mdp).values)
    row = race(job, ours, peers, check, seconds=seconds)
    building.time_once()
    return replace(row, note=f"building takes {duration(min(building.times))}")


def synthetic(
    job: str, make: Callable, gamma: float, settings: Iterable, cpp: bool = False
) -> Comparison:
    transitions, rewards = make()
    peers = rivals.quantecon(transitions, rewards, gamma, settings)
    if cpp:
        peers |= rivals.cpp_solver(transitions.reshape(rewards.size, -1), rewards, gamma)
    return race_model(job, partial(fe.MDP, transitions, rewards, gamma), peers)


def episodic(job: str, build: Callable[[], fe.MDP]) -> Comparison:
    mdp = build()
    transitions, rewards = rivals.without_endings(mdp)
    as_dense = transitions.toarray().reshape(*rewards.shape, -1)
    peers = rivals.cpp_solver(transitions, rewards, mdp.gamma)
    for form in (transitions, as_dense):
        peers |= rivals.quantecon(form, rewards, mdp.gamma, MODIFIED + EXACT)
    return race_model(job, build, peers)


def toy_text(job: str, name: str, **options) -> Comparison:
    return episodic(job, partial(fe.MDP.from_gymnasium, gymnasium.make(name, **options), 0.99))


def sepsis(job: str, path: Path) -> Comparison:
    return episodic(job, partial(fe.MDP, **planning_sepsis.read(path, 0.99)[0]))


def batch(job: str, n_models: int, n_states: int, n_actions: int) -> Comparison:
    stack = (*models.dense(n_states, n_actions, leading=(n_models,)), 0.95)
    ours = Entrant(lambda: fe.solve_batch(*stack).values)
    peers = {"Batched NumPy": Entrant(partial(rivals.batched_numpy, *stack))}
    check = agrees_with(rivals.batched_numpy(*stack))
    return race(job, ours, peers, check, note="ours checks its input", seconds=0.3)


def start_up(job: str) -> Comparison:
    def process(code: str) -> Entrant:
        return Entrant(lambda: [float(subprocess.check_output([sys.executable, "-c", code]))])

    peers = {"QuantEcon, compiled code cached": process(THEIR_FIRST_SOLVE)}
    return race(job, process(FIRST_SOLVE), peers, agrees_with(np.array([590 / 41])), seconds=0)


def uniform_rewards(n_states: int, n_actions: int) -> tuple[np.ndarray, np.ndarray]:
    transitions, rewards = models.dense(n_states, n_actions)
    return transitions, np.random.default_rng(1).random(rewards.shape)


def jobs(data: Path | None) -> Iterator[tuple]:
    """Each job's name, and the function and arguments that race it."""
    yield "A fresh process imports and solves", start_up
    for shape in ((3_000, 5, 2), (3_000, 10, 3), (2_000, 20, 4), (200, 64, 4), (200, 65, 4)):
        yield "{:,} MDPs, S={}, A={}".format(*shape), batch, *shape
    tiny = partial(models.dense, 5, 2)
    yield "One tiny MDP, S=5, A=2", synthetic, tiny, 0.95, MODIFIED + EXACT
    yield "The same, against C++", partial(synthetic, cpp=True), tiny, 0.95, ()
    for kind, make in (("uniform", uniform_rewards), ("normal", models.dense)):
        for n_states, gamma in ((1_000, 0.95), (1_000, 0.99)):
            job = f"Dense, S={n_states:,}, A=10, {kind} rewards, gamma {gamma}"
            yield job, synthetic, partial(make, n_states, 10), gamma, MODIFIED
    for gamma in (0.99, 0.999):
        ring = partial(models.ring, 1_000, 5)
        yield f"Dense slow ring, S=1,000, gamma {gamma}", synthetic, ring, gamma, EXACT
    garnet = partial(models.garnet, 100_000)
    yield "Garnet, S=100,000, A=4, 5 successors, gamma 0.99", synthetic, garnet, 0.99, MODIFIED
    for kind, options, gamma in (
        ("with a goal", {}, 0.99),
        ("with a goal", {}, 0.999),
        ("with a prize", {"rewards": "prize"}, 0.999),
        ("shuffled", {"shuffled": True}, 0.99),
        ("with random rewards", {"rewards": "random"}, 0.99),
    ):
        grid = partial(models.grid, 300, **options)
        yield f"Slippery 300x300 grid {kind}, gamma {gamma}", synthetic, grid, gamma, LONG
    yield "FrozenLake", toy_text, "FrozenLake-v1"
    yield "FrozenLake 8x8", partial(toy_text, map_name="8x8"), "FrozenLake-v1"
    yield "CliffWalking", toy_text, "CliffWalking-v1"
    yield "Taxi", toy_text, "Taxi-v4"
    if data is not None:
        yield "ICU-Sepsis, gamma 0.99", sepsis, data / "icu-sepsis.npz"


def run(listed: Iterable[tuple], only: str) -> Iterator[Comparison]:
    for job, racer, *arguments in listed:
        if any(word in job for word in only.split("|")):
            yield racer(job, *arguments)


def comparisons(data: Path | None = None, only: str = "") -> Iterator[Comparison]:
    return run(jobs(data), only)
