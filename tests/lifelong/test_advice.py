"""The policy table, and rewards by label."""

import numpy as np
import pandas as pd
import pytest

import fastelrl as fe
from fastelrl.mdp.labels import Column, ColumnLabels
from tests.lifelong.logs import LEARNERS, labelled

ENGINES = [
    ("3", "keep", 0, "3"),
    ("3", "replace", 0, "10"),
    ("10", "keep", 0, "3"),
    ("10", "replace", 0, "10"),
]
COSTS = [[-1.0, -8.0], [-2.0, -9.0]]
LONG = pd.DataFrame(
    {
        "Action": ["replace", "keep"] * 3,
        "state": [10, 10, 3, 3, 99, 99],
        "reward": [-9, -2, -8, -1, 5, 5],
    }
)


@pytest.fixture
def engines():
    return fe.PooledMLE(2, 2).fit({"bus": labelled(ENGINES)})


@pytest.fixture
def shops():
    states = ColumnLabels([(0, "dry"), (1, "wet"), (2, "wet")], map(Column, ["value", "season"]))
    labels = {"states": states, "actions": ["wait", "order"]}
    first = fe.Transitions([0, 0, 0, 1], [0, 0, 1, 0], [0, 0, 5, 1], [1, 1, 1, 0], **labels)
    second = fe.Transitions([0, 0], [1, 1], [5, 5], [1, 2], **labels)
    return fe.PooledMLE(3, 2).fit({("north", 1): first, ("north", 2): second})


def test_the_table_shows_the_usual_action_and_the_rows_behind_the_advice(shops):
    table = shops.policy_table().drop(columns="value")
    assert table.columns.tolist()[:4] == ["task", "state_value", "season", "action"]
    assert table["task"].tolist() == [("north", 1)] * 3 + [("north", 2)] * 3
    assert table.drop(columns="task").to_numpy().tolist() == [
        [0, "dry", "order", 3, "wait", 3, False],
        [1, "wet", "wait", 1, "wait", 1, True],
        [2, "wet", "wait", 0, None, 0, False],
        [0, "dry", "order", 2, "order", 3, False],
        [1, "wet", "wait", 0, "wait", 1, True],
        [2, "wet", "wait", 0, None, 0, False],
    ]


def test_the_table_of_a_shape_has_its_columns():
    table = fe.PooledMLE((2, 3), 1).fit({0: fe.Transitions([4], [0], [1], [4])}).policy_table()
    assert table.loc[table["visits"] > 0, ["state_0", "state_1"]].to_numpy().tolist() == [[1, 1]]


@pytest.mark.parametrize(
    "rewards",
    [
        pd.DataFrame({"replace": [-9, -8], "keep": [-2, -1]}, index=[10.0, 3.0]),
        pd.DataFrame({"replace": [-8, -9], "keep": [-1, -2]}),
        pd.DataFrame(COSTS),
        LONG,
        LONG.set_index(["state", "Action"])["reward"],
    ],
)
def test_rewards_are_matched_by_label(engines, rewards):
    assert engines.model("bus", rewards=rewards).rewards.tolist() == COSTS


def test_rewards_find_several_columns_by_name_and_may_lack_what_nobody_tried(shops):
    long = pd.DataFrame(
        {
            "season": ["wet", "dry", "dry"],
            "value": [1, 0, 0],
            "action": ["wait", "wait", "order"],
            "reward": [1, 9, 2],
        }
    )
    for rewards in (long, long.pivot_table("reward", ["season", "value"], "action")):
        assert shops.model(None, rewards=rewards).rewards[:2].tolist() == [[9, 2], [1, 1]]
    shops.untried = "allow"
    with pytest.raises(ValueError, match=r"no number for state \(1, 'wet'\), action 'order'"):
        shops.policies(rewards=long)


@pytest.mark.parametrize(
    ("rewards", "message"),
    [
        (LONG[1:], "no number for state '10', action 'replace'"),
        (pd.concat([LONG, LONG[3:]]), "more than one number for state '3', action 'keep'"),
        (LONG.rename(columns={"state": "miles"}), r"needs the columns \['state'\]"),
        (LONG.convert_dtypes().replace(-9, None), "no number for state '10', action 'replace'"),
        (LONG.assign(reward="low"), "rewards must .* numbers"),
        (LONG.assign(reward=np.inf), "too large"),
        (pd.DataFrame(COSTS, columns=["keep", "renew"]), "no number .* 'replace'"),
    ],
)
def test_rewards_that_are_lacking_or_ambiguous_are_refused(engines, rewards, message):
    with pytest.raises(ValueError, match=message):
        engines.policy("bus", rewards=rewards)


@pytest.mark.parametrize("make", LEARNERS.values(), ids=LEARNERS)
def test_an_unbounded_value_is_named_by_task_and_label(make):
    learner = make(2, 1, gamma=1).fit({"a": labelled([(7, "go", -1, 9), (9, "go", -1, 7)] * 5)})
    with pytest.raises(ValueError, match=r"task 'a': .* state [79] is unbounded.*--gamma"):
        learner.policy_table()


def test_counts_are_the_task_s_own_or_all_tasks(shops):
    assert shops.counts(("north", 2)).reward_sums.tolist() == [[0, 10], [0, 0], [0, 0]]
    assert shops.counts(None).successors.toarray()[1].tolist() == [0, 2, 1]
    copy = fe.PooledMLE(1, 1).fit({0: shops.counts(None)})
    assert (copy.states, copy.visits(0).tolist()) == (shops.states, shops.visits(None).tolist())
