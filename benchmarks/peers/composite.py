"""EQ-Learning and Q-learning

Episodes differ in length, so training is compared by the time for a million steps.
"""

import random
import time
from collections import defaultdict
from functools import partial
from itertools import product
from operator import itemgetter

import gymnasium as gym
import numba
import numpy as np

import fastelrl as fe
from benchmarks.peers.harness import Comparison, Entrant, race
from fastelrl.domains import KEY_AND_EXIT, key_and_exit

ALPHA, GAMMA, EPSILON, MAX_STEPS = 0.5, 0.9, 0.1, 1000
ROUNDS = 15
MOVES = KEY_AND_EXIT.moves.astype(np.int64)
(START,), (KEY,), (EXIT,) = map(KEY_AND_EXIT.states, "SKE")


def ours(task, episodes):
    agents = [fe.EQLearner(49, 4, 2, rng=seed) for seed in range(ROUNDS)]
    return lambda i: (agents[i].train(task, episodes=episodes).steps.sum(), agents[i].q_values)


@numba.njit
def bare_loop(moves, episodes, seed):
    """Everything about the world is compiled in, and one xorshift word serves a whole step."""
    q, steps = np.zeros((2, 49, 4)), 0
    bits = np.uint64(seed + 1) * np.uint64(0x9E3779B97F4A7C15)
    for _ in range(episodes):
        stage, state = 0, START
        for _ in range(MAX_STEPS):
            bits ^= bits << np.uint64(13)
            bits ^= bits >> np.uint64(7)
            bits ^= bits << np.uint64(17)
            action = np.int64(bits & np.uint64(3))
            if np.int64(bits >> np.uint64(40)) >= int(EPSILON * 2**24):
                action, best, ties = 0, q[stage, state, 0], 1
                for other in range(1, 4):
                    if q[stage, state, other] > best:
                        action, best, ties = other, q[stage, state, other], 1
                    elif q[stage, state, other] == best:
                        ties += 1
                        if np.int64(bits >> np.uint64(8 * other) & np.uint64(255)) * ties < 256:
                            action = other
            to = moves[state, action]
            steps += 1
            if stage == 1 and to == EXIT:
                q[1, state, action] += ALPHA * (1 - q[1, state, action])
                break
            after = 1 if stage == 1 or to == KEY else 0
            best = max(max(q[after, to, 0], q[after, to, 1]), max(q[after, to, 2], q[after, to, 3]))
            target = best if after != stage else GAMMA * best
            q[stage, state, action] += ALPHA * (target - q[stage, state, action])
            stage, state = after, to
    return steps, q


def jax_scan(n_steps):
    """Compiled, and its random numbers drawn, before the clock starts."""
    import jax
    import jax.numpy as jnp

    moves = jnp.asarray(MOVES, jnp.int32)

    def step(carry, draws):
        q, stage, state, clock = carry
        explores, preference = draws
        values = q[stage, state]
        action = jnp.argmax(jnp.where(explores | (values == values.max()), preference, -1))
        to = moves[state, action]
        after, solved = stage | (to == KEY), (stage == 1) & (to == EXIT)
        target = jnp.where(solved, 1, jnp.where(after != stage, 1, GAMMA) * q[after, to].max())
        q = q.at[stage, state, action].add(ALPHA * (target - values[action]))
        goes_on = ~solved & (clock + 1 < MAX_STEPS)
        return (q, after * goes_on, jnp.where(goes_on, to, START), (clock + 1) * goes_on), None

    rng = np.random.default_rng(0)
    draws = jnp.asarray(rng.random(n_steps) < EPSILON), jnp.asarray(rng.random((n_steps, 4), "f4"))
    first = jnp.zeros((2, 49, 4)), jnp.int32(0), jnp.int32(START), jnp.int32(0)
    scan = jax.jit(lambda draws: jax.lax.scan(step, first, draws)[0][0])
    return lambda _seed: (n_steps, np.asarray(scan(draws)))


