"""Tasks that change unannounced, and tasks that do not."""

import numpy as np

import fastelrl as fe
from benchmarks.studies import fleets
from benchmarks.studies.bayesian.tables import heading, number, share, show

N_TASKS, N_CHANGED, BEFORE, AFTER, BATCH = 40, 10, 600, 200, 20
COLUMNS = "state", "action", "reward", "next_state", "terminated"


def in_batches(learner, task, rows):
    for first in range(0, len(rows), BATCH):
        learner.partial_fit(task, rows[first : first + BATCH])


def timed(*logs):
    columns = [np.concatenate([getattr(rows, name) for rows in logs]) for name in COLUMNS]
    return fe.Transitions(*columns, time=np.arange(len(columns[0])))


def change_figures(name, lapse, rng):
    """The first tasks turn into others of the family; as many more change only their practice."""
    rng, horizon = np.random.default_rng(rng), fleets.FLEETS[name].horizon
    tasks, shape, practices, _ = fleets.draw(name, N_TASKS + N_CHANGED, 1, lapse, rng)
    now = [*tasks[N_TASKS:], *tasks[N_CHANGED:N_TASKS]]
    other_practice = None if lapse < 1 else fe.experiments.usual_practice(tasks, 0.05)
    logs = [
        (
            tasks[n].sample(BEFORE, practices[n], horizon=horizon, rng=rng),
            task.sample(
                AFTER,
                other_practice if n // N_CHANGED == 1 else practices[n],
                horizon=horizon,
                rng=rng,
            ),
        )
        for n, task in enumerate(now)
    ]
    learners = {
        kind: fe.BayesianMBELRL(shape, now[0].n_actions, gamma=now[0].gamma, initial=now[0].initial)
        for kind in ("batches", "timed", "told", "ignored")
    }
    for part in (0, 1):
        for task, rows in enumerate(logs):
            in_batches(learners["batches"], task, rows[part])
    whole = {task: learners["batches"].counts(task) for task in range(N_TASKS)}
    parted = {("before", n): logs[n][0] for n in range(N_CHANGED)}
    parted |= {n: logs[n][1] for n in range(N_CHANGED)}
    learners["timed"].fit({task: timed(*rows) for task, rows in enumerate(logs)})
    learners["told"].fit(whole | parted)
    learners["ignored"].fit(whole)
    figures = {}
    for kind, learner in learners.items():
        regrets = fleets.regrets(now, [learner.policy(task) for task in range(N_TASKS)])
        figures |= {kind: regrets[:N_CHANGED].mean(), f"{kind} others": regrets[N_CHANGED:].mean()}
    split = np.reshape(
        [bool(learners["batches"].changes(n)) for n in range(N_TASKS)], (-1, N_CHANGED)
    )
    return figures | {
        "found": split[0].mean(),
        "practice": split[1].mean(),
        "same": split[2:].mean(),
    }


def drift_figures(name, lapse, rng):
    """Ten tasks each turn into another over 1,000 rows: as watched, and with their rows as one."""
    rng, fleet = np.random.default_rng(rng), fleets.FLEETS[name]
    tasks, shape, practices, logs = fleets.draw(name, N_TASKS - N_CHANGED, AFTER, lapse, rng)
    learner = fe.BayesianMBELRL(
        shape, tasks[0].n_actions, gamma=tasks[0].gamma, initial=tasks[0].initial
    )
    logs, lasts = dict(enumerate(logs)), []
    for n in range(N_CHANGED):
        stages = fe.domains.drifting(fleet.family, 10, rng=rng)
        logs["drifts", n] = timed(
            *(s.sample(100, practices[n], horizon=fleet.horizon, rng=rng) for s in stages)
        )
        lasts.append(stages[-1])
    figures = {}
    for kind in ("drift", "drift ignored"):
        learner.fit(logs)
        plans = [learner.policy(("drifts", n)) for n in range(N_CHANGED)]
        figures[kind] = fleets.regrets(lasts, plans).mean()
        logs = {task: learner.counts(task) for task in logs}
    return figures


def _measure(options, name, lapse, repeat):
    seed = [options.seed, repeat]
    return change_figures(name, lapse, seed) | drift_figures(name, lapse, seed)


def changes(study):
    """Regret 200 rows after a change, in other tasks, and under drift; then the shares split."""
    for lapse in (1.0, 0.05):
        jobs = [(n, lapse, r) for n in study.with_columns for r in range(study.options.repeats)]
        for job, figures in zip(jobs, study.map(_measure, jobs), strict=True):
            study.record(("changes", *job[:2]), **figures)
        regrets = ["ignored", "told", "batches", "timed", "ignored others", "batches others"]
        regrets += ["drift ignored", "drift"]
        splits = ["found", "practice", "same"]
        heading(f"{lapse:.0%} lapses", *regrets, *splits)
        lines = {
            n: [study.mean(("changes", n, lapse), k) for k in regrets + splits]
            for n in study.with_columns
        }
        for name, line in (lines | {"**Mean**": np.mean(list(lines.values()), axis=0)}).items():
            show(name, *map(number, line[: len(regrets)]), *map(share, line[len(regrets) :]))
