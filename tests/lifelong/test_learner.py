"""What all learners share."""

import pickle
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastelrl as fe
from tests.lifelong.logs import LEARNERS, assert_same_model, labelled, random_log


@pytest.fixture(params=LEARNERS, scope="module")
def make(request):
    return LEARNERS[request.param]


@pytest.fixture
def logs():
    rng = np.random.default_rng(0)
    return {task: random_log(rng, 80, 5, 2, reach=3, ending=0.1) for task in ("north", "south", 7)}


def assert_is_a_model(model):
    transitions, rewards = model.to_dense()
    assert np.isfinite(rewards).all()
    assert (transitions >= 0).all()
    np.testing.assert_allclose(transitions.sum(axis=2) + model.ending, 1, atol=1e-12)
    np.testing.assert_allclose(
        model.to_sparse()[0].toarray().ravel(), transitions.ravel(), atol=1e-15
    )


def test_tasks_visits_and_plans(make, logs):
    learner = make(5, 2, gamma=0.9).fit(logs)
    assert learner.tasks == ["north", "south", 7]
    np.testing.assert_array_equal(learner.visits(7), fe.count(logs[7], 5, 2).visits)
    assert learner.visits(None).sum() == 240
    for task, policy in learner.policies().items():
        model = learner.model(task)
        assert model.gamma == 0.9
        np.testing.assert_array_equal(policy, learner.policy(task))
        np.testing.assert_allclose(fe.evaluate(model, policy), fe.solve(model).values, atol=1e-5)


def test_fit_starts_afresh_and_keeps_everything_if_it_fails(make, logs):
    learner = make(5, 2).fit(logs)
    before = pickle.dumps(learner)
    with pytest.raises(ValueError, match="task 'bad': state is 9 at row 0"):
        learner.fit({"good": logs[7], "bad": fe.Transitions([9], [0], [0], [0])})
    assert pickle.dumps(learner) == before
    learner.fit({7: logs[7]})
    assert learner.tasks == [7]
    assert_same_model(learner.model(7), make(5, 2).fit({7: logs[7]}).model(7))


@pytest.mark.parametrize(
    ("task", "rows", "error", "message"),
    [
        ("new", fe.Transitions([0, 5], [0, 0], [0, 0], [0, 0]), ValueError, "state is 5 at row 1"),
        (7, fe.Transitions([0], [2], [0], [0]), ValueError, "action is 2 at row 0"),
        (7, fe.Transitions([0], [0], [0], [99]), ValueError, "next_state is 99 at row 0"),
        (7, fe.Transitions([0], [0], None, [0]), ValueError, "no rewards"),
        (7, labelled([("a", "go", 0, "b")]), ValueError, "without labels"),
        (7, fe.count(fe.Transitions([8], [0], [0], [0]), 9, 2), ValueError, "do not fit"),
        (7, fe.count(fe.Transitions([0], [2], [0], [0]), 5, 3), ValueError, "actions"),
        (7, [(0, 0, 0.0, 0)], TypeError, "must be Transitions"),
        (1.5, fe.Transitions([0], [0], [0], [0]), TypeError, "str or an int"),
        (None, fe.Transitions([0], [0], [0], [0]), TypeError, "str or an int"),
    ],
)
def test_bad_input_leaves_the_learner_as_it_was(make, logs, task, rows, error, message):
    learner = make(5, 2).fit(logs)
    before = pickle.dumps(learner)
    with pytest.raises(error, match=message):
        learner.partial_fit(task, rows, replace=True)
    assert pickle.dumps(learner) == before


def test_a_misspelt_task_gets_the_nearest_names(make, logs):
    learner = make(5, 2).fit(logs)
    for call in (learner.model, learner.policy, learner.visits):
        with pytest.raises(KeyError, match=r"'Nroth'.*nearest are 'north'"):
            call("Nroth")


