"""Whole runs. Each returns after a given number of steps, and carries on when called again."""

from collections.abc import Callable
from functools import cache

from numpy.typing import NDArray

from fastelrl._kernels.stepping.compiling import borrow, inline, kernel, unsigned
from fastelrl._kernels.stepping.drawing import Seed, draw, step
from fastelrl._kernels.stepping.layouts import (
    ALPHA,
    EPSILON,
    STEPS,
    Episodes,
    Guide,
    Learning,
    Log,
    Rows,
    Rules,
    Table,
)
from fastelrl._kernels.stepping.values import (
    act,
    best_of,
    choose,
    epsilon_greedy,
    layout_of,
    learn,
    learn_all,
    unpack,
)

_MOST_UNROLLED_ACTIONS = 8


@inline
def _borrow_run(table: Table, episodes: Episodes) -> tuple[Table, Episodes]:
    starts, aliases, rewards, n_states, certain, noise = table
    count, max_steps, start, cursor, (steps, returns, terminated, stages) = episodes
    log = Log(borrow(steps), borrow(returns), borrow(terminated), borrow(stages))
    return (
        Table(borrow(starts), borrow(aliases), borrow(rewards), n_states, certain, noise),
        Episodes(count, max_steps, start, borrow(cursor), log),
    )


@inline
def _resume(table: Table, episodes: Episodes, seed: Seed) -> tuple[Seed, int, int, float]:
    """The seed, stage, state and return so far, of a new episode if none is under way."""
    cursor = episodes.cursor[0]
    if cursor.step:
        return seed, cursor.stage, cursor.state, cursor.total
    if episodes.start >= 0:
        return seed, 0, episodes.start, 0.0
    seed, _, state = draw(table, len(table.starts) - 2, seed)
    return seed, 0, state, 0.0


@inline
def _pause(
    episodes: Episodes, steps: int, stage: int, state: int, total: float, done: bool
) -> None:
    """Notes `steps` more steps, and closes the episode if it is over."""
    cursor = episodes.cursor[0]
    cursor.step, cursor.stage, cursor.state, cursor.total = cursor.step + steps, stage, state, total
    if done or cursor.step == episodes.max_steps:
        log, episode = episodes.log, unsigned(cursor.episode)
        if len(log.steps):
            log.steps[episode], log.returns[episode] = cursor.step, total
            log.terminated[episode], log.stages[episode] = done, stage
        cursor.episode, cursor.step = cursor.episode + 1, 0


@kernel
def walk(
    world: Table, rules: Rules, run: Episodes, random_state: NDArray, guide: Guide, rows: Rows
) -> int:
    """Follows the guide, records the world's side of each step, and returns how many it took."""
    table, episodes = _borrow_run(world, run)
    seed, cursor, tries = random_state[0], episodes.cursor[0], borrow(guide.tries)
    policy, (n_actions, stride) = borrow(guide.policy), layout_of(guide.policy.shape)
    taken, limit, satisfied = 0, len(rows.state), False
    while taken < limit and cursor.episode < episodes.count:
        seed, stage, state, total = _resume(table, episodes, seed)
        first, last, done = taken, min(limit, taken + episodes.max_steps - cursor.step), False
        while taken < last and not done:
            here, row = state * n_actions, unsigned(taken)
            if len(tries) and best_of(tries, here, n_actions) > 0:
                seed, action = epsilon_greedy(tries, here, n_actions, 0, seed)
                tries[here + action] -= 1
                satisfied |= tries[here + action] <= 0
            elif satisfied:
                break
            else:
                layer = cursor.step + taken - first if guide.by_step else stage
                seed, action = choose(policy, layer * stride + here, n_actions, guide.greedy, seed)
            rows.state[row], rows.action[row] = state, action
            seed, outcome, state, reward, done = step(table, here + action, table.certain, seed)
            rows.next_state[row], rows.reward[row], rows.terminated[row] = state, reward, done
            total += reward * rules.world_rewards
            taken += 1
            event = rules.events[unsigned(outcome)]
            if event:
                verdict = rules.verdicts[event, stage]
                stage, total, done = verdict.next_stage, total + verdict.reward, done | verdict.done
        _pause(episodes, taken - first, stage, state, total, done)
        if satisfied:
            break
    random_state[0] = seed
    return taken


@inline
def _prepare(
    table: Table, policy: NDArray, n_actions: int, state: int, ready: NDArray, seed: Seed
) -> Seed:
    coming = ready[unsigned(state)]
    seed, coming.action = choose(policy, state * n_actions, n_actions, False, seed)
    pair = state * n_actions + coming.action
    seed, _, coming.next_state, coming.reward, coming.ends = step(table, pair, table.certain, seed)
    return seed


