"""Tables out."""

import csv
import re
from typing import IO, TYPE_CHECKING, Any

from fastelrl.mdp.labels import label_text
from fastelrl.storage import PathLike

if TYPE_CHECKING:
    import pandas as pd

# What a spreadsheet would run. A signed number is harmless, and is the label of many a state.
FORMULA = re.compile(r"(?![+-][0-9]*\.?[0-9]+(?:[eE][+-]?[0-9]+)?\Z)\s*[=+\-@]")


def write_csv(table: "pd.DataFrame", target: PathLike | IO[str], *, header: bool = True) -> None:
    """Writes `table`, without its index, as UTF-8 CSV to a path or an open text file.

    Text that a spreadsheet would take for a formula, such as `=SUM(A1)`, gets a leading `'`.
    A label of several columns is written as `north / 3`.
    """
    table = table.rename(columns=_as_text)
    quoting: Any = csv.QUOTE_MINIMAL
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            column = table.iloc[:, position]
            values = column.unique().tolist()
            texts = [label_text(value) for value in values if isinstance(value, str | tuple)]
            if any("\r" in text for text in texts):  # the csv module would leave it bare
                quoting = csv.QUOTE_NONNUMERIC
            if any(map(FORMULA.match, texts)) or any(isinstance(value, tuple) for value in values):
                table.isetitem(position, column.astype(object).map(_as_text))
    table.to_csv(
        target, header=header, index=False, encoding="utf-8", lineterminator="\n", quoting=quoting
    )


def _as_text(value: Any) -> Any:
    value = label_text(value) if isinstance(value, tuple) else value
    return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value
