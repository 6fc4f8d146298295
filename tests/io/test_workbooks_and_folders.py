import io

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastelrl as fe
from tests.io.reference import HEADER, ROWS, by_task, rows_of

TITLED = [["Stock report"], [], HEADER, *ROWS[:2], [], *ROWS[2:]]


def workbook(**sheets):
    with pd.ExcelWriter(buffer := io.BytesIO()) as writer:
        for name, rows in sheets.items():
            pd.DataFrame(map(dict, map(enumerate, rows))).to_excel(
                writer, sheet_name=name, header=False, index=False
            )
    return buffer.getvalue()


def test_the_sheet_with_the_log_is_found_and_read_below_its_title(read):
    content = workbook(Notes=[["About the task"]], Empty=[], Log=TITLED)
    assert rows_of(read(content, "log.xlsx")) == by_task(ROWS)


def test_a_sheet_s_text_stays_text(read):
    log = read(workbook(Log=[HEADER, ["t", "007", "None", 1, 7, False]]), "log.xlsx")
    assert (log.states, log.actions) == (("007", 7), ("None",))


def test_one_of_several_logs_must_be_named(read):
    content = workbook(May=TITLED, June=[HEADER, ROWS[0]])
    with pytest.raises(ValueError, match=r"\['May', 'June'\].*`sheet`"):
        read(content, "log.xlsx")
    assert read(content, "log.xlsx", sheet="June").n_rows == 1
    with pytest.raises(ValueError, match="July"):
        read(content, "log.xlsx", sheet="July")


def test_a_refusal_names_the_sheet_and_its_row(read):
    with pytest.raises(ValueError, match="sheet 'Log', row 10, column 'state'"):
        read(workbook(Log=[*TITLED, ["Total", None, None, 9]]), "log.xlsx")
    with pytest.raises(ValueError, match="no column 'shop' among 'task', 'state'"):
        read(workbook(Log=TITLED), "log.xlsx", columns={"task": "shop"})


def test_a_folder_s_files_are_read_in_natural_order(tmp_path):
    for number, row in zip((1, 2, 9, 10, 11), ROWS, strict=True):
        pd.DataFrame([row], columns=HEADER).to_parquet(tmp_path / f"part-{number}.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert rows_of(fe.read_log(tmp_path)) == by_task(ROWS)
    pd.DataFrame(ROWS, columns=HEADER).assign(state="").to_parquet(tmp_path / "part-3.parquet")
    with pytest.raises(ValueError, match=r"row 0 of part-3\.parquet, column 'state'"):
        fe.read_log(tmp_path)
    pd.DataFrame(ROWS, columns=HEADER).drop(columns="reward").to_parquet(
        tmp_path / "part-3.parquet"
    )
    with pytest.raises(ValueError, match=r"part-3\.parquet has no column 'reward'"):
        fe.read_log(tmp_path)


def test_a_partition_s_folder_gives_its_column(tmp_path):
    rows = [[{"north": "007", "south": "a/b c"}[row[0]], *row[1:]] for row in ROWS]
    pd.DataFrame(rows, columns=HEADER).to_parquet(tmp_path, partition_cols=["task"])
    assert rows_of(fe.read_log(tmp_path)) == by_task(rows)


def test_a_damaged_page_is_refused(read):
    table = pa.Table.from_pandas(pd.DataFrame(ROWS, columns=HEADER))
    pq.write_table(table, buffer := io.BytesIO(), compression="none", write_page_checksum=True)
    with pytest.raises(ValueError, match=r"not a readable Parquet file.*checksum"):
        read(buffer.getvalue().replace(b"north", b"worth", 1), "a.parquet")
