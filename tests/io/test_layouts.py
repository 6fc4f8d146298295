"""The ways in which people lay out a log. Values are those of the rows' own frequencies."""

import numpy as np
import pandas as pd
import pytest

import fastelrl as fe
from fastelrl.io.episodes import FINAL, MISSING
from tests.io.reference import HEADER, ROWS, by_task, rows_of, sample, text_of

pytestmark = pytest.mark.filterwarnings("error")


def advice(log):
    """{state: (action, value)} for the first task."""
    table = fe.PooledMLE(log.n_states, log.n_actions).fit(log.tasks).policy_table()
    rows = table[: log.n_states][["state", "action", "value"]].to_numpy().tolist()
    return {state: (action, round(value, 3)) for state, action, value in rows}


@pytest.mark.parametrize("name", ["terminations", "terminals", "Terminated"])
def test_the_libraries_names_for_an_ending_are_known(read, name):
    assert advice(read(sample("terminations").replace("terminations", name))) == {
        "desk": ("slow", 10)
    }


@pytest.mark.parametrize("name", ["timeouts", "truncations", "TimeLimit.truncated"])
def test_the_libraries_names_for_a_timeout_are_known(read, name):
    assert advice(read(sample("timeouts").replace("timeouts", name))) == {"on": ("run", 40)}


def test_minari_s_names_for_the_other_columns_are_known(read):
    header = ["task", "observations", "actions", "rewards", "next_observations", "terminations"]
    assert rows_of(read(text_of(ROWS, header))) == by_task(ROWS)


def test_old_gym_s_done_is_no_ending_where_time_ran_out(read):
    rows = [["t", "s", "a", 0, "s", 1, cut] for cut in ("", True)]
    content = text_of(rows, [*HEADER[:5], "done", "TimeLimit.truncated"])
    assert read(content, columns={"terminated": "done"}).tasks["t"].terminated.tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize("words", [("True", "False"), ("yes", "no"), ("1", "0")])
def test_an_ignored_column_of_flags_is_pointed_out(read, words):
    content = sample("terminations").replace("terminations", "game_over")
    content = content.replace("True", words[0]).replace("False", words[1])
    with pytest.warns(UserWarning, match="'game_over' holds only true and false"):
        read(content)
    read(content, columns={"terminated": None})
    read(content.replace(words[0], "2"))


def test_so_is_one_in_a_dataframe_or_a_parquet_file(read):
    frame = pd.DataFrame(ROWS, columns=[*HEADER[:5], "game_over"])
    for reading in (lambda: fe.read_log(frame), lambda: read(frame.to_parquet(), "a.parquet")):
        with pytest.warns(UserWarning, match="'game_over'"):
            reading()


@pytest.mark.parametrize("name", ["step", "time", "Date"])
def test_rows_that_come_newest_first_are_sorted_or_pointed_out(read, name):
    content = sample("newest-first").replace("step", name)
    assert advice(read(content, columns={"time": name}))["seed"] == ("water", 3.75)
    with pytest.warns(UserWarning, match=f"line 4: column '{name}' falls within an episode"):
        read(content)
    assert advice(read(content, columns={"time": None}))["seed"][0] == "sell"


def test_a_state_may_have_several_columns(read):
    log = read(sample("two-state-columns"), columns={"state": ["level", "mood"]})
    assert log.states == (("1", "calm"), ("1", "tense"), ("2", "calm"), ("2", "tense"))
    assert log.tasks["a"].next_state.tolist() == [1, 2, 3, 3]
    learner = fe.PooledMLE(log.n_states, log.n_actions).fit(log.tasks)
    assert learner.state_shape == (2, 2)
    assert learner.policy_table().columns[:4].tolist() == ["task", "level", "mood", "action"]


def test_so_may_the_next_state_the_action_and_the_task(read):
    rows = [["s", 2, 10, "x", 1, "up", "9.0", "y"], ["n", 1, 9, "y", 0, "up", "10.0", "y"]]
    columns = {
        "task": ["a", "b"],
        "state": ["c", "d"],
        "action": ["e", "f"],
        "next_state": ["g", "h"],
    }
    log = read(text_of(rows, "abcdefgh"), columns=columns)
    assert log.states == (("9", "y"), ("10", "x"), ("10", "y"))
    assert rows_of(log) == [
        [("s", "2"), ("10", "x"), ("1", "up"), None, ("9", "y"), False],
        [("n", "1"), ("9", "y"), ("0", "up"), None, ("10", "y"), False],
    ]


def test_an_ordered_categorical_keeps_its_order(read):
    order = ["low", "medium", "high"]
    state = pd.Categorical(["high", "low", "medium"], order, ordered=True)
    frame = pd.DataFrame({"task": 0, "episode": 0, "state": state, "action": state})
    for log in (fe.read_log(frame), read(frame.to_parquet(), "a.parquet")):
        assert log.states == log.actions == tuple(order)
    log = fe.read_log(frame.assign(shift=1), columns={"state": ["shift", "state"]})
    learner = fe.PooledMLE(1, 1).fit(log.tasks)
    assert [state for _, state in log.states] == order
    assert learner._coding.levels[1].tolist() == learner._coding.action_levels.tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["final-observation", "flags-only"])
def test_episodes_end_at_a_final_state_or_at_a_flag(read, name):
    log = read(sample(name))
    assert advice(log).items() >= {"in": ("go", 0.95), "mid": ("go", 1)}.items()
    assert (log.n_rows, log.summary.n_series, log.summary.n_endings) == (20, 10, 10)


