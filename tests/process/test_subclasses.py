"""Users' subclasses keep their own arguments through `fit`, files and pickles."""

import pickle

import numpy as np
import pytest

import fastelrl as fe
from tests.process.kinds import KINDS, LEARNERS, assert_identical, teach_learner
from tests.process.test_saving import through_pickle

LOGS = {n: world.sample(60, rng=n) for n, world in enumerate(fe.domains.chain(3, rng=0))}


class Smoothed(fe.Learner):
    prior = 1.0

    def estimate(self, task):
        counts, shape = self.counts(task), (self.n_states, self.n_actions, self.n_states)
        weights = counts.successors.toarray().reshape(shape) + self.prior
        rewards = counts.reward_sums / (counts.visits + self.prior)
        return fe.MDP(weights / weights.sum(axis=2, keepdims=True), rewards, self.gamma)


class PassesOn(Smoothed):
    def __init__(self, n_states, n_actions, prior=1.0, **kwargs):
        super().__init__(n_states, n_actions, **kwargs)
        self.prior = prior


class PassesNothingOn(Smoothed):
    def __init__(self, half):
        super().__init__(5, 2)
        self._half = half

    @property
    def prior(self):
        return 2 * self._half


class Transforms(Smoothed):
    def __init__(self, *size, prior, patience):
        super().__init__(*size, gamma=1 - 1 / patience)
        self.prior, self.rng = 2 * prior, np.random.default_rng(0)


class Grandchild(PassesOn):
    def __init__(self, *args, note=None, **kwargs):
        super().__init__(*args, **kwargs)
        self.note = note


class Ranked(fe.MBELRL):
    def __init__(self, n_states, n_actions, rank):
        super().__init__(n_states, n_actions, transition_rank=rank, reward_rank=rank)
        self.n_batches = 0

    def partial_fit(self, task, transitions, *, replace=False):
        self.n_batches += 1
        return super().partial_fit(task, transitions, replace=replace)


class Tagged(fe.BayesianMBELRL):
    def __init__(self, *args, tag, **kwargs):
        super().__init__(*args, **kwargs)
        self.tag = tag


class Scaled(fe.ELLARegressor):
    def __init__(self, scale):
        super().__init__(rank=2)
        self.scale = scale


def through_own_load(learner, folder):
    learner.save(folder / "model")
    return type(learner).load(folder / "model")


def through_fit(learner, folder):
    return learner.fit(LOGS)


COPIES = [through_own_load, through_pickle, through_fit]


@pytest.mark.parametrize("copy", COPIES)
@pytest.mark.parametrize(
    "make",
    [
        lambda: PassesOn(5, 2, 6.0, gamma=0.5),
        lambda: PassesNothingOn(3.0),
        lambda: Transforms(5, 2, prior=3.0, patience=2),
        lambda: Grandchild(5, 2, prior=6.0, available=np.ones((5, 2))),
    ],
)
def test_own_arguments_and_later_settings_survive(make, copy, tmp_path):
    learner, expected = make(), PassesOn(5, 2, 6.0, gamma=0.7)
    learner.gamma = 0.7
    for task, rows in LOGS.items():
        learner.partial_fit(task, rows)
        expected.partial_fit(task, rows)
    learner = copy(copy(learner, tmp_path), tmp_path)
    assert (type(learner), learner.prior, learner.gamma) == (type(make()), 6, 0.7)
    assert_identical(learner.model(1).to_dense(), expected.model(1).to_dense())


@pytest.mark.parametrize("copy", COPIES)
def test_an_argument_that_was_changed_later_keeps_its_new_value(copy, tmp_path):
    learner = Grandchild(5, 2)
    learner.prior = 4.0
    assert copy(learner, tmp_path).prior == 4


@pytest.mark.parametrize("copy", COPIES)
def test_a_subclass_of_a_built_in_learner_keeps_both_kinds_of_argument(copy, tmp_path):
    learner = Tagged(5, 2, tag="east", max_rank=1).fit(LOGS)
    learner.confidence = 0.8
    learner = copy(learner, tmp_path)
    expected = fe.BayesianMBELRL(5, 2, max_rank=1).fit(LOGS)
    assert (learner.tag, learner.confidence) == ("east", 0.8)
    assert_identical(learner.model(1).to_dense(), expected.model(1).to_dense())


@pytest.mark.parametrize("copy", COPIES)
def test_own_attributes_are_saved_and_fit_starts_them_afresh(copy, tmp_path):
    learner = copy(Ranked(5, 2, 3).fit(LOGS), tmp_path)
    assert (learner.n_batches, len(learner.codes(0).reward)) == (len(LOGS), 3)


@pytest.mark.parametrize("name", KINDS)
def test_a_bare_subclass_of_any_kind_carries_on_bit_for_bit(name, tmp_path, monkeypatch):
    kind = KINDS[name]
    expected = kind.results(kind.after(4))
    monkeypatch.setattr(fe, name, subclass := type("Mine", (getattr(fe, name),), {}))
    pupil = through_own_load(kind.after(3), tmp_path)
    kind.teach(pupil, 3)
    assert type(pupil) is subclass
    assert_identical(kind.results(pupil), expected)


def test_a_learner_that_has_grown_comes_back_with_its_labels(tmp_path):
    learner = PassesOn(2, 2, prior=0.1)
    for lesson in range(5):
        teach_learner(learner, lesson)
    results = LEARNERS["PooledMLE"].results
    assert_identical(results(through_own_load(learner, tmp_path)), results(learner))


def test_a_supervised_subclass_keeps_its_arguments(tmp_path):
    X = np.random.default_rng(0).normal(size=(20, 2))
    model = through_own_load(Scaled(10).fit({"a": (X, X @ [1, 2])}), tmp_path)
    assert (model.scale, model.rank) == (10, 2)
    np.testing.assert_allclose(model.coefficients("a")[0], [1, 2], atol=1e-3)


def test_arguments_keep_their_types_in_a_file(tmp_path):
    note = {(1, "a"): [np.inf, (None, True)], 3: {"$array": "tuple"}, "table": np.eye(2, dtype=int)}
    found = through_own_load(Grandchild(5, 2, note=note), tmp_path).note
    np.testing.assert_array_equal(found.pop("table"), note.pop("table"), strict=True)
    assert found == note


def test_an_argument_that_no_file_can_hold_is_named_and_can_be_pickled(tmp_path):
    learner = Grandchild(5, 2, note=np.log).fit(LOGS)
    with pytest.raises(TypeError, match="argument note is <ufunc 'log'>"):
        learner.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
    assert pickle.loads(pickle.dumps(learner)).note is np.log


def test_a_file_never_chooses_a_users_class(tmp_path):
    Grandchild(5, 2).save(own := tmp_path / "own")
    for load in (fe.load, fe.Learner.load, PassesOn.load):
        with pytest.raises(ValueError, match=r"use Grandchild\.load"):
            load(own)
    fe.BayesianMBELRL(5, 2).save(own)
    with pytest.raises(ValueError, match="holds a BayesianMBELRL, not a Tagged"):
        Tagged.load(own)
