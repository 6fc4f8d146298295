"""Transitions and rewards of the shapes that planners meet. Sparse ones have row s*A + a."""

import numpy as np
from scipy import sparse


def dense(n_states, n_actions, seed=0, leading=()):
    rng = np.random.default_rng(seed)
    transitions = rng.random((*leading, n_states, n_actions, n_states))
    transitions /= transitions.sum(axis=-1, keepdims=True)
    return transitions, rng.normal(size=transitions.shape[:-1])


def ring(n_states, n_actions, seed=0, width=0.004, leak=1e-3):
    """Dense, but slow to mix: each action drifts round a ring, and rarely jumps anywhere."""
    rng = np.random.default_rng(seed)
    place = np.arange(n_states) / n_states
    aim = place[:, None] + width * np.linspace(-1, 1, n_actions)
    distance = (place - aim[..., None] + 0.5) % 1 - 0.5
    near, far = np.exp(-np.abs(distance) / width), rng.random(distance.shape)
    transitions = (1 - leak) * near / near.sum(axis=-1, keepdims=True)
    transitions += leak * far / far.sum(axis=-1, keepdims=True)
    return transitions, np.sin(6 * np.pi * place)[:, None] + rng.normal(size=aim.shape)


def from_successors(successors, weights):
    """Both are (S, A, K)."""
    n_states, n_actions, n_successors = successors.shape
    chances = np.broadcast_to(weights / weights.sum(axis=-1, keepdims=True), successors.shape)
    rows = np.repeat(np.arange(n_states * n_actions, dtype=np.int32), n_successors)
    entries = chances.ravel(), (rows, successors.ravel().astype(np.int32))
    matrix = sparse.csr_array(entries, shape=(n_states * n_actions, n_states))
    matrix.eliminate_zeros()
    return matrix


def garnet(n_states, n_actions=4, n_successors=5, seed=0):
    rng = np.random.default_rng(seed)
    shape = (n_states, n_actions, n_successors)
    transitions = from_successors(rng.integers(n_states, size=shape), rng.exponential(size=shape))
    return transitions, rng.random(shape[:2])


def with_exits(n_states, n_actions=4, n_exits=10, seed=0):
    """A Garnet of costs, in which a few states absorb and cost nothing."""
    rng = np.random.default_rng(seed)
    shape = (n_states, n_actions, 3)
    successors, rewards = rng.integers(n_states, size=shape), -rng.random(shape[:2])
    successors[:n_exits], rewards[:n_exits] = np.arange(n_exits)[:, None, None], 0
    return from_successors(successors, rng.exponential(size=shape)), rewards


def band(n_states, n_actions=3, width=2, seed=0):
    """Like a queue or a stock: each step goes to a state close by."""
    rng = np.random.default_rng(seed)
    shape = (n_states, n_actions, 2 * width + 1)
    nearby = np.arange(n_states)[:, None, None] + np.arange(-width, width + 1)
    successors = np.broadcast_to(nearby.clip(0, n_states - 1), shape)
    return from_successors(successors, rng.exponential(size=shape)), rng.random(shape[:2])


def replacement(n_states, width=3, seed=0):
    """A machine wears by a few states a step and costs ever more, until it is replaced."""
    rng = np.random.default_rng(seed)
    ages = np.column_stack([np.arange(n_states), np.zeros(n_states, int)])
    successors = (ages[..., None] + np.arange(width + 1)).clip(0, n_states - 1)
    rewards = -ages / n_states - [0, rng.uniform(1, 20)]
    return from_successors(successors, rng.exponential(size=width + 1)), rewards


def clusters(n_states, n_actions=4, n_clusters=10, leak=1e-3, seed=0):
    """Each cluster mixes quickly, but is seldom left."""
    rng = np.random.default_rng(seed)
    shape, size = (n_states, n_actions, 4), max(2, n_states // n_clusters)
    cluster = np.arange(n_states) // size
    successors = (size * cluster[:, None, None] + rng.integers(size, size=shape)) % n_states
    successors[..., 0] = rng.integers(n_states, size=shape[:2])
    weights = rng.exponential(size=shape) * [leak, 1, 1, 1]
    return from_successors(successors, weights), rng.random(shape[:2]) + np.sin(cluster)[:, None]


def grid(side, rewards="cost", slip=0.2, shuffled=False, n_dimensions=2, seed=0):
    """Moves slip sideways. Rewards are "random", or lead to a far corner by "cost" or "prize"."""
    rng = np.random.default_rng(seed)
    shape, n_states, n_actions = (side,) * n_dimensions, side**n_dimensions, 2 * n_dimensions
    cells = np.indices(shape).reshape(n_dimensions, -1)
    steps = np.vstack([np.eye(n_dimensions, dtype=int), -np.eye(n_dimensions, dtype=int)])
    moves = [np.ravel_multi_index(cells + step[:, None], shape, mode="clip") for step in steps]
    successors = np.repeat(np.transpose(moves)[:, None], n_actions, axis=1)
    alignment = steps @ steps.T
    weights = (1 - slip) * (alignment == 1) + slip / (n_actions - 2) * (alignment == 0)
    if rewards == "random":
        paid = rng.random((n_states, n_actions))
    else:
        paid = ((successors == n_states - 1) * weights).sum(axis=-1) if rewards == "prize" else -1
        paid = paid * np.ones((n_states, n_actions))
        successors[-1], paid[-1] = n_states - 1, 0
    if shuffled:
        order = rng.permutation(n_states)
        successors, paid = np.argsort(order)[successors[order]], paid[order]
    return from_successors(successors, weights), paid
