"""DataFrames, workbooks and Parquet files, each as a stream of chunks of the columns we read."""

from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd

from fastelrl.checks import import_extra
from fastelrl.io.columns import Layout, Named, answering
from fastelrl.io.options import Options
from fastelrl.lifelong.labels import natural_order

CHUNK_CELLS = 2**19  # few enough to stay in cache, and for Ctrl-C to be noticed
TITLE_LINES = 1000
SAMPLE_ROWS = 10_000
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"

Chunk = dict[int, pd.Series]


class Source:
    """A table. Its chunks are {position: column}, and follow each other with no row left out.

    Once a chunk has come, `layout` is known, and `sample` has the first rows of its `unknown`.
    """

    name: str
    layout: Layout
    separator = ""
    can_rewind = True

    def __init__(self, options: Options) -> None:
        self.options = options
        self.sample: Chunk = {}

    def chunks(self) -> Iterator[Chunk]:
        raise NotImplementedError

    def place(self, row: int) -> str:
        """Where the user will find the table's row of this number, counted from 0."""
        return f"row {row}"

    def refusal(self, row: int, position: int, cause: str) -> ValueError:
        column = self.layout.header[position]
        return ValueError(f"{self.name}, {self.place(row)}, column {column!r}: {cause}")

    def binned(self) -> dict[int, int | tuple[float, ...] | None]:
        """The `bins` option, by the position of each column."""
        allowed, found = self.layout.positions("state", "action"), {}
        for name, bins in self.options.bins.items():
            places = [at for at in answering(self.layout.header, name) if at in allowed]
            if not places:
                raise ValueError(
                    f"bins names {name!r}, which is not one of the columns of the state and the "
                    f"action, {[self.layout.header[at] for at in allowed]}"
                )
            found[places[0]] = bins
        return found

    def _locate(self, header: Sequence[Hashable], named: Named | None = None) -> list[int]:
        named = self.options.columns if named is None else named
        self.layout = self.options.kind.locate(header, named, self.name)
        return self.layout.positions()

    def _slices(self, frame: pd.DataFrame, header: Sequence[Hashable]) -> Iterator[Chunk]:
        positions, size = self._locate(header), CHUNK_CELLS // 2
        self.sample = {at: frame.iloc[:SAMPLE_ROWS, at] for at in self.layout.unknown}
        for start in range(0, len(frame), size):
            yield {at: frame.iloc[start : start + size, at] for at in positions}


class FrameSource(Source):
    name = "the DataFrame"

    def __init__(self, frame: pd.DataFrame, options: Options) -> None:
        super().__init__(options)
        self.frame = frame

    def chunks(self) -> Iterator[Chunk]:
        frame = self.frame
        levels = [name for name in frame.index.names if name is not None and name not in frame]
        if levels:
            frame = frame.reset_index(levels)
        return self._slices(frame, list(frame.columns))

    def place(self, row: int) -> str:
        (label,) = self.frame.index[row : row + 1].tolist()
        return f"row {row}" if label == row else f"row {row} (index {label!r})"


class ExcelSource(Source):
    """The one sheet that has the log's columns, or the one that was named. It is read whole."""

    def __init__(self, path: Path, options: Options) -> None:
        super().__init__(options)
        with path.open("rb") as file:
            try:
                wanted = None if options.sheet is None else [options.sheet]
                sheets = pd.read_excel(
                    file, wanted, header=None, dtype=object, na_filter=False, engine="openpyxl"
                )
            except (MemoryError, ImportError):
                raise
            except Exception as error:  # zipfile, the XML parser and openpyxl have several kinds
                raise ValueError(f"{path} cannot be read as a workbook: {error}") from error
        headers = {name: self._header_row(cells) for name, cells in sheets.items() if len(cells)}
        if not headers:
            raise ValueError(f"{path} is empty")
        if len(logs := [name for name, ((fits, _), _) in headers.items() if fits]) > 1:
            raise ValueError(
                f"{path} has a {options.kind.noun} on each of the sheets {logs}: name one with "
                f"{options.kind.sheet_option}"
            )
        sheet = max(headers, key=lambda name: headers[name][0])
        self.name = f"{path}, sheet {sheet!r}"
        self.cells, self.header_row = sheets[sheet], headers[sheet][1]

    def _header_row(self, cells: pd.DataFrame) -> tuple[tuple[bool, int], int]:
        """The first row that names the columns, or else the nearest; and how well it does."""
        nearest = ((False, -1, 0), 0)
        for number, row in enumerate(cells[:TITLE_LINES].to_numpy().tolist()):
            fits, n_found = self.options.kind.match(row, self.options.columns)
            if fits:
                return (True, n_found), number
            score = (False, n_found, min(len(row) - row.count(""), 3))
            nearest = max(nearest, (score, number), key=lambda entry: entry[0])
        return nearest[0][:2], nearest[1]

    def chunks(self) -> Iterator[Chunk]:
        header = self.cells.iloc[self.header_row].tolist()
        return self._slices(self.cells.iloc[self.header_row + 1 :], header)

    def place(self, row: int) -> str:
        return f"row {self.header_row + row + 2}"


