"""Tasks that have features and no rows."""

import numpy as np

import fastelrl as fe
from benchmarks.studies import fleets
from benchmarks.studies.bayesian.tables import geometric_mean, heading, number, share, show

N_EARLIER, N_NEW, N_ROWS = 60, 20, 200
KINDS = {
    "exact": {"noise": 0.0},
    "noisy": {"noise": 0.2},
    "untidy": {"noise": 0.2, "n_useless": 8, "missing": 0.1},
}


def new_task_figures(name, lapse, rng):
    """By kind of features: the new tasks' mean regret, and the share of their values covered."""
    family, seed = fleets.FLEETS[name].family, np.random.default_rng(rng).integers(2**63)
    tasks, shape, _, logs = fleets.draw(name, N_EARLIER + N_NEW, N_ROWS, lapse, seed)
    learner = fe.BayesianMBELRL(
        shape, tasks[0].n_actions, gamma=tasks[0].gamma, initial=tasks[0].initial
    ).fit(dict(enumerate(logs[:N_EARLIER])))
    tables = {
        k: fe.domains.described(family, len(tasks), rng=seed, **v)[1] for k, v in KINDS.items()
    }
    tables["useless"] = {
        task: {k: v for k, v in own.items() if k.startswith("useless")}
        for task, own in tables["untidy"].items()
    }
    figures, new = {}, range(N_EARLIER, len(tasks))
    for kind, table in {"none": {task: {} for task in new}, **tables}.items():
        learner.set_features({task: dict.fromkeys(own) for task, own in learner.features.items()})
        learner.set_features(table)
        plans = [learner.policy(n) for n in new]
        values = [tasks[n].initial @ fe.evaluate(tasks[n], plans[n - N_EARLIER]) for n in new]
        low, high = np.transpose([learner.assess(n, rng=0).interval for n in new])
        figures[kind] = fleets.regrets(tasks[N_EARLIER:], plans).mean()
        figures[f"{kind} covered"] = np.mean((low <= values) & (values <= high))
    own = [learner.policy(n) for n in range(N_NEW)]
    return figures | {"own rows": fleets.regrets(tasks[:N_NEW], own).mean()}


def _measure(options, name, lapse, repeat):
    return new_task_figures(name, lapse, [options.seed, repeat])


def features(study):
    """Regret and coverage for tasks with no rows, after 60 tasks of 200 rows."""
    for lapse in (1.0, 0.05):
        jobs = [(n, lapse, r) for n in study.with_columns for r in range(study.options.repeats)]
        for job, figures in zip(jobs, study.map(_measure, jobs), strict=True):
            study.record(("features", *job[:2]), **figures)
        kinds = ["none", *KINDS, "useless", "own rows"]
        regrets, covered = (
            np.array(
                [
                    [study.mean(("features", n, lapse), k + end) for k in kinds]
                    for n in study.with_columns
                ]
            )
            for end in ("", " covered")
        )
        heading(f"Regret, {lapse:.0%} lapses", *kinds)
        for name, line in zip(study.with_columns, regrets, strict=True):
            show(name, *map(number, line))
        ratios = map(geometric_mean, (regrets / regrets[:, :1]).T)
        show("**Over none**", *(number(each, ".2f") for each in ratios))
        show("**Covered**", *map(share, covered.mean(axis=0)))
