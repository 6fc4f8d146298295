"""Choosing an action from a table, and EQ-Learning's update of it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastelrl._kernels.stepping.compiling import borrow, expand, inline, unsigned
from fastelrl._kernels.stepping.drawing import LOW_BITS, Seed, random_bits
from fastelrl._kernels.stepping.layouts import (
    ALPHA,
    EPSILON,
    GAMMA,
    HANDOVER,
    PER_EPISODE,
    PER_STEP,
    PER_VISIT,
    STEPS,
)

_LOWEST = np.finfo(np.float64).min


class Agent(NamedTuple):
    """An entry is `q[stage * stride + state * n_actions + action]`; its visits are `size` later."""

    q: NDArray
    n_stages: int
    n_actions: int
    stride: int
    size: int
    alpha: float
    cut: int  # Epsilon times 2**32.
    gamma: float
    handover: float
    has_decay: bool  # If so, `settings` says which of `alpha` and `cut` is replaced, and by what.
    settings: NDArray


@inline
def layout_of(shape: tuple[int, int, int]) -> tuple[int, int]:
    """A, and the distance between two stages' tables, which is 0 where one table serves all."""
    n_tables, n_states, n_actions = shape
    return n_actions, n_states * n_actions * (n_tables > 1)


@inline
def unpack(tables: NDArray, settings: NDArray, n_actions: int = 0, may_decay: bool = True) -> Agent:
    """Constants for the last two arguments let the compiler unroll loops and drop branches."""
    n_stages, stride = tables.shape[1], layout_of(tables.shape[1:])[1]
    return Agent(
        borrow(tables),
        n_stages,
        n_actions or tables.shape[3],
        stride,
        tables.size // 2,
        settings[ALPHA],
        int(settings[EPSILON] * 2.0**32),
        settings[GAMMA],
        settings[HANDOVER],
        may_decay and settings[ALPHA + 1] + settings[EPSILON + 1] != PER_EPISODE,
        borrow(settings),
    )


@inline
def _rate(settings: NDArray, first: int, n_visits: float) -> float:
    """The rate whose numbers begin at `settings[first]`."""
    per, start = settings[first + 1], settings[first + 2]
    half_life, end = settings[first + 3], settings[first + 4]
    if per == PER_EPISODE:
        return settings[first]
    return end + (start - end) / (
        1 + (settings[STEPS] if per == PER_STEP else n_visits) / half_life
    )


@expand
def best_of(q: NDArray, row: int, n_actions: int) -> float:
    best = q[unsigned(row)]
    for action in range(1, n_actions):
        value = q[unsigned(row + action)]
        best = value if value > best else best
    return best


@expand
def epsilon_greedy(q: NDArray, row: int, n_actions: int, cut: int, seed: Seed) -> tuple[Seed, int]:
    """Uniform over the best actions, or with chance `cut / 2**32` over all that are above -inf."""
    seed, high, low = random_bits(seed)
    if low < cut:
        chosen = high * n_actions >> 32
        while q[unsigned(row + chosen)] < _LOWEST <= best_of(q, row, n_actions):
            seed, high, _ = random_bits(seed)
            chosen = high * n_actions >> 32
        return seed, chosen
    best, chosen, n_tied = q[unsigned(row)], 0, 1
    for action in range(1, n_actions):
        value = q[unsigned(row + action)]
        if value > best:
            best, chosen, n_tied = value, action, 1
        elif value >= best:
            n_tied += 1
            if n_actions > 8:  # For fewer, what is left of the first draw is random enough.
                seed, high, _ = random_bits(seed)
            high = (high & LOW_BITS) * n_tied
            chosen = action if high <= LOW_BITS else chosen
    return seed, chosen


@inline
def choose(policy: NDArray, row: int, n_actions: int, greedy: bool, seed: Seed) -> tuple[Seed, int]:
    """`policy` holds action values if `greedy`, and otherwise running totals of chances."""
    if greedy:
        return epsilon_greedy(policy, row, n_actions, 0, seed)
    seed, high, _ = random_bits(seed)
    point = (high + 0.5) * 2.0**-32 * policy[unsigned(row + n_actions - 1)]
    chosen = 0
    for action in range(n_actions - 1):
        chosen += policy[unsigned(row + action)] <= point
    return seed, chosen


@expand
def act(agent: Agent, stage: int, state: int, seed: Seed) -> tuple[Seed, int]:
    """Epsilon-greedy. A state's visits are those of all its actions, in this stage."""
    row, cut = stage * agent.stride + state * agent.n_actions, agent.cut
    if agent.has_decay:
        n_visits = 0.0
        for action in range(agent.n_actions if agent.settings[EPSILON + 1] == PER_VISIT else 0):
            n_visits += agent.q[unsigned(agent.size + row + action)]
        cut = int(_rate(agent.settings, EPSILON, n_visits) * 2.0**32)
    return epsilon_greedy(agent.q, row, agent.n_actions, cut, seed)


@expand
def learn(
    agent: Agent, stage: int, pair: int, reward: float, state: int, next_stage: int, done: bool
) -> None:
    """Equations 1 to 3, for a step that took `pair` to `state`."""
    q, n_actions, stride, settings = agent.q, agent.n_actions, agent.stride, agent.settings
    target, entry, alpha = reward, stage * stride + pair, agent.alpha
    if not done:
        discount = agent.gamma if next_stage * stride == stage * stride else agent.handover
        target += discount * best_of(q, next_stage * stride + state * n_actions, n_actions)
    if agent.has_decay:
        visits = unsigned(agent.size + entry)
        alpha = _rate(settings, ALPHA, q[visits])
        if max(settings[ALPHA + 1], settings[EPSILON + 1]) == PER_VISIT:
            q[visits] += 1
    q[unsigned(entry)] += alpha * (target - q[unsigned(entry)])


@expand
def learn_all(
    agent: Agent, verdicts: NDArray, event: int, pair: int, reward: float, state: int, ends: bool
) -> None:
    """One step of the world teaches every stage; later ones first, so values pass straight back.

    `verdicts` is flat, with `n_stages` entries for each event.
    """
    for stage in range(agent.n_stages - 1, -1, -1):
        verdict = verdicts[unsigned(event * agent.n_stages + stage)]
        paid = reward + verdict.reward
        learn(agent, stage, pair, paid, state, verdict.next_stage, ends | verdict.done)
