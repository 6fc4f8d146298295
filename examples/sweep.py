"""Sweeps 20 settings of EQ-Learning over 200 seeds each, on coffee deliveries that never end.

The curves are exact values of the greedy policy, so their bands come from the seeds alone.

    python examples/sweep.py [figure.png] [number of seeds]
"""

import sys
from itertools import product

import numpy as np
from joblib import Parallel, delayed
from matplotlib.figure import Figure

import fastelrl as fe
from fastelrl.composite import Decay

GAMMA, STEPS, EVERY = 0.95, 60_000, 5000
ALPHAS = {f"alpha {alpha}": alpha for alpha in (0.1, 0.3, 0.5, 0.8)}
ALPHAS["alpha falls with visits"] = Decay(1, 10, per="visit")
EPSILONS, SHARING = (0.1, 0.3), (False, True)
path = sys.argv[1] if len(sys.argv) > 1 else "sweep.png"
seeds = range(int(sys.argv[2]) if len(sys.argv) > 2 else 200)
task = fe.domains.office_loop("deliveries", slip=0.1)
size = task.n_states, task.n_actions, task.n_stages


def histories(**settings):
    agents = (fe.EQLearner(*size, gamma=GAMMA, initial_value=2, rng=n, **settings) for n in seeds)
    return [agent.train(task, steps=STEPS, evaluate_every=EVERY) for agent in agents]


settings = list(product(SHARING, EPSILONS, ALPHAS))
results = Parallel()(  # Give it n_jobs=-1 to use every core.
    delayed(histories)(share_experience=share, epsilon=epsilon, alpha=ALPHAS[name])
    for share, epsilon, name in settings
)
runs = dict(zip(settings, results, strict=True))
optimum = task.world.initial @ fe.solve_composite(task, GAMMA)[0].max(axis=1)

figure = Figure(figsize=(9, 6), layout="constrained")
panels = figure.subplots(2, 2, sharex=True, sharey=True)
for ax, (share, epsilon) in zip(panels.flat, product(SHARING, EPSILONS), strict=True):
    title = f"{'Shared' if share else 'Plain'} updates, epsilon {epsilon}"
    curves = {name: runs[share, epsilon, name] for name in ALPHAS}
    fe.plot.policy_values(curves, ax, optimum=optimum).set_title(title)
    ax.label_outer()
    ax.get_legend().remove()
    last = [np.mean([run.values[-1] for run in curve]) / optimum for curve in curves.values()]
    print(f"{title:28}", *(f"{part:4.0%}" for part in last))
figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
figure.savefig(path, dpi=100)
