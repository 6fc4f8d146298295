"""What each part of the Bayesian learner earns: the same logs, with one part switched off."""

from contextlib import ExitStack
from itertools import product
from math import prod
from unittest.mock import patch

import numpy as np

import fastelrl as fe
from benchmarks.studies import fleets
from benchmarks.studies.bayesian.tables import heading, show

FAMILIES = "bakery", "pumps", "hotels", "cabs", "lines", "wards", "windy", "machines", "shops"
LOGS = (0.05, 200), (0.02, 50)
# Settings of the learner, or constants as `module.NAME`
WITHOUT = {
    "Nothing": {},
    "Columns": {"flat": True},
    "Factors": {"max_rank": 0},
    "Factors and departures": {
        "max_rank": 0,
        "fitting.DEPARTURES_FROM": -1,
        "part.ENTRY_EVIDENCE": np.inf,
    },
    "Caution": {"confidence": None},
    "The practice as evidence": {"evaluator.USUAL_ODDS": 1.0},
    "Errors of modifiers and new actions": {
        "fitted.MODIFIERS": (0, 0),
        "basis.NEW_ACTION_ROWS": 1e-9,
    },
    "The wider errors": {"fitted.ERROR_SCALE": 1.0, "posterior.ERROR_SCALE": 1.0},
}


def measure(options, part, family, log, repeat):
    """Regret over the rule's, the share harmed, and the share of values covered."""
    rng = np.random.default_rng([options.seed, repeat])
    tasks, shape, practices, logs = fleets.draw(family, options.tasks, log[1], log[0], rng)
    settings = {name: value for name, value in WITHOUT[part].items() if "." not in name}
    size, first = prod(shape) if settings.pop("flat", False) else shape, tasks[0]
    with ExitStack() as patches:
        for name in WITHOUT[part].keys() - {"flat", *settings}:
            patches.enter_context(patch(f"fastelrl.lifelong.bayesian.{name}", WITHOUT[part][name]))
        learner = fe.BayesianMBELRL(size, first.n_actions, initial=first.initial, **settings)
        plans = list(learner.fit(dict(enumerate(logs))).policies().values())
        low, high = np.transpose(
            [learner.assess(n, plan, rng=0).interval for n, plan in enumerate(plans[:15])]
        )
    true = [
        task.initial @ fe.evaluate(task, plan)
        for task, plan in zip(tasks, plans[:15], strict=False)
    ]
    rules = [practice.argmax(axis=1) for practice in practices]
    ours, logged, rule = (fleets.regrets(tasks, each) for each in (plans, practices, rules))
    return (
        ours.mean(),
        rule.mean(),
        np.mean(ours > logged + fleets.HARM),
        np.mean((low <= true) & (true <= high)),
    )


def ablation(study):
    """Regret over the rule's (a geometric mean), tasks harmed and values covered, on nine of the
    development families, with one part switched off."""
    figures = "regret", "harmed", "covered"
    heading("Without", *(f"{lapse:.0%}, {n}: {each}" for lapse, n in LOGS for each in figures))
    jobs = list(product(WITHOUT, FAMILIES, LOGS, range(study.options.repeats)))
    results = np.reshape(study.map(measure, jobs), (len(WITHOUT), len(FAMILIES), len(LOGS), -1, 4))
    for part, means in zip(WITHOUT, results.mean(axis=3), strict=True):
        cells = []
        for ours, rule, harmed, covered in means.transpose(1, 2, 0):
            ratio = np.exp(np.log(ours / rule).mean())
            cells += [f"{ratio:.2f}", f"{harmed.mean():.1%}", f"{covered.mean():.0%}"]
        show(part, *cells)
