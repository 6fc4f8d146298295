"""Published benchmarks and real logs."""

import numpy as np

import fastelrl as fe
from benchmarks.studies import planning_sepsis
from benchmarks.studies.bayesian import portable, release
from benchmarks.studies.bayesian.cells import BASELINES, start_values
from benchmarks.studies.bayesian.tables import heading, number, share, show

CHICKEN_ROWS = 500, 2000, 10_000
# Means of 20 runs of Scholl et al.'s code, which is given the true rewards and logging policy.
CHICKEN_PEERS = {
    "Adv-Approx-Soft-SPIBB, epsilon 1": (30.4, 31.6, 36.2),
    "Lower-SPIBB, N = 7": (29.8, 35.5, 38.0),
    "RaMDP, kappa 2": (32.0, 35.9, 37.1),
}
SEPSIS_TASKS, SEPSIS_ROWS, SEPSIS_ASSESSED = 30, 2000, 5
NO_DATA = "\nLeft out: it needs --data."


def chicken_value(options, n_rows, run):
    task, logging = fe.domains.wet_chicken()
    rows = task.sample(n_rows, logging, rng=np.random.default_rng([options.seed, run]))
    problem = fe.domains.wet_chicken.state_shape, task.n_actions, [portable.plain(rows)]
    settings = dict(options.set, initial=task.initial)
    plans, _ = release.call(options.release, portable.fit_and_plan, settings, *problem, 1, 0, ())
    return start_values([task], plans["ours"]).item()


def wet_chicken(study):
    """The logging policy is worth 29.75, and the optimum 43.08. The peers were measured apart."""
    runs = range(5 * study.options.repeats)
    values = study.map(chicken_value, [(n_rows, run) for n_rows in CHICKEN_ROWS for run in runs])
    values = np.reshape(values, (len(CHICKEN_ROWS), -1))
    heading(f"Value, {len(runs)} runs", *(f"{n_rows:,} rows" for n_rows in CHICKEN_ROWS))
    for name, means in CHICKEN_PEERS.items():
        show(name, *means)
    keys = [f"wet_chicken {n_rows}" for n_rows in CHICKEN_ROWS]
    for key, at_size in zip(keys, values, strict=True):
        study.record(key, ours=at_size.mean())
    show("Before", *(number(study.before(key, "ours"), ".1f") for key in keys))
    show("Ours", *(number(mean, ".1f") for mean in values.mean(axis=1)))
    show("Our worst run", *(number(worst, ".1f") for worst in values.min(axis=1)))
    show("Our runs under 29", *map(share, np.mean(values < 29, axis=1)))


def sepsis(study):
    """Survival, with 30 tasks of 2,000 rows under the clinicians' policy."""
    options = study.options
    if options.data is None:
        print(NO_DATA)
        return
    arguments, expert = planning_sepsis.read(options.data / "icu-sepsis.npz", 1.0)
    task, rng = fe.MDP(**arguments), np.random.default_rng(options.seed)
    logs = [portable.plain(task.sample(SEPSIS_ROWS, expert, rng=rng)) for _ in range(SEPSIS_TASKS)]
    settings = dict(options.set, initial=task.initial, gamma=1.0)
    problem = (task.n_states,), task.n_actions, logs, SEPSIS_ASSESSED, SEPSIS_ASSESSED, ()
    plans, assessments = release.call(options.release, portable.fit_and_plan, settings, *problem)
    usual, *values = start_values([task] * (1 + SEPSIS_ASSESSED), [expert, *plans["ours"]])
    heading("Task", "Clinicians", "Our plan", "Assessed", "Interval", "Error", "Chance better")
    for line, (truth, found) in enumerate(zip(values, assessments, strict=True)):
        value, low, high, *_, chance_better = found
        truths = number(usual), number(truth)
        error = number(value - truth, "+.3f")
        show(line, *truths, number(value), f"{low:.3f} to {high:.3f}", error, share(chance_better))


def real_logs(study):
    """Loss on held-out rows."""
    options = study.options
    if options.data is None:
        print(NO_DATA)
        return
    baselines = () if options.alone else BASELINES
    losses = study.call(portable.held_out_losses, options.data, options.seed, baselines)
    heading("Negative log-likelihood", *baselines, "Before", "Ours", "Less before")
    for title, line in losses.items():
        study.record(title, **line)
        before, ours = study.before(title, "ours"), line["ours"]
        texts = (number(loss, ".4f") for loss in (*map(line.get, baselines), before, ours))
        show(title, *texts, number(ours - before, "+.4f"))
