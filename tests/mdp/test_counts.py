import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import fastelrl as fe
from tests.lifelong.logs import random_log


def assert_counted(rows, n_states, n_actions):
    counts = fe.count(rows, n_states, n_actions)
    pair, live = rows.state.astype(int) * n_actions + rows.action, ~rows.terminated
    entries = (np.ones(live.sum()), (pair[live], rows.next_state[live]))
    assert (counts.successors != sp.coo_array(entries, shape=counts.successors.shape)).nnz == 0
    if n_states <= 100:
        dense = counts.successors.toarray().reshape(n_states, n_actions, n_states)
        np.testing.assert_array_equal(counts.to_dense(), dense, strict=True)
    tables = (counts.visits, None), (counts.endings, ~live), (counts.reward_sums, rows.reward)
    for table, weights in tables:
        expected = np.bincount(pair, weights, n_states * n_actions).reshape(n_states, n_actions)
        np.testing.assert_allclose(table, expected, atol=1e-9)
    return counts


@given(
    seed=st.integers(0, 2**32),
    n_rows=st.integers(0, 3000),
    n_states=st.sampled_from([1, 2, 7, 60, 5000]),
    n_actions=st.integers(1, 4),
)
def test_counts_equal_numpy_s(seed, n_rows, n_states, n_actions):
    rows = random_log(np.random.default_rng(seed), n_rows, n_states, n_actions, reach=3, ending=0.2)
    assert_counted(rows, n_states, n_actions)


@pytest.mark.parametrize("size", [(1, 2), (2, 2), (-3, -2)])
def test_counts_made_by_hand_with_the_wrong_size_give_no_table(size):
    counts = fe.Counts(fe.count(fe.Transitions([1], [1], [0], [2]), 3, 2).cells, *size)
    for table in (lambda: counts.visits, lambda: counts.successors, counts.to_dense):
        with pytest.raises(ValueError, match=r"do not fit|negative"):
            table()


def test_more_rows_than_one_sort_takes():
    rows = random_log(
        np.random.default_rng(0), 2**22 + 5, 10_000, 1, reach=2, visit=300, ending=0.1
    )
    assert_counted(rows, 10_000, 1)


@pytest.mark.parametrize("n_states", [2, 500])
def test_the_scatter_of_rewards_far_from_zero_is_exact(n_states):
    rows = fe.Transitions([0] * 4, [0] * 4, 1e12 + np.array([1, 2, 3, 6]), [1] * 4)
    assert fe.count(rows, n_states, 1).cells[["mean", "scatter"]].tolist() == [(1e12 + 3, 14)]


def test_small_integer_codes_do_not_overflow():
    codes = pd.Series(np.arange(100)).astype("category").cat.codes
    assert codes.dtype == np.int8
    counts = assert_counted(fe.Transitions(codes, codes, codes, codes), 100, 100)
    assert counts.successors[99 * 100 + 99, 99] == 1
    assert fe.count(fe.Transitions([99], [99], [0], [0]), np.uint8(100), np.uint8(100)).visits[
        99, 99
    ]


def test_whole_floats_are_codes_and_columns_are_copied():
    state = np.array([3.0, 0.0])
    rows = fe.Transitions(state, [0, 0], state, np.array([1, 1], ">i2"), [0, 1])
    state[:] = -1
    assert (rows.state.tolist(), rows.reward.tolist()) == ([3, 0], [3, 0])
    assert pickle.loads(pickle.dumps(rows))[rows.terminated].state.tolist() == [0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"state": [0, 3.5]}, "state is 3.5 at row 1"),
        ({"state": [np.nan, 0]}, "state is nan at row 0"),
        ({"action": [0, -1]}, "action is -1 at row 1"),
        ({"next_state": [0, 2**40]}, "next_state is 1099511627776 at row 1"),
        ({"next_state": [0, 4]}, "next_state is 4 at row 1"),
        ({"reward": [0, np.nan]}, "reward is nan at row 1"),
        ({"reward": np.ma.array([0, 1], mask=[0, 1])}, "reward is masked at row 1"),
        ({"reward": [0]}, "reward has shape .* differ from row 1"),
        ({"terminated": [0, 2]}, "terminated is 2 at row 1"),
        ({"state": [[0, 1]]}, "one-dimensional"),
        ({"states": ["only"]}, "state is 1 at row 1"),
    ],
)
def test_bad_rows_are_named(changes, message):
    columns = {"state": [0, 1], "action": [0, 0], "reward": [0, 0], "next_state": [1, 0], **changes}
    with pytest.raises(ValueError, match=message):
        fe.count(fe.Transitions(**columns), 4, 1)


def test_text_is_not_a_code():
    with pytest.raises(TypeError, match="state must hold real numbers"):
        fe.Transitions(["a"], [0], [0], [0])
