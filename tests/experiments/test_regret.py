from functools import partial

import numpy as np
import pytest
from matplotlib.figure import Figure

import fastelrl as fe
from fastelrl.experiments import PSRL, UCRL2B, regret
from fastelrl.experiments.online import scoring

RIVER = fe.domains.river_swim()


class Fixed:
    """Takes one action, and notes what it is told."""

    def __init__(self, n_states, n_actions, action=0, notes=None):
        self.action, self.notes = action, [] if notes is None else notes

    def act(self, state):
        return self.action

    def update(self, *step):
        self.notes.append(step)

    def end_episode(self):
        self.notes.append("cut")


class Uniform:
    def __init__(self, n_states, n_actions, rng):
        self.actions = iter(rng.integers(n_actions, size=10_000).tolist())

    def act(self, state):
        return next(self.actions)

    def update(self, *step):
        pass


def ending_task(seed):
    rng = np.random.default_rng(seed)
    chances = rng.dirichlet(np.ones(5), (4, 3))
    return fe.MDP(
        chances[..., :4],
        rng.normal(size=(4, 3)),
        0.9,
        ending=chances[..., 4],
        initial=[0.7, 0.3, 0, 0],
    )


def test_an_agent_that_stays_at_the_bank_loses_the_gain_of_swimming():
    swimming = RIVER.to_dense()[0][:, 1]
    gain = np.linalg.matrix_power(swimming, 10_000)[0, -1]
    agents = {"stays": Fixed, "swims": partial(Fixed, action=1)}
    found = regret(agents, RIVER, 1000, repeats=2, points=7, rng=0)
    assert found.steps.tolist() == [143, 286, 429, 572, 715, 858, 1000]
    np.testing.assert_allclose(found.mean, [found.steps * (gain - 0.005), [0] * 7], atol=1e-8)
    np.testing.assert_allclose(found.rewards[0, :, 0], found.steps * 0.005)
    np.testing.assert_allclose(found.lead("swims", over="stays")[0], found.mean[0])


def test_each_episode_loses_the_optimal_value_less_its_own(monkeypatch):
    monkeypatch.setattr(scoring, "_ROWS_AT_ONCE", 1)
    best = fe.solve(fe.domains.river_swim(gamma=1), horizon=30).values[0]
    found = regret([Fixed], [RIVER] * 2, 30_000, max_steps=30, repeats=1, points=10, rng=0)
    np.testing.assert_allclose(found.mean[0], found.steps * (best / 30 - 0.005))
    np.testing.assert_allclose(found.by_task[0, :, 0], 1000 * (best - 0.15))


def test_regret_and_reward_add_up_to_the_best_gain_in_a_task_that_ends():
    task = ending_task(0)
    found = regret([Uniform], task, 10_000, repeats=10, rng=0)
    rate = (found.regrets + found.rewards)[0, -1] / 10_000
    assert rate.mean() == pytest.approx(fe.solve_average(task).gain[0], abs=0.01)
    assert found.mean[0, -1] > 3000


def test_episodes_that_end_early_lose_the_optimal_value_less_their_own():
    task, notes = ending_task(1), []
    found = regret([partial(Fixed, notes=notes)], task, 50_000, max_steps=3, repeats=1, rng=0)
    n_episodes = sum(note == "cut" or note[-1] for note in notes)
    undiscounted = fe.MDP(*task.to_dense(), 1, ending=task.ending)
    own = fe.evaluate(undiscounted, np.zeros(4, int), horizon=3)
    lost = task.initial @ (fe.solve(undiscounted, horizon=3).values - own)
    assert found.mean[0, -1] / n_episodes == pytest.approx(lost, rel=0.02)


def test_an_agent_is_told_of_each_step_cut_and_task():
    class Lifelong(Fixed):
        def start_task(self, name):
            self.notes.append(name)

    notes, step = [], (0, 0, 0.005, 0, False)
    regret([partial(Lifelong, notes=notes)], [RIVER] * 2, 3, max_steps=2, repeats=1)
    assert notes == [0, step, step, "cut", step, 1, step, step, "cut", step]


