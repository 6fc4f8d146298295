"""Random models, and answers for them that owe nothing to the planner."""

import itertools
from fractions import Fraction

import numpy as np
from scipy import sparse

import fastelrl as fe
from fastelrl.mdp.dynamics import Dynamics

KINDS = (
    *("dense", "sparse", "deterministic", "periodic", "band", "absorbing", "tied"),
    *("shared", "acyclic", "layered", "spread"),
)


def random_model(
    kind, n_states, n_actions, gamma, seed, *, ends=False, masked=True, dtype=np.float64
):
    rng = np.random.default_rng(seed)
    shape = (n_states, n_actions)
    states = np.arange(n_states)[:, None]
    weights = rng.random((*shape, n_states)) if kind == "dense" else np.zeros((*shape, n_states))
    for _ in range(1 if kind in ("deterministic", "periodic") else 3):
        following = rng.integers(n_states, size=shape)
        if kind == "periodic":
            following = (states + 1 + 2 * rng.integers(2, size=shape)) % n_states
        if kind == "band":
            following = (states + rng.integers(-2, 3, size=shape)).clip(0, n_states - 1)
        if kind in ("acyclic", "layered"):
            width = 1 if kind == "acyclic" else 3
            top = states // width * width + width - 1
            following = (top - rng.integers(width + 4, size=shape)).clip(0, n_states - 1)
        weights[states, np.arange(n_actions), following] += rng.random(shape) + 0.01
    rewards = rng.normal(size=shape)
    if kind == "absorbing":
        weights[::5] = np.eye(n_states)[::5, None]
    if kind == "shared":
        weights = weights[rng.integers(1 + n_states // 4, size=shape), 0]
    if kind in ("acyclic", "layered") and seed % 2:
        order = rng.permutation(n_states)
        weights = weights[order][..., order]
    if kind == "tied":
        weights[:, -1], rewards = weights[:, 0], rewards.round()
        rewards[:, -1] = rewards[:, 0]
    ending = rng.random(shape) * (rng.random(shape) < 0.2) * ends
    transitions = weights / weights.sum(axis=2, keepdims=True) * (1 - ending[..., None])
    available = rng.random(shape) < (0.8 if masked else 1)
    available[:, 0] = True
    if kind != "spread":
        return fe.MDP(transitions.astype(dtype), rewards, gamma, ending=ending, available=available)
    rows = sparse.csr_array(transitions.reshape(-1, n_states))
    spread = rng.choice([0, 1e-3, 0.3], ending.size) * (1 - ending.ravel())
    data = rows.data * np.repeat(1 - spread / (1 - ending.ravel()), np.diff(rows.indptr))
    parts = data, rows.indptr.astype(np.int32), rows.indices.astype(np.int32), spread
    dynamics = Dynamics(n_states, *parts)
    return fe.MDP.from_parts(dynamics, rewards, gamma, ending=ending, available=available)


def grid(side, gamma, *, slip=0.2, step=-1.0, prize=0.0):
    """A slippery square whose last corner ends the episode."""
    n_states = side * side
    row, column = np.divmod(np.arange(n_states), side)
    moves = [
        (row + down).clip(0, side - 1) * side + (column + right).clip(0, side - 1)
        for down, right in ((0, -1), (1, 0), (0, 1), (-1, 0))
    ]
    transitions = np.zeros((n_states, 4, n_states))
    for action, (turn, chance) in itertools.product(
        range(4), ((0, 1 - slip), (1, slip / 2), (3, slip / 2))
    ):
        transitions[np.arange(n_states), action, moves[(action + turn) % 4]] += chance
    terminal = np.arange(n_states) == n_states - 1
    return fe.MDP(transitions, step + prize * transitions[..., -1], gamma, terminal=terminal)


def policy_values(mdp, policy, gamma=None):
    """A linear solve, refined in extended precision."""
    transitions, rewards = mdp.to_dense()
    weights = np.eye(mdp.n_actions)[policy] if np.ndim(policy) == 1 else policy
    chain = np.einsum("sa,sat->st", weights, transitions).astype(np.longdouble)
    paid = (weights * np.where(weights > 0, rewards, 0)).sum(axis=1)
    system = np.eye(mdp.n_states) - (mdp.gamma if gamma is None else gamma) * chain
    values = np.zeros(mdp.n_states, np.longdouble)
    for _ in range(3):
        values += np.linalg.solve(system.astype(float), (paid - system @ values).astype(float))
    return values


def action_values(mdp, values):
    transitions, rewards = mdp.to_dense()
    return np.where(mdp.available, rewards + mdp.gamma * (transitions @ values), -np.inf)


def optimal_values(mdp):
    """Howard's policy iteration."""
    policy = mdp.available.argmax(axis=1)
    while True:
        values = policy_values(mdp, policy)
        q = action_values(mdp, values)
        better = q.max(axis=1) > q[np.arange(mdp.n_states), policy] + 1e-17 * np.abs(values).max()
        if not better.any():
            return values
        policy = np.where(better, q.argmax(axis=1), policy)


def exact_values(mdp):
    """The best of all policies of a tiny model, in rational arithmetic."""
    transitions, rewards = mdp.to_dense()
    exact = np.vectorize(Fraction, otypes=[object])
    states, best = np.arange(mdp.n_states), None
    for policy in itertools.product(*map(np.flatnonzero, mdp.available)):
        system = np.eye(mdp.n_states, dtype=int).astype(object)
        system -= Fraction(mdp.gamma) * exact(transitions[states, policy])
        table = np.column_stack([system, exact(rewards[states, policy])])
        for pivot in states:
            row = table[pivot] / table[pivot, pivot]
            table -= np.outer(table[:, pivot], row)
            table[pivot] = row
        best = table[:, -1] if best is None else np.maximum(best, table[:, -1])
    return best
