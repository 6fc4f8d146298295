"""The reward that `interact` loses while it learns.

python -m benchmarks.studies.exploration [river] [windy] [clustered] [unrelated] [chain]
"""

import sys
from copy import deepcopy

import numpy as np

import fastelrl as fe

SEEDS, N_EARLIER, N_NEW, LENGTH = range(5), 30, 3, 50
RIVER_SEEDS = range(20)


def reward_lost(learner, name, task, rng, episodes=20):
    """Against the expected return of the task's optimal policy, over the same steps."""
    best = task.initial @ fe.evaluate(task, fe.solve(task).policy, horizon=LENGTH, gamma=1)
    history = fe.interact(learner, name, task, episodes=episodes, max_steps=LENGTH, rng=rng)
    return episodes * best - history.returns.sum()


def transfer(family):
    """Earlier tasks are learned by `interact` too. Each new one meets a copy of the learner."""
    lost = np.zeros((len(SEEDS), 2))
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        tasks = getattr(fe.domains, family)(N_EARLIER + N_NEW, rng=rng)
        fresh = fe.BayesianMBELRL(tasks[0].n_states, tasks[0].n_actions)
        experienced = deepcopy(fresh)
        for name, task in enumerate(tasks[:N_EARLIER]):
            reward_lost(experienced, name, task, rng)
        for task in tasks[N_EARLIER:]:
            for column, learner in enumerate((fresh, experienced)):
                lost[seed, column] += reward_lost(deepcopy(learner), "new", task, rng) / N_NEW
    means, errors = lost.mean(axis=0), lost.std(axis=0, ddof=1) / np.sqrt(len(SEEDS))
    cells = " | ".join(
        f"{mean:.0f} ± {error:.0f}" for mean, error in zip(means, errors, strict=True)
    )
    print(f"| `{family}` | {cells} | {means[1] / means[0]:.2f} |", flush=True)


def river():
    world, lengths = fe.domains.river_swim(), {"episodes": 100, "max_steps": LENGTH}
    methods = {
        "`interact`, `BayesianMBELRL`": lambda seed: fe.interact(
            fe.BayesianMBELRL(6, 2), "river", world, rng=seed, **lengths
        ),
        "`interact`, `IndependentMLE`": lambda seed: fe.interact(
            fe.IndependentMLE(6, 2), "river", world, rng=seed, **lengths
        ),
        "Q-learning, epsilon 0.1": lambda seed: fe.QLearner(6, 2, gamma=0.95, rng=seed).train(
            world, **lengths
        ),
    }
    best = fe.evaluate(world, np.ones(6, int), horizon=LENGTH, gamma=1)[0]
    print(
        f"| Method | Runs that end upstream | Return of the last 20 episodes (optimal {best:.1f}) |"
    )
    print("|---|--:|--:|")
    for name, run in methods.items():
        late = np.array([run(seed).returns[-20:].mean() for seed in RIVER_SEEDS])
        print(f"| {name} | {(late > best / 2).sum()} of {len(late)} | {late.mean():.2f} |")


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["river", "windy", "clustered", "chain", "unrelated"]
    if "river" in chosen:
        river()
    print("\n| Family | Fresh learner | After 30 tasks | Ratio |\n|---|--:|--:|--:|")
    for name in chosen:
        if name != "river":
            transfer(name)
