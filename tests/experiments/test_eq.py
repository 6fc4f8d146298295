import numpy as np
import pytest
from matplotlib.figure import Figure

import fastelrl as fe
from fastelrl.domains import KEY_AND_EXIT


@pytest.fixture(scope="module")
def results():
    return fe.experiments.reproduce_eq(repeats=4, rng=0)


def test_only_eq_learning_finds_the_shortest_route(results):
    table = results.table().set_index("method")
    assert table["shortest"].to_dict() == {"Q-learning": 0, "EQ-Learning": 4}
    assert 17 < table["late_steps"]["EQ-Learning"] < 22


def test_the_modules_point_opposite_ways_in_the_corridor_to_the_key(results):
    arrows = []
    for votes in results.methods["EQ-Learning"].votes.sum(axis=0):
        (quiver,) = fe.plot.arrows(KEY_AND_EXIT, votes, Figure().gca()).collections
        (below_start,) = np.flatnonzero((quiver.X == 2) & (quiver.Y == 4))
        arrows.append(np.sign([quiver.U[below_start], quiver.V[below_start]]).tolist())
    assert arrows == [[0, 1], [0, -1]]


def test_curves_show_the_mean_steps(results):
    steps = results.methods["Q-learning"].steps
    mean, single = fe.plot.episode_steps({"all": steps, "one": steps[0]}, Figure().gca()).lines
    assert (mean.get_ydata() == steps.mean(axis=0)).all()
    assert (single.get_ydata() == steps[0]).all()
