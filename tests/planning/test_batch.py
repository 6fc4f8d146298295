import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastelrl as fe
from tests.planning.reference import KINDS, action_values, grid, optimal_values, random_model


def stacked(mdps):
    transitions, rewards = map(np.array, zip(*(mdp.to_dense() for mdp in mdps), strict=True))
    return {
        "transitions": transitions,
        "rewards": rewards,
        "gamma": [mdp.gamma for mdp in mdps],
        "ending": np.array([mdp.ending for mdp in mdps]),
        "available": np.array([mdp.available for mdp in mdps]),
    }


@pytest.fixture
def stack():
    return stacked([random_model("dense", 4, 3, 0.9, seed, ends=True) for seed in range(7)])


@settings(max_examples=60)
@given(
    st.sampled_from([1, 2, 3, 4, 5, 7, 20, 70, 170]),
    st.sampled_from([1, 2, 5]),
    st.lists(
        st.tuples(
            st.sampled_from(KINDS),
            st.sampled_from([0, 0.9, 0.999]),
            st.integers(0, 999),
            st.booleans(),
        ),
        min_size=1,
        max_size=9,
    ),
)
def test_each_model_is_solved_as_it_is_alone(n_states, n_actions, draws):
    mdps = [random_model(k, n_states, n_actions, g, seed, ends=e) for k, g, seed, e in draws]
    solution = fe.solve_batch(**stacked(mdps))
    assert solution.converged.all()
    for index, mdp in enumerate(mdps):
        truth = optimal_values(mdp)
        assert np.abs(solution.values[index] - truth).max() <= solution.error_bound[index] <= 1e-6
        assert solution.q_values[index] == pytest.approx(action_values(mdp, truth), abs=1e-6)
        assert solution.policy[index].tolist() == fe.solve(mdp).policy.tolist()


@settings(max_examples=100)
@given(
    st.sampled_from(KINDS),
    st.sampled_from([1, 6, 40, 170]),
    st.sets(st.sampled_from(["transitions", "rewards", "gamma", "available"])),
    st.sampled_from([None, None, 0, 1, 7]),
    st.sampled_from([1e-6, 0]),
    st.booleans(),
    st.integers(0, 999),
)
def test_any_argument_may_be_shared(kind, n_states, shared, horizon, tol, ends, seed):
    gammas = [0.5, 0.9, 0.99, 0 if horizon is None else 1, 0.95]
    mdps = [
        random_model(kind, n_states, 3, gamma, seed + index, ends=ends, masked=False)
        for index, gamma in enumerate(gammas)
    ]
    arrays = stacked(mdps)
    arrays["available"][:, :, 1] = np.random.default_rng(seed).random((5, n_states)) < 0.7
    shared = shared | ({"ending"} if "transitions" in shared else set())
    given = {name: array[0] if name in shared else array for name, array in arrays.items()}
    solution = fe.solve_batch(**given, horizon=horizon, tol=tol)
    assert len(solution.values) == (1 if len(shared) == 5 else 5)
    for index, bound in enumerate(solution.error_bound):
        mdp = fe.MDP(**{name: x if name in shared else x[index] for name, x in given.items()})
        alone = fe.solve(mdp, horizon=horizon, tol=0)
        assert np.abs(solution.values[index] - alone.values).max() <= bound + alone.error_bound
        assert bound <= (tol or 1e-8)
        assert solution.q_values[index] == pytest.approx(alone.q_values, abs=2e-6)
        assert solution.policy[index].tolist() == alone.policy.tolist()


@pytest.mark.parametrize("n_states", [10, 200])
def test_shared_transitions_may_be_sparse(n_states):
    transitions, _ = random_model("band", n_states, 2, 0.9, 0, masked=False).to_sparse()
    rewards = np.random.default_rng(0).normal(size=(70, n_states, 2))
    solution = fe.solve_batch(transitions, rewards, 0.99)
    truth = optimal_values(fe.MDP(transitions, rewards[-1], 0.99))
    assert np.abs(solution.values[-1] - truth).max() <= solution.error_bound[-1] <= 1e-6


