import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeCV

import fastelrl as fe


def related_tasks(rng, n_tasks, n_rows, d=12, rank=2, noise=0.3):
    weights = rng.normal(size=(n_tasks, rank)) @ rng.normal(size=(rank, d)) / np.sqrt(rank * d)
    X = rng.normal(size=(n_tasks, n_rows, d))
    return X, np.einsum("tnd,td->tn", X, weights) + noise * rng.normal(size=X.shape[:2])


def streamed(model, X, y):
    for task, rows in enumerate(zip(X, y, strict=True)):
        model.partial_fit(task, *rows)
    return model


@pytest.mark.parametrize(("rank", "n_rows", "allowed"), [(2, 10, 0.5), (100, 30, 1.03)])
def test_sharing_helps_related_tasks_and_spares_unrelated_ones(rank, n_rows, allowed):
    X, y = related_tasks(np.random.default_rng(0), 40, 200, rank=rank)
    model = streamed(fe.ELLARegressor(), X[:, :n_rows], y[:, :n_rows])
    ours, alone = [], []
    for task in range(40):
        ridge = RidgeCV(np.logspace(-2, 3, 11)).fit(X[task, :n_rows], y[task, :n_rows])
        ours.append((model.predict(task, X[task, n_rows:]) - y[task, n_rows:]) ** 2)
        alone.append((ridge.predict(X[task, n_rows:]) - y[task, n_rows:]) ** 2)
    assert np.mean(ours) < allowed * np.mean(alone)


def test_with_many_rows_a_task_gets_its_own_fit():
    X, y = related_tasks(np.random.default_rng(0), 4, 20_000, d=4, rank=4, noise=1)
    weights, intercept = streamed(fe.ELLARegressor(), X, y + 5).coefficients(2)
    own = LinearRegression().fit(X[2], y[2] + 5)
    np.testing.assert_allclose([*weights, intercept], [*own.coef_, own.intercept_], atol=0.02)
    chances = streamed(fe.ELLAClassifier(), X, y > 0).predict_proba(2, X[2])
    own = LogisticRegression().fit(X[2], y[2] > 0)
    np.testing.assert_allclose(chances, own.predict_proba(X[2]), atol=0.02)


def test_units_do_not_matter():
    X, y = related_tasks(np.random.default_rng(0), 12, 30)
    scaled = X * np.logspace(-6, 6, 12) + np.logspace(-4, 8, 12)
    plain, other = streamed(fe.ELLARegressor(), X, y), streamed(fe.ELLARegressor(), scaled, 1e5 * y)
    np.testing.assert_allclose(other.predict(3, scaled[3]) / 1e5, plain.predict(3, X[3]), atol=1e-6)


@pytest.mark.parametrize("labels", [("mine", "clutter"), (-1, 1), (True, False), (7.5, 2.0)])
def test_any_two_labels_even_if_the_first_task_has_one(labels):
    X = np.random.default_rng(0).normal(size=(5, 60, 3))
    y = np.where(X[:, :, 0] > 0, *labels)
    model = fe.ELLAClassifier().partial_fit("lone", X[0][X[0, :, 0] > 0], y[0][X[0, :, 0] > 0])
    assert set(model.predict("lone", X[0])) == {labels[0]}
    streamed(model, X, y)
    assert model.classes_.tolist() == sorted(labels)
    assert min(model.score(task, X[1], y[1]) for task in (1, 4, None)) > 0.85
    with pytest.raises(ValueError, match="two labels"):
        model.partial_fit(0, X[0], np.arange(60))


