from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastelrl as fe
from fastelrl.experiments import held_out_scores


def log_of(sizes):
    """Each row's reward is its number."""
    task = np.repeat(range(len(sizes)), sizes)
    columns = {"task": task, "state": 0, "action": 0, "reward": range(len(task)), "next_state": 0}
    return fe.read_log(pd.DataFrame(columns))


class Witness:
    """Gives set scores, and fails if it is scored on a row that it has seen."""

    def __init__(self, scores, n_states, n_actions):
        self.scores = scores

    def fit(self, tasks):
        self.seen = tasks

    def score(self, task, rows, *, part):
        assert len(self.seen[task]) == 4 * len(rows)
        assert not set(self.seen[task].reward) & set(rows.reward)
        return self.scores[task]


def test_tasks_weigh_as_their_rows_and_one_of_a_single_row_is_not_scored():
    learners = {"a": partial(Witness, [0, 0]), "b": partial(Witness, [1, 5])}
    table = held_out_scores(learners, log_of([30, 10, 1]), rng=0)
    assert table["rewards"].tolist() == table["transitions_gain"].tolist() == [0, 2]


def test_the_error_is_that_of_the_paired_differences():
    first, second = np.random.default_rng(0).normal(size=(2, 6))
    learners = {"a": partial(Witness, first), "b": partial(Witness, second)}
    table = held_out_scores(learners, log_of([5] * 6))
    np.testing.assert_allclose(table["rewards_error"], [0, stats.sem(second - first)])


class Refuser(fe.PooledMLE):
    def fit(self, tasks):
        raise ValueError("too large")


def test_a_learner_that_refuses_the_log_is_left_out_unless_it_is_the_baseline():
    with pytest.warns(UserWarning, match="Refuser is left out: too large"):
        table = held_out_scores([fe.PooledMLE, Refuser], log_of([5, 5]))
    assert list(table["learner"]) == ["PooledMLE"]
    with pytest.raises(ValueError, match="too large"):
        held_out_scores([Refuser, fe.PooledMLE], log_of([5, 5]))


def test_a_log_with_nothing_to_hold_out_is_refused():
    with pytest.raises(ValueError, match="no rows can be held out"):
        held_out_scores([fe.PooledMLE], log_of([1, 1]))
