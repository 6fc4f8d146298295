"""Beyond finite MDPs: learns the linear dynamics of a fleet of robots, and controls each by LQR.

    python examples/robots_lqr.py [FIGURE.png]

A robot is a row of three carts joined by springs, with a motor on each end. Robots differ in mass,
stiffness and friction. Each is shaken for a few steps, and must then be brought to rest.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from scipy.linalg import expm, solve_discrete_are, solve_discrete_lyapunov

import fastelrl as fe

N_STATES, N_MOTORS, N_ROBOTS = 6, 2, 100
STEP, NOISE = 0.3, 0.1
STATE_COST, MOTOR_COST = np.eye(N_STATES), 0.1 * np.eye(N_MOTORS)


def random_robot(rng):
    """[A B], where the next state is A x + B u."""
    mass, stiffness, friction = rng.uniform([0.4, 0.5, 0.05], [2.0, 4.0, 0.5])
    rates = np.zeros((8, 8))
    rates[:3, 3:6] = np.eye(3)
    rates[3:6, :3] = -stiffness / mass * (2 * np.eye(3) - np.eye(3, k=1) - np.eye(3, k=-1))
    rates[3:6, 3:6] = -friction / mass * np.eye(3)
    rates[[3, 5], [6, 7]] = 1 / mass
    return expm(STEP * rates)[:N_STATES]


def shake(robot, n_steps, rng):
    """The ridge estimate of [A B] from one run under random forces, and its curvature."""
    state, inputs, outputs = rng.normal(size=N_STATES), [], []
    for _ in range(n_steps):
        inputs.append(np.append(state, rng.normal(size=N_MOTORS)))
        state = robot @ inputs[-1] + NOISE * rng.normal(size=N_STATES)
        outputs.append(state)
    X, Y = np.array(inputs), np.array(outputs)
    gram = X.T @ X + 5 * NOISE**2 * np.eye(X.shape[1])
    return np.linalg.solve(gram, X.T @ Y).T, gram / n_steps


def cost(robot, believed):
    """The long-run cost, on the real robot, of the controller that is best for `believed`."""
    A, B = np.hsplit(believed, [N_STATES])
    P = solve_discrete_are(A, B, STATE_COST, MOTOR_COST)
    gain = np.linalg.solve(MOTOR_COST + B.T @ P @ B, B.T @ P @ A)
    loop = robot @ np.vstack([np.eye(N_STATES), -gain])
    if np.abs(np.linalg.eigvals(loop)).max() >= 1:
        return np.inf
    return np.trace(solve_discrete_lyapunov(loop.T, STATE_COST + gain.T @ MOTOR_COST @ gain))


rng = np.random.default_rng(0)
robots = [random_robot(rng) for _ in range(N_ROBOTS)]
best = np.array([cost(robot, robot) for robot in robots])
lengths, excess = [10, 15, 25, 50, 100], {"Each robot alone": [], "ELLA": []}
for n_steps in lengths:
    fits = [shake(robot, n_steps, rng) for robot in robots]
    ella = fe.ELLA(robots[0].size, rank=4, sparsity=1e-4, basis_penalty=1e-5)
    for name in 2 * list(range(N_ROBOTS)):  # a second visit recodes the early robots
        estimate, gram = fits[name]
        # Each row of [A B] is a regression on the same inputs, so D has six equal blocks.
        ella.partial_fit(name, estimate.ravel(), [gram] * N_STATES)
    shared = [ella.parameters(name).reshape(N_STATES, -1) for name in range(N_ROBOTS)]
    for label, models in zip(excess, ([fit for fit, _ in fits], shared), strict=True):
        ratios = np.array(list(map(cost, robots, models))) / best
        excess[label].append(100 * (np.median(ratios) - 1))
        print(
            f"{n_steps:3} steps, {label:16}: median cost {excess[label][-1]:5.1f}% above the best, "
            f"{np.isinf(ratios).sum()} unstable"
        )

figure, axes = plt.subplots(figsize=(5, 3.4), layout="constrained")
for label, values in excess.items():
    axes.loglog(lengths, values, marker="o", label=label)
axes.set(xlabel="Steps of data for each robot", ylabel="Median LQR cost above the best (%)")
axes.set_xticks(lengths, map(str, lengths))
axes.set_xticks([], minor=True)
axes.legend(frameon=False)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "robots_lqr.png", dpi=110)
