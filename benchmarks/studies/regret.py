"""The baselines' regret, and the manual's figure.

python -m benchmarks.studies.regret [table] [figure]
"""

import sys
from functools import partial

import gymnasium
from matplotlib.figure import Figure

import fastelrl as fe
from fastelrl.experiments import PSRL, UCRL2B, regret


def table():
    lake = fe.MDP.from_gymnasium(gymnasium.make("FrozenLake-v1"), 0.99)
    settings = {
        "RiverSwim, continuing": (fe.domains.river_swim(), None),
        "RiverSwim, episodes of 50": (fe.domains.river_swim(), 50),
        "`windy`, episodes of 50": (fe.domains.windy, 50),
        "FrozenLake, episodes of 100": (lake, 100),
    }
    agents = {
        "`PSRL`": PSRL,
        "`UCRL2B`": UCRL2B,
        "With `caution=1`": partial(UCRL2B, caution=1),
        "`QLearner`": fe.QLearner,
    }
    print(f"| In 20,000 steps | {' | '.join(agents)} |\n|---|{'--:|' * len(agents)}")
    for name, (tasks, max_steps) in settings.items():
        found = regret(agents, tasks, 20_000, max_steps=max_steps, repeats=10, points=1, rng=0)
        cells = map("{:,.0f} ± {:,.0f}".format, found.mean[:, 0], found.standard_error[:, 0])
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def figure():
    agents = [fe.BayesianMBELRL, PSRL, UCRL2B, fe.QLearner]
    found = regret(agents, fe.domains.windy, 2000, n_tasks=8, max_steps=50, repeats=10, rng=0)
    canvas = Figure(figsize=(6, 3.4), layout="constrained")
    fe.plot.regret(found, canvas.subplots()).set_title("Eight windy tasks")
    canvas.savefig("docs/figures/regret.png")
    print(found)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["table", "figure"]:
        {"table": table, "figure": figure}[part]()
