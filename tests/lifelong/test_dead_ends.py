"""States that are entered and never left."""

import warnings

import numpy as np
import pytest

import fastelrl as fe
from tests.lifelong.logs import LEARNERS, labelled

pytestmark = pytest.mark.filterwarnings("error")
for_all_learners = pytest.mark.parametrize("make", LEARNERS.values(), ids=LEARNERS)

SALES = [
    ("quote", "close", 10, "sold"),
    ("quote", "haggle", 0, "counter"),
    ("counter", "close", 10.9, "sold"),
]


@for_all_learners
@pytest.mark.parametrize("untried", ["avoid", "allow"])
def test_a_state_that_is_never_left_ends_the_episode_with_one_warning(make, untried):
    learner = make(3, 2, untried=untried)
    with warnings.catch_warnings(record=True, action="always") as caught:
        learner.fit(dict.fromkeys("ab", labelled(SALES * 20)))
        model = learner.model("a")
    assert ["'sold'" in str(warning.message) for warning in caught] == [True]
    assert (model.ending[1].tolist(), model.rewards[1].tolist()) == ([1, 1], [0, 0])
    if untried == "avoid":
        quote = learner.policy_table().iloc[0]
        assert (quote["action"], quote["value"]) == ("haggle", pytest.approx(10.355, abs=0.15))


def test_an_ending_is_found_in_a_stream_and_undone_once_the_state_is_left():
    learner = fe.PooledMLE(3, 2).partial_fit("a", labelled(SALES))
    assert not learner.model("a").ending.any()
    learner.partial_fit("a", labelled(SALES * 20))
    with pytest.warns(UserWarning, match="'sold'"):
        assert learner.model("a").ending.any()
    learner.partial_fit("b", labelled([("sold", "close", 0, "quote")]))
    assert not learner.model("a").ending.any()


def test_where_logs_often_stop_it_takes_more_to_show_an_ending():
    rows = [("a", "go", 1, "b")] * 200 + [("b", "go", 1, "c")] * 12
    assert not fe.PooledMLE(3, 1).fit({0: labelled(rows)}).model(0).ending.any()


@for_all_learners
@pytest.mark.parametrize("origin", [-100, 0, 100])
def test_no_plan_gains_by_the_future_of_a_state_where_a_log_stops(make, origin):
    rows = [
        ("well", "rest", 1, "well"),
        ("well", "run", 0, "ill"),
        ("ill", "rest", -9, "well"),
    ] * 60
    rows += [("well", "leave", 1.2, "away")] * 3
    rows = [(state, action, reward + origin, after) for state, action, reward, after in rows]
    learner = make(3, 3).fit({0: labelled(rows)})
    well, ill, away = fe.solve(learner.model(0)).values - 20 * origin
    assert learner.policy(0)[0] == 0
    assert away == pytest.approx(ill, abs=1)
    assert away < well - 5


def test_at_gamma_one_a_stop_is_no_way_out_of_costs():
    labels = {"states": ["start", "lost"], "actions": ["finish", "wander"]}
    rows = fe.Transitions(
        [0] * 9, [0] * 8 + [1], [-5] * 8 + [-1], [0] * 8 + [1], [1] * 8 + [0], **labels
    )
    plan = fe.solve(fe.PooledMLE(2, 2, gamma=1).fit({0: rows}).model(0))
    assert (plan.policy[0], plan.values.tolist()) == (0, pytest.approx([-5, -5]))


@for_all_learners
def test_an_agent_that_was_cut_off_in_a_fresh_state_goes_on_to_explore_it(make):
    moves = np.eye(3)[[[0, 1], [0, 2], [2, 2]]]
    world = fe.MDP(moves, [[0.1, 0], [0, 0], [1, 1]], 0.95, initial=[1, 0, 0])
    learner = make(3, 2)
    fe.interact(learner, 0, world, episodes=200, max_steps=1, rng=0)
    assert fe.interact(learner, 0, world, episodes=30, max_steps=20, rng=0).returns[-5:].mean() > 12
