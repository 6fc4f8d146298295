import bz2
import gzip
import io
import lzma
import os
import signal
import threading
import zipfile

import pytest

import fastelrl as fe
from fastelrl.io.text import TextSource
from tests.io.reference import HEADER, ROWS, by_task, rows_of, text_of

CLEAN = text_of()
SEMICOLONS = text_of(separator=";")
LINES = CLEAN.splitlines(keepends=True)


def zipped(*texts):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for number, text in enumerate(texts):
            archive.writestr(f"{number}.csv", text)
    return buffer.getvalue()


def with_rewards(*rewards, separator=","):
    rows = [["t", "s", "a", f'"{reward}"', "s", 0] for reward in rewards]
    return text_of(rows, separator=separator)


VARIANTS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": text_of(separator="\t"),
    "bars": text_of(separator="|"),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "tabs and decimal commas": text_of(separator="\t").replace(".", ","),
    "thousands commas": CLEAN.replace("1250.25", '"1,250.25"').replace("12000.0", '"12,000"'),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1250", "1.250"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("1250", "1\u00a0250"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "brackets": CLEAN.replace("-1.5", "(1.50)"),
    "minus at the end": CLEAN.replace("-1.5", "1.50-"),
    "exponents": CLEAN.replace("12000.0", "1.2E+04"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,,,,\n"),
    "title": "Task report, by state\nexported;2024\n\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "index column": text_of([[i, *row] for i, row in enumerate(ROWS)], ["", *HEADER]),
    "extra columns": text_of([[*row, '"a, b\nc"', 3] for row in ROWS], [*HEADER, "note", "note"]),
    "other order": text_of([row[::-1] for row in ROWS], HEADER[::-1]),
    "headings": text_of(ROWS, ["Task", " State", "ACTION ", "Reward", "Next State", "Terminated"]),
    "camel case": CLEAN.replace("next_state", "nextState"),
    "spaces": text_of(separator=" , "),
    "padded with NUL": CLEAN.replace("gone", "gone\0\0"),
    "quotes": '"' + text_of(separator='", "').replace("\n", '"\n"')[:-1],
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": LINES[0] + "".join(LINES[1:]).replace("\n", ",\n"),
    "two files joined": "".join([*LINES[:3], LINES[0], *LINES[3:]]),
    "TRUE": CLEAN.replace("True", "TRUE").replace("False", "FALSE"),
    "true": CLEAN.replace("True", "true").replace("False", "false"),
    "1": CLEAN.replace("True", "1").replace("False", "0"),
    "1.0": CLEAN.replace("True", "1.0").replace("False", "0.0"),
    "yes": CLEAN.replace("True", "yes").replace("False", "No"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, variant):
    log = read(VARIANTS[variant])
    assert rows_of(log) == by_task(ROWS)
    assert (log.states, log.actions) == (("gone", "high", "low"), ("sell", "wait"))
    assert (log.n_states, log.n_actions, log.n_rows, log.has_rewards) == (3, 2, 5, True)


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("a.csv.gz", gzip.compress),
        ("a.BZ2", bz2.compress),
        ("a.xz", lzma.compress),
        ("a.zip", zipped),
    ],
)
def test_packed_files(read, name, pack):
    packed = pack(CLEAN.encode())
    assert rows_of(read(packed, name)) == by_task(ROWS)
    with pytest.raises(ValueError, match="cannot be unpacked"):
        read(packed[:-30], name)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_until_it_is_named(read, encoding):
    content = CLEAN.replace("south", "Zürich").encode(encoding)
    with pytest.raises(ValueError, match="`encoding` option"):
        read(content)
    assert list(read(content, encoding=encoding).tasks) == ["north", "Zürich"]


