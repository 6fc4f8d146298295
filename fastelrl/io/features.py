"""A table of the tasks' features: a row for each task."""

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import TypeAlias

import numpy as np
import pandas as pd

from fastelrl.io.cells import EMPTY, CellError, Numbers, as_label, distinct
from fastelrl.io.columns import Layout, Named, NoColumn, TableKind, answering, match, plain
from fastelrl.io.decoding import Decoder
from fastelrl.io.labels import SIGNS_OF_MISSING, Labels, Levels, warn_of_lookalikes, warn_of_missing
from fastelrl.io.options import Options
from fastelrl.io.reader import open_source
from fastelrl.io.sources import Source
from fastelrl.io.times import Clock
from fastelrl.mdp.labels import label_text
from fastelrl.storage import PathLike

# Gives the positions of the task's columns in a header; none if the line is no header.
Finder: TypeAlias = Callable[[Sequence[Hashable], Named], list[int]]

# A feature's scale does not matter, so its unit can be dropped.
UNIT = re.compile(r"\s*[$€£¥₩₹%]\s*")
LIKE_A_NUMBER = re.compile(r"[-+\u2212(]?[.,]?\d[\d.,' \u2019\u202f]*([eE][-+]?\d+)?[-)]?")
PADDED_CODE = re.compile(r"0\d+")
NO_NUMBER = {*SIGNS_OF_MISSING, "", "none", "-", "\u2013", "\u2014", "."}


def read_features(path: PathLike, options: Options) -> pd.DataFrame:
    """A table for `set_features`: floats with NaN, or labels with None, indexed by task.

    The task's column is the one that `options` name or that is called `task`, or else the first.
    """
    # A line of two cells may be a note above a wider header, so it is the last resort.
    for find in (_named_columns, partial(_first_column, 3), partial(_first_column, 2)):
        kind = TableKind(
            "table of tasks", "--tasks-sheet", partial(_fits, find), partial(_locate, find)
        )
        with suppress(NoColumn):
            return _read(open_source(path, options.of_kind(kind)))
    raise ValueError(
        f"{path} must have a row for each task, under a header that names the task's column and "
        "at least one feature, and must not be a log"
    )


def _read(source: Source) -> pd.DataFrame:
    chunks = list(source.chunks())
    decoder, layout = Decoder(source), source.layout
    if not (parts := list(decoder.with_data(chunks))):
        raise ValueError(f"{source.name} has a header, but no rows")
    rows = np.concatenate([numbers for _, numbers in parts])
    cells = {at: pd.concat([chunk[at] for chunk, _ in parts]) for at in layout.positions()}
    own, others = layout.roles["task"], layout.roles["feature"]
    if len(others) > 1 and not _texts(layout.headings("task")) and not any(_labels(cells[0], ())):
        own, others = others[:1], others[1:]  # the table starts in a later column
    features = {}
    try:
        at = own[0]
        tasks = _tasks([cells[at] for at in own], [str(layout.header[at]).strip() for at in own])
        for at in others:
            name = str(layout.header[at]).strip()
            features[name] = _feature(name, cells[at], source)
    except CellError as error:
        raise source.refusal(int(rows[error.args[0]]), at, error.args[1]) from None
    except ValueError as error:
        raise ValueError(f"{source.name}, column {layout.header[at]!r}: {error}") from None
    return pd.DataFrame(features).set_axis(tasks)


def _tasks(columns: list[pd.Series], headings: list[str]) -> pd.Index:
    """Labelled as a log's are."""
    labels = Labels([Levels(heading) for heading in headings])
    codes = labels.combine(list(map(Levels.encode, labels.columns, columns)))
    if (codes == EMPTY).any():
        raise CellError(int(codes.argmin()), "the task's name is needed, but the cell is empty")
    numbering = labels.numbering([np.unique(codes)], in_order_met=True)
    names = [numbering.labels[code] for code in numbering.codes[codes]]
    tasks = pd.Index(names, object, name=" / ".join(headings), tupleize_cols=False)
    if tasks.has_duplicates:
        again = int(tasks.duplicated().argmax())
        raise CellError(
            again,
            f"{label_text(names[again])!r} has an earlier row too, but a task must have only one. "
            "If another column holds the tasks, give it the heading that it has in the log",
        )
    return tasks


def _labels(cells: pd.Series, missing: Collection[str]) -> list[str | None]:
    codes, values = distinct(cells)
    texts = (str(as_label(value)) for value in values)
    return np.array([None if t in missing else t or None for t in texts], object)[codes].tolist()


def _feature(name: str, cells: pd.Series, source: Source) -> pd.Series:
    """Numbers if they are that, or else dates as numbers of days, or else labels."""
    options = source.options
    labels = _labels(cells, options.missing or ())
    texts = [
        "" if (text or "").casefold() in NO_NUMBER else UNIT.sub("", text or "") for text in labels
    ]
    # A number of a workbook or a Parquet file is read as it is, whatever the decimal mark.
    pairs = zip(cells.tolist(), texts, strict=True)
    values = pd.Series(
        [c if t and isinstance(c, float | Decimal) else t for c, t in pairs], dtype=object
    )
    numbers = Numbers(options.decimal, "," if source.separator == ";" else ".", ())
    given = [text for text in texts if text]
    if not any(map(PADDED_CODE.fullmatch, given)):
        try:
            return pd.Series(numbers.read(values))
        except CellError:
            for date_format in dict.fromkeys([options.date_format, None]):
                if (days := _days(values, Clock(numbers, date_format))) is not None:
                    return days
            # Levels such as 1, 2 and "3 or more" come again and again, and measurements do not.
            if 2 * len(set(filter(LIKE_A_NUMBER.fullmatch, given))) > len(given):
                raise
    levels = [label for label in dict.fromkeys(labels) if label is not None]
    warn_of_lookalikes(levels, f"{name} label")
    if options.missing is None:
        warn_of_missing(levels, name)
    return pd.Series(labels, dtype=object)


def _days(cells: pd.Series, clock: Clock) -> pd.Series | None:
    """None if they are not dates."""
    with suppress(CellError):
        days = clock.read(cells)
        clock.require_one_reading()
        return pd.Series(days)
    return None


def _named_columns(header: Sequence[Hashable], named: Named) -> list[int]:
    for names in (named.get("task") or (), ("task",)):
        found = [answering(header, name) for name in names]
        if found and all(found) and len(_texts(header)) > len(found):
            return [places[0] for places in found]
    return []


def _first_column(width: int, header: Sequence[Hashable], named: Named) -> list[int]:
    """If the line has `width` headings or more, mostly words. The first may be blank."""
    texts = _texts(header[1:])
    n_words = sum(not text[0].isdigit() for text in texts)
    return [0] if len(texts) + 1 >= width and 2 * n_words >= len(texts) else []


def _texts(cells: Iterable[Hashable]) -> list[str]:
    return [text for cell in cells if (text := str(cell).strip())]


def _fits(find: Finder, header: Sequence[Hashable], named: Named) -> tuple[bool, int]:
    """A workbook may hold the log too, on another sheet."""
    return bool(find(header, named)) and not match(header, named)[0], 0


def _locate(find: Finder, header: Sequence[Hashable], named: Named, source: str) -> Layout:
    if not _fits(find, header, named)[0]:
        raise NoColumn
    task, seen = find(header, named), dict[str, int]()
    for at, heading in enumerate(header):
        if (name := plain(heading)) and seen.setdefault(name, at) != at:
            raise ValueError(f"{source} has two columns called {heading!r}")
    features = [at for at in seen.values() if at not in task]
    return Layout(header, {"task": task, "feature": features}, [], [])
