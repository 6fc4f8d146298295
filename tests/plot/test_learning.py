import io
from functools import partial

import numpy as np
import pytest
from matplotlib import pyplot as plt
from matplotlib.figure import Figure

import fastelrl as fe
from fastelrl.experiments import Curves

LEARNERS = [partial(fe.MBELRL, transition_rank=3, reward_rank=1), fe.BayesianMBELRL]


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.savefig(io.BytesIO())


def fitted(make):
    tasks = fe.domains.clustered(12, rng=0)
    learner = make(tasks[0].n_states, tasks[0].n_actions)
    learner.fit({f"$_^{n}$": task.sample(300, horizon=50, rng=n) for n, task in enumerate(tasks)})
    return learner


def test_curves_have_bars_of_two_standard_errors(ax):
    assert fe.plot.curves(Curves(("a",), (20, 10), np.array([[[1.0, 3], [0, 0]]])), ax) is ax
    line, _, (bars,) = ax.containers[0]
    assert line.get_xydata().tolist() == [[10, 0], [20, 2]]
    assert bars.get_segments()[1].tolist() == [[20, 0], [20, 4]]
    assert ax.get_legend().get_texts()[0].get_text() == "a"


@pytest.mark.parametrize("make", LEARNERS)
def test_basis(make, ax):
    learner = fitted(make)
    image = fe.plot.basis(learner, ax, part="rewards").images[0]
    np.testing.assert_array_equal(image.get_array(), learner.reward_basis.T)


@pytest.mark.parametrize("make", LEARNERS)
def test_codes_are_drawn_where_they_spread_most(make, ax):
    learner = fitted(make)
    points = fe.plot.codes(learner, ax).collections[0].get_offsets()
    spreads = np.std([learner.codes(task)[0] for task in learner.tasks], axis=0)
    np.testing.assert_allclose(points.std(axis=0), sorted(spreads, reverse=True)[:2])
    assert [text.get_text() for text in ax.texts] == list(learner.tasks)


def test_codes_of_one_component_go_by_task_on_new_axes():
    plt.switch_backend("agg")
    ax = fe.plot.codes(fitted(LEARNERS[0]), part="rewards")
    plt.close(ax.figure)
    assert ax.collections[0].get_offsets()[:, 0].tolist() == list(range(12))


def test_refusals():
    with pytest.raises(TypeError, match="must be an MBELRL"):
        fe.plot.basis(fe.PooledMLE(2, 2))
    with pytest.raises(ValueError, match="no tasks"):
        fe.plot.codes(fe.BayesianMBELRL(2, 2))
    with pytest.raises(ValueError, match="part"):
        fe.plot.codes(fitted(LEARNERS[0]), part="values")