def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_text, args=[CLEAN.replace("2.0", "x")])
    writer.start()
    with pytest.raises(ValueError, match="line 3, column 'reward'"):
        fe.read_log(pipe)
    writer.join()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("2.0", ""), "line 3, column 'reward': a number is needed"),
        (CLEAN.replace("2.0", "n/a"), "line 3, column 'reward': 'n/a' is not a finite number"),
        (CLEAN.replace("2.0", "NaN"), "line 3, column 'reward'"),
        (CLEAN.replace("2.0", "inf"), "line 3, column 'reward'"),
        (CLEAN.replace("2.0", "1e200"), r"line 3, column 'reward'.* at most 1e\+100"),
        (CLEAN.replace("2.0", "(-2.0)"), "line 3, column 'reward'"),
        (CLEAN.replace("2.0", '"2,5"'), "column 'reward'.*decimal mark"),
        (CLEAN.replace("south,high", "south, "), "line 6, column 'state'.*empty"),
        (CLEAN.replace("south,high", ",high"), "line 6, column 'task'.*empty"),
        (CLEAN.replace("2.0,low", "2.0,"), "line 3, column 'next_state'.*not marked as terminated"),
        (CLEAN.replace("True", "maybe"), "line 5, column 'terminated': 'maybe'"),
        (CLEAN.replace("True", ""), "line 5, column 'terminated'.*empty"),
        (CLEAN + "Total,,,13250.875,,\n", "line 7, column 'state'"),
        (CLEAN + "south,lo", "line 7, column 'action'"),
        (CLEAN.replace("1250.25", "1,250.25"), "line 4: more cells than the header"),
        (CLEAN.replace("1250.25", "1,1,250.25"), "line 4: more cells than the header"),
        (CLEAN.replace("south,high", '"south,high'), "line 6: a quote is never closed"),
        ("Title\n\n" + VARIANTS["extra columns"].replace("0.125", "x"), "line 10, column"),
        (VARIANTS["blank rows"].replace("2.0", "x"), "line 10, column"),
        (CLEAN.replace("task", "shop"), "no column 'task' among 'shop', 'state'.*columns="),
        (
            CLEAN.replace("next_state,terminated", "then,so"),
            "no column 'next_state', nor 'episode'",
        ),
        (CLEAN.replace("terminated", "done"), "has 'done'.*columns={'terminated': 'done'}"),
        (CLEAN.replace("reward", "state"), "two columns for 'state'"),
        (LINES[0], "no rows"),
        ("", "is empty"),
        (b"\0" * 300_000, "no column 'task'"),
    ],
    ids=lambda value: ascii(value[-30:]),
)
def test_a_refusal_names_the_place_and_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize(("text", "separator"), [("1,234", ","), ("1,234", "\t"), ("1.234", ";")])
def test_a_number_that_could_be_two_needs_the_decimal_mark(read, text, separator):
    content = with_rewards(7, text, separator=separator)
    with pytest.raises(ValueError, match=r"line 3.*could be.*`decimal`"):
        read(content)
    for mark in ".,":
        expected = 1.234 if mark in text else 1234
        assert list(read(content, decimal=mark).tasks["t"].reward) == [7, expected]


@pytest.mark.parametrize(("text", "separator"), [("1.234", ","), ("1.234", "\t"), ("1,234", ";")])
def test_the_decimal_mark_that_goes_with_the_separator_is_presumed(read, text, separator):
    assert read(with_rewards(text, separator=separator)).tasks["t"].reward[0] == 1.234


def test_the_decimal_mark_cannot_change_between_chunks(read):
    with pytest.raises(ValueError, match="column 'reward'"):
        read(with_rewards("0,5", "1,5", "2.5", "3.5", separator=";"))


def test_other_names_go_through_columns(read):
    header = ["state", "s", "a", "Pay Off", "s'", "done"]
    columns = dict(zip(HEADER, header, strict=True)) | {"reward": "pay_off"}
    assert rows_of(read(text_of(ROWS, header), columns=columns)) == by_task(ROWS)


def test_none_leaves_a_column_out(read):
    log = read(CLEAN, columns={"task": None, "reward": None, "terminated": None})
    assert rows_of(log) == [["task", s, a, None, n, False] for _, s, a, _, n, _ in ROWS]
    assert not log.has_rewards


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"shop": "task"}}, "its keys are our names"),
        ({"columns": {"reward": "pay"}}, "no column 'pay'"),
        ({"columns": {"state": None, "action": None}}, "cannot do without"),
        ({"columns": {"reward": ["a", "b"]}}, "takes one column"),
        ({"columns": {"state": ["state", "reward"]}}, "next_state must name as many"),
        ({"columns": {"state": ["state", "state"]}}, "distinct"),
        ({"bins": {"reward": 3}}, "not one of the columns of the state"),
        ({"bins": {"state": [2, 1]}}, "rising edges"),
        ({"bins": {"state": 2}}, "line 2, column .state.: .low. is not a finite number"),
        ({"sheet": "May"}, "not an .xlsx workbook"),
        ({"columns": ["task"]}, "must be a dict"),
        ({"encoding": "utf-9"}, "encoding"),
        ({"decimal": ";"}, "decimal"),
        ({"name": "log.xlsx"}, "cannot be read as a workbook"),
        ({"name": "log.ods"}, "save it as .xlsx or CSV"),
    ],
)
def test_bad_options(read, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read(CLEAN, **options)


def test_ctrl_c_within_the_parser_is_no_fault_of_the_file(tmp_path, monkeypatch):
    class Interrupted(io.StringIO):
        def read(self, size):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(TextSource, "_open", lambda self: Interrupted(CLEAN))
    with pytest.raises(KeyboardInterrupt):
        fe.read_log(tmp_path / "log.csv")
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
