"""States with columns, as a shape or as labels that are tuples."""

import numpy as np
import pytest

import fastelrl as fe
from fastelrl.mdp.labels import Column, ColumnLabels
from tests.lifelong.logs import LEARNERS, labelled, random_log


def loop(*states, action="go"):
    return labelled(
        [(a, action, 1, b) for a, b in zip(states, (*states[1:], states[0]), strict=True)]
    )


def no_rows(states, *columns):
    return fe.Transitions([], [], [], [], states=ColumnLabels(states, columns), actions=["go"])


@pytest.mark.parametrize("make", LEARNERS.values(), ids=LEARNERS)
def test_a_shape_numbers_its_states_as_numpy_does_and_is_saved(make, tmp_path):
    make((3, 2), 2).fit({0: random_log(np.random.default_rng(0), 80, 6, 2)}).save(tmp_path / "m")
    learner = fe.load(tmp_path / "m")
    assert (learner.n_states, learner.state_shape) == (6, (3, 2))
    np.testing.assert_array_equal(learner._coding.levels, np.unravel_index(range(6), (3, 2)))
    assert make(6, 2).state_shape == (6,)


@pytest.mark.parametrize("make", LEARNERS.values(), ids=LEARNERS)
def test_tuples_match_by_text_and_only_those_met_are_states(make, tmp_path):
    learner = make(50, 1).fit({("north", 1): loop((10, "b"), (2, "a"), action=("go", 1))})
    learner.save(tmp_path / "m")
    learner = fe.load(tmp_path / "m")
    learner.partial_fit(("north", 1), loop(("2", "a"), ("3", "b"), action=("go", "1")))
    assert learner.tasks == [("north", 1)]
    assert (learner.states, learner.actions) == (((10, "b"), (2, "a"), ("3", "b")), (("go", 1),))
    assert (learner.n_states, learner.state_shape) == (3, (3, 2))
    assert learner._coding.levels.tolist() == [[2, 0, 1], [1, 0, 1]]
    assert learner.visits(("north", 1)).ravel().tolist() == [1, 2, 1]


def test_plain_labels_give_their_rank():
    rows = labelled([("s10", "9", 0, "s2"), ("s2", "-1", 0, "s10")])
    coding = fe.PooledMLE(3, 3).partial_fit(0, rows)._coding
    assert (coding.levels.tolist(), coding.action_levels.tolist()) == ([[1, 0, 2]], [1, 0, 2])


def test_a_column_s_own_order_is_kept_and_saved(tmp_path):
    column = Column("load", ("low", "medium", "high"))
    fe.PooledMLE(1, 1).fit({0: no_rows(["high", "low"], column)}).save(tmp_path / "m")
    learner = fe.load(tmp_path / "m").partial_fit(0, loop("medium", "full"))
    assert learner._coding.levels.tolist() == [[2, 0, 1, 3]]


@pytest.mark.parametrize(
    ("states", "codes"),
    [([(2, 1), (0, 1)], [1, 5]), ([(7, "b"), (8, "a"), (9, "b")], [1, 2, 5]), (["4", "2"], [2, 4])],
)
def test_labels_take_their_place_in_a_shape(states, codes):
    learner = fe.PooledMLE((3, 2), 1).fit({0: loop(*states)})
    assert learner.state_shape == (3, 2)
    assert np.flatnonzero(learner.visits(0)).tolist() == codes


@pytest.mark.parametrize(
    ("n_states", "batches", "message"),
    [
        ((3, 2), [loop(("a", 0), ("b", 1))], "n_states=log.n_states"),
        ((3, 2), [loop((0, 0, 0))], r"shape \(3, 2\)"),
        ((3, 2), [loop("a")], "a code from 0 to 5, and not 'a'"),
        (1, [loop(("a", 0)), loop("a")], "same columns"),
        (1, [no_rows([(0, 0)], *map(Column, names)) for names in ("xy", "yx")], "learner's order"),
        (1, [no_rows(["a"], Column("x", None, (edge,))) for edge in (1, 2)], "learner.bins"),
        ((), [], "at least one column"),
    ],
)
def test_labels_that_do_not_fit_the_columns_are_refused(n_states, batches, message):
    with pytest.raises(ValueError, match=message):
        fe.PooledMLE(n_states, 1).fit(dict(enumerate(batches)))
