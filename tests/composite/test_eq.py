import pickle
import signal
from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastelrl as fe
from fastelrl.composite import Decay
from tests.composite import reference
from tests.composite.reference import corridor, own_loop, taxi_task
from tests.mdp.environments import Echo, live
from tests.mdp.test_sampling import assert_frequencies

KEY_AND_EXIT = fe.domains.key_and_exit()


def agent_for(task, kind=fe.EQLearner, **settings):
    size = task.n_states, task.n_actions, task.n_stages
    return kind(*size[: 2 if kind is fe.QLearner else 3], **{"rng": 0, **settings})


def test_key_and_exit_needs_a_table_for_each_stage():
    shortest = {fe.EQLearner: 0, fe.QLearner: 0}
    for kind in shortest:
        for seed in range(30):
            agent = agent_for(KEY_AND_EXIT, kind, rng=seed)
            agent.train(KEY_AND_EXIT)
            route = agent.rollout(KEY_AND_EXIT)
            shortest[kind] += route.solved and len(route.actions) == 17
    assert shortest[fe.EQLearner] >= 29
    assert shortest[fe.QLearner] == 0


@pytest.mark.parametrize("seed", range(5))
def test_start_values_on_mazes_have_the_closed_form(seed):
    grid = fe.domains.maze(5, "Sabc", rng=seed)
    stops = [grid.states(mark)[0] for mark in "Sabc"]
    legs = [reference.distance(grid, *ends) for ends in pairwise(stops)]
    task = fe.CompositeTask(grid.world(), stops[1:], reward=7)
    agent = agent_for(task, rng=seed)
    agent.train(task, episodes=1000)
    expected = 7 * 0.9 ** sum(moves - 1 for moves in legs)
    assert agent.q_values[0, stops[0]].max() == pytest.approx(expected, rel=1e-9)
    assert agent.module_order().tolist() == [0, 1, 2]


@pytest.mark.parametrize("share", [False, True])
def test_tables_approach_the_exact_ones_with_slip_and_a_falling_alpha(share):
    task = fe.domains.key_and_exit(slip=0.2)
    agent = agent_for(task, alpha=Decay(0.5, 200), epsilon=0.7, share_experience=share)
    exact, route = fe.solve_composite(task, 0.9), np.s_[:, [23, 24, 25, 30, 37, 38]]
    errors = []
    for episodes in (500, 30_000):
        agent.train(task, episodes=episodes)
        errors.append(np.abs(agent.q_values / exact.clip(1e-9) - 1)[route].max())
    assert errors[1] < min(0.04, errors[0] / 3)


@pytest.mark.parametrize("share", [False, True])
@pytest.mark.parametrize(
    ("errand", "moves"), [("coffee", 15), ("mail", 29), ("both", 29), ("patrol", 30)]
)
def test_office_errands(errand, moves, share):
    task = fe.domains.office(errand)
    agent = agent_for(task, initial_value=2, share_experience=share)
    agent.train(task, episodes=4000)
    states, actions, solved = agent.rollout(task)
    assert (len(states), len(actions), solved) == (moves + 1, moves, True)


@given(st.integers(1, 3), st.integers(1, 10), st.integers(0, 999))
def test_single_steps_and_arrays_follow_the_equations(n_stages, n_actions, seed):
    rng = np.random.default_rng(seed)
    stage, state, to = rng.integers([[n_stages], [4], [4]], size=(3, 60))
    next_stage = stage + rng.integers(2, size=60)
    terminated = (next_stage == n_stages) | (rng.random(60) < 0.2)
    columns = (
        stage,
        state,
        rng.integers(n_actions, size=60),
        rng.normal(size=60),
        to,
        next_stage,
        terminated,
    )
    settings = {"alpha": Decay(0.8, 3), "gamma": 0.7, "initial_value": 0.3}
    single, batched = (fe.EQLearner(4, n_actions, n_stages, **settings) for _ in range(2))
    expected = single.q_values.copy()
    for row, step in enumerate(zip(*columns, strict=True)):
        reference.update(expected, 0.8 / (1 + terminated[:row].sum() / 3), 0.7, *step)
        single.update(*step)
    batched.update(*columns)
    np.testing.assert_allclose(single.q_values, expected, atol=1e-12)
    assert (batched.q_values == single.q_values).all()
    assert batched.episodes == single.episodes == terminated.sum()