@pytest.mark.parametrize("kind", ["dense", "band"])
@pytest.mark.parametrize("shared", [False, True])
def test_threads_change_nothing(kind, shared):
    transitions = stacked([random_model(kind, 30, 2, 0.9, i, masked=False) for i in range(7)])[
        "transitions"
    ]
    rng = np.random.default_rng(0)
    given = transitions[0] if shared else transitions[rng.integers(7, size=301)]
    arguments = given, rng.normal(size=(301, 30, 2)), rng.choice([0.5, 0.999], 301)
    one, several = fe.solve_batch(*arguments), fe.solve_batch(*arguments, n_jobs=3)
    for name in ("values", "policy", "q_values", "error_bound", "n_iter"):
        assert np.array_equal(getattr(one, name), getattr(several, name))


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_a_bad_reward_on_shared_transitions_is_refused_with_its_place(value):
    rewards = np.zeros((70, 3, 2))
    rewards[66, 2, 1] = value
    with pytest.raises(ValueError, match=r"MDP 66, rewards .* state 2, action 1"):
        fe.solve_batch(np.full((3, 2, 3), 1 / 3), rewards, 0.9)


def test_float32_rows_are_renormalised():
    thirds = np.full((5, 3, 1, 3), 1 / 3, np.float32)
    solution = fe.solve_batch(thirds, np.ones((5, 3, 1)), 0.9999)
    assert solution.values == pytest.approx(10_000, abs=1e-6)


def test_rewards_for_each_transition(stack):
    paid = np.random.default_rng(0).normal(size=stack["transitions"].shape)
    expected = fe.solve_batch(**stack | {"rewards": (paid * stack["transitions"]).sum(axis=3)})
    assert fe.solve_batch(**stack | {"rewards": paid}).values == pytest.approx(expected.values)


@pytest.mark.parametrize("filler", [0, np.nan, -1, np.inf])
def test_rows_of_unavailable_actions_may_hold_anything(stack, filler):
    expected = fe.solve_batch(**stack)
    stack["transitions"][~stack["available"]] = filler
    stack["rewards"][~stack.pop("available")] = -np.inf
    before = stack["transitions"].copy()
    assert fe.solve_batch(**stack).values == pytest.approx(expected.values)
    np.testing.assert_array_equal(stack["transitions"], before)


def test_no_discount():
    mdps = [grid(3, 1.0, slip=slip) for slip in (0, 0.2, 0.5)]
    assert fe.solve_batch(**stacked(mdps)).values[0, 0] == pytest.approx(-4)
    with pytest.raises(ValueError, match=r"MDP 0, .* state 0 is unbounded"):
        fe.solve_batch(np.ones((2, 1, 1, 1)), np.ones((2, 1, 1)), 1)


def test_an_empty_batch():
    assert fe.solve_batch(np.zeros((0, 3, 2, 3)), np.zeros((0, 3, 2)), 0.9).values.shape == (0, 3)


def test_a_tolerance_beyond_rounding_is_reported(stack):
    stack["rewards"][2] *= 1e12
    with pytest.warns(RuntimeWarning, match="MDP 2"):
        assert np.flatnonzero(~fe.solve_batch(**stack).converged).tolist() == [2]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("transitions", value) for value in (0.0, -0.1, np.nan, np.inf)),
        *(("rewards", value) for value in (np.nan, np.inf, 1e200)),
        *(("ending", value) for value in (-0.5, 2, np.nan)),
    ],
)
def test_a_bad_number_is_refused_with_its_place(stack, name, value):
    stack[name][5, 2, 0] = value
    with pytest.raises(ValueError, match=f"MDP 5, {name} .* state 2, action 0"):
        fe.solve_batch(**stack)


def test_bad_shapes_and_settings_are_refused(stack):
    for name, value, message in (
        ("transitions", stack["transitions"].transpose(0, 2, 1, 3), "transpose"),
        ("transitions", stack["transitions"][0, 0], "transitions must have shape"),
        ("rewards", stack["rewards"][1:], "rewards must have shape"),
        ("gamma", 1.5, "gamma"),
        ("gamma", [0.9] * 6, "gamma must have shape"),
        ("n_jobs", 0, "n_jobs"),
        ("horizon", -1, "horizon"),
        ("gamma", [0.9] * 6 + [-1], "gamma .* row 6"),
        ("available", np.zeros((7, 4, 3), bool), "MDP 0, state 0 has no available action"),
    ):
        with pytest.raises(ValueError, match=message):
            fe.solve_batch(**stack | {name: value})
