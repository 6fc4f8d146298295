import pickle
from math import prod

import numpy as np
import pytest
from scipy.stats import poisson

import fastelrl as fe
from fastelrl import domains

NAMES = [
    name
    for name in domains.__all__
    if hasattr(getattr(domains, name), "state_shape") and name != "wet_chicken"
]
every_family = pytest.mark.parametrize("family", [getattr(domains, name) for name in NAMES])


def step(family, state, action):
    """A task's chances of the next levels, shaped like the state, and its expected reward."""
    shape = family.state_shape
    transitions, rewards = family(1, rng=0)[0].to_dense()
    code = np.ravel_multi_index(state, shape)
    return transitions[code, action].reshape(shape), rewards[code, action]


@every_family
def test_a_family_has_its_shape_and_more_tasks_extend_fewer(family):
    few, many = family(1, rng=5), pickle.loads(pickle.dumps(family))(2, rng=5)
    assert few[0].n_states == prod(family.state_shape)
    assert (few[0].to_sparse()[0] != many[0].to_sparse()[0]).nnz == 0
    assert (few[0].to_sparse()[0] != many[1].to_sparse()[0]).nnz > 0
    with pytest.raises(ValueError, match="n_tasks"):
        family(-1)


@every_family
def test_the_shared_rule_leaves_something_to_gain(family):
    tasks = family(40, rng=0)
    rule = fe.experiments.usual_practice(tasks, 0)
    assert 0.03 < 1 - np.mean([fe.normalized_score(task, rule) for task in tasks]) < 0.3


@pytest.mark.parametrize("family", [domains.wards, domains.trials, domains.debts])
def test_an_episode_pays_0_or_1_and_only_as_it_ends(family):
    rows = family(1, rng=0)[0].sample(3000, rng=0)
    assert set(rows.reward[rows.terminated]) == {0, 1}
    assert set(rows.reward[~rows.terminated]) == {0}


def test_wet_chicken_has_its_published_values():
    task, logging = domains.wet_chicken()
    assert fe.evaluate(task, logging)[0] == pytest.approx(29.75, abs=0.005)
    assert fe.solve(task).values[0] == pytest.approx(43.08, abs=0.005)


def test_a_bakery_sells_a_poisson_demand_whatever_the_weather_becomes():
    chances, _ = step(domains.bakery, (1, 0), 1)  # one in stock, and two ordered
    demand = poisson(-np.log(chances[3].sum()))
    stocks = np.pad([demand.sf(2), *demand.pmf([2, 1, 0])], (0, 8))
    np.testing.assert_allclose(chances, np.outer(stocks, [0.8, 0.2, 0, 0]))


def test_a_mended_pump_is_good_and_a_broken_one_wears_the_next():
    chances, _ = step(domains.pumps, (0, 2, 0, 0), 2)
    wear = chances[1].sum()
    assert chances[:, 0].sum() == pytest.approx(1)
    assert chances[:, :, 1].sum() == pytest.approx(2 * wear + 0.15)


def test_a_job_that_leaves_the_first_station_joins_the_second():
    chances, _ = step(domains.lines, (3, 0), 0)
    assert np.argwhere(chances).tolist() == [[2, 1], [3, 0], [3, 1], [4, 0]]


def test_a_hotel_earns_its_margin_on_each_booking():
    def margin(action):
        chances, reward = step(domains.hotels, (0, 1, 1), action)
        return reward / (chances.sum(axis=(1, 2)) @ np.arange(10))

    assert margin(3) - margin(1) == pytest.approx(40)


def test_a_cab_drives_empty_to_the_airport_as_the_day_goes_round():
    chances, reward = step(domains.cabs, (0, 3), 3)
    np.testing.assert_allclose(chances[4], [0.25, 0, 0, 0.75])
    assert reward < 0


def test_a_vet_cures_two_pens_and_at_most_one_other_changes():
    chances, _ = step(domains.herds, (1, 1, 1, 0, 0, 0, 0, 0), 1)
    changes = np.abs(np.argwhere(chances) - [0, 0, 1, 0, 0, 0, 0, 0]).sum(axis=1)
    assert sorted(changes) == [0] + [1] * 8


def test_features_follow_the_traits_of_the_tasks_that_the_family_draws():
    tasks, features = fe.domains.described(fe.domains.pumps, 40, noise=0, n_useless=2, rng=0)
    np.testing.assert_array_equal(tasks[7].rewards, fe.domains.pumps(8, rng=0)[7].rewards)
    repairs = [task.rewards[0, 0] - task.rewards[0, 1] for task in tasks]
    assert np.corrcoef(repairs, [own["telling_2"] for own in features.values()])[0, 1] > 0.99
    assert [type(value) for value in features[0].values()] == [float] * 4 + [str]
    assert set(fe.domains.described(fe.domains.pumps, 1, missing=1)[1][0].values()) == {None}


def test_a_drifting_task_goes_from_one_task_towards_another():
    first, other = fe.domains.bakery(2, rng=0)
    stages = fe.domains.drifting(fe.domains.bakery, 3, rng=0)
    halfway = fe.domains.drifting(fe.domains.bakery, 2, distance=0.5, rng=0)[1]
    for stage, expected in zip(stages, (first, halfway, other), strict=True):
        np.testing.assert_allclose(stage.rewards, expected.rewards)
    with pytest.raises(TypeError, match="with columns"):
        fe.domains.drifting(fe.domains.windy, 2)
