"""A cell of the study's tables: one family, logged in one way. Each repeat of it is one fit."""

from math import prod
from typing import NamedTuple
from zlib import crc32

import numpy as np

import fastelrl as fe
from benchmarks.peers.bayesian_rivals import boosted_trees
from benchmarks.studies import fleets
from benchmarks.studies.bayesian import portable, release
from fastelrl.experiments.trial import plan_of

RANDOM = 1.0  # the lapse of a random log
USUAL_LAPSE, USUAL_ROWS = 0.05, 200
BASELINES = ("IndependentMLE", "PooledMLE", "EmpiricalBayes")
FALSE_SHAPES = {"clustered": (4, 3), "unrelated": (5, 2)}
NOISE_LEVELS = 3


class Cell(NamedTuple):
    family: str
    lapse: float
    n_rows: int
    disguise: str = ""  # "shuffled", "shuffled flat" or "noise"

    def __str__(self):
        return " ".join(map(str, self)).strip()

    @property
    def assessed(self):
        return self.lapse in (USUAL_LAPSE, RANDOM) and self.n_rows <= 1000 and not self.disguise


def measure(options, cell, repeat):
    """{figure: its mean over the tasks}. Regrets go by the method's name."""
    rng = np.random.default_rng([options.seed, crc32(cell.family.encode()), repeat])
    tasks, shape, practices, logs = fleets.draw(
        cell.family, options.tasks, cell.n_rows, cell.lapse, rng
    )
    initial, n_actions = tasks[0].initial, tasks[0].n_actions
    seen_shape, seen_initial, seen_logs, restore = disguised(cell, shape, initial, logs, rng)
    n_assessed = min(options.assessed, len(tasks)) * (cell.assessed and "coverage" in options.parts)
    with_rivals = cell.lapse < RANDOM and not options.alone
    plans, assessments = release.call(
        options.release,
        portable.fit_and_plan,
        dict(options.set, initial=seen_initial),
        seen_shape,
        n_actions,
        seen_logs,
        len(tasks),
        n_assessed,
        practices if with_rivals else (),
    )
    plans["ours"] = [restore(np.eye(n_actions)[plan]) for plan in plans["ours"]]
    plans["practice"] = practices
    if cell.lapse < RANDOM:
        plans["rule"] = [practice.argmax(axis=1) for practice in practices]
    if with_rivals and (cell.lapse, cell.n_rows) == (USUAL_LAPSE, USUAL_ROWS):
        plans["trees"] = boosted_trees(shape, n_actions, logs, tasks[0].gamma)
    if cell.family in fleets.ONE_COLUMN and not (
        cell.lapse < RANDOM or cell.disguise or options.alone
    ):
        plans |= baseline_plans(tasks[0], logs, rng)

    values = {name: start_values(tasks, policies) for name, policies in plans.items()}
    best = start_values(tasks, [fe.solve(task, tol=None).policy for task in tasks])
    uniform = start_values(tasks, [np.full_like(practices[0], 1 / n_actions)] * len(tasks))
    scale = np.where(np.isclose(best, uniform), np.inf, best - uniform)
    figures = {"checksum": crc32(np.concatenate([log.next_state for log in logs]).astype("<i4"))}
    for name, earned in values.items():
        figures[name] = np.mean((best - earned) / scale)
        figures[f"{name} harmed"] = np.mean((values["practice"] - earned) / scale > fleets.HARM)
    if n_assessed:
        gains = values["ours"] - values["practice"]
        figures |= calibration(assessments, values["ours"][:n_assessed], gains[:n_assessed])
    return figures


def start_values(tasks, policies):
    pairs = zip(tasks, policies, strict=True)
    return np.array([task.initial @ fe.evaluate(task, policy) for task, policy in pairs])


def baseline_plans(first, logs, rng):
    preferences = rng.random((len(logs), first.n_states, first.n_actions))
    plans = {}
    for name in BASELINES:
        learner = getattr(fe, name)(first.n_states, first.n_actions, initial=first.initial)
        learner.fit(dict(enumerate(logs)))
        plans[name] = [plan_of(learner, *pair) for pair in enumerate(preferences)]
    return plans


def calibration(assessments, values, gains):
    """Gains are over the practice that wrote the log, and not over the learner's estimate of it."""
    _, low, high, gain_low, gain_high, chance_better = assessments.T
    sure = chance_better >= 0.9
    figures = {
        "value covered": np.mean((low <= values) & (values <= high)),
        "sure": np.mean(sure),
        "sure and real": np.mean(sure & (gains > 0)),
    }
    if not np.isnan(gain_low).all():
        figures["gain covered"] = np.mean((gain_low <= gains) & (gains <= gain_high))
    return figures


def disguised(cell, shape, initial, logs, rng):
    """The shape, start and logs that the learner sees, and a map from its (S, A) plans to ours."""
    logs, n_states = [portable.plain(log) for log in logs], prod(shape)
    if not cell.disguise:
        return shape, initial, logs, lambda plan: plan
    if cell.disguise == "noise":
        noisy = []
        for state, action, reward, next_state, ended in logs:
            noise = rng.integers(NOISE_LEVELS, size=len(state) + 1)
            now, after = state * NOISE_LEVELS + noise[:-1], next_state * NOISE_LEVELS + noise[1:]
            noisy.append((now, action, reward, after, ended))

        def averaged(plan):  # the noise is drawn afresh at each step
            return plan.reshape(n_states, NOISE_LEVELS, -1).mean(axis=1)

        return (*shape, NOISE_LEVELS), initial.repeat(NOISE_LEVELS) / NOISE_LEVELS, noisy, averaged
    new = rng.permutation(n_states)
    logs = [(new[state], a, r, new[after], ended) for state, a, r, after, ended in logs]
    shape = FALSE_SHAPES.get(cell.family, shape) if cell.disguise == "shuffled" else (n_states,)
    return shape, initial[new.argsort()], logs, lambda plan: plan[new]
