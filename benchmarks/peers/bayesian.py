"""Bayesian MB-ELRL: `partial_fit` then `policy` for each new task, refits included."""

from functools import partial

import numpy as np

import fastelrl as fe
from benchmarks.peers.harness import Comparison, Entrant
from benchmarks.suites.bayesian import family_logs, stream
from benchmarks.suites.problems import gymnasium_logs
from tests.lifelong.bayesian import reference

PEER = "The same method in dense NumPy"


def per_task(logs, size, n_tasks, rounds):
    """The best seconds a task, ours and NumPy's, once their last plans are seen to agree."""
    entrants = [
        Entrant(partial(stream, logs=logs, n_tasks=n_tasks), lambda make=make: (make(*size),))
        for make in (fe.BayesianMBELRL, reference.Learner)
    ]
    for _ in range(rounds):
        np.testing.assert_array_equal(*(entrant.time_once() for entrant in entrants))
    return [min(entrant.times) / n_tasks for entrant in entrants]


def comparisons():
    logs = family_logs("clustered", 10_000, 50)[1]
    few, many = per_task(logs, (12, 3), 500, 2), per_task(logs, (12, 3), 10_000, 2)
    yield Comparison("Clustered (S=12), a task of 500", PEER, *few, 10)
    growth = f"{many[0] / few[0]:.2f}x our cost at 500 tasks; the goal is at most 1.5x"
    yield Comparison("Clustered (S=12), a task of 10,000", PEER, *many, 10, growth)
    logs = family_logs("windy", 500, 50)[1]
    yield Comparison("Windy (S=25), a task of 500", PEER, *per_task(logs, (25, 4), 500, 2), 10)
    logs = family_logs("shops", 500, 50)[1]
    yield Comparison("Shops (S=10), a task of 500", PEER, *per_task(logs, (10, 4), 500, 2), 10)
    logs, *size = gymnasium_logs("FrozenLake8x8-v1", 500, 200)
    yield Comparison("FrozenLake (S=64), a task of 500", PEER, *per_task(logs, size, 500, 1), 10)
