"""A robot fetches coffee and mail in one building after another, and learns each one faster.

The buildings share a plan, and differ in their floors and draughts.

    python examples/errands.py [figure.png] [number of robots]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import fastelrl as fe
from fastelrl.domains import OFFICE, buildings, office

N_BUILDINGS, N_ERRANDS = 8, 10
path = sys.argv[1] if len(sys.argv) > 1 else "errands.png"
n_robots = int(sys.argv[2]) if len(sys.argv) > 2 else 20


def steps_to_finish(agent, task):
    """The steps that it takes to get the errand done ten times, failures included."""
    steps = done = 0
    while done < N_ERRANDS:
        history = agent.train(task, episodes=N_ERRANDS - done)
        steps, done = steps + history.steps.sum(), done + history.solved.sum()
    return steps


steps = {"Each building alone": [], "With what it has learned": []}
for rng in np.random.default_rng(0).spawn(n_robots):
    learner = fe.BayesianMBELRL(*OFFICE.moves.shape)
    for number, building in enumerate(buildings(N_BUILDINGS, rng=rng)):
        task = office("both", world=building)
        size = task.n_states, task.n_actions, task.n_stages
        novice = fe.ModelBasedEQLearner(*size, rng=rng)
        robot = fe.ModelBasedEQLearner(*size, learner=learner, world=number, rng=rng)
        for counts, agent in zip(steps.values(), (novice, robot), strict=True):
            counts.append(steps_to_finish(agent, task))

figure = Figure(figsize=(9, 3.4), layout="constrained")
curves, floor = figure.subplots(1, 2)
for name, counts in steps.items():
    means = np.reshape(counts, (n_robots, N_BUILDINGS)).mean(axis=0)
    curves.plot(1 + np.arange(N_BUILDINGS), means, marker="o", label=name)
    print(f"{name:26}", *(f"{mean:5.0f}" for mean in means))
curves.set(xlabel="Building", ylabel=f"Steps for {N_ERRANDS} errands", ylim=0)
curves.legend(frameon=False)
fe.plot.arrows(OFFICE, robot.q_values[0], floor).set_title("The first leg, in the last building")
figure.savefig(path, dpi=100)
