import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import fastelrl as fe


@pytest.fixture
def axes():
    pair = Figure().subplots(1, 2)
    yield pair
    pair[0].figure.savefig(io.BytesIO())


@pytest.fixture
def learner():
    """The practice waits, though to go pays where x is 2. Nobody has been at (1, "b")."""
    states = [(x, y) for x in (2, 0, 1) for y in "ab" if (x, y) != (1, "b")]
    rows = [
        ["$_^$", x, y, action, (action == "go") * (x - 1.5)]
        for x, y in states
        for action in ("wait", "wait", "go")
    ]
    frame = pd.DataFrame(rows, columns=["task", "x", "y", "action", "reward"])
    log = fe.read_log(frame, columns={"state": ["x", "y"], "next_state": ["x", "y"]})
    return fe.PooledMLE(log.n_states, log.n_actions).fit(log.tasks)


def texts(labels):
    return [label.get_text() for label in labels]


def test_gains_are_in_order_with_their_intervals(axes):
    report = pd.DataFrame(
        {"task": [("$_^$", 1), "b"], "gain": [3, 1], "gain_low": [2, -1], "gain_high": [5, 2]}
    )
    ax = fe.plot.gains(report, axes[0])
    assert texts(ax.get_yticklabels()) == ["b", "$_^$ / 1"]
    sure, unsure = (lines.get_segments()[0].tolist() for lines in ax.collections)
    assert (sure, unsure) == ([[2, 1], [5, 1]], [[-1, 0], [2, 0]])
    with pytest.raises(TypeError, match=r"learner\.report\(\)"):
        fe.plot.gains(report[["task"]])


def test_the_plan_stands_beside_the_practice_and_changes_are_marked(learner, axes):
    practice, plan = fe.plot.plan(learner, "$_^$", axes)
    assert practice.images[0].get_array().tolist() == [[1, 1, 1], [1, None, 1]]
    assert plan.images[0].get_array().tolist() == [[1, 1, 0], [1, None, 0]]
    assert plan.collections[0].get_offsets().tolist() == [[2, 0], [2, 1]]
    assert (plan.get_xlabel(), texts(plan.get_yticklabels())) == ("x", ["a", "b"])


def test_the_plan_may_be_shown_over_one_column(learner, axes):
    _, plan = fe.plot.plan(learner, "$_^$", axes, columns=["x"], rewards=np.tile([1, 0], (5, 1)))
    assert plan.images[0].get_array().tolist() == [[0, 0, 0]]
    with pytest.raises(ValueError, match=r"one or two of \['x', 'y'\]"):
        fe.plot.plan(learner, "$_^$", axes, columns=["z"])