def test_a_learner_meets_all_the_tasks_and_is_scored_on_the_steps_that_it_learned_from():
    made = []

    def make(n_states, n_actions, gamma):
        made.append(fe.IndependentMLE(n_states, n_actions, gamma=gamma))
        return made[-1]

    found = regret([make], [RIVER] * 3, 500, repeats=1, rng=0)
    (learner,) = made
    gaps = scoring.action_gaps(RIVER, None)[0]
    np.testing.assert_allclose(
        found.by_task[0, :, 0], [(learner.visits(t) * gaps).sum() for t in range(3)]
    )
    assert (learner.gamma, learner.visits(None).sum()) == (RIVER.gamma, 1500)


def test_each_learner_explores_by_its_own_scheme():
    agents = dict.fromkeys(("greedy", "default"), fe.IndependentMLE)
    run = partial(regret, agents, RIVER, 2000, repeats=1, rng=0)
    mixed = run(explore={"greedy": None}).regrets
    np.testing.assert_array_equal(mixed, [run(explore=None).regrets[0], run().regrets[0]])
    assert mixed[0, -1] != mixed[1, -1]


def test_the_numbers_depend_on_the_seed_alone():
    agents = [fe.BayesianMBELRL, fe.QLearner, PSRL, UCRL2B]
    run = partial(regret, tasks=fe.domains.chain, steps=60, n_tasks=2, max_steps=20, rng=3)
    together = run(agents, repeats=2).regrets
    np.testing.assert_array_equal(run(agents[::-1], repeats=1).regrets[::-1], together[..., :1])
    assert (together[:, -1, 0] != together[:, -1, 1]).all()


@pytest.mark.parametrize("max_steps", [None, 10])
def test_every_kind_of_agent_keeps_to_the_available_actions(max_steps):
    available = np.ones((6, 2), bool)
    available[[1, 3], 0] = False
    task = fe.MDP(*RIVER.to_dense(), 0.9, available=available)
    agents = [fe.PooledMLE, fe.QLearner, PSRL, UCRL2B]
    assert np.isfinite(regret(agents, task, 200, max_steps=max_steps, repeats=1).regrets).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"agents": [partial(Fixed, action=2)]}, r"act gave 2 in state 0.*\[0, 1\]"),
        ({"agents": [partial(Fixed, action=[0])]}, "act gave"),
        ({"agents": [lambda *size: None]}, "act and update"),
        ({"agents": [lambda *size, **any_others: None]}, "names none"),
        ({"agents": [partial(fe.EQLearner, n_stages=1)]}, "acts by stage"),
        ({"explore": "bogus"}, "explore"),
        ({"agents": [Fixed(6, 2)]}, "agents must be classes"),
        ({"agents": [fe.PooledMLE], "tasks": [RIVER, fe.domains.river_swim(7)]}, "n_states"),
        ({"tasks": "river"}, "must be MDPs"),
        ({"tasks": []}, "at least one"),
        ({"n_tasks": 2}, "must have 2"),
        ({"explore": {"other": None}}, "key of explore"),
        ({"steps": 0}, "steps"),
        ({"max_steps": 2**31 - 2}, "action values"),
    ],
)
def test_refusals(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        regret(**{"agents": [Fixed], "tasks": RIVER, "steps": 10, "repeats": 1} | change)


def test_the_table_text_and_plot_show_the_means_and_errors():
    found = regret([Uniform], [RIVER] * 2, 50, repeats=3, points=2, rng=0)
    error = found.regrets[0].std(axis=1, ddof=1) / 3**0.5
    table = found.table()
    assert table["steps"].tolist() == [25, 50, 75, 100]
    np.testing.assert_allclose(table["standard_error"], error)
    assert f"{found.mean[0, -1]:.3g} ({error[-1]:.3g})" in str(found)
    ax = fe.plot.regret(found, Figure().subplots())
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [0, *table["regret"]])
    top = ax.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx((table["regret"] + 2 * error).max())