@pytest.mark.parametrize("n_rows", [0, 1, 40])
def test_tiny_and_flat_logs_give_sound_models(make, n_rows):
    rows = random_log(np.random.default_rng(0), n_rows, 4, 2)
    flat = fe.Transitions(rows.state, rows.action, np.ones(n_rows), rows.next_state)
    learner = make(4, 2)
    assert_is_a_model(learner.model(None))
    learner.partial_fit("only", flat)
    for task in ("only", None):
        assert_is_a_model(learner.model(task))
        assert learner.policy(task).shape == (4,)
        assert np.isfinite(
            [learner.score(task, flat), learner.score(task, flat, part="rewards")]
        ).all()


def test_an_untried_action_is_avoided_when_all_rewards_are_costs(make):
    rows = fe.Transitions(
        [0, 0, 1, 1] * 5, [1, 2, 1, 1] * 5, [-3, -1, -2, -2] * 5, [1, 1, 0, 0] * 5
    )
    learner = make(3, 3).fit({"a": rows, "b": rows})
    assert learner.policy("a")[:2].tolist() == [2, 1]
    assert learner.model("a").available[2].all()
    assert learner.model("a", untried="allow").available.all()


def test_the_paper_s_plans_take_untried_actions():
    rows = fe.Transitions([0], [1], [-1], [0])
    assert fe.IndependentMLE(1, 2, untried="allow").fit({0: rows}).policy(0) == [0]


def test_available_and_initial_are_honoured(make, logs):
    available = np.array([[True, False], [False, True]] * 3)[:5]
    learner = make(5, 2, available=available, initial=[0, 1, 0, 0, 0]).fit(logs)
    assert learner.policy(7).tolist() == [0, 1, 0, 1, 0]
    assert learner.model(7).initial.tolist() == [0, 1, 0, 0, 0]
    with pytest.raises(ValueError, match="state 0 has no available action"):
        make(5, 2, available=np.zeros((5, 2), bool))


def test_score_is_the_model_s_likelihood_and_error(logs):
    learner, rows = LEARNERS["mbelrl"](5, 2).fit(logs), logs["south"]
    model = learner.model("north")
    transitions, rewards = model.to_dense()
    pair = rows.state, rows.action
    chances = np.where(rows.terminated, model.ending[pair], transitions[*pair, rows.next_state])
    assert learner.score("north", rows) == pytest.approx(np.log(chances).mean())
    error = np.mean((rows.reward - rewards[pair]) ** 2)
    assert learner.score("north", rows, part="rewards") == pytest.approx(-error)


@pytest.mark.filterwarnings("ignore:these states are entered")
def test_surprises_have_a_finite_score(make):
    learner = make(4, 1).fit({0: fe.Transitions([0] * 50, [0] * 50, [1] * 50, [1] * 50)})
    surprises = fe.Transitions([0, 0, 2], [0, 0, 0], [0, 0, 0], [3, 0, 1], [False, True, False])
    assert -30 < learner.score(0, surprises) < learner.score(0, fe.Transitions([0], [0], [1], [1]))


def test_rows_without_rewards_teach_transitions_and_planning_asks_for_rewards(make):
    rows = fe.Transitions([0, 0, 1, 1] * 20, [0, 1, 0, 1] * 20, None, [0, 1, 0, 1] * 20)
    learner = make(2, 2).fit({"bus": rows})
    assert learner.score("bus", rows) > -0.1
    for call in (partial(learner.policy, "bus"), learner.policy_table):
        with pytest.raises(ValueError, match="planning needs rewards"):
            call()
    assert learner.policy("bus", rewards=[[0, 0], [1, 1]]).tolist() == [1, 1]


