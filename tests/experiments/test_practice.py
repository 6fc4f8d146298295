import numpy as np
import pytest

import fastelrl as fe
from fastelrl.experiments import local_practices, usual_practice


def bandit(*rewards, **options):
    return fe.MDP(np.ones((1, len(rewards), 1)), [rewards], 0.5, **options)


def test_the_rule_is_best_for_the_mean_task_and_for_neither_alone():
    practice = usual_practice([bandit(3, 2, 0), bandit(0, 2, 3)], 0.3)
    np.testing.assert_allclose(practice, [[0.1, 0.8, 0.1]])


def test_lapses_take_available_actions_only():
    task = bandit(1, 2, 9, available=[[True, True, False]])
    np.testing.assert_allclose(usual_practice([task], 0.2), [[0.1, 0.9, 0]])


def test_the_rule_counts_the_chance_of_ending():
    # Stopping pays 1.5 once; carrying on pays 1 for ever, which is worth 2.
    task = fe.MDP([[[0.0], [1.0]]], [[1.5, 1.0]], 0.5, ending=[[1.0, 0.0]])
    np.testing.assert_array_equal(usual_practice([task], 0), [[0, 1]])


def test_a_local_rule_follows_the_majority_of_its_task_and_two_others():
    tasks = [bandit(1, 0), bandit(0, 1)] * 300
    practices = local_practices(tasks, 0, rng=0)
    suited = [practice[0, number % 2] for number, practice in enumerate(practices)]
    assert np.mean(suited) == pytest.approx(3 / 4, abs=0.05)


@pytest.mark.parametrize("make", [usual_practice, local_practices])
@pytest.mark.parametrize(
    ("tasks", "lapse", "message"),
    [
        ([], 0.1, "at least one"),
        ([bandit(1, 0)], 5, "lapse"),
        ([bandit(1, 0), "shop"], 0.1, r"tasks\[1\]"),
        ([bandit(1, 0), bandit(1, 0, 0)], 0.1, "differ in n_actions"),
    ],
)
def test_refusals(make, tasks, lapse, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(tasks, lapse)
