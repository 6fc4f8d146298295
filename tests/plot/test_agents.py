import numpy as np
import pytest
from matplotlib.figure import Figure

import fastelrl as fe


def run(values, every=10):
    steps = every * np.arange(1, len(values) + 1)
    return fe.History(steps[-1:], np.zeros(1), np.zeros(1, bool), None, steps, np.array(values))


def test_policy_values_draws_the_mean_in_a_band_of_two_standard_errors():
    runs = {"two": [run([0, 1.0]), run([2, 1.0])], "one": run([-np.inf, 3])}
    ax = fe.plot.policy_values(runs, Figure().subplots(), optimum=4)
    two, one, optimum = (line.get_xydata() for line in ax.lines)
    np.testing.assert_array_equal([two, one], [[[10, 1], [20, 1]], [[10, np.nan], [20, 3]]])
    assert optimum[0, 1] == 4
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {-1, 1, 3}


@pytest.mark.parametrize("runs", [[], [run([1.0]), run([1.0], 20)], [[1.0]]])
def test_runs_that_do_not_line_up_are_refused(runs):
    with pytest.raises((TypeError, ValueError), match=r"histories\['mine'\]"):
        fe.plot.policy_values({"mine": runs}, Figure().subplots())
