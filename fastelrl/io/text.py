"""Text files, as a stream of chunks of the columns we read."""

import bz2
import csv
import gzip
import lzma
import signal
import threading
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from fastelrl.io import sources
from fastelrl.io.columns import Named, match
from fastelrl.io.options import Options
from fastelrl.io.sources import SAMPLE_ROWS, TITLE_LINES, Chunk, Source

SEPARATORS = ",\t;|"
OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# Before 3.1, the default parser keeps only 17 digits, and counts leading zeros among them.
OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
EXACT_FLOATS: dict[str, Any] = {"float_precision": "round_trip"} if OLD_PANDAS else {}


class TextSource(Source):
    def __init__(self, path: Path, options: Options) -> None:
        super().__init__(options)
        self.path, self.name, self.encoding = path, str(path), options.encoding
        self.can_rewind = path.is_file()
        self.header_line = 0

    def chunks(self) -> Iterator[Chunk]:
        try:
            with self._open() as text:
                yield from self._parse(text, *self._find_header(text))
        except UnicodeError as error:
            raise ValueError(
                f"{self.name} is not {self.encoding} text: name its encoding with the `encoding` "
                "option (--encoding on the command line), such as cp1252, cp949 or utf-16"
            ) from error
        except (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile) as e:
            raise ValueError(f"{self.name} cannot be unpacked: {e}") from e
        except pd.errors.ParserError as error:
            raise self._malformed() or ValueError(f"{self.name}: {error}") from error

    def _malformed(self) -> ValueError | None:
        """Reads the file again for the row that pandas refused, since its error has no fields."""
        if not self.can_rewind:
            return None
        n_rows, cells = 0, []
        with self._open() as text:
            # A blank line after the last is an empty row, unless a quote is still open.
            lines = chain(islice(text, self.header_line, None), ["\n"])
            try:
                for cells in self._records(lines):
                    if len(cells) > len(self.layout.header) + 1:
                        return self._too_long(n_rows)
                    n_rows += 1
            except csv.Error:  # the open quote has made a cell too long for the csv module
                return self._unclosed(n_rows)
        return self._unclosed(n_rows - 1) if cells else None

    def _unclosed(self, row: int) -> ValueError:
        return ValueError(f"{self.name}, {self.place(row)}: a quote is never closed")

    def _records(self, lines: Iterable[str]) -> Any:
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=True)

    def place(self, row: int) -> str:
        lines = row
        if self.can_rewind:  # a quoted cell may span lines, so count them again
            with self._open() as text:
                records = self._records(islice(text, self.header_line, None))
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

    def _find_header(self, text: IO[str]) -> tuple[list[str], Named]:
        """Reads up to the first line that names the columns; failing that, gives the nearest."""
        nearest: list[str] = []
        best = (-1, 0)
        for number in range(1, TITLE_LINES + 1):
            line = text.readline(csv.field_size_limit())
            for separator, cells, named in self._readings(line):
                fits, n_found = self.options.kind.match(cells, named)
                if fits:
                    self.separator, self.header_line = separator, number
                    return cells, named
                if (n_found, min(len(cells), 3)) > best:
                    nearest, best = cells, (n_found, min(len(cells), 3))
            if not line:
                break
        if not nearest:
            raise ValueError(f"{self.name} is empty")
        return nearest, self.options.columns

    def _readings(self, line: str) -> Iterator[tuple[str, list[str], Named]]:
        """The line split at each separator, and the columns to look for in it."""
        named = self.options.columns
        splits = {separator: _split(line, separator) for separator in SEPARATORS if line.strip()}
        for separator in sorted(splits, key=lambda separator: -len(splits[separator])):
            yield separator, splits[separator], named
        # `np.savetxt` writes its header so. It is given one array, which is usually of one task.
        for separator in f"{SEPARATORS} " if line.startswith("# ") else "":
            cells = _split(line[2:], separator)
            is_one_task = match(cells, {"task": ()} | named)[1] == len(cells)
            yield separator, cells, {"task": ()} | named if is_one_task else named

    def _types(self) -> dict[int, Any]:
        """Labels as text, since "category" would read 007 as 7. Of the rest, a few bytes."""
        layout, options = self.layout, self.options
        types: dict[int, Any] = dict.fromkeys(range(len(layout.header) + 1), "S1")
        types |= dict.fromkeys(layout.unknown, "S6") | dict.fromkeys(layout.positions(), object)
        if self.separator == ";" or options.decimal == ",":
            return types
        binned = {at for at, bins in self.binned().items() if bins is not None}
        pairs = zip(layout.positions("state"), layout.positions("next_state"), strict=False)
        binned |= {after for before, after in pairs if before in binned}
        numeric = {"reward", "time"} if options.date_format is None else {"reward"}
        texts = set(layout.positions(*layout.roles.keys() - numeric)) - binned
        for at in set(layout.positions()) - texts:
            del types[at]  # numbers where all are plain, and text otherwise
        return types

    def _parse(self, text: IO[str], header: list[str], named: Named) -> Iterator[Chunk]:
        positions = self._locate(header, named)
        spare = len(header)  # must stay empty, or the row's cells have shifted
        frames = _python_interrupts()(pd.read_csv)(
            text,
            sep=self.separator,
            header=None,
            names=range(spare + 1),
            index_col=False,
            dtype=self._types(),
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
            chunksize=max(1, sources.CHUNK_CELLS // (spare + 1)),
            **EXACT_FLOATS,
        )
        with frames:
            while (frame := _python_interrupts()(next)(frames, None)) is not None:
                if (overflow := np.flatnonzero(frame[spare].to_numpy("S1").view(np.uint8))).size:
                    raise self._too_long(frame.index[overflow[0]])
                self.sample = self.sample or {
                    at: frame[at][:SAMPLE_ROWS].copy() for at in self.layout.unknown
                }
                yield {at: frame[at] for at in positions}

    def _too_long(self, row: int) -> ValueError:
        return ValueError(
            f"{self.name}, {self.place(row)}: more cells than the header has; "
            f"a value that holds {self.separator!r} needs quotes around it"
        )


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


@contextmanager
def _python_interrupts() -> Iterator[None]:
    """Lets Ctrl-C through pandas, which turns that of Python 3.11's own handler into an error."""

    def interrupt(*_: object) -> None:
        raise KeyboardInterrupt

    is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not (is_default and threading.current_thread() is threading.main_thread()):
        yield
        return
    try:
        signal.signal(signal.SIGINT, interrupt)
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
