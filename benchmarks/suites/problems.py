"""Seeded inputs that several suites, and the races against peers, have in common."""

import numpy as np

import fastelrl as fe


def random_columns(n_rows, n_states, n_actions=4, successors=5, seed=0):
    """state, action, reward and next state, where each pair has a few possible successors."""
    rng = np.random.default_rng(seed)
    state, action = rng.integers(n_states, size=n_rows), rng.integers(n_actions, size=n_rows)
    next_state = (7 * state + action + 1009 * rng.integers(successors, size=n_rows)) % n_states
    return state, action, rng.normal(size=n_rows), next_state


def related_logs(n_tasks, n_rows, n_states, n_actions, seed=0):
    """Logs of tasks that each mix three dense random models."""
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.ones(n_states), size=(3, n_states, n_actions))
    rewards = rng.normal(size=(3, n_states, n_actions))
    return [
        fe.MDP(
            np.tensordot(mix, transitions, 1), np.tensordot(mix, rewards, 1), 0.95, reward_noise=0.5
        ).sample(n_rows, horizon=50, rng=rng)
        for mix in rng.dirichlet(np.ones(3), size=n_tasks)
    ]


def gymnasium_logs(name, n_tasks, n_rows, seed=0):
    """Logs of a random walk in a toy-text world, started anywhere, and the world's size."""
    import gymnasium

    rng = np.random.default_rng(seed)
    world = fe.MDP.from_gymnasium(gymnasium.make(name), 0.95)
    anywhere = fe.MDP(*world.to_sparse(), 0.95, ending=world.ending, reward_noise=0.1)
    logs = [anywhere.sample(n_rows, horizon=50, rng=rng) for _ in range(n_tasks)]
    return logs, world.n_states, world.n_actions


def lasso_problem(n, correlation, seed=0, share=0.2):
    """Columns with a common part, of which a share explain y. Returns X, y and the penalty."""
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - correlation) * rng.normal(size=(5 * n, n))
    X += np.sqrt(correlation) * rng.normal(size=(5 * n, 1))
    n_used = max(int(share * n), 2)
    y = X[:, :n_used] @ rng.normal(size=n_used) + rng.normal(size=5 * n)
    return X, y, 0.02 * float(np.abs(X.T @ y).max())


def regression_terms(n_tasks, d, rows_per_parameter=2.0, seed=0):
    """theta and a dense D for ridge regressions whose weights are near a plane of rank 10."""
    rng = np.random.default_rng(seed)
    basis = rng.normal(size=(d, 10))
    for _ in range(n_tasks):
        X = rng.normal(size=(int(rows_per_parameter * d), d))
        theta = basis @ rng.normal(size=10) + 0.1 * rng.normal(size=d)
        yield theta, X.T @ X / len(X) + 0.01 * np.eye(d)
