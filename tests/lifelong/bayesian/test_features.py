import datetime
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import fastelrl as fe
from fastelrl.lifelong.bayesian.latents import Latents, PartLatents, Prior, TaskLatents
from tests.lifelong.bayesian.worlds import repaid


def bandits(means, n_rows=60, seed=0):
    """Tasks of one state, in which action 1 pays the task's mean and action 0 nothing."""
    rng, action = np.random.default_rng(seed), np.arange(n_rows) % 2
    zeros = np.zeros(n_rows, int)
    logs = {
        task: fe.Transitions(zeros, action, mean * action + rng.normal(0, 0.3, n_rows), zeros)
        for task, mean in enumerate(means)
    }
    return fe.BayesianMBELRL(1, 2, gamma=0).fit(logs)


def lead(learner, task):
    return np.diff(learner.model(task).rewards[0]).item()


def width(learner, task):
    return np.diff(learner.assess(task, [1], rng=0).interval).item()


SIZES = np.random.default_rng(1).uniform(-1, 1, 40)
BY_SIZE = {task: {"area": 500 + 200 * size} for task, size in enumerate(SIZES)}


@pytest.fixture(scope="module")
def sized():
    return pickle.dumps(bandits(2 * SIZES).set_features(BY_SIZE))


@pytest.fixture
def learner(sized):
    return pickle.loads(sized)


def test_a_prior_moves_the_latents_as_bayes_rule_does():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(5, 3)), rng.normal(size=5)
    covariance = np.linalg.inv(np.eye(3) + X.T @ X)
    codes = np.append(1, covariance @ X.T @ y)[None]
    of_part = PartLatents(np.arange(4), codes, np.eye(4)[None], np.zeros((1, 0, 0)))
    latents = TaskLatents(Latents(codes, np.pad(covariance, (1, 0))[None], [of_part]), 0, 0.0)
    along, spread = np.linalg.qr(rng.normal(size=(3, 2)))[0].T, np.array([[0.5, 0.1], [0.1, 0.3]])
    latents.adopt(Prior(np.pad(along, [(0, 0), (1, 0)]), np.array([0.4, -0.2]), spread))

    mean, prior = along.T @ [0.4, -0.2], np.eye(3) + along.T @ (spread - np.eye(2)) @ along
    expected = np.linalg.inv(np.linalg.inv(prior) + X.T @ X)
    np.testing.assert_allclose(latents.root[1:] @ latents.root[1:].T, expected)
    np.testing.assert_allclose(latents.mean[1:], mean + expected @ X.T @ (y - X @ mean))
    ratio = stats.multivariate_normal(X @ mean, np.eye(5) + X @ prior @ X.T).pdf(y)
    ratio /= stats.multivariate_normal(np.zeros(5), np.eye(5) + X @ X.T).pdf(y)
    assert np.exp(latents.evidence) == pytest.approx(ratio + np.exp(-3))


def test_a_small_and_a_large_new_task_get_their_own_plans(learner):
    learner.set_features({"small": {"area": 350}, "large": {"area": 650}, "unknown": {}})
    assert learner.tasks[-3:] == ["small", "large", "unknown"]
    assert not learner.visits("small").any()
    assert [lead(learner, task) for task in ("small", "large")] == pytest.approx([-1.5, 1.5], 0.1)
    assert [learner.policy(task).item() for task in ("small", "large")] == [0, 1]
    assert width(learner, "large") < width(learner, "unknown") / 3
    assert learner.report()["rows"].tolist()[-3:] == [0, 0, 0]
    assert set(learner.policy_table()["task"]) == set(learner.tasks)


@pytest.mark.parametrize(
    "feature",
    [
        lambda x: 1e-9 * x,
        lambda x: 1e12 - 1e6 * x,
        lambda x: np.exp(5 * x),
        lambda x: f"{x:.3f}",
        lambda x: datetime.date(2020, 1, 1) + datetime.timedelta(round(900 * x)),
        lambda x: pd.Timestamp("2020-01-01", tz="UTC") + pd.Timedelta(days=900 * x),
    ],
    ids=["tiny", "far from 0", "skewed", "text", "date", "timestamp"],
)
def test_a_feature_may_be_on_any_scale(feature):
    sizes = dict(enumerate([*SIZES, 0.6]))
    learner = bandits(2 * SIZES).set_features({t: {"x": feature(x)} for t, x in sizes.items()})
    assert lead(learner, 40) == pytest.approx(1.2, abs=0.2)


