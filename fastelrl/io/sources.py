"""Text files, Parquet files and DataFrames, each as a stream of chunks of the columns we read."""

import bz2
import csv
import gzip
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from fastelrl.checks import import_extra
from fastelrl.io.columns import Columns, candidates, locate, missing

CHUNK_CELLS = 2**19  # few enough to stay in cache, and for Ctrl-C to be noticed
TITLE_LINES = 1000
SEPARATORS = ",\t;|"
OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}

Chunk = dict[str, pd.Series]


class Source:
    """A table. Its chunks are {role: column}, and follow each other with no row left out."""

    name: str
    separator = ""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.headings: dict[str, Hashable] = {}

    def chunks(self) -> Iterator[Chunk]:
        raise NotImplementedError

    def place(self, row: int) -> str:
        """Where the user will find the table's row of this number, counted from 0."""
        return f"row {row}"

    def refusal(self, row: int, role: str, cause: str) -> ValueError:
        column = self.headings[role]
        return ValueError(f"{self.name}, {self.place(row)}, column {column!r}: {cause}")

    def _locate(self, header: Sequence[Hashable]) -> dict[str, int]:
        positions = locate(header, self.columns, self.name)
        self.headings = {role: header[position] for role, position in positions.items()}
        return positions


class FrameSource(Source):
    name = "the DataFrame"

    def __init__(self, frame: pd.DataFrame, columns: Columns) -> None:
        super().__init__(columns)
        self.frame = frame

    def chunks(self) -> Iterator[Chunk]:
        frame = self.frame
        levels = [name for name in frame.index.names if name is not None and name not in frame]
        if levels:
            frame = frame.reset_index(levels)
        positions = self._locate(list(frame.columns))
        size = CHUNK_CELLS // 2
        for start in range(0, len(frame), size):
            yield {role: frame.iloc[start : start + size, at] for role, at in positions.items()}

    def place(self, row: int) -> str:
        (label,) = self.frame.index[row : row + 1].tolist()
        return f"row {row}" if label == row else f"row {row} (index {label!r})"


