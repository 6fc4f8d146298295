import numpy as np
import pytest
from scipy.stats import poisson

from fastelrl import domains

NAMES = ["chain", "random_mdp", "windy", "clustered", "unrelated", "queues", "machines", "shops"]
every_family = pytest.mark.parametrize("family", [getattr(domains, name) for name in NAMES])


def stacked(tasks):
    """The transitions and the rewards, each with one row for each task."""
    parts = zip(*(task.to_dense() for task in tasks), strict=True)
    return [np.reshape(part, (len(tasks), -1)) for part in parts]


def rank_of_differences(rows):
    return np.linalg.matrix_rank(rows - rows[0], tol=1e-8)


@every_family
def test_tasks_differ_and_start_in_the_first_state(family):
    tasks = family(3, rng=0)
    assert rank_of_differences(stacked(tasks)[0]) >= 1
    for task in tasks:
        assert (task.gamma, task.initial[0]) == (0.95, 1)
        assert not task.ending.any()


@every_family
def test_a_seed_fixes_the_tasks_and_more_extend_fewer(family):
    for few, many in zip(stacked(family(2, rng=5)), stacked(family(4, rng=5)), strict=True):
        np.testing.assert_array_equal(few, many[:2])


@every_family
def test_a_bad_number_of_tasks_is_refused(family):
    with pytest.raises(ValueError, match="n_tasks"):
        family(-1)


def test_a_size_beyond_memory_is_refused():
    with pytest.raises(ValueError, match="GiB"):
        domains.unrelated(1, n_states=10**6)


def test_chain_pays_for_what_happens():
    (task,) = domains.chain(1, rng=0)
    transitions, rewards = task.to_dense()
    slip = transitions[2, 0, 0]
    assert 0.1 < slip < 0.2
    np.testing.assert_allclose(transitions[2, 1], [1 - slip, 0, 0, slip, 0])
    np.testing.assert_allclose(rewards[4], [10 - 8 * slip, 2 + 8 * slip])
    assert set(task.sample(2000, rng=0).reward) == {0, 2, 10}


@pytest.mark.parametrize(("shared", "rank", "noise"), [(True, 0, 1), (False, 10, 0)])
def test_random_mdp_leans_round_the_ring(shared, rank, noise):
    tasks = domains.random_mdp(300, rng=0, shared_rewards=shared)
    transitions, rewards = stacked(tasks)
    last_state = transitions.mean(axis=0).reshape(5, 2, 5)[4]
    np.testing.assert_allclose(last_state * 14, [[1, 1, 1, 1, 10], [10, 1, 1, 1, 1]], atol=0.3)
    assert (rank_of_differences(rewards), tasks[0].reward_noise) == (rank, noise)


def test_windy_has_four_winds_and_three_patterns():
    tasks = domains.windy(20, rng=0)
    assert [rank_of_differences(part) for part in stacked(tasks)] == [4, 3]
    assert tasks[0].to_dense()[0][12].argmax(axis=1).tolist() == [7, 13, 17, 11]


def test_clustered_tasks_fall_into_their_clusters():
    rewards = stacked(domains.clustered(40, rng=0))[1]
    near = np.abs(rewards[:, None] - rewards).mean(axis=2) < 0.5
    assert len(np.unique(near, axis=0)) == 4


def test_queues_and_machines_are_of_low_rank():
    assert rank_of_differences(stacked(domains.queues(20, rng=0))[0]) == 1
    assert [rank_of_differences(part) for part in stacked(domains.machines(20, rng=0))] == [2, 3]


def test_a_shop_sells_a_poisson_demand_until_it_runs_out():
    row = domains.shops(1, rng=0)[0].to_dense()[0][1, 1]  # one unit in stock, and two ordered
    demand = poisson(-np.log(row[3]))
    np.testing.assert_allclose(row[:5], [demand.sf(2), *demand.pmf([2, 1, 0]), 0])