@pytest.mark.parametrize("levels", [("a", "b", "c", "d"), (30, 10, 40, 20)])
def test_labels_and_their_codes_tell_and_a_new_level_does_not(levels):
    means, kinds = np.array([-2.0, 1.5, 1.0, -0.5]), np.arange(40) % 4
    learner = bandits(means[kinds])
    learner.set_features({task: {"region": levels[task % 4]} for task in range(44)})
    assert [lead(learner, task) for task in range(40, 44)] == pytest.approx(means, abs=0.2)
    learner.set_features({"abroad": {"region": "other"}})
    assert lead(learner, "abroad") == pytest.approx(0, abs=0.3)
    assert width(learner, "abroad") > 3 * width(learner, 40)


def test_curves_and_products_are_found():
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 90))
    means = 2 * x**2 + y + 2 * x * y
    learner = bandits(means[:80]).set_features(pd.DataFrame({"x": x, "y": y}))
    assert [lead(learner, task) for task in range(80, 90)] == pytest.approx(means[80:], abs=0.3)


def test_a_missing_value_is_guessed_from_the_others_or_else_widens_the_interval():
    staff = SIZES + np.random.default_rng(2).normal(0, 0.1, 40)
    table = pd.DataFrame({"area": SIZES, "staff": staff})
    table.loc[::3, "area"] = np.nan
    learner = bandits(2 * SIZES).set_features(table)
    learner.set_features({"a": {"area": None, "staff": 0.7}, "b": {"area": pd.NA, "other": 1}})
    assert lead(learner, "a") == pytest.approx(1.4, abs=0.25)
    assert width(learner, "b") == pytest.approx(width(learner, None), rel=0.25)


def test_useless_features_change_nothing_and_have_no_share(learner):
    rng, plain = np.random.default_rng(0), bandits(2 * SIZES)
    useless = pd.DataFrame(rng.lognormal(size=(41, 20))).assign(
        region=rng.choice(list("abc"), 41), name=[f"shop {n}" for n in range(41)], constant=1
    )
    before = plain.model(None).rewards
    np.testing.assert_array_equal(plain.set_features(useless).model(40).rewards, before)
    shares = learner.set_features(useless).feature_relevance()
    assert shares["feature"][0] == "area"
    assert shares["share"][0] > 0.9
    assert shares["share"][1:].tolist() == [0] * 23


def test_rows_overrule_features_that_mislead(learner):
    zeros, action = np.zeros(10, int), np.arange(10) % 2
    learner.set_features({"typo": {"area": 700}})
    learner.partial_fit("typo", fe.Transitions(zeros, action, -2.0 * action, zeros))
    assert lead(learner, "typo") == pytest.approx(-2, abs=0.3)


def test_features_survive_fit_and_saving_and_resume_bit_for_bit(learner, tmp_path):
    learner.set_features({("new", 1): {"area": 620, "$array": "x"}})
    learner.fit({task: learner.counts(task) for task in range(40)}).save(tmp_path / "m")
    expected, loaded = lead(learner, ("new", 1)), fe.load(tmp_path / "m")
    assert expected == pytest.approx(1.2, abs=0.15)
    for each in (learner, loaded):  # only the first has been read
        each.set_features({3: {"area": None}, 4: {"area": 100}})
    assert loaded.features == learner.features
    assert lead(loaded, ("new", 1)) == lead(learner, ("new", 1)) != expected


