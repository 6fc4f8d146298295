import pickle

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

import fastelrl as fe
from tests.lifelong.bayesian.worlds import logged, repaid, unfitted


@pytest.fixture(scope="module")
def grids():
    tasks, logs = logged(fe.domains.windy, 16, 300)
    return tasks, unfitted(tasks).fit({task: logs[task] for task in range(12)})


def test_known_and_new_tasks_are_told_apart_and_nothing_is_learned(grids):
    tasks, learner = grids
    before = pickle.dumps(learner)
    for number in range(8, 16):
        chances = learner.identify(tasks[number].sample(150, horizon=50, rng=99))
        assert list(chances) == [*range(12), None]
        assert sum(chances.values()) == pytest.approx(1)
        assert chances[number if number < 12 else None] > 0.9
    assert pickle.dumps(learner) == before


def test_the_chances_are_those_of_the_normal_model_in_closed_form():
    rng, zeros = np.random.default_rng(0), np.zeros(200, int)
    rewards = rng.normal(size=(60, 1)) + rng.normal(size=(60, 200))
    logs = {task: fe.Transitions(zeros, zeros, own, zeros) for task, own in enumerate(rewards)}
    new, means = np.array([0.9, 0.2, 1.4, 0.5]), rewards.mean(axis=1)
    found = fe.BayesianMBELRL(1, 1).fit(logs).identify(repaid(logs[0][:4], new))
    centres, variances = [*means, means.mean()], [*[1 / 200] * 60, means.var()]
    expected = softmax(stats.norm.logpdf(new.mean(), centres, np.sqrt(np.add(variances, 1 / 4))))
    np.testing.assert_allclose(list(found.values()), expected, rtol=0.2, atol=1e-4)


def test_tasks_that_share_exact_rewards_are_not_taken_for_one():
    logs = logged(fe.domains.wards, 20, 200)[1]
    learner = fe.BayesianMBELRL(fe.domains.wards.state_shape, 4)
    learner.fit({task: logs[task] for task in range(15)})
    assert stats.gmean([learner.identify(logs[task])[None] for task in range(15, 20)]) > 0.01


def test_no_rows_give_the_prior(grids):
    nothing = fe.Transitions([], [], [], [])
    assert grids[1].identify(nothing) == pytest.approx(dict.fromkeys([*range(12), None], 1 / 13))
    assert grids[1].identify(nothing, chance_new=0.4)[None] == pytest.approx(0.4)
    assert fe.BayesianMBELRL(2, 2).identify(fe.Transitions([0], [0], [1], [1])) == {None: 1}


def test_rows_are_matched_by_label_and_unknown_ones_left_out():
    def log(rewards, states=("x",), actions=("go",), state=0):
        zeros = np.zeros(len(rewards), int)
        return fe.Transitions(
            zeros + state, zeros, rewards, zeros + state, states=states, actions=actions
        )

    learner = fe.BayesianMBELRL(1, 1).fit(
        {n: log(10 * n + np.cos(np.arange(30))) for n in range(4)}
    )
    found = learner.identify(log([20.1, 19.8], ("y", "x"), ("go", "stop"), state=1))
    assert found == learner.identify(log([20.1, 19.8]))
    assert found[2] > 0.9
    assert learner.identify(log([20.1], ("y",)))[2] == pytest.approx(0.2)


def test_a_task_is_known_by_its_rows_from_before_a_change_too(grids):
    tasks, learner = grids[0], pickle.loads(pickle.dumps(grids[1]))
    for number in (14, 15):
        learner.partial_fit("x", tasks[number].sample(500, horizon=50, rng=0))
    assert learner.changes("x") == [500]
    assert learner.identify(tasks[14].sample(150, horizon=50, rng=1))["x"] > 0.9


def test_bad_rows_are_refused(grids):
    with pytest.raises(ValueError, match="no rewards"):
        grids[1].identify(fe.Transitions([0], [0], None, [1]))
    with pytest.raises(ValueError, match="state"):
        grids[1].identify(fe.Transitions([25], [0], [0.0], [1]))
    with pytest.raises(ValueError, match="chance_new"):
        grids[1].identify(fe.Transitions([0], [0], [0.0], [1]), chance_new=2)


def test_rows_that_end_are_not_from_tasks_that_never_do(grids):
    rows = grids[0][3].sample(200, horizon=50, rng=1)
    columns = rows.state, rows.action, rows.reward, rows.next_state, np.arange(200) % 2
    assert grids[1].identify(fe.Transitions(*columns))[None] > 0.99


def test_very_many_rows_do_not_rule_out_their_own_task():
    def shop(demand, n_rows):
        stock, order = rng.integers(6, size=n_rows), rng.integers(3, size=n_rows)
        on_shelf = np.minimum(stock + 2 * order, 5)
        sold = np.minimum(on_shelf, rng.poisson(demand, n_rows))
        return fe.Transitions(stock, order, 3 * sold - 2.4 * order, on_shelf - sold)

    rng, demands = np.random.default_rng(2), np.geomspace(0.3, 4.5, 24)
    learner = fe.BayesianMBELRL(6, 3).fit({n: shop(each, 120) for n, each in enumerate(demands)})
    assert min(learner.identify(shop(demands[n], 20_000))[n] for n in range(0, 24, 2)) > 1e-3
