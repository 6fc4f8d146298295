"""The reward that `interact` loses while it learns.

python -m benchmarks.studies.exploration [taxi] [river] [change] [FAMILY ...]
"""

import copy
import sys
from itertools import product
from time import perf_counter

import gymnasium
import numpy as np

import fastelrl as fe
from fastelrl.experiments import PSRL, UCRL2B, regret

LENGTH, STEPS_A_TASK, N_EARLIER, N_LATER, N_REPEATS = 50, 1000, 30, 3, 12
SMALL_FAMILIES = "windy", "clustered", "queues", "fields"


def mean_and_error(values):
    digits = 0 if np.mean(values) >= 20 else 1
    return (
        f"{np.mean(values):,.{digits}f} ± {np.std(values, ddof=1) / len(values) ** 0.5:,.{digits}f}"
    )


def taxi():
    """Against the expected return of the optimal policy. The table alone has no action masks."""
    env, episodes = gymnasium.make("Taxi-v4", is_rainy=True), 2000
    table = fe.MDP.from_gymnasium(env, 0.95)
    best = table.initial @ fe.evaluate(table, fe.solve(table).policy, horizon=200, gamma=1)
    size = {"episodes": episodes, "max_steps": 200}
    methods = {
        "`interact`, `IndependentMLE`": lambda world, seed: fe.interact(
            fe.IndependentMLE(500, 6), 0, world, rng=seed, **size
        ),
        "`QLearner`": lambda world, seed: fe.QLearner(500, 6, gamma=0.95, rng=seed).train(
            world, **size
        ),
    }
    print("| Method | With `action_mask` | Without | Seconds |\n|---|--:|--:|--:|")
    for name, run in methods.items():
        cells, seconds = [], []
        for world in (env, table):
            lost = []
            for seed in range(20, 30):
                start = perf_counter()
                lost.append(episodes * best - run(world, seed).returns.sum())
                seconds.append(perf_counter() - start)
            cells.append(mean_and_error(lost))
        print(f"| {name} | {' | '.join(cells)} | {np.median(seconds[:10]):.2f} |")


def river():
    agents = {
        '`BayesianMBELRL`, "auto"': (fe.BayesianMBELRL, "auto"),
        '`BayesianMBELRL`, "posterior"': (fe.BayesianMBELRL, "posterior"),
        '`IndependentMLE`, "auto"': (fe.IndependentMLE, "auto"),
        '`IndependentMLE`, "none"': (fe.IndependentMLE, "none"),
        "`PSRL`": (PSRL, "auto"),
        "`UCRL2B`": (UCRL2B, "auto"),
        "`QLearner`": (fe.QLearner, "auto"),
    }
    world = fe.domains.river_swim()
    best = fe.evaluate(world, np.ones(6, int), horizon=LENGTH, gamma=1)[0]
    found = regret(
        {name: kind for name, (kind, _) in agents.items()},
        world,
        100 * LENGTH,
        max_steps=LENGTH,
        explore={name: scheme for name, (_, scheme) in agents.items()},
        points=5,
        rng=0,
        n_jobs=1,
        progress=None,
    )
    print(f"| Agent | Regret | Runs that end upstream | Late return (optimal {best:.1f}) |")
    print("|---|--:|--:|--:|")
    for name, lost, paid in zip(agents, found.regrets, found.rewards, strict=True):
        late = (paid[-1] - paid[-2]) / 20
        upstream = f"{(late > best / 2).sum()} of {len(late)}"
        print(f"| {name} | {mean_and_error(lost[-1])} | {upstream} | {late.mean():.2f} |")


def losses_after_a_change(name, n_others, seed):
    """In 20 episodes after 100: unannounced, under a new name, and by a learner with no rows."""
    family = getattr(fe.domains, name)
    before, after, *others = family(n_others + 2, rng=seed)
    shape = getattr(family, "state_shape", after.n_states)
    fresh, learner = (fe.BayesianMBELRL(shape, after.n_actions, gamma=after.gamma) for _ in "ab")
    for n, task in enumerate(others):
        learner.partial_fit(n, task.sample(STEPS_A_TASK, horizon=LENGTH, rng=n))
    fe.interact(learner, "old", before, episodes=100, max_steps=LENGTH, rng=seed)
    plan = fe.solve(after).policy
    best = 20 * after.initial @ fe.evaluate(after, plan, horizon=LENGTH, gamma=1)
    return [
        best - fe.interact(each, task, after, episodes=20, max_steps=LENGTH, rng=seed).returns.sum()
        for each, task in ((copy.deepcopy(learner), "old"), (learner, "new"), (fresh, "new"))
    ]


def change(seeds=range(20, 26)):
    print("| Family | Other tasks | Unannounced | Told | Fresh |\n|---|--:|--:|--:|--:|")
    for name, n_others in [*product(SMALL_FAMILIES, (20, 0)), ("greenhouses", 20)]:
        lost = np.transpose([losses_after_a_change(name, n_others, seed) for seed in seeds])
        print(f"| `{name}` | {n_others} |", " | ".join(map(mean_and_error, lost)), "|", flush=True)


def transfer(family):
    """`IndependentMLE` and the baselines start afresh in each task."""
    agents = [fe.BayesianMBELRL, fe.IndependentMLE, PSRL, UCRL2B]
    found = regret(
        agents,
        getattr(fe.domains, family),
        STEPS_A_TASK,
        n_tasks=N_EARLIER + N_LATER,
        max_steps=LENGTH,
        repeats=N_REPEATS,
        rng=0,
        n_jobs=-1,
        progress=None,
    )
    columns = [found.by_task[0, 0], *found.by_task[:, N_EARLIER:].mean(axis=1)]
    ratio = columns[1].mean() / min(columns[3].mean(), columns[4].mean())
    print(
        f"| `{family}` |", " | ".join(map(mean_and_error, columns)), f"| {ratio:.2f} |", flush=True
    )


if __name__ == "__main__":
    STUDIES = {"taxi": taxi, "river": river, "change": change}
    chosen = sys.argv[1:] or [*STUDIES, "windy", "clustered", "chain", "unrelated"]
    for name in filter(STUDIES.__contains__, chosen):
        STUDIES[name]()
        print()
    if families := [name for name in chosen if name not in STUDIES]:
        print("| Family | First task | After 30 | `IndependentMLE` | `PSRL` | `UCRL2B` | Ratio |")
        print("|---|" + "--:|" * 6)
        for name in families:
            transfer(name)
