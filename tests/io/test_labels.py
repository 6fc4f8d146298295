import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fastelrl as fe
from tests.io.reference import HEADER, ROWS, by_task, rows_of, text_of

AWKWARD = ["NA", "None", "007", "7", "0-0", "대기", "null", "nan", "1e3", "1.10", "1.1", "=SUM(A1)"]


def test_labels_are_kept_as_written(read):
    rows = [[label, label, label, 1.0, AWKWARD[i - 1], False] for i, label in enumerate(AWKWARD)]
    log = read(text_of(rows), missing=[])
    assert rows_of(log) == rows
    assert log.n_states == log.n_actions == len(log.tasks) == len(AWKWARD)


def test_labels_are_in_natural_order_whatever_the_order_of_the_rows(read):
    labels = ("-3", "0.5", "2", "10", "s2", "s10", "t")
    for order in (labels, labels[::-1]):
        assert read(text_of([["t", s, "a", 0, s, 0] for s in order])).states == labels


def test_an_accent_is_the_same_however_it_is_stored(read):
    log = read(text_of([["t", "café", "a", 0, unicodedata.normalize("NFD", "café"), 0]]))
    assert log.states == ("café",)


def test_a_space_is_the_same_if_it_does_not_break(read):
    assert read(text_of([["t", "a b", "a", 0, "a\xa0b", 0]])).states == ("a b",)


@pytest.mark.parametrize("twin", ["Low", "low.", "\uff4cow"])
def test_lookalikes_stay_distinct_and_are_pointed_out(read, twin):
    with pytest.warns(UserWarning, match="read as two states"):
        assert read(text_of([["t", "low", "a", 0, twin, 0]])).n_states == 2


def test_next_state_may_be_empty_on_a_terminated_row(read):
    log = read(text_of().replace("gone", ""))
    assert log.states == ("high", "low")
    assert rows_of(log) == by_task([[*row[:4], row[1 if row[5] else 4], row[5]] for row in ROWS])


def test_whole_numbers_that_pandas_turned_to_floats_are_the_same_states(read):
    rows = [[5, 0, 1, 0.5, 10, False], [5, 10, 1, 0.5, 2, False], [5, 10, 0, 1, None, True]]
    frame = pd.DataFrame(rows, columns=HEADER)
    assert "10.0" in frame.to_csv()
    log = read(frame.to_csv())
    assert log.states == ("0", "2", "10")
    assert list(log.tasks["5"].next_state[:2]) == [2, 1]
    assert fe.read_log(frame).states == (0, 2, 10)


def test_a_final_point_zero_goes_only_where_every_label_has_it(read):
    log = read(text_of([["2.0", "1.0", "0.5", 0, "10.0", 0], ["1.0", "2.0", "1.0", 0, "1.0", 0]]))
    assert (list(log.tasks), log.states, log.actions) == (
        ["2", "1"],
        ("1", "2", "10"),
        ("0.5", "1.0"),
    )
    with pytest.warns(UserWarning, match="two states"):
        assert read(text_of([["t", s, "a", 0, s, 0] for s in ("7", "7.0")])).n_states == 2


@pytest.mark.parametrize("dtype", [object, "string", "category", "string[pyarrow]"])
def test_a_dataframe_reads_as_the_file_does_and_is_left_alone(dtype):
    frame = pd.DataFrame(ROWS, columns=HEADER, index=[9, 9, 3, 2, 1]).astype(dtype)
    before = frame.copy()
    assert rows_of(fe.read_log(frame)) == by_task(ROWS)
    pd.testing.assert_frame_equal(frame, before)


def test_named_index_levels_and_numbered_columns():
    frame = pd.DataFrame(ROWS, columns=HEADER).convert_dtypes()
    assert rows_of(fe.read_log(frame.set_index(["task", "state"]))) == by_task(ROWS)
    columns = {role: position for position, role in enumerate(HEADER)}
    assert rows_of(fe.read_log(pd.DataFrame(ROWS), columns=columns)) == by_task(ROWS)


def test_a_number_and_its_text_are_one_label_and_true_is_not_1():
    frame = pd.DataFrame({"task": "t", "state": [7, "7", 1], "action": 0, "next_state": True})
    assert list(map(str, fe.read_log(frame).states)) == ["1", "7", "True"]


def test_unused_categories_are_not_labels():
    frame = pd.DataFrame(ROWS, columns=HEADER).astype("category")
    log = fe.read_log(frame.iloc[[1]])
    assert (list(log.tasks), log.states, log.actions) == (["south"], ("low",), ("wait",))


@pytest.mark.parametrize("role", HEADER)
def test_a_missing_value_in_a_dataframe_is_refused(role):
    frame = pd.DataFrame(ROWS, columns=HEADER, index=list("abcde")).convert_dtypes()
    frame.loc["c", role] = None
    with pytest.raises(ValueError, match=rf"row 2 \(index 'c'\), column '{role}'"):
        fe.read_log(frame)


def test_parquet(read):
    frame = pd.DataFrame(ROWS, columns=HEADER).assign(note=[[1]] * 5)
    assert rows_of(read(frame.set_index("task").to_parquet(), "a.parquet")) == by_task(ROWS)
    with pytest.raises(ValueError, match="not a readable Parquet file"):
        read(frame.to_parquet()[:-9], "a.parquet")


def test_large_integer_labels_lose_no_digits(read):
    big = 2**60 + np.arange(2)
    frame = pd.DataFrame({"task": 1, "state": big, "action": 0, "terminated": [False, True]})
    frame["next_state"] = pd.array([int(big[1]), None], "Int64")
    for log in (fe.read_log(frame), read(frame.to_parquet(), "a.parquet")):
        assert log.states == tuple(big)
        assert type(log.states[0]) is int


def test_other_sources_are_refused():
    with pytest.raises(TypeError, match="path or a DataFrame"):
        fe.read_log(ROWS)
    with pytest.raises(TypeError, match="column 'state' must hold single values"):
        fe.read_log(pd.DataFrame(ROWS, columns=HEADER).assign(state=[[0, 1]] * 5))


@pytest.mark.parametrize(
    "state",
    [
        pd.arrays.ArrowExtensionArray(pa.array([1.0, np.nan, 2.0])),
        pd.arrays.FloatingArray(np.array([1.0, np.nan, 2.0]), np.zeros(3, bool)),
    ],
)
def test_nan_is_a_missing_cell_in_any_kind_of_column(state):
    frame = pd.DataFrame({"task": 0, "state": state, "action": 0, "next_state": 1})
    with pytest.raises(ValueError, match=r"row 1, column 'state'.*empty"):
        fe.read_log(frame)
    assert fe.read_log(frame, missing="").states == (1, 2)


@pytest.mark.parametrize(
    ("state", "next_state"),
    [
        ([Decimal("1.00")], [1]),
        ([Decimal("0.10")], [0.1]),
        *((pd.array([0.1], kind), [0.1]) for kind in ("float32", "Float32", "float32[pyarrow]")),
    ],
)
def test_one_number_in_two_types_is_one_state(read, state, next_state):
    frame = pd.DataFrame({"task": 0, "state": state, "action": 0, "next_state": next_state})
    assert fe.read_log(frame).n_states == read(frame.to_parquet(), "a.parquet").n_states == 1