def python_loop(env, episodes, seed):
    """Q-learning as Gymnasium's users write it."""
    rng, steps = np.random.default_rng(seed), 0
    q = np.zeros((env.observation_space.n, env.action_space.n))
    env.reset(seed=seed)
    for _ in range(episodes):
        (state, _), over = env.reset(), False
        while not over:
            action = int(rng.integers(q.shape[1]) if rng.random() < EPSILON else q[state].argmax())
            to, reward, terminated, truncated, _ = env.step(action)
            target = reward if terminated else reward + GAMMA * q[to].max()
            q[state, action] += ALPHA * (target - q[state, action])
            state, over, steps = to, terminated or truncated, steps + 1
    return steps, q


def ours_on_taxi(world, episodes, seed):
    agent = fe.QLearner(500, 6, rng=seed)
    return agent.train(world, episodes=episodes).steps.sum(), agent.q_values[0]


class Room(gym.Env):
    """As cheap as an environment gets: 10 by 10 cells, and the far corner pays 1 and ends."""

    SIDE, HEADINGS = 10, ((-1, 0), (0, 1), (1, 0), (0, -1))
    # For each space: the space, its observation of a cell, and a dict's key for that.
    FORMS = {
        "Discrete": (gym.spaces.Discrete(100), lambda x, y: 10 * x + y, None),
        "MultiDiscrete": (
            gym.spaces.MultiDiscrete([10, 10]),
            lambda x, y: np.array([x, y]),
            np.ndarray.tobytes,
        ),
        "Dict": (
            gym.spaces.Dict(x=gym.spaces.Discrete(10), y=gym.spaces.Discrete(10)),
            lambda x, y: {"x": x, "y": y},
            itemgetter("x", "y"),
        ),
    }

    def __init__(self, form):
        self.observation_space, self.observe, self.key = self.FORMS[form]
        self.action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.y = 0
        return self.observe(0, 0), {}

    def step(self, action):
        down, right = self.HEADINGS[action]
        x, y = self.x + down, self.y + right
        if 0 <= x < self.SIDE and 0 <= y < self.SIDE:
            self.x, self.y = x, y
        ends = self.x == self.y == self.SIDE - 1
        return self.observe(self.x, self.y), float(ends), ends, False, {}


def dict_loop(env, episodes, epsilon, seed):
    """Q-learning in lists, with no NumPy. Ties are broken at random, or it would never get out."""
    rng, q, steps, key = random.Random(seed), defaultdict(lambda: [0.0] * 4), 0, env.key
    env.reset(seed=seed)
    for _ in range(episodes):
        seen, _ = env.reset()
        row = first = q[key(seen) if key else seen]
        for _ in range(MAX_STEPS):
            if rng.random() < epsilon or not (best := max(row)):
                action = int(4 * rng.random())
            else:
                action = row.index(best)
            seen, reward, terminated, truncated, _ = env.step(action)
            after = q[key(seen) if key else seen]
            target = reward if terminated else reward + GAMMA * max(after)
            row[action] += ALPHA * (target - row[action])
            row, steps = after, steps + 1
            if terminated or truncated:
                break
    return steps, max(first)


def ours_in_room(env, episodes, epsilon, seed):
    agent = fe.QLearner(100, 4, epsilon=epsilon, rng=seed)
    return agent.train(env, episodes=episodes).steps.sum(), agent.q_values[0, 0].max()


