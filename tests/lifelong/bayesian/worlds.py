"""Seeded tasks, their logs, and learners that have seen them."""

import numpy as np

import fastelrl as fe


def logged(family, n_tasks, n_rows, seed=0):
    rng = np.random.default_rng(seed)
    tasks = family(n_tasks, rng=rng)
    return tasks, {n: task.sample(n_rows, horizon=50, rng=rng) for n, task in enumerate(tasks)}


def unfitted(tasks, make=fe.BayesianMBELRL, **options):
    return make(tasks[0].n_states, tasks[0].n_actions, initial=tasks[0].initial, **options)


def streamed(learner, logs):
    for task, rows in logs.items():
        learner.partial_fit(task, rows)
    return learner


def regret(learner, tasks):
    plans = learner.policies()
    return 1 - np.mean([fe.normalized_score(tasks[task], plan) for task, plan in plans.items()])


def repaid(rows, rewards):
    return fe.Transitions(rows.state, rows.action, rewards, rows.next_state, rows.terminated)


def identical(n_tasks, rng):
    return fe.domains.unrelated(1, rng=rng) * n_tasks


def episodic(n_tasks, rng):
    """Windy grids in which every step from one state, and a tenth of the others, is the last."""
    ending = np.full((25, 4), 0.1)
    ending[7] = 1
    tasks = []
    for task in fe.domains.windy(n_tasks, rng=rng):
        transitions = task.to_dense()[0] * (1 - ending[:, :, None])
        tasks.append(fe.MDP(transitions, task.rewards, 0.95, ending=ending, reward_noise=0.5))
    return tasks


def deterministic(n_tasks, rng):
    """Three kinds of task, with no chance in them."""
    kinds = [
        fe.MDP(np.eye(10)[rng.integers(10, size=(10, 3))], rng.normal(size=(10, 3)), 0.95)
        for _ in range(3)
    ]
    return [kinds[number % 3] for number in range(n_tasks)]


def goals(n_tasks, rng):
    """Windy grids in which each task pays 1 for reaching one of three states."""
    places = rng.choice([1, 4, 6], n_tasks)
    return [
        fe.MDP(task.to_dense()[0], np.tile(np.eye(9)[place], (9, 4, 1)), 0.95)
        for task, place in zip(fe.domains.windy(n_tasks, rng=rng, side=3), places, strict=True)
    ]
