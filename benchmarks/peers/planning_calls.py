"""Planning's other calls."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from quantecon.markov import DiscreteDP, backward_induction
from scipy import sparse
from scipy.sparse.linalg import spsolve

import fastelrl as fe
from benchmarks.peers import planning_rivals as rivals
from benchmarks.peers.harness import Comparison, Entrant, race
from benchmarks.peers.planning import agrees_with, run
from benchmarks.suites import planning_models as models
from benchmarks.suites import textbook_models as textbook

HORIZON = 50


def duel(job: str, ours: Callable, peers: dict[str, Callable]) -> Comparison:
    entrants = {name: Entrant(peer) for name, peer in peers.items()}
    return race(job, Entrant(ours), entrants, agrees_with(ours()), seconds=0.2)


def both_models(make: Callable) -> tuple[fe.MDP, DiscreteDP]:
    transitions, rewards, gamma = make()
    states, actions, rows, paid = textbook.as_pairs(transitions, rewards)
    with warnings.catch_warnings(action="ignore"):  # of gamma = 1
        theirs = DiscreteDP(paid, sparse.csr_matrix(rows), gamma, states, actions)
    return fe.MDP(transitions, rewards, gamma), theirs


def horizon(job: str, make: Callable) -> Comparison:
    mdp, model = both_models(make)
    peers = {"QuantEcon `backward_induction`": lambda: backward_induction(model, HORIZON)[0][0]}
    return duel(job, lambda: fe.solve(mdp, horizon=HORIZON).values, peers)


def evaluation(job: str, make: Callable) -> Comparison:
    mdp, model = both_models(make)
    policy = fe.solve(mdp).policy
    rewards, rows = model.RQ_sigma(policy)
    identity = sparse.identity(mdp.n_states, format="csr")
    peers = {
        "QuantEcon `evaluate_policy`": partial(model.evaluate_policy, policy),
        "`spsolve`": lambda: spsolve(identity - mdp.gamma * rows, rewards),
    }
    return duel(job, partial(fe.evaluate, mdp, policy), peers)


def evaluation_by_step(job: str, make: Callable) -> Comparison:
    transitions, rewards, gamma = make()
    mdp, first = fe.MDP(transitions, rewards, gamma), np.arange(0, rewards.size, rewards.shape[1])
    policy = fe.solve(mdp, horizon=HORIZON).policy

    def loop() -> np.ndarray:
        values = np.zeros(len(rewards))
        for pairs in first + policy[::-1]:
            values = rewards.take(pairs) + gamma * (transitions[pairs] @ values)
        return values

    return duel(job, partial(fe.evaluate, mdp, policy, horizon=HORIZON), {"A SciPy loop": loop})


def shared(job: str, make: Callable, n_states: int) -> Comparison:
    transitions = make(n_states, 4)[0]
    if sparse.issparse(transitions):
        transitions = transitions.toarray().reshape(n_states, 4, n_states)
    arrays = transitions, np.random.default_rng(0).normal(size=(1_000, n_states, 4)), 0.95
    peers = {"NumPy value iteration": partial(rivals.shared_numpy, *arrays)}
    return duel(job, lambda: fe.solve_batch(*arrays).values, peers)


def small(job: str) -> Comparison:
    arrays = *models.dense(25, 4), 0.95
    peers = {"NumPy policy iteration": partial(rivals.single_numpy, *arrays)}
    return duel(job, lambda: fe.solve(fe.MDP(*arrays)).values, peers)


def average(job: str, make: Callable) -> Comparison:
    transitions, rewards, gamma = make()
    peers = {"SciPy relative value iteration": partial(rivals.relative, transitions, rewards)}
    return duel(job, lambda: fe.solve_average(fe.MDP(transitions, rewards, gamma)).gain, peers)


def jobs() -> Iterator[tuple]:
    for make in (textbook.aiyagari, textbook.gambler, textbook.growth, textbook.tandem):
        yield f"{HORIZON} steps of `{make.__name__}`", horizon, make
    for make in (textbook.growth, textbook.savings, textbook.aiyagari, textbook.tandem):
        yield f"`evaluate` on `{make.__name__}`", evaluation, make
    yield "`evaluate` of a policy for each step, on `growth`", evaluation_by_step, textbook.growth
    for make, sizes in ((models.dense, (20, 50, 200)), (models.garnet, (20, 200))):
        for size in sizes:
            yield (
                f"1,000 rewards on shared transitions: {make.__name__}, S={size}",
                shared,
                make,
                size,
            )
    yield "`solve(MDP(...))`, S=25, A=4", small
    for size in (50, 2_000):
        yield (
            f"`solve_average`: a queue of {size:,}",
            average,
            partial(textbook.service_rates, size),
        )
    for size in (20, 100):
        yield f"`solve_average`: `tandem`, {size}x{size}", average, partial(textbook.tandem, size)


def comparisons(only: str = "") -> Iterator[Comparison]:
    return run(jobs(), only)
