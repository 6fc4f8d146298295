"""Numba kernels that step a world. They share one file because Numba's cache tracks no other.

Values and policies come as (stages, S, A) arrays; a single table serves every stage. `seed` is the
generator's state, which is passed along by value so that it stays in a register.

Each kernel is called with one signature only. Numba numbers a function's cached signatures without
a lock, so processes that compiled different ones at once could load each other's.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import njit, typeof, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from fastelrl._kernels.layouts import (
    UNLISTED,
    VERDICT,
    Episodes,
    Guide,
    Learning,
    Rows,
    Rules,
    Table,
)

Seed: TypeAlias = np.uint64

_LOWEST = np.finfo(np.float64).min
_LOW_BITS = 2**32 - 1
_LARGEST_REWARD = 1e100
_MOST_UNROLLED_ACTIONS = 8

# An unsigned index spares the test for counting from the end.
_unsigned = np.uint64
# Nothing here allocates, so reference counting, which would dominate a step, is switched off.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_inline: Any = njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)  # type: ignore


def _kernel(function: Any, *, nogil: bool = True) -> Any:
    try:
        return njit(function, cache=True, nogil=nogil, **_OPTIONS)
    except RuntimeError:  # No folder is writable, so each process compiles its own.
        return njit(function, nogil=nogil, **_OPTIONS)


@intrinsic
def _folded_product(_typing: Any, left: Any, right: Any) -> Any:
    """The two halves of a 128-bit product, xored together."""

    def emit(_context: Any, builder: Any, _signature: Any, factors: Any) -> Any:
        wide, word = ir.IntType(128), ir.IntType(64)
        product = builder.mul(*(builder.zext(factor, wide) for factor in factors))
        return builder.trunc(builder.xor(product, builder.lshr(product, wide(64))), word)

    return types.uint64(types.uint64, types.uint64), emit


@_inline
def _random(seed: Seed) -> tuple[Seed, Any, Any]:
    """Wang Yi's wyrand: the next seed, and two independent whole numbers below 2**32."""
    seed += _unsigned(0xA0761D6478BD642F)
    bits: Any = _folded_product(seed, seed ^ _unsigned(0xE7037ED1A0B428DB))  # type: ignore
    return seed, np.int64(bits >> _unsigned(32)), np.int64(bits & _unsigned(_LOW_BITS))


@_inline
def _normal(seed: Seed) -> tuple[Seed, float]:
    """Kinderman and Monahan's ratio of uniforms; the first test spares most logarithms."""
    while True:
        seed, high, low = _random(seed)
        height = (high + 0.5) * 2.0**-32
        value = 1.7155277699214135 * ((low + 0.5) * 2.0**-32 - 0.5) / height
        square = value * value
        if square <= 5 - 5.136101666750966 * height or square <= -4 * np.log(height):
            return seed, value


@_kernel
def fill_aliases(starts: NDArray, chance: NDArray, slots: NDArray, queue: NDArray) -> None:
    """Walker's alias tables, one for each row of `starts`. Overwrites `chance`."""
    for row in range(len(starts) - 1):
        low, high = starts[row], starts[row + 1]
        total = 0.0
        for slot in range(low, high):
            total += chance[slot]
        scale = (high - low) / total
        # Slots with less than their share fill the queue from the front, the others from the back.
        n_small, large = 0, high - low
        for slot in range(low, high):
            chance[slot] *= scale
            slots[slot].alias, slots[slot].alias_arrival = slot, slots[slot].arrival
            queue[n_small] = queue[large - 1] = slot
            is_small = chance[slot] < 1
            n_small += is_small
            large -= not is_small
        small = 0
        while small < large < high - low:
            taker, giver = queue[small], queue[large]
            slots[taker].cut = min(max(chance[taker] * 2.0**32, 0), _LOW_BITS)
            slots[taker].alias, slots[taker].alias_arrival = giver, slots[giver].arrival
            chance[giver] -= 1 - chance[taker]
            small += 1
            large += chance[giver] < 1


@_inline
def _draw(table: Table, row: int, seed: Seed) -> tuple[Seed, int, int]:
    """The seed, an outcome and its arrival. One read gives both arrivals that the draw may pick."""
    seed, high, low = _random(seed)
    first = table.starts[_unsigned(row)]
    outcome = first + (high * (table.starts[_unsigned(row + 1)] - first) >> 32)
    slot = table.slots[_unsigned(outcome)]
    alias, own, other, stays = slot.alias, slot.arrival, slot.alias_arrival, low < slot.cut
    return seed, outcome if stays else alias, own if stays else other


