import csv

import pandas as pd
import pytest

from fastelrl.io import write_csv

FORMULAS = ["=SUM(A1)", "+A1", "-1+A1", "@A1", " =1", "\t=1"]
HARMLESS = ["-1", "+2.5", "0-0", "a=b", "대기", 'a "b",\nc', "a\r=1"]


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_text_stays_text_and_numbers_stay_numbers(tmp_path, dtype):
    table = pd.DataFrame({"=name": pd.Series(FORMULAS + HARMLESS, dtype=dtype), "value": -1.5})
    write_csv(table, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "value"]
    assert rows == [[text, "-1.5"] for text in [f"'{text}" for text in FORMULAS] + HARMLESS]
    assert list(table["=name"]) == FORMULAS + HARMLESS