@given(
    seed=st.integers(0, 2**32),
    sizes=st.lists(st.integers(1, 12), min_size=1, max_size=5),
    logistic=st.booleans(),
)
def test_awkward_features_and_tiny_tasks_work_and_resume_bit_for_bit(seed, sizes, logistic):
    rng = np.random.default_rng(seed)
    unbroken, resumed = ((fe.ELLAClassifier if logistic else fe.ELLARegressor)() for _ in range(2))
    for step, n_rows in enumerate(sizes):
        X = rng.integers(256, size=(n_rows, 8), dtype=np.uint8)
        X[:, 0], X[:, 1], X[:, 2] = 200, X[:, 3], step
        y = rng.integers(2, size=n_rows) * (step % 2)
        unbroken.partial_fit(step % 3, X, y)
        resumed = pickle.loads(pickle.dumps(resumed.partial_fit(step % 3, X, y)))
    weights, intercept = unbroken.coefficients(0)
    assert np.isfinite([*weights, intercept]).all()
    np.testing.assert_array_equal(resumed.coefficients(0)[0], weights)


def test_a_feature_that_starts_to_vary_late_is_used():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 40, 2))
    X[:-1, :, 1] = 0
    model = streamed(fe.ELLARegressor(), X, X.sum(axis=2))
    np.testing.assert_allclose(model.coefficients(29)[0], [1, 1], atol=1e-3)


def test_dataframe_columns_are_matched_by_name():
    X, y = related_tasks(np.random.default_rng(0), 1, 30, d=3, noise=0.01)
    frame = pd.DataFrame(X[0], columns=["age", "height", "weight"])
    model = fe.ELLARegressor().fit({"a": (frame, pd.Series(y[0]))})
    assert (model.n_features_in_, list(model.feature_names_in_)) == (3, list(frame))
    np.testing.assert_array_equal(model.predict("a", frame.iloc[:, ::-1]), model.predict("a", X[0]))
    assert model.score("a", frame, y[0]) > 0.5
    with pytest.raises(ValueError, match="columns"):
        model.predict("a", frame.rename(columns={"age": "year"}))


@pytest.mark.parametrize("headings", [[0, 1, 2], [2020, 2018, 2019], ["age", 1, 2]])
def test_integer_headings_are_names_too_and_survive_saving(headings, tmp_path):
    X, y = related_tasks(np.random.default_rng(0), 1, 30, d=3, noise=0.01)
    frame = pd.DataFrame(X[0], columns=headings)
    fe.ELLARegressor().fit({("a", 1): (frame, y[0])}).save(tmp_path / "model")
    model = fe.ELLARegressor.load(tmp_path / "model")
    expected = model.predict(("a", 1), X[0])
    np.testing.assert_array_equal(model.predict(("a", 1), frame.iloc[:, ::-1]), expected)
    with pytest.raises(ValueError, match="columns"):
        model.predict(("a", 1), frame.rename(columns={headings[1]: 7}))


@pytest.mark.parametrize(
    ("learned", "scored"),
    [([0, 1], ["0", "1"]), (["0", "1"], [0, 1]), ([0, 0], ["0", "0"]), ([0, 1], [1, 2])],
)
def test_scoring_refuses_labels_other_than_those_learned(learned, scored):
    X = [[-1], [1]] * 10
    model = fe.ELLAClassifier().partial_fit(0, X, learned * 10)
    assert model.score(0, X, np.array(learned * 10, object)) == 1
    with pytest.raises(ValueError, match="y must keep to two labels of one kind"):
        model.score(0, X, scored * 10)


def test_scikit_learn_can_clone_it():
    model = clone(fe.ELLAClassifier(rank=3)).set_params(sparsity=2)
    assert model.get_params() == {"rank": 3, "sparsity": 2}
    assert not hasattr(model, "classes_")


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[1, np.nan]], [0], r"X is nan at index \(0, 1\)"),
        ([[1, 2, 3]], [0], "3 features, not 2"),
        ([1, 2], [0, 1], "rows, features"),
        ([[1, 2]], [0, 1], "y must have shape"),
        ([[1, 2]], [np.nan], "nan"),
        (np.zeros((0, 2)), [], "no rows"),
    ],
)
@pytest.mark.parametrize("kind", [fe.ELLARegressor, fe.ELLAClassifier])
def test_bad_rows_leave_it_as_it_was(kind, X, y, message):
    model = kind().partial_fit(0, [[0, 1], [1, 0], [1, 1]], [0, 1, 1])
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(0, X, y)
    assert pickle.dumps(model) == before
