"""Textbook models, to an error of 1e-6.

Both sides start from the same arrays, which hold only the feasible pairs. Storm's building goes
through Python lists, so at gamma = 1 only the solves are raced.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from quantecon.markov import DiscreteDP
from scipy import sparse

import fastelrl as fe
from benchmarks.peers import planning_rivals as rivals
from benchmarks.peers.harness import Comparison, Entrant, race
from benchmarks.peers.planning import agrees_with
from benchmarks.suites import held_out_models as held_out
from benchmarks.suites import textbook_models as textbook

# The best of 8 to 400 steps for QuantEcon's modified policy iteration, which beat its exact one on
# the small models. It starts from the best rewards; its default start gained 11% at most.
STEPS = {
    **dict.fromkeys(["lost_sales", "forest"], 8),
    **dict.fromkeys(["car_rental", "maintenance"], 20),
    **dict.fromkeys(["inventory", "savings", "aiyagari", "bus_engine", "job_search"], 60),
    **dict.fromkeys(["growth", "tandem", "routing", "fishery"], 150),
    "reservoir": 400,
}


def discounted(job: str, make: Callable) -> Iterator[Comparison]:
    transitions, rewards, gamma = make()
    states, actions, rows, paid = textbook.as_pairs(transitions, rewards)
    k, start = STEPS[make.__name__], rewards.max(axis=1)
    build = partial(fe.MDP.from_pairs, states, actions, rows, paid, gamma)
    build_theirs = partial(DiscreteDP, paid, sparse.csr_matrix(rows), gamma, states, actions)

    def theirs(model: DiscreteDP) -> np.ndarray:
        return model.solve("mpi", start, epsilon=rivals.TOL, k=k, max_iter=10**6).v

    mdp, model, name = build(), build_theirs(), f"QuantEcon mpi, k={k}"
    run = partial(race, check=agrees_with(fe.solve(mdp).values), seconds=0.1)
    whole = Entrant(lambda: fe.solve(build()).values)
    yield run(f"{job}: build and solve", whole, {name: Entrant(lambda: theirs(build_theirs()))})
    alone = Entrant(lambda: fe.solve(mdp).values)
    yield run(f"{job}: solve", alone, {name: Entrant(partial(theirs, model))})


def undiscounted(job: str, make: Callable) -> Iterator[Comparison]:
    transitions, rewards, gamma = make()
    mdp = fe.MDP(transitions, rewards, gamma)
    agrees = agrees_with(np.abs(fe.solve(mdp).values))

    def check(answer) -> None:
        agrees(
            np.abs(answer.values) if isinstance(answer, fe.Solution) else answer.get_value_vector()
        )

    acyclic = make in (textbook.airline_seats, held_out.bandit)
    peers = rivals.storm(transitions, rewards, acyclic)
    ours, note = Entrant(partial(fe.solve, mdp)), "acyclic" * acyclic
    yield race(f"{job}: solve", ours, peers, check, note=note, seconds=0.1)


def comparisons(only: str = "") -> Iterator[Comparison]:
    for models, mark in ((textbook, ""), (held_out, ", held out")):
        for makers, racer in ((models.DISCOUNTED, discounted), (models.UNDISCOUNTED, undiscounted)):
            for make in makers:
                job = f"`{make.__name__}`{mark}"
                if any(word in job for word in only.split("|")):
                    yield from racer(job, make)