def test_a_shared_step_teaches_every_stage_its_own_verdict():
    world = corridor(4, rewards=-0.1, terminal=np.arange(4) == 3)
    task = fe.CompositeTask(world, [[2], [0], [3]], world_rewards=True)
    single, batched = (agent_for(task, share_experience=True, initial_value=1) for _ in range(2))
    expected = single.q_values.copy()
    steps = own_loop(agent_for(task, epsilon=1), task, 30, 50, tell=False)
    steps = [(*step[:3], step[3] - 0.1, *step[4:]) for step in steps]
    for step in steps:
        single.update(*step, task=task)
        _, state, action, _, to, *_ = step
        for stage in (2, 1, 0):
            next_stage, paid, done = task.advance(stage, state, action, to)
            reference.update(
                expected, 0.5, 0.9, stage, state, action, paid - 0.1, to, next_stage, done
            )
    batched.update(*zip(*steps, strict=True), task=task)
    np.testing.assert_allclose(single.q_values, expected, atol=1e-12)
    np.testing.assert_allclose(batched.q_values, expected, atol=1e-12)
    with pytest.raises(TypeError, match="needs task"):
        single.update(*steps[0])


def test_a_loop_of_your_own_finds_the_route():
    agent = agent_for(KEY_AND_EXIT)
    own_loop(agent, KEY_AND_EXIT, 300, 1000, tell=False)
    assert len(agent.rollout(KEY_AND_EXIT).actions) == 17


@pytest.mark.parametrize(
    ("greedy", "expected"), [(True, [0.5, 0, 0, 0.5]), (False, [0.45, 0.1, 0, 0.45])]
)
def test_act_breaks_ties_evenly_and_skips_unavailable_actions(greedy, expected):
    agent = fe.QLearner(1, 4, epsilon=0.3, rng=0)
    agent.q_values = [[[1, 0, -np.inf, 1]]]
    shares = np.bincount([agent.act(5, 0, greedy=greedy) for _ in range(20_000)]) / 20_000
    np.testing.assert_allclose(shares, expected, atol=0.012)
    assert shares[2] == 0


@pytest.mark.parametrize("n_actions", [3, 8, 30])
def test_many_ties_are_broken_evenly(n_actions):
    agent = fe.QLearner(1, n_actions, epsilon=0, rng=0)
    assert_frequencies(np.bincount([agent.act(0, 0) for _ in range(50_000)]), 1 / n_actions)


@pytest.mark.parametrize("n_actions", [4, 11])
def test_plain_q_learning_honours_available_actions(n_actions):
    rng = np.random.default_rng(0)
    available = np.eye(3, n_actions, dtype=bool) | (rng.random((3, n_actions)) < 0.5)
    available[0, 1] = False
    transitions, rewards = (
        rng.dirichlet(np.ones(3), (3, n_actions)),
        rng.normal(size=(3, n_actions)),
    )
    mdp = fe.MDP(transitions, rewards - 5, 0.5, available=available, reward_noise=0.1)
    agent = fe.QLearner(3, n_actions, gamma=0.5, alpha=Decay(0.5, 2), epsilon=1, rng=0)
    history = agent.train(mdp, episodes=1000)
    np.testing.assert_allclose(agent.q_values[0], fe.solve(mdp).q_values, atol=0.05)
    assert history.solved is None
    assert not history.terminated.any()
    with pytest.raises(ValueError, match="must be available"):
        agent.update(0, 0, 1, 0.0, 0, 0, False)


@pytest.mark.parametrize(("terminated", "value"), [(False, 10), (True, 1)])
def test_truncation_is_no_ending_but_terminated_wins(terminated, value):
    agent = fe.QLearner(1, 1)
    history = agent.train(Echo(gym.spaces.Discrete(1), terminated=terminated, truncated=True))
    assert agent.q_values.item() == pytest.approx(value)
    assert (history.steps == 1).all()
    assert (history.terminated == terminated).all()


@pytest.mark.parametrize(("make", "episodes"), [(gym.make, 3000), (live, 600)])
def test_taxis_drop_off_is_a_success(make, episodes):
    task = taxi_task(make("Taxi-v4"), world_rewards=True)
    agent = agent_for(task, share_experience=make is live)
    history = agent.train(task, episodes=episodes)
    assert history.steps.max() == 200
    assert (history.solved == history.terminated).all()
    assert history.solved[-100:].mean() > 0.9
    assert (history.returns <= 22 - history.steps).all()
    assert (history.returns == 22 - history.steps).any()


def test_only_the_goal_pays_and_the_trap_is_avoided():
    grid = fe.domains.Grid.from_text("K..\nSTG")
    task = fe.CompositeTask(grid.world(), map(grid.states, "KG"), failure=grid.states("T"))
    agent = agent_for(task)
    history = agent.train(task)
    assert (history.returns == history.solved).all()
    assert (history.terminated & ~history.solved).any()
    assert agent.rollout(task).states.tolist() == [3, 0, 1, 2, 5]