@_inline
def _step(table: Table, pair: int, certain: bool, seed: Seed) -> tuple[Seed, int, int, float, bool]:
    """The seed, the outcome, the next state, the reward, and whether the world ends."""
    if certain:
        outcome, arrival = pair, table.slots[_unsigned(pair)].arrival
    else:
        seed, outcome, arrival = _draw(table, pair, seed)
    reward = table.rewards[_unsigned(outcome)]
    if not certain and table.reward_noise:
        seed, noise = _normal(seed)
        reward += table.reward_noise * noise
    if arrival >= 0:
        return seed, outcome, arrival, reward, False
    if certain or arrival != UNLISTED:
        return seed, outcome, ~arrival, reward, True
    listed = table.starts[pair]
    seed, high, _ = _random(seed)
    arrival = high * (table.n_states - (outcome - listed)) >> 32
    while listed < outcome and table.slots[listed].arrival <= arrival:
        listed, arrival = listed + 1, arrival + 1
    return seed, outcome, arrival, reward, False


@njit(inline="always")  # `flat` points into the frame that made it.
def _flatten(tables: NDArray) -> tuple[Any, int, int]:
    """`flat`, A and `stride`, so that an entry is `flat[stage * stride + state * A + action]`."""
    n_tables, n_states, n_actions = tables.shape
    return tables.flat, n_actions, n_states * n_actions * (n_tables > 1)


@_inline
def _best(q: NDArray, row: int, n_actions: int) -> float:
    best = q[_unsigned(row)]
    for action in range(1, n_actions):
        value = q[_unsigned(row + action)]
        best = value if value > best else best
    return best


@_inline
def _epsilon_greedy(q: NDArray, row: int, n_actions: int, cut: int, seed: Seed) -> tuple[Seed, int]:
    """Uniform over the best actions, or with chance `cut / 2**32` over all that are above -inf."""
    seed, high, low = _random(seed)
    if low < cut:
        chosen = high * n_actions >> 32
        while q[_unsigned(row + chosen)] < _LOWEST <= _best(q, row, n_actions):
            seed, high, _ = _random(seed)
            chosen = high * n_actions >> 32
        return seed, chosen
    best, chosen, n_tied = q[_unsigned(row)], 0, 1
    for action in range(1, n_actions):
        value = q[_unsigned(row + action)]
        if value > best:
            best, chosen, n_tied = value, action, 1
        elif value >= best:
            n_tied += 1
            seed, high, _ = _random(seed)
            chosen = action if high * n_tied <= _LOW_BITS else chosen
    return seed, chosen


@_inline
def _choose(
    policy: NDArray, row: int, n_actions: int, greedy: bool, seed: Seed
) -> tuple[Seed, int]:
    """`policy` holds action values if `greedy`, and otherwise running totals of chances."""
    if greedy:
        return _epsilon_greedy(policy, row, n_actions, 0, seed)
    seed, high, _ = _random(seed)
    point = (high + 0.5) * 2.0**-32 * policy[_unsigned(row + n_actions - 1)]
    chosen = 0
    for action in range(n_actions - 1):
        chosen += policy[_unsigned(row + action)] <= point
    return seed, chosen


@_inline
def _learn(
    tables: tuple, stage: int, pair: int, reward: float, state: int, next_stage: int, done: bool
) -> None:
    """Equations 1 to 3, for a step that took `pair` to `state`."""
    q, n_actions, stride, alpha, gamma = tables
    target = reward
    if not done:
        # A module that finishes is paid the next one's value, undiscounted.
        discount = gamma if next_stage * stride == stage * stride else 1.0
        target += discount * _best(q, next_stage * stride + state * n_actions, n_actions)
    entry = _unsigned(stage * stride + pair)
    q[entry] += alpha * (target - q[entry])


@_inline
def _learn_all(
    tables: tuple, verdicts: NDArray, pair: int, reward: float, state: int, ends: bool
) -> None:
    """One step of the world teaches every stage; later ones first, so values pass straight back."""
    for stage in range(len(verdicts) - 1, -1, -1):
        verdict = verdicts[stage]
        paid = reward + verdict.reward
        _learn(tables, stage, pair, paid, state, verdict.next_stage, ends | verdict.done)