@pytest.mark.parametrize("episodes", [{}, {"episode": None, "next_state": None}])
@pytest.mark.parametrize(
    ("last_step", "final_row", "ends"),
    [
        ((1, 0), ("", ""), True),
        ((0, 0), (1, 0), True),
        ((0, 1), ("", ""), False),
        ((0, 0), (0, 1), False),
    ],
)
def test_a_final_state_is_where_the_last_step_led_wherever_the_flag_is(
    read, episodes, last_step, final_row, ends
):
    rows = [
        row
        for n in range(3)
        for row in (["t", n, "in", "go", 1, *last_step], ["t", n, "out", "", "", *final_row])
    ]
    header = ["task", "episode", "state", "action", "reward", "terminated", "truncated"]
    log = read(text_of(rows, header), columns=episodes)
    assert rows_of(log) == [["t", "in", "go", 1, "out", ends]] * 3
    assert log.summary.left_out == {FINAL: 3}


def test_a_final_state_may_pay_nothing_but_no_more(read):
    assert read(sample("final-observation").replace("out,,", "out,,0")).n_rows == 20
    with pytest.raises(ValueError, match="line 4, column 'action'"):
        read(sample("final-observation").replace("out,,", "out,,5"))


def test_a_row_with_no_action_is_refused_within_an_episode(read):
    with pytest.raises(ValueError, match=r"line 4, column 'action'.*`missing`"):
        read(sample("final-observation").replace("a,1,", "a,0,"))


def test_flags_alone_do_not_hide_a_next_state_under_another_name(read):
    with pytest.warns(UserWarning, match=r"\['then'\] are ignored"):
        read(text_of().replace("next_state", "then"))


def test_a_log_with_no_state_is_a_bandit(read):
    log = read(sample("no-state"), columns={"state": None})
    assert (advice(log), log.n_rows) == ({"state": ("R", 1)}, 20)


def test_a_log_with_no_action_is_a_markov_chain(read):
    steps = rows_of(read(sample("no-action"), columns={"action": None}))
    assert [(row[1], row[4], row[5]) for row in steps[:3]] == [
        ("home", "cart", False),
        ("cart", "paid", False),
        ("paid", "paid", True),
    ]


def test_na_is_pointed_out_until_it_is_named_as_missing(read):
    with pytest.warns(UserWarning, match=r"missing=\['NA'\]"):
        read(sample("r-missing"))
    log = read(sample("r-missing"), missing=["NA"])
    assert rows_of(log) == [[t, "high", "rest", 1, "high", True] for t in "a" * 10 + "b" * 10]
    assert (log.states, log.actions, log.summary.left_out) == (("high",), ("rest",), {MISSING: 60})


@pytest.mark.parametrize("missing", ["", ["NA"]])
def test_a_step_is_not_linked_across_an_empty_cell(read, missing):
    with pytest.raises(ValueError, match=r"line 3, column 'state'.*`missing`"):
        read(sample("blank-missing"))
    log = read(sample("blank-missing"), missing=missing)
    assert [row[1:5] for row in rows_of(log)] == [
        ["low", "walk", 1, "high"],
        ["high", "rest", 1, "high"],
    ]
    assert log.summary.left_out == {MISSING: 2}


@pytest.mark.parametrize("mark", ["n/a", "-999"])
@pytest.mark.parametrize("place", range(6))
def test_a_missing_value_in_any_column_leaves_out_its_step(read, place, mark):
    rows = [ROWS[0], [*ROWS[1][:place], mark, *ROWS[1][place + 1 :]], *ROWS[2:]]
    log = read(text_of(rows), missing=[mark])
    assert (rows_of(log), log.summary.left_out) == (by_task([ROWS[0], *ROWS[2:]]), {MISSING: 1})


def test_a_missing_episode_is_refused_since_its_neighbours_would_be_linked(read):
    with pytest.raises(ValueError, match="line 3, column 'episode'"):
        read(
            sample("timeouts").replace("a,0,on,run,2,0\na,0", "a,0,on,run,2,0\na,NA"), missing="NA"
        )


def test_a_log_whose_rows_are_all_left_out_is_refused(read):
    with pytest.raises(ValueError, match="gives no step"):
        read(sample("timeouts"), missing="on")


@pytest.mark.parametrize("separator", [",", " "])
def test_what_numpy_saves_is_read(read, separator):
    log = read(sample("savetxt").replace(",", separator))
    assert rows_of(log) == [["task", "0", "1", 0.5, "1", False], ["task", "1", "0", 1, "0", True]]


def test_a_tiny_reward_keeps_every_digit(read):
    log = read(text_of([["t", "s", "a", "0.0000000000000012345", "s", 0]]))
    assert log.tasks["t"].reward[0] == 1.2345e-15


@pytest.mark.parametrize("values", [np.arange(2001), np.random.default_rng(0).random(2001)])
def test_a_column_of_ids_or_measurements_is_refused_unless_it_is_binned_or_kept(values):
    frame = pd.DataFrame({"task": 0, "heat": values[:-1], "action": 0, "then": values[1:]})
    columns = {"state": "heat", "next_state": "then"}
    with pytest.raises(ValueError, match=r"'heat': 2,001 different values in 2,000 rows.*bins="):
        fe.count_log(frame, columns=columns)
    assert fe.count_log(frame, columns=columns, bins={"heat": 5}).n_states == 5
    assert fe.count_log(frame, columns=columns, bins={"heat": None}).n_states == 2001