class ParquetSource(Source):
    """A file, or a folder of them in natural order. A folder named `key=value` adds that column."""

    def __init__(self, path: Path, options: Options) -> None:
        super().__init__(options)
        self.path, self.name = path, str(path)
        self.first_rows: dict[int, Path] = {}

    def chunks(self) -> Iterator[Chunk]:
        arrow = import_extra("pyarrow", "parquet")
        header, n_rows = None, 0
        for path in self._files():
            self.first_rows[n_rows] = path
            with path.open("rb") as file:
                try:
                    for chunk in self._file_chunks(file, path, header):
                        header = self.layout.header
                        n_rows += len(next(iter(chunk.values())))
                        yield chunk
                except (arrow.ArrowException, OSError) as error:
                    raise ValueError(f"{path} is not a readable Parquet file: {error}") from error

    def place(self, row: int) -> str:
        first = max(start for start in self.first_rows if start <= row)
        part = self.first_rows[first].relative_to(self.path)
        return f"row {row - first}" + f" of {part}" * bool(part.parts)

    def _files(self) -> list[Path]:
        if not self.path.is_dir():
            return [self.path]
        parts = (path.relative_to(self.path) for path in self.path.rglob("*") if path.is_file())
        # Writers keep their own notes under such names, as in _SUCCESS and .part-0.crc.
        shown = [part for part in parts if not any(name[0] in "._" for name in part.parts)]
        if not shown:
            raise ValueError(f"{self.name} is a folder with no Parquet files")
        return [self.path / part for part in sorted(shown, key=lambda p: natural_order(str(p)))]

    def _file_chunks(self, file: Any, path: Path, header: Sequence | None) -> Iterator[Chunk]:
        parquet = import_extra("pyarrow.parquet", "parquet")
        folders = (name.partition("=") for name in path.relative_to(self.path).parts[:-1])
        keys = {unquote(key): unquote(text) for key, equals, text in folders if equals}
        schema = parquet.read_schema(file)
        present = [*schema.names, *(key for key in keys if key not in schema.names)]
        if header is None:
            self._locate(present)
        names = {at: self.layout.header[at] for at in self.layout.positions()}
        if lacking := [name for name in names.values() if name not in present]:
            raise ValueError(f"{path} has no column {lacking[0]!r}, unlike the files before it")
        stored = [name for name in dict.fromkeys(names.values()) if name in schema.names]
        unordered = [name for name in stored if not getattr(schema.field(name).type, "ordered", 0)]
        table = parquet.ParquetFile(
            file, read_dictionary=unordered, pre_buffer=False, page_checksum_verification=True
        )
        if header is None:
            flat = [
                at
                for at in self.layout.unknown
                if at < len(schema) and not schema.types[at].num_fields
            ]
            for batch in table.iter_batches(SAMPLE_ROWS, columns=[present[at] for at in flat]):
                self.sample = {at: batch[present[at]].to_pandas() for at in flat}
                break
        for batch in table.iter_batches(CHUNK_CELLS // 8, columns=stored):
            frame = batch.to_pandas(ignore_metadata=True, integer_object_nulls=True)
            for key in keys.keys() - set(stored):
                frame[key] = pd.Series(
                    "" if keys[key] == HIVE_NULL else keys[key], frame.index, "category"
                )
            yield {at: frame[name] for at, name in names.items()}