@pytest.mark.parametrize("kind", [fe.EQLearner, fe.QLearner])
@pytest.mark.parametrize("is_live", [False, True])
def test_a_run_can_be_split_saved_pickled_and_inspected(kind, is_live, tmp_path):
    def new_task():
        if is_live:
            return fe.CompositeTask(live("FrozenLake-v1"), [[4], [1]])
        return fe.domains.key_and_exit(slip=0.1)

    settings = {
        "alpha": Decay(0.5, 20),
        "epsilon": np.linspace(1, 0.1, 50),
        "share_experience": True,
    }
    whole, split = (agent_for(new_task(), kind, **settings) for _ in range(2))
    expected = whole.train(new_task(), episodes=60).steps
    steps = []
    for episodes in (0, 1, 29, 30):
        steps += split.train(new_task(), episodes=episodes).steps.tolist()
        split.rollout(new_task())
        split.save(tmp_path / "agent.npz")
        split = pickle.loads(pickle.dumps(fe.load(tmp_path / "agent.npz")))
    assert steps == expected.tolist()
    assert type(split) is kind
    assert (split.q_values == whole.q_values).all()
    assert whole.q_values.any()


def test_long_runs_do_not_depend_on_where_the_kernel_pauses():
    whole, split = agent_for(KEY_AND_EXIT), agent_for(KEY_AND_EXIT)
    steps = [split.train(KEY_AND_EXIT, episodes=10_000).steps for _ in range(4)]
    assert (whole.train(KEY_AND_EXIT, episodes=40_000).steps == np.concatenate(steps)).all()


def test_a_function_is_a_schedule_but_cannot_be_saved(tmp_path):
    listed = agent_for(KEY_AND_EXIT, epsilon=[1, 0.5, 0.25])
    called = agent_for(KEY_AND_EXIT, epsilon=lambda episode: 0.5 ** min(episode, 2))
    assert (listed.train(KEY_AND_EXIT).steps == called.train(KEY_AND_EXIT).steps).all()
    with pytest.raises(TypeError, match="epsilon is a function"):
        called.save(tmp_path / "agent.npz")


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_an_interrupt_stops_an_endless_episode():
    agent, world = fe.QLearner(3, 2, rng=0), corridor(3, rewards=1.0)
    agent.train(world, episodes=1, max_steps=1)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    with pytest.raises(KeyboardInterrupt):
        agent.train(world, episodes=1, max_steps=10**15)
    signal.signal(signal.SIGALRM, previous)
    np.testing.assert_allclose(agent.q_values.max(axis=2), 10)
    assert len(agent.train(world, episodes=2)) == 2


@pytest.mark.parametrize("share", [False, True])
@pytest.mark.parametrize("place", range(7))
@pytest.mark.parametrize("bad", [-1, 2**70, 0.5, "1", None, np.nan, [0, 0, -1]], ids=repr)
def test_a_bad_step_is_refused_and_changes_nothing(share, place, bad):
    agent = agent_for(KEY_AND_EXIT, share_experience=share)
    step = [0, 1, 1, 1.0, 2, 0, False]
    step[place] = bad
    if place == 3 and bad not in ("1", None, np.nan):
        step[3] = np.inf
    name = ("stage", "state", "action", "reward", "next_state", "next_stage", "terminated")[place]
    with pytest.raises((TypeError, ValueError), match=f"^{name}"):
        agent.update(*step, task=KEY_AND_EXIT)
    assert not agent.q_values.any()
    if place < 2:
        with pytest.raises((TypeError, ValueError), match=f"^{name}"):
            agent.act(*step[:2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fe.EQLearner(49, 4, 3).train(KEY_AND_EXIT), "3 stages, but task has 2"),
        (lambda: fe.EQLearner(48, 4, 2).train(KEY_AND_EXIT), "48 states"),
        (lambda: fe.EQLearner(49, 4, 2).train(KEY_AND_EXIT.world), "must be a CompositeTask"),
        (lambda: fe.EQLearner(49, 4, 2).train(KEY_AND_EXIT, max_steps=0), "max_steps"),
        (lambda: fe.EQLearner(49, 4, 2).rollout(KEY_AND_EXIT, start=49), "start"),
        (lambda: fe.QLearner(16, 4).rollout(live("FrozenLake-v1"), start=1), "resets itself"),
        (lambda: fe.EQLearner(10**6, 100, 10**6), "GiB"),
        (lambda: fe.QLearner(2, 2, alpha=1.5), "alpha"),
        (lambda: fe.QLearner(2, 2, epsilon=lambda episode: -1), r"epsilon\(0\)"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