@kernel
def sample(
    world: Table,
    run: Episodes,
    random_state: NDArray,
    policy: NDArray,
    drawn: NDArray,
    rows: Rows,
) -> None:
    """As `walk`, for a fixed policy, no task and no log, and several times as fast.

    Each state's next step is drawn ahead of time, into `drawn`, where an action of -1 means not
    yet. The walk then need not wait for a draw, and the processor overlaps many of them.
    """
    table, episodes = _borrow_run(world, run)
    seed, cursor = random_state[0], episodes.cursor[0]
    totals, n_actions, ready = borrow(policy), policy.shape[2], borrow(drawn)
    taken = 0
    while taken < len(rows.state):
        seed, _, state, _ = _resume(table, episodes, seed)
        first, last = taken, min(len(rows.state), taken + episodes.max_steps - cursor.step)
        done = False
        while taken < last and not done:
            coming, row = ready[unsigned(state)], unsigned(taken)
            if coming.action < 0:
                seed = _prepare(table, totals, n_actions, state, ready, seed)
            next_state, done = coming.next_state, coming.ends
            rows.state[row], rows.action[row], rows.reward[row] = (
                state,
                coming.action,
                coming.reward,
            )
            rows.next_state[row], rows.terminated[row] = next_state, done
            seed = _prepare(table, totals, n_actions, state, ready, seed)
            state, taken = next_state, taken + 1
        _pause(episodes, taken - first, 0, state, 0.0, done)
    random_state[0] = seed


def trainer(n_actions: int, certain: bool, share: bool, has_decay: bool) -> Callable[..., int]:
    """The training kernel. Compiling in a small number of actions makes it a fifth faster."""
    fixed_actions = n_actions if n_actions <= _MOST_UNROLLED_ACTIONS else 0
    return _trainer(fixed_actions, certain, share, has_decay)


@cache
def _trainer(fixed_actions: int, certain: bool, share: bool, has_decay: bool) -> Callable[..., int]:
    def train(
        world: Table,
        rules: Rules,
        run: Episodes,
        random_state: NDArray,
        learning: Learning,
        n_steps: int,
    ) -> int:
        """Acts epsilon-greedily and learns from at most `n_steps`; returns how many are left."""
        table, episodes = _borrow_run(world, run)
        seed, cursor, settings = random_state[0], episodes.cursor[0], borrow(learning.settings)
        events, verdicts = borrow(rules.events), borrow(rules.verdicts)
        n_stages, first = rules.verdicts.shape[1], episodes.count - len(learning.alpha)
        steps_at_last = settings[STEPS] + n_steps
        while n_steps and cursor.episode < episodes.count:
            seed, stage, state, total = _resume(table, episodes, seed)
            settings[ALPHA] = learning.alpha[cursor.episode - first]
            settings[EPSILON] = learning.epsilon[cursor.episode - first]
            agent = unpack(learning.tables, settings, fixed_actions, has_decay)
            left = allowed = min(episodes.max_steps - cursor.step, n_steps)
            n_steps, done = n_steps - allowed, False
            while left:
                if has_decay:
                    settings[STEPS] = steps_at_last - n_steps - left
                left -= 1
                seed, action = act(agent, stage, state, seed)
                pair = state * agent.n_actions + action
                seed, outcome, state, reward, done = step(table, pair, certain, seed)
                reward *= rules.world_rewards
                event = events[unsigned(outcome)]
                if not (share or event or done):  # Most steps.
                    learn(agent, stage, pair, reward, state, stage, False)
                    total += reward
                    continue
                verdict = verdicts[unsigned(event * n_stages + stage)]
                if share:
                    learn_all(agent, verdicts, event, pair, reward, state, done)
                reward, done = reward + verdict.reward, done | verdict.done
                if not share:
                    learn(agent, stage, pair, reward, state, verdict.next_stage, done)
                stage, total = verdict.next_stage, total + reward
                if done:
                    break
            n_steps += left
            _pause(episodes, allowed - left, stage, state, total, done)
        random_state[0], settings[STEPS] = seed, steps_at_last - n_steps
        return n_steps

    train.__qualname__ = f"train_{fixed_actions}_{certain}_{share}_{has_decay}"  # Its cache file.
    return kernel(train)


@kernel
def replay(learning: Learning, stage: NDArray, next_stage: NDArray, rows: Rows) -> None:
    """Learns from rows in order. They hold the task's rewards and endings too."""
    settings = borrow(learning.settings)
    for i in range(len(stage)):
        settings[ALPHA] = learning.alpha[i]
        agent = unpack(learning.tables, settings)
        pair, state = rows.state[i] * agent.n_actions + rows.action[i], rows.next_state[i]
        learn(agent, stage[i], pair, rows.reward[i], state, next_stage[i], rows.terminated[i])
        settings[STEPS] += 1


@kernel
def replay_shared(learning: Learning, rules: Rules, rows: Rows) -> None:
    """Teaches every stage from rows in order. They hold the world's side, and an event each."""
    settings, verdicts = borrow(learning.settings), borrow(rules.verdicts)
    for i in range(len(rows.state)):
        settings[ALPHA] = learning.alpha[i]
        agent = unpack(learning.tables, settings)
        pair, state = rows.state[i] * agent.n_actions + rows.action[i], rows.next_state[i]
        learn_all(agent, verdicts, rules.events[i], pair, rows.reward[i], state, rows.terminated[i])
        settings[STEPS] += 1