@_inline
def _resume(table: Table, episodes: Episodes, seed: Seed) -> tuple[Seed, int, int, float]:
    """The seed, stage, state and return so far, of a new episode if none is under way."""
    cursor = episodes.cursor[0]
    if cursor.step:
        return seed, cursor.stage, cursor.state, cursor.total
    if episodes.start >= 0:
        return seed, 0, episodes.start, 0.0
    seed, _, state = _draw(table, len(table.starts) - 2, seed)
    return seed, 0, state, 0.0


@_inline
def _pause(
    episodes: Episodes, steps: int, stage: int, state: int, total: float, done: bool
) -> None:
    """Notes `steps` more steps, and closes the episode if it is over."""
    cursor = episodes.cursor[0]
    cursor.step, cursor.stage, cursor.state, cursor.total = cursor.step + steps, stage, state, total
    if done or cursor.step == episodes.max_steps:
        log, episode = episodes.log, _unsigned(cursor.episode)
        if len(log.steps):
            log.steps[episode], log.returns[episode] = cursor.step, total
            log.terminated[episode], log.stages[episode] = done, stage
        cursor.episode, cursor.step = cursor.episode + 1, 0


@_kernel
def walk(
    table: Table, rules: Rules, episodes: Episodes, random_state: NDArray, guide: Guide, rows: Rows
) -> int:
    """Follows the guide, records the world's side of each step, and returns how many it took."""
    seed, cursor, wanted = random_state[0], episodes.cursor[0], guide.wanted
    policy, n_actions, stride = _flatten(guide.policy)
    taken, limit, satisfied = 0, len(rows.state), False
    while taken < limit and cursor.episode < episodes.count:
        seed, stage, state, total = _resume(table, episodes, seed)
        first, last, done = taken, min(limit, taken + episodes.max_steps - cursor.step), False
        while taken < last and not done:
            here, row = state * n_actions, _unsigned(taken)
            if len(wanted) and _best(wanted, here, n_actions) > 0:
                seed, action = _epsilon_greedy(wanted, here, n_actions, 0, seed)
                wanted[here + action] -= 1
                satisfied |= wanted[here + action] <= 0
            elif satisfied:
                break
            else:
                seed, action = _choose(policy, stage * stride + here, n_actions, guide.greedy, seed)
            rows.state[row], rows.action[row] = state, action
            seed, outcome, state, reward, done = _step(table, here + action, table.certain, seed)
            rows.next_state[row], rows.reward[row], rows.terminated[row] = state, reward, done
            total += reward * rules.world_rewards
            taken += 1
            event = rules.events[_unsigned(outcome)]
            if event:
                verdict = rules.verdicts[event, stage]
                stage, total, done = verdict.next_stage, total + verdict.reward, done | verdict.done
        _pause(episodes, taken - first, stage, state, total, done)
        if satisfied:
            break
    random_state[0] = seed
    return taken


def trainer(n_actions: int, certain: bool, share: bool) -> Callable[..., None]:
    """The training kernel. Compiling in a small number of actions makes it a fifth faster."""
    return _trainer(n_actions if n_actions <= _MOST_UNROLLED_ACTIONS else 0, certain, share)


@cache
def _trainer(fixed_actions: int, certain: bool, share: bool) -> Callable[..., None]:
    def train(
        table: Table,
        rules: Rules,
        episodes: Episodes,
        random_state: NDArray,
        learning: Learning,
        n_steps: int,
    ) -> None:
        """Acts epsilon-greedily and learns from each step, for at most `n_steps`."""
        seed, cursor = random_state[0], episodes.cursor[0]
        q, n_actions, stride = _flatten(learning.q)
        if fixed_actions:
            n_actions = fixed_actions
        while n_steps and cursor.episode < episodes.count:
            seed, stage, state, total = _resume(table, episodes, seed)
            tables = q, n_actions, stride, learning.alpha[cursor.episode], learning.gamma
            cut = int(learning.epsilon[cursor.episode] * 2.0**32)
            left = allowed = min(episodes.max_steps - cursor.step, n_steps)
            done = False
            while left:
                left -= 1
                row = stage * stride + state * n_actions
                seed, action = _epsilon_greedy(q, row, n_actions, cut, seed)
                pair = state * n_actions + action
                seed, outcome, state, reward, done = _step(table, pair, certain, seed)
                reward *= rules.world_rewards
                event = rules.events[_unsigned(outcome)]
                if not (share or event or done):  # Most steps.
                    _learn(tables, stage, pair, reward, state, stage, False)
                    total += reward
                    continue
                verdict = rules.verdicts[_unsigned(event), _unsigned(stage)]
                if share:
                    _learn_all(tables, rules.verdicts[event], pair, reward, state, done)
                reward, done = reward + verdict.reward, done | verdict.done
                if not share:
                    _learn(tables, stage, pair, reward, state, verdict.next_stage, done)
                stage, total = verdict.next_stage, total + reward
                if done:
                    break
            n_steps -= allowed - left
            _pause(episodes, allowed - left, stage, state, total, done)
        random_state[0] = seed

    train.__qualname__ = f"train_{fixed_actions}_{certain}_{share}"  # A cache file for each.
    return _kernel(train)


