"""All that the study asks of the learner. It runs under every release, on plain arrays.

Each function takes the learner's keyword arguments first.
"""

import pickle
import resource
import time
from functools import partial
from math import prod

import numpy as np

import fastelrl as fe
from benchmarks.peers.bayesian_rivals import spibb
from benchmarks.suites.bayesian import family_logs, large_learner, stream


def plain(rows):
    return rows.state, rows.action, rows.reward, rows.next_state, rows.terminated


def fit_and_plan(settings, shape, n_actions, logs, n_planned, n_assessed, practices):
    """Plans by method, and rows of (value, low, high, gain_low, gain_high, chance_better).

    The first tasks are planned for and assessed. SPIBB is run on those that have `practices`.
    """
    size = shape if hasattr(fe.Learner, "state_shape") else prod(shape)
    learner = fe.BayesianMBELRL(size, n_actions, **settings)
    learner.fit({task: fe.Transitions(*rows) for task, rows in enumerate(logs)})
    plans = {"ours": [learner.policy(task) for task in range(n_planned)]}
    for task, practice in enumerate(practices):
        model, visits = learner.model(task, untried="allow"), learner.visits(None)
        for least in 5, 20:
            plans.setdefault(f"SPIBB {least}", []).append(spibb(model, practice, visits < least))
    assessments = []
    for task in range(n_assessed):
        found = learner.assess(task, rng=task)
        gain = getattr(found, "gain_interval", (np.nan, np.nan))
        assessments.append((found.value, *found.interval, *gain, found.chance_better))
    return plans, np.array(assessments)


def held_out_losses(settings, folder, seed, baselines):
    """{data set: {learner: mean negative log-likelihood of held-out transitions}}"""
    import pandas as pd

    learners = {"ours": partial(fe.BayesianMBELRL, **settings)}
    learners |= {name: getattr(fe, name) for name in baselines}
    pitches = pd.read_csv(folder / "baseball.csv.gz")
    early = pitches["date"] < 20160701
    before, after = fe.read_log(pitches[early]), fe.read_log(pitches[~early])
    batters = [task for task, rows in before.tasks.items() if len(rows) >= 500]
    test = {task: after.tasks[task] for task in batters if task in after.tasks}
    weights = [len(rows) for rows in test.values()]
    losses = {}
    for n_rows in 50, 500, None:
        train = {task: before.tasks[task][:n_rows] for task in batters}
        line = losses[f"Baseball, {len(batters)} batters, {n_rows or 'all'} rows each"] = {}
        for name, make in learners.items():
            learner = make(before.n_states, before.n_actions).fit(train)
            scores = [learner.score(task, rows) for task, rows in test.items()]
            line[name] = -float(np.average(scores, weights=weights))
    table = fe.experiments.held_out_scores(learners, fe.read_log(folder / "buses.csv.gz"), rng=seed)
    losses["Buses, a random fifth held out"] = (
        -table.set_index("learner")["transitions"]
    ).to_dict()
    return losses


def peak_gibibytes(settings):
    large_learner(**settings).policies()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def seconds_a_streamed_task(settings, family, n_tasks):
    tasks, logs = family_logs(family, 500, 50)
    make = partial(fe.BayesianMBELRL, tasks[0].n_states, tasks[0].n_actions, **settings)
    stream(make(), logs, 5)  # loads whatever loads on first use
    start = time.process_time()
    stream(make(), logs, n_tasks)
    return (time.process_time() - start) / n_tasks


def distance_from_frequencies(settings, n_rows):
    """The largest total variation over the pairs of an unrelated task among 20 queues."""
    logs = dict(enumerate(family_logs("queues", 20, 200)[1]))
    logs["odd"] = family_logs("unrelated", 1, n_rows)[1][0]
    ours, own = (
        learner.fit(logs).model("odd").to_dense()[0]
        for learner in (fe.BayesianMBELRL(10, 3, **settings), fe.IndependentMLE(10, 3))
    )
    return float(np.abs(ours - own).sum(axis=2).max() / 2)


def resumes_exactly(settings):
    logs = family_logs("shops", 30, 100)[1]
    kept = fe.BayesianMBELRL(10, 4, **settings)
    stream(kept, logs, 17)
    copied = pickle.loads(pickle.dumps(kept))
    for learner in kept, copied:
        stream(learner, logs, 30)
    return all(map(np.array_equal, kept.model(0).to_dense(), copied.model(0).to_dense()))
