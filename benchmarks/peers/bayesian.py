"""Bayesian MB-ELRL: fitting 40 tasks of 200 rows, logged with 5% lapses, and planning them all."""

from dataclasses import replace

import fastelrl as fe
from benchmarks.peers.bayesian_rivals import boosted_trees
from benchmarks.peers.harness import Entrant, race
from benchmarks.studies import fleets

PEER = "Boosted trees (scikit-learn)"
MOST_REGRET = 0.25  # the uniform policy has 1


def fit_and_plan(family):
    tasks, shape, _, logs = fleets.draw(family, 40, 200, 0.05, 0)
    first, regrets = tasks[0], []

    def ours():
        learner = fe.BayesianMBELRL(shape, first.n_actions, initial=first.initial)
        return learner.fit(dict(enumerate(logs))).policies().values()

    def check(plans):
        regrets.append(fleets.regrets(tasks, plans).mean())
        assert regrets[-1] < MOST_REGRET, f"{family}: a regret of {regrets[-1]:.3f}"

    trees = Entrant(lambda: boosted_trees(shape, first.n_actions, logs, first.gamma))
    job = f"{family.capitalize()} (S={first.n_states})"
    row = race(job, Entrant(ours), {PEER: trees}, check)
    return replace(row, note=f"Regret {regrets[0]:.3f}, against their {regrets[1]:.3f}")


def comparisons():
    yield from map(fit_and_plan, ("bakery", "pumps"))
