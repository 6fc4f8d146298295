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


@settings(max_examples=100)
@given(
    st.sampled_from([1, 2, 3, 4, 5, 6, 7, 20, 70]),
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
        ("transitions", stack["transitions"][0], "transitions must have shape"),
        ("rewards", stack["rewards"][1:], "rewards must have shape"),
        ("gamma", 1.5, "gamma"),
        ("gamma", [0.9] * 6 + [-1], "gamma .* row 6"),
        ("available", np.zeros((7, 4, 3), bool), "MDP 0, state 0 has no available action"),
    ):
        with pytest.raises(ValueError, match=message):
            fe.solve_batch(**stack | {name: value})
