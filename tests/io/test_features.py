import numpy as np
import pandas as pd
import pytest

from fastelrl.io.features import read_features
from fastelrl.io.options import Options

TABLE = pd.DataFrame(
    {"area": [310.5, np.nan, 1250], "region": pd.array(["north", "south", None], object)},
    pd.Index(["a", "b", "c"], object, name="shop"),
)


def read(folder, text, **options):
    (path := folder / "tasks.csv").write_text(text, encoding="utf-8")
    return read_features(path, Options(**options))


def assert_is_the_table(found):
    assert (found.index.tolist(), list(found)) == (["a", "b", "c"], ["area", "region"])
    np.testing.assert_array_equal(found["area"], TABLE["area"])
    assert found["region"].tolist() == ["north", "south", None]


@pytest.mark.parametrize(
    "text",
    [
        "shop,area,region\na,310.5,north\nb,,south\nc,1250,\n",
        ",area,region\na,310.5,north\nb,NA,south\nc,1250,\n",
        ",area,Task,region\n0,310.5,a,north\n1,-,b,south\n2,1250,c,\n",
        "Our shops\nAuthor;Kim\n\nshop;area;region\na;310,5;north\n;;\nb;n/a;south\nc;1.250;\n",
        ',shop,area,region\n,a,$310.50,north\n,b,,south \n,c,"$1,250",\n',
    ],
)
def test_text_as_people_save_it(text, tmp_path):
    assert_is_the_table(read(tmp_path, text))


def test_a_workbook_that_holds_the_log_too_and_a_parquet_file(tmp_path):
    log = pd.DataFrame({"shop": ["a"], "state": 0, "action": 0, "next_state": 0})
    with pd.ExcelWriter(tmp_path / "all.xlsx") as book:
        log.to_excel(book, sheet_name="log", index=False)
        TABLE.to_excel(book, sheet_name="shops", startrow=2, startcol=1)
    TABLE.to_parquet(tmp_path / "tasks.parquet")
    for name in ("all.xlsx", "tasks.parquet"):
        assert_is_the_table(read_features(tmp_path / name, Options(columns={"task": "shop"})))


def test_dates_are_numbers_and_codes_are_labels(tmp_path):
    text = "x,y,opened,zip,floors\n1.0,a,1970-01-03,007,1\n2.0,a,,120,1\n2.0,b,1970-02-01,?,3+\n"
    found = read(tmp_path, text, columns={"task": ["x", "y"]}, missing="?")
    assert found.index.tolist() == [("1", "a"), ("2", "a"), ("2", "b")]
    np.testing.assert_array_equal(found["opened"], [2, np.nan, 31])
    assert (found["zip"].tolist(), found["floors"].tolist()) == (
        ["007", "120", None],
        ["1", "1", "3+"],
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shop,area\na,1\nb,2\na,3\n", "line 4, column 'shop': 'a' has an earlier row"),
        ("shop,area\na,1\n,2\n", "line 3, column 'shop': the task's name is needed"),
        ("shop,area\na,1\nb,2\nc,about 3\n", "line 4, column 'area': 'about 3' is not"),
        ('shop,area\na,"1,234"\n', "decimal"),
        ("shop,opened\na,01/02/2024\nb,02/01/2024\n", "column 'opened'.*date-format"),
        ("shop,opened\na,03/04/2020\n", "'03/04/2020' may be read.*date-format"),
        ("shop,area,Area\na,1,2\n", "two columns called 'Area'"),
        ("shop,area\n", "no rows"),
        ("shop\na\nb\n", "at least one feature"),
        ("", "is empty"),
    ],
)
def test_refusals(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)