class ParquetSource(Source):
    def __init__(self, path: Path, columns: Columns) -> None:
        super().__init__(columns)
        self.path, self.name = path, str(path)

    def chunks(self) -> Iterator[Chunk]:
        arrow, parquet = (import_extra(name, "parquet") for name in ("pyarrow", "pyarrow.parquet"))
        with self.path.open("rb") as file:
            try:
                self._locate(parquet.read_schema(file).names)
                names = list(dict.fromkeys(self.headings.values()))
                table = parquet.ParquetFile(file, read_dictionary=names, pre_buffer=False)
                for batch in table.iter_batches(CHUNK_CELLS // 8, columns=names):
                    frame = batch.to_pandas(ignore_metadata=True, integer_object_nulls=True)
                    yield {role: frame[name] for role, name in self.headings.items()}
            except arrow.ArrowException as error:
                raise ValueError(f"{self.name} is not a readable Parquet file: {error}") from error


class TextSource(Source):
    def __init__(self, path: Path, columns: Columns, encoding: str, decimal_comma: bool) -> None:
        super().__init__(columns)
        self.path, self.name = path, str(path)
        self.encoding, self.decimal_comma = encoding, decimal_comma
        self.header_line = 0

    def chunks(self) -> Iterator[Chunk]:
        try:
            with self._open() as text:
                yield from self._parse(text, self._find_header(text))
        except UnicodeError as error:
            raise ValueError(
                f"{self.name} is not {self.encoding} text: name its encoding with the `encoding` "
                "option (--encoding on the command line), such as cp1252, cp949 or utf-16"
            ) from error
        except (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile) as e:
            raise ValueError(f"{self.name} cannot be unpacked: {e}") from e
        except pd.errors.ParserError as error:
            if "read(nbytes) on source failed" in str(error):  # how pandas reports a Ctrl-C
                raise KeyboardInterrupt from None
            if found := re.search(r"fields in line (\d+)", str(error)):
                raise self._too_long(int(found[1]) - 1) from error
            if found := re.search(r"inside string starting at row (\d+)", str(error)):
                where = self.place(int(found[1]))
                raise ValueError(f"{self.name}, {where}: a quote is never closed") from error
            raise ValueError(f"{self.name}: {error}") from error

    def place(self, row: int) -> str:
        lines = row
        if self.path.is_file():  # a quoted cell may span lines, so count them again
            with self._open() as text:
                body = islice(text, self.header_line, None)
                records = csv.reader(body, delimiter=self.separator, skipinitialspace=True)
                try:
                    lines = max((records.line_num for _ in islice(records, row)), default=0)
                except csv.Error:  # a cell past the csv module's limit, which pandas does not have
                    return f"row {row + 1} below the header"
        return f"line {self.header_line + lines + 1}"

    def _open(self) -> IO[str]:
        suffix = self.path.suffix.lower()
        if suffix != ".zip":
            return OPENERS.get(suffix, open)(self.path, "rt", encoding=self.encoding, newline="")
        members = [item for item in zipfile.Path(self.path).iterdir() if item.is_file()]
        if len(members) != 1:
            raise ValueError(f"{self.name} must hold one file, not {len(members)}")
        return members[0].open("r", encoding=self.encoding, newline="")

    def _find_header(self, text: IO[str]) -> list[str]:
        """Read up to the first line that names the columns; failing that, give the nearest."""
        nearest: list[str] = []
        best = (-1, 0)
        for number in range(1, TITLE_LINES + 1):
            line = text.readline(csv.field_size_limit())
            for separator in SEPARATORS if line.strip() else "":
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                found = candidates(cells, self.columns)
                if not missing(found, self.columns):
                    self.separator, self.header_line = separator, number
                    return cells
                if (len(found), min(len(cells), 3)) > best:
                    nearest, best = cells, (len(found), min(len(cells), 3))
            if not line:
                break
        if not nearest:
            raise ValueError(f"{self.name} is empty")
        return nearest

    def _parse(self, text: IO[str], header: list[str]) -> Iterator[Chunk]:
        positions = self._locate(header)
        spare = len(header)  # must stay empty, or the row's cells have shifted
        types: dict[int, Any] = dict.fromkeys(range(spare + 1), "S1")
        types.update(dict.fromkeys(positions.values(), object))  # "category" would read 007 as 7
        if "reward" in positions and self.separator != ";" and not self.decimal_comma:
            del types[positions["reward"]]  # numbers where all are plain, and text otherwise
        with pd.read_csv(
            text,
            sep=self.separator,
            header=None,
            names=range(spare + 1),
            index_col=False,
            dtype=types,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
            chunksize=max(1, CHUNK_CELLS // (spare + 1)),
        ) as frames:
            for frame in frames:
                if (overflow := np.flatnonzero(frame[spare].to_numpy("S1").view(np.uint8))).size:
                    raise self._too_long(frame.index[overflow[0]])
                yield {role: frame[position] for role, position in positions.items()}

    def _too_long(self, row: int) -> ValueError:
        return ValueError(
            f"{self.name}, {self.place(row)}: more cells than the header has; "
            f"a value that holds {self.separator!r} needs quotes around it"
        )


def open_source(source: Any, columns: Columns, encoding: str, decimal: str | None) -> Source:
    if isinstance(source, pd.DataFrame):
        return FrameSource(source, columns)
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"source must be a path or a DataFrame, not {type(source).__name__}")
    path = Path(source).expanduser()
    if path.suffix.lower() in (".parquet", ".pq"):
        return ParquetSource(path, columns)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise ValueError(f"{path} is a workbook: save its sheet as CSV, or pass a DataFrame")
    return TextSource(path, columns, encoding, decimal == ",")
