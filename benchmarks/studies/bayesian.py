"""Regret, order, coverage, real logs and size for BayesianMBELRL, as Markdown."""

import argparse
import resource
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import fastelrl as fe
from benchmarks.suites.bayesian import large_learner

# Each family, and whether its tasks differ along a few factors or fall into clusters.
FAMILIES = {
    "windy": (fe.domains.windy, True),
    "clustered": (fe.domains.clustered, True),
    "queues": (fe.domains.queues, True),
    "machines": (fe.domains.machines, True),
    "shops": (fe.domains.shops, True),
    "chain": (fe.domains.chain, True),
    "random_mdp, shared rewards": (partial(fe.domains.random_mdp, shared_rewards=True), False),
    "random_mdp": (fe.domains.random_mdp, False),
    "unrelated": (fe.domains.unrelated, False),
}
LEARNERS = [fe.IndependentMLE, fe.PooledMLE, fe.EmpiricalBayes, fe.BayesianMBELRL]
NAMES = ["Independent", "Pooled", "Empirical Bayes", "Bayesian"]


def show(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    print()
    show(*cells)
    print("|---" + "|--:" * (len(cells) - 1) + "|")


def logged(family, n_tasks, n_rows, rng):
    tasks = family(n_tasks, rng=rng)
    first = tasks[0]
    learner = partial(fe.BayesianMBELRL, first.n_states, first.n_actions, initial=first.initial)
    return tasks, [task.sample(n_rows, horizon=50, rng=rng) for task in tasks], learner


def regret(options):
    """Goals: at most half the best baseline's where marked, and never 0.02 above it."""
    heading("Family", "Rows", *NAMES, "Over the best", "Less the best")
    for name, (family, related) in FAMILIES.items():
        curves = fe.experiments.compare(
            LEARNERS, family, (50, 200, 1000, 5000), repeats=options.repeats, rng=options.seed
        )
        for column, n_rows in enumerate(curves.rows):
            regrets = 1 - curves.mean[:, column]
            best = regrets[:-1].argmin()
            lead, error = curves.lead("BayesianMBELRL", over=curves.learners[best])
            ratio = ""
            if related and n_rows <= 200 and regrets[best] > 0.04:
                ratio = f"{regrets[-1] / regrets[best]:.2f}"
                ratio += " **missed**" * bool(regrets[-1] > regrets[best] / 2)
            gap = f"{-lead[column]:+.3f} ({error[column]:.3f})"
            gap += " **missed**" * bool(lead[column] < -0.02)
            show(name * (column == 0), f"{n_rows:,}", *(f"{r:.3f}" for r in regrets), ratio, gap)


def regrets_when_shuffled(family, rng):
    tasks, logs, _ = logged(family, 30, 50, rng)
    new = rng.permutation(tasks[0].n_states)
    renumbered = {
        number: fe.Transitions(new[rows.state], rows.action, rows.reward, new[rows.next_state])
        for number, rows in enumerate(logs)
    }
    plans = (make(len(new), tasks[0].n_actions).fit(renumbered).policies() for make in LEARNERS)
    return [1 - np.mean([fe.normalized_score(tasks[n], of[n][new]) for n in of]) for of in plans]


def shuffled(options):
    """With 50 rows a task, and the states numbered at random."""
    heading("States shuffled", *NAMES, "Over the best")
    for name in ("windy", "queues", "machines", "shops"):
        trial = partial(regrets_when_shuffled, FAMILIES[name][0])
        regrets = np.mean(fe.experiments.repeat(trial, options.repeats, rng=options.seed), axis=0)
        show(name, *(f"{r:.3f}" for r in regrets), f"{regrets[-1] / regrets[:-1].min():.2f}")


def regret_by_order(family, n_tasks, rng):
    """Streamed as drawn, backwards, and sorted by value, so that the last tasks are unusual."""
    tasks, logs, make = logged(family, n_tasks, 100, rng)
    drawn = np.arange(n_tasks)
    regrets = []
    for order in (drawn, drawn[::-1], np.argsort([fe.solve(task).values[0] for task in tasks])):
        learner = make()
        for number in order.tolist():
            learner.partial_fit(number, logs[number])
        scores = [fe.normalized_score(tasks[n], plan) for n, plan in learner.policies().items()]
        regrets.append(1 - np.mean(scores))
    return regrets


def order(options):
    """Goal: under 15%."""
    sizes = (30, 60, 150)
    heading("Change in regret over three orders", *(f"{size} tasks" for size in sizes))
    for name in ("windy", "clustered", "queues", "machines", "shops", "unrelated"):
        trials = (partial(regret_by_order, FAMILIES[name][0], size) for size in sizes)
        runs = (fe.experiments.repeat(t, options.repeats // 2, rng=options.seed) for t in trials)
        means = (np.mean(run, axis=0) for run in runs)
        show(name, *(f"{np.ptp(mean) / mean.min():.1%}" for mean in means))


def covered(family, n_rows, rng):
    tasks, logs, make = logged(family, 30, n_rows, rng)
    learner = make().fit(dict(enumerate(logs)))
    inside = []
    for number, task in enumerate(tasks[:5]):
        low, high = learner.assess(number, rng=rng).interval
        inside.append(low <= fe.evaluate(task, learner.policy(number))[0] <= high)
    return np.mean(inside)


def coverage(options):
    """Goal: 80 to 97%."""
    sizes = (50, 200, 1000)
    heading("True value inside the 90% interval", *(f"{size:,} rows" for size in sizes))
    for name, (family, _) in FAMILIES.items():
        trials = (partial(covered, family, size) for size in sizes)
        runs = (fe.experiments.repeat(t, options.repeats, rng=options.seed) for t in trials)
        show(name, *(f"{np.mean(run):.0%}" for run in runs))


def likelihoods(log, train, test):
    weights = [len(rows) for rows in test.values()]
    for make in LEARNERS:
        learner = make(log.n_states, log.n_actions).fit(train)
        scores = [learner.score(task, rows) for task, rows in test.items()]
        yield f"{-np.average(scores, weights=weights):.4f}"


def logs(options):
    """Goal: ahead of all on baseball with 500 rows and with all; within 0.002 with 50."""
    if options.data is None:
        return
    heading("Held-out negative log-likelihood", *NAMES)
    pitches = pd.read_csv(options.data / "baseball.csv.gz")
    early = pitches["date"] < 20160701
    before, after = fe.read_log(pitches[early]), fe.read_log(pitches[~early])
    batters = [task for task, rows in before.tasks.items() if len(rows) >= 500]
    test = {task: after.tasks[task] for task in batters if task in after.tasks}
    for n_rows in (50, 500, None):
        train = {task: before.tasks[task][:n_rows] for task in batters}
        name = f"Baseball, {len(batters)} batters, {n_rows or 'all'} rows each"
        show(name, *likelihoods(before, train, test))
    buses = fe.read_log(options.data / "buses.csv.gz")
    table = fe.experiments.held_out_scores(LEARNERS, buses, rng=options.seed)
    show("Buses, a random fifth held out", *(f"{-score:.4f}" for score in table["transitions"]))


def size(options):
    """Goal: 2 GiB."""
    learner = large_learner()
    for task in learner.tasks:
        learner.policy(task)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"\n100,000 states, 2M rows, 20 tasks, rank {learner.rank}: {peak:.2f} GiB at the peak")


def main():
    parts = {part.__name__: part for part in (size, regret, shuffled, order, coverage, logs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; all by default")
    parser.add_argument("--data", type=Path, help="folder of baseball.csv.gz and buses.csv.gz")
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--seed", type=int, default=31415)
    options = parser.parse_args()
    for name in options.parts or parts:
        print(f"\n{name}. {parts[name].__doc__}")
        parts[name](options)


if __name__ == "__main__":
    main()
