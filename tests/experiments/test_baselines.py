import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import linprog

import fastelrl as fe
from fastelrl.experiments import PSRL, UCRL2B, regret
from fastelrl.experiments.online.scoring import action_gaps
from tests.experiments.test_regret import RIVER, ending_task


def feed(agent, rows):
    columns = rows.state, rows.action, rows.reward, rows.next_state, rows.terminated
    for step in zip(*(column.tolist() for column in columns), strict=True):
        agent.update(*step)
    return agent


@pytest.mark.parametrize("max_steps", [None, 30])
@pytest.mark.parametrize("kind", [PSRL, UCRL2B])
def test_regret_on_river_swim_grows_more_slowly_than_a_square_root(kind, max_steps):
    found = regret([kind], RIVER, 4000, max_steps=max_steps, repeats=3, points=4, rng=0).mean[0]
    assert found[-1] < 2 * found[0] < 300  # Staying at the bank loses over 1,000.


@pytest.mark.parametrize("max_steps", [None, 5])
@pytest.mark.parametrize("kind", [PSRL, UCRL2B])
def test_with_many_steps_the_plan_is_nearly_optimal_in_a_task_that_ends(kind, max_steps):
    task = ending_task(2)
    agent = kind(4, 3, reward_range=(-3, 3), max_steps=max_steps, initial=task.initial, rng=0)
    feed(agent, task.sample(30_000, rng=0)).end_episode()
    lost = action_gaps(task, max_steps)[0]
    assert max(lost[state, agent.act(state)] for state in range(4)) < 0.05 < np.median(lost)


@given(st.integers(0, 1000), st.integers(0, 300), st.sampled_from([0, 0.001, 0.03, 1]))
def test_the_optimistic_backup_is_the_papers_linear_program(seed, n_rows, caution):
    rows = ending_task(seed).sample(n_rows, rng=seed)
    rows = fe.Transitions(
        rows.state, rows.action, np.arange(n_rows) % 3 / 2, rows.next_state, rows.terminated
    )
    agent = feed(UCRL2B(4, 3, caution=caution, delta=0.1), rows)
    values = np.random.default_rng(seed).normal(size=4 + rows.terminated.any())
    expected = []
    for action in range(3):
        own = rows[(rows.state == 0) & (rows.action == action)]
        if not len(own):
            expected.append(1 + values.max())
            continue
        log = caution * np.log(6 * 12 * len(own) / 0.1) / len(own)
        outcomes = np.where(own.terminated, 4, own.next_state)
        chance = np.bincount(outcomes, minlength=len(values)) / len(own)
        radius = 2 * np.sqrt(chance * (1 - chance) * log) + 6 * log
        bounds = np.column_stack([chance - radius, chance + radius]).clip(0, 1)
        future = -linprog(-values, A_eq=[np.ones(len(values))], b_eq=[1], bounds=bounds).fun
        reward = own.reward.mean() + 2 * np.sqrt(own.reward.var() * log) + 6 * log
        expected.append(min(reward, 1) + future)
    best, policy = agent._plausible_models(agent._evidence()).backup(values, np.ones(4, np.intp))
    assert best[0] == pytest.approx(max(expected)) == expected[policy[0]]


def test_optimism_plans_again_when_a_pairs_visits_have_doubled():
    agent, times = UCRL2B(1, 1), []
    plan = agent._plan
    agent._plan = lambda evidence: times.append(evidence.visits[0]) or plan(evidence)
    for _ in range(40):
        agent.update(0, agent.act(0), 0.5, 0, False)
    assert times == [0, 1, 2, 4, 8, 16, 32]


@pytest.mark.parametrize(
    ("max_steps", "expected"), [(None, [0, 1, 2, 4, 7, 11, 16, 22]), (7, [0, 7, 14, 21])]
)
def test_sampling_draws_for_each_episode_or_for_ever_longer_stretches(max_steps, expected):
    agent, times = PSRL(1, 1, max_steps=max_steps, rng=0), []
    plan = agent._plan
    agent._plan = lambda evidence: times.append(evidence.visits[0]) or plan(evidence)
    for _ in range(25):
        agent.update(0, agent.act(0), 0.5, 0, False)
    assert times == expected


@pytest.mark.parametrize("n_states", [4, 100], ids=["dense", "sparse"])
def test_drawn_models_follow_the_conjugate_posterior(n_states):
    """All pairs have the same steps, so that each is a draw from one posterior."""
    n_actions, rewards = 2000 // n_states, np.array([4.0, 1.0, 2.5])
    agent = PSRL(n_states, n_actions, prior_count=2, reward_spread=0.3, reward_range=(0, 10), rng=0)
    for state, action in np.ndindex(n_states, n_actions):
        for reward, ends in zip(rewards, (False, False, True), strict=True):
            agent.update(state, action, reward, 1, ends)
    model = agent._draw_model(agent._evidence())
    chances, drawn = model.to_dense()
    prior, half = 2 / (n_states + 1), n_states // 2
    for sample, weight in (
        (chances[..., 1], 2 + prior),
        (model.ending, 1 + prior),
        (chances[..., half:].sum(axis=-1), half * prior),
    ):
        assert stats.kstest(sample.ravel(), stats.beta(weight, 5 - weight).cdf).pvalue > 0.01
    kappa = (3 / 5) ** 2
    rate = 3**2 + (3 * rewards.var() + 3 * kappa / (3 + kappa) * (rewards.mean() - 5) ** 2) / 2
    centre = (5 * kappa + rewards.sum()) / (3 + kappa)
    marginal = stats.t(5, centre, np.sqrt(rate / (2.5 * (3 + kappa))))
    assert stats.kstest(drawn.ravel(), marginal.cdf).pvalue > 0.01


@pytest.mark.parametrize("kind", [PSRL, UCRL2B])
def test_a_bad_step_is_refused_and_changes_nothing(kind):
    agent = kind(3, 2)
    for name, step in {
        "state": (3, 0, 0, 0),
        "action": (0, -1, 0, 0),
        "reward": (0, 0, np.nan, 0),
        "next_state": (0, 0, 0, 3),
    }.items():
        with pytest.raises(ValueError, match=name):
            agent.update(*step, False)
    with pytest.raises(ValueError, match="state"):
        agent.act(-1)
    with pytest.raises(ValueError, match="reward_range"):
        kind(3, 2, reward_range=(1, 0))
    assert not agent._evidence().visits.any()