@_kernel
def replay(learning: Learning, stage: NDArray, next_stage: NDArray, rows: Rows) -> None:
    """Learns from rows in order. They hold the task's rewards and endings too."""
    q, n_actions, stride = _flatten(learning.q)
    for i in range(len(stage)):
        tables = q, n_actions, stride, learning.alpha[i], learning.gamma
        pair, state = rows.state[i] * n_actions + rows.action[i], rows.next_state[i]
        _learn(tables, stage[i], pair, rows.reward[i], state, next_stage[i], rows.terminated[i])


@_kernel
def replay_shared(learning: Learning, rules: Rules, rows: Rows) -> None:
    """Teaches every stage from rows in order. They hold the world's side, and an event each."""
    q, n_actions, stride = _flatten(learning.q)
    for i in range(len(rows.state)):
        tables = q, n_actions, stride, learning.alpha[i], learning.gamma
        pair, verdicts = rows.state[i] * n_actions + rows.action[i], rules.verdicts[rules.events[i]]
        _learn_all(tables, verdicts, pair, rows.reward[i], rows.next_state[i], rows.terminated[i])


def _choose_one(
    policy: NDArray, random_state: NDArray, greedy: bool, stage: int, state: int
) -> int:
    flat, n_actions, stride = _flatten(policy)
    row = stage * stride + state * n_actions
    random_state[0], action = _choose(flat, row, n_actions, greedy, random_state[0])
    return action


def _act(
    q: NDArray, random_state: NDArray, epsilon: float, n_stages: int, stage: int, state: int
) -> int:
    """-1 if an argument is out of range, which Python would be slow to find."""
    if not (0 <= stage < n_stages and 0 <= state < q.shape[1]):
        return -1
    flat, n_actions, stride = _flatten(q)
    row, cut = stage * stride + state * n_actions, int(epsilon * 2.0**32)
    random_state[0], action = _epsilon_greedy(flat, row, n_actions, cut, random_state[0])
    return action


def _update(
    q: NDArray,
    alpha: float,
    gamma: float,
    n_stages: int,
    stage: int,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    next_stage: int,
    done: bool,
) -> bool:
    """False, with nothing changed, if an argument is out of range or the action unavailable."""
    flat, n_actions, stride = _flatten(q)
    pair = state * n_actions + action
    if not (
        0 <= stage < n_stages
        and 0 <= next_stage <= n_stages
        and 0 <= state < q.shape[1]
        and 0 <= next_state < q.shape[1]
        and 0 <= action < n_actions
        and abs(reward) <= _LARGEST_REWARD
        and flat[stage * stride + pair] != -np.inf
    ):
        return False
    tables = flat, n_actions, stride, alpha, gamma
    _learn(tables, stage, pair, reward, next_state, next_stage, done or next_stage == n_stages)
    return True


def _update_all(
    q: NDArray,
    alpha: float,
    gamma: float,
    row: NDArray,
    pair: int,
    paid: float,
    to: int,
    ends: bool,
) -> None:
    flat, n_actions, stride = _flatten(q)
    _learn_all((flat, n_actions, stride, alpha, gamma), row, pair, paid, to, ends)


@cache
def single_step(name: str) -> Callable[..., Any]:
    """Machine code for one step from Python. It skips Numba's dispatch, and so checks no types."""
    q, seed, verdicts = np.zeros((0, 0, 0)), np.zeros(0, np.uint64), np.zeros(0, VERDICT)
    function, example = {
        "choose": (_choose_one, (q, seed, False, 0, 0)),
        "act": (_act, (q, seed, 0.0, 0, 0, 0)),
        "update": (_update, (q, 0.0, 0.0, 0, 0, 0, 0, 0.0, 0, 0, False)),
        "update_all": (_update_all, (q, 0.0, 0.0, verdicts, 0, 0.0, 0, False)),
    }[name]
    return _kernel(function, nogil=False).compile(tuple(map(typeof, example)))