def own_environments():
    for form, (epsilon, length) in product(Room.FORMS, [(0.1, 20), (0.9, 150)]):
        yield by_step(
            f"`train` on a cheap environment, `{form}`, episodes of about {length} steps",
            partial(ours_in_room, Room(form), 40_000 // length, epsilon),
            "Python loop with a dict",
            partial(dict_loop, Room(form), 40_000 // length, epsilon),
            lambda value: np.testing.assert_allclose(value, GAMMA**17, rtol=0.35),
            rounds=7,
        )


def by_step(job, train, peer, rival, check, rounds=ROUNDS):
    """Each round has a new seed, or the processor would learn a short run's branches by heart."""
    times = [], []
    for seed in range(rounds):
        for run, seconds in zip((train, rival), times, strict=True):
            start = time.perf_counter()
            steps, q = run(seed)
            seconds.append((time.perf_counter() - start) / steps * 1e6)
            check(q)
    return Comparison(job, peer, min(times[0]), min(times[1]), "a million steps")


def check_route(q):
    np.testing.assert_allclose(q[0, START].max(), GAMMA**15, rtol=1e-4)


def check_taxi(q):
    """A passenger aboard at the destination is worth the fare of 20."""
    np.testing.assert_allclose(q[[16, 97, 418, 479], 5], 20, rtol=1e-2)


def single_steps():
    task = key_and_exit()
    rows = task.world.sample(20_000, rng=0)
    steps, stage = [], 0
    for step in zip(
        rows.state.tolist(), rows.action.tolist(), rows.next_state.tolist(), strict=True
    ):
        next_stage, reward, done = task.advance(stage, *step)
        steps.append((stage, *step[:2], reward, step[2], next_stage, done))
        stage = 0 if done else next_stage

    def with_agent():
        agent = fe.EQLearner(49, 4, 2, rng=0)
        for stage, state, action, reward, to, next_stage, done in steps:
            agent.act(stage, state)
            agent.update(stage, state, action, reward, to, next_stage, done)
        return agent.q_values

    def with_numpy():
        q, rng = np.zeros((2, 49, 4)), np.random.default_rng(0)
        for stage, state, action, reward, to, next_stage, done in steps:
            rng.integers(4) if rng.random() < EPSILON else q[stage, state].argmax()
            if not done:
                reward += (GAMMA if next_stage == stage else 1) * q[next_stage, to].max()
            q[stage, state, action] += ALPHA * (reward - q[stage, state, action])
        return q

    expected = with_numpy()
    return race(
        "20,000 calls each of `act` and `update`",
        Entrant(with_agent),
        {"NumPy, without breaking ties": Entrant(with_numpy)},
        lambda q: np.testing.assert_allclose(q, expected),
    )


def sampling(n_states, n_actions):
    """QuantEcon walks the chain of pairs, from which NumPy fills the columns."""
    from quantecon import MarkovChain

    rng, n_steps = np.random.default_rng(0), 10**6
    chances = rng.dirichlet(np.ones(n_states), (n_states, n_actions))
    mdp = fe.MDP(chances, rng.random((n_states, n_actions)), 0.9)
    chain = MarkovChain(chances.reshape(-1, n_states).repeat(n_actions, axis=1) / n_actions)
    mean_reward = chain.stationary_distributions[0] @ mdp.rewards.ravel()

    def with_quantecon():
        pairs = chain.simulate(n_steps + 1)
        states, actions = np.divmod(pairs, n_actions)
        return states[:-1], actions[:-1], states[1:], mdp.rewards.take(pairs[:-1])

    return race(
        f"`sample` a million steps, S={n_states}, A={n_actions}",
        Entrant(lambda: [mdp.sample(n_steps).reward]),
        {"QuantEcon": Entrant(with_quantecon)},
        lambda columns: np.testing.assert_allclose(columns[-1].mean(), mean_reward, atol=2e-3),
        seconds=0.3,
    )


def comparisons():
    task, taxi = key_and_exit(), gym.make("Taxi-v4")
    for episodes in (500, 50_000):
        yield by_step(
            f"`train` on key-and-exit, {episodes:,} episodes",
            ours(task, episodes),
            "Numba, written for this world",
            lambda seed, n=episodes: bare_loop(MOVES, n, seed),
            check_route,
        )
    yield by_step(
        "`train` on key-and-exit, 50,000 episodes",
        ours(task, 50_000),
        "JAX `lax.scan`",
        jax_scan(10**6),
        check_route,
    )
    watched = gym.wrappers.RecordEpisodeStatistics(taxi)
    for job, env, episodes in [
        ("`train` on Gymnasium's Taxi", taxi, 200_000),
        ("`train` on a wrapped Taxi, which has to be stepped", watched, 300),
    ]:
        yield by_step(
            job,
            lambda seed, env=env, n=episodes: ours_on_taxi(env, n, seed),
            "Python loop",
            lambda seed, env=env: python_loop(env, 300, seed),
            check_taxi,
            rounds=3,
        )
    yield from own_environments()
    yield single_steps()
    yield sampling(5, 2)
    yield sampling(300, 4)