def test_the_order_of_tasks_and_features_does_not_matter(learner):
    table = pd.DataFrame(BY_SIZE).T.assign(noise=np.cos(np.arange(40)))
    other = fe.BayesianMBELRL(1, 2, gamma=0).set_features(table.iloc[::-1, ::-1])
    other.fit({task: learner.counts(task) for task in reversed(range(40))})
    assert lead(other, 7) == lead(learner.set_features(table.reset_index(names="task")), 7)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ([1, 2], "mapping or a DataFrame"),
        ({"a": {"x": 1}, "b": 3.0}, "features of task 'b'"),
        ({"a": {"x": 1}, 1.5: {"x": 1}}, "task must be"),
        ({"a": {"x": [1, 2]}}, "feature 'x' of task 'a'"),
        ({"a": {"x": np.inf}}, "feature 'x' of task 'a' is inf"),
        ({"a": dict.fromkeys(range(1001), 1)}, "limit is 1,000"),
        (pd.DataFrame({"x": [1, 2]}, ["a", "a"]), "task 'a' twice"),
    ],
)
def test_bad_features_are_refused_and_change_nothing(learner, features, message):
    before = pickle.dumps(learner)
    with pytest.raises((TypeError, ValueError), match=message):
        learner.set_features(features)
    assert pickle.dumps(learner) == before


VALUES = st.none() | st.booleans() | st.floats(-1e100, 1e100) | st.sampled_from(["a", "B", "1", ""])


@settings(max_examples=40)
@given(st.lists(st.dictionaries(st.sampled_from("xyz"), VALUES), min_size=41, max_size=41))
def test_any_features_give_a_finite_model(shared_learner, rows):
    blank = dict.fromkeys("xyz")
    shared_learner.set_features({task: blank | row for task, row in enumerate(rows)})
    assert abs(lead(shared_learner, 40)) < 5
    assert shared_learner.feature_relevance()["share"].between(0, 1.5).all()


@pytest.fixture(scope="module")
def shared_learner(sized):
    return pickle.loads(sized)


@pytest.mark.parametrize("make", [fe.BayesianMBELRL, fe.EmpiricalBayes])
@pytest.mark.parametrize("n_tasks", [0, 1, 5])
def test_features_need_no_rows_and_no_variety(make, n_tasks):
    rows = fe.domains.chain(1, rng=0)[0].sample(50, rng=0)
    learner = make(rows.state.max() + 9, 2).set_features({t: {"x": t} for t in range(6)})
    for task in range(n_tasks):
        learner.partial_fit(task, repaid(rows, 0 * rows.reward))
    np.testing.assert_allclose(learner.model(5).rewards, 0)
    assert learner.feature_relevance()["share"].tolist() == [0]


@pytest.mark.slow
def test_features_cut_a_new_task_s_regret_and_keep_its_interval_honest():
    ratios, covered = [], []
    for family in (fe.domains.bakery, fe.domains.pumps, fe.domains.lines):
        tasks, features = fe.domains.described(family, 90, noise=0.1, n_useless=4, rng=11)
        learner = fe.BayesianMBELRL(
            family.state_shape, tasks[0].n_actions, initial=tasks[0].initial
        )
        learner.fit({n: tasks[n].sample(200, horizon=50, rng=n) for n in range(60)})
        usual, regrets = learner.set_features(features).policy(None), np.zeros(2)
        for n, task in list(enumerate(tasks))[60:]:
            plan, (low, high) = learner.policy(n), learner.assess(n, rng=0).interval
            regrets += [1 - fe.normalized_score(task, each) for each in (plan, usual)]
            covered.append(low <= task.initial @ fe.evaluate(task, plan) <= high)
        ratios.append(regrets[0] / regrets[1])
    assert stats.gmean(ratios) < 0.25
    assert 0.8 <= np.mean(covered) <= 0.97


def test_a_table_finds_its_tasks_however_it_is_sorted_or_spelt(learner):
    table = pd.DataFrame({"task": ["3", "5", "8"], "x": [3, 2, 1]})
    before = learner.tasks
    learner.set_features(table.sort_values("x").query("x < 3"))
    assert (learner.tasks, learner.features[5]["x"], learner.features[8]["x"]) == (before, 2, 1)


def test_a_table_with_its_tasks_in_the_wrong_place_is_refused():
    rows = fe.Transitions([0], [0], [1], [0])
    learner = fe.BayesianMBELRL(1, 1).fit(dict.fromkeys("abc", rows))
    table = pd.DataFrame({"shop": [*"abc"], "area": [1, 2, 3], "staff": [4, 5, 6]})
    with pytest.raises(ValueError, match="'shop' holds the tasks' names"):
        learner.set_features(table)
    with pytest.raises(ValueError, match=r"not \{name"):
        learner.set_features(table.set_index("shop").to_dict())
    assert len(learner.tasks) == 3