def test_later_labels_are_matched_and_the_learner_grows(make):
    first = labelled([("home", "stay", 0, "home"), ("home", "walk", -1, "shop")] * 200)
    later = labelled([("park", "run", 5, "shop"), ("shop", "walk", 1, "park")] * 200)
    learner = make(2, 2, initial=[1, 0]).partial_fit("ann", first)
    before = pickle.dumps(learner)
    assert np.isfinite(learner.score("ann", later))
    assert pickle.dumps(learner) == before
    learner.partial_fit("ann", later)
    assert (learner.states, learner.actions) == (("home", "shop", "park"), ("stay", "walk", "run"))
    assert learner.visits("ann").tolist() == [[200, 200, 0], [0, 200, 0], [0, 0, 200]]
    assert learner.model("ann").initial.tolist() == [1, 0, 0]
    assert min(learner.score("ann", first), learner.score("ann", later)) > -0.05
    table = learner.policy_table()
    assert table[["task", "state", "action", "visits"]].to_numpy().tolist() == [
        ["ann", "home", "walk", 400],
        ["ann", "shop", "walk", 200],
        ["ann", "park", "run", 200],
    ]
    np.testing.assert_allclose(table["value"], fe.solve(learner.model("ann")).values, atol=1e-5)


def test_growth_keeps_what_other_tasks_taught(make):
    first = labelled([("a", "go", 2, "b"), ("b", "go", 0, "a")] * 300)
    learner = make(2, 1).partial_fit("old", first)
    learner.partial_fit("new", labelled([("c", "wait", 1, "b"), ("b", "go", 0, "a")] * 300))
    assert learner.score("old", first) > -0.05
    assert learner.score("old", first, part="rewards") > -0.01


def test_labels_match_by_their_text():
    learner = fe.PooledMLE(2, 1).partial_fit(0, labelled([(7, "go", 0, "007")]))
    assert learner.partial_fit(0, labelled([("007", "go", 0, "7")])).states == (7, "007")
    with pytest.raises(ValueError, match="twice"):
        learner.partial_fit(0, labelled([(7, "go", 0, "7")]))


def test_counts_stand_in_for_rows(make, logs):
    counted = {task: fe.count(rows, 6, 3) for task, rows in logs.items()}
    assert_same_model(make(5, 2).fit(counted).model(7), make(5, 2).fit(logs).model(7))


def test_an_empty_learner_has_an_empty_table(make):
    assert make(3, 2).policy_table().shape == (0, 8)


def test_a_size_beyond_memory_is_refused_with_the_estimate(make):
    with pytest.raises(ValueError, match=r"about [\d,.]+ GiB"):
        make(10**10, 1000)


@given(
    seed=st.integers(0, 2**32),
    steps=st.lists(st.tuples(st.integers(0, 3), st.integers(0, 30), st.booleans()), max_size=8),
)
def test_reading_and_pickling_change_no_later_result(make, seed, steps):
    rng = np.random.default_rng(seed)
    untouched, handled = make(4, 2), make(4, 2)
    for task, n_rows, replace in steps:
        rows = random_log(rng, n_rows, 4, 2, reach=rng.integers(1, 4), ending=0.02)
        untouched.partial_fit(task, rows, replace=replace)
        assert_is_a_model(handled.partial_fit(task, rows, replace=replace).model(task))
        handled = pickle.loads(pickle.dumps(handled))
    for task in [None, *untouched.tasks]:
        assert_same_model(handled.model(task), untouched.model(task))


def test_a_label_that_only_ends_episodes_is_worth_nothing(make):
    labels = {"states": ["play", "won"], "actions": ["go"]}
    rows = fe.Transitions([0] * 40, [0] * 40, [1] * 40, [0, 1] * 20, [0, 1] * 20, **labels)
    values = make(2, 1).fit({"game": rows}).policy_table()["value"]
    assert values.tolist() == [pytest.approx(1 / (1 - 0.95 / 2), abs=0.05), 0]


def test_pickling_keeps_every_bit_of_the_start_distribution(make):
    for initial in np.random.default_rng(0).dirichlet(np.ones(7), size=30):
        learner = make(7, 1, initial=initial.astype(np.float32))
        copy = pickle.loads(pickle.dumps(learner))
        np.testing.assert_array_equal(copy.model(None).initial, learner.model(None).initial)
