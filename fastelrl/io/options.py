"""How a log is to be read."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from copy import copy
from numbers import Real
from typing import Any, Self, TypeAlias

import numpy as np

from fastelrl import checks
from fastelrl.io.columns import LOG, Columns, TableKind, check_columns

Bins: TypeAlias = Mapping[Any, int | Sequence[float] | None]
Missing: TypeAlias = str | Collection[str | float]
MOST_BINS = 10_000


class Options:
    """The checked arguments of `read_log`, which says what they mean."""

    kind = LOG

    def __init__(
        self,
        *,
        columns: Columns | None = None,
        bins: Bins | None = None,
        missing: Missing | None = None,
        max_gap: float | None = None,
        date_format: str | None = None,
        sheet: str | None = None,
        encoding: str = "utf-8-sig",
        decimal: str | None = None,
        progress: Callable[[int], object] | None = None,
    ) -> None:
        self.columns = check_columns(columns)
        checks.instance_of("bins", {} if bins is None else bins, Mapping)
        self.bins = {name: _check_bins(name, wanted) for name, wanted in (bins or {}).items()}
        self.missing = None if missing is None else _check_missing(missing)
        if max_gap is not None:
            max_gap = checks.real_number("max_gap", max_gap, 0, np.inf, positive=True)
        if date_format is not None:
            checks.instance_of("date_format", date_format, str)
        if decimal is not None:
            checks.one_of("decimal", decimal, (".", ","))
        try:
            "".encode(encoding)
        except LookupError:
            raise ValueError(f"encoding: {encoding!r} is not a known text encoding") from None
        self.max_gap, self.date_format, self.sheet = max_gap, date_format, sheet
        self.encoding, self.decimal, self.progress = encoding, decimal, progress

    def of_kind(self, kind: TableKind) -> Self:
        """The same options, for another kind of table than a log."""
        options = copy(self)
        options.kind = kind
        return options


def _check_bins(name: Hashable, wanted: Any) -> int | tuple[float, ...] | None:
    """A number of bins, or their finite edges: the outer bins are open anyway."""
    argument = f"bins[{name!r}]"
    if wanted is None:
        return None
    if isinstance(wanted, Real | str):
        return checks.whole_number(argument, wanted, 1, MOST_BINS)
    edges = checks.float_array(argument, wanted, finite=False)
    if np.ndim(edges) != 1 or np.isnan(edges).any() or (edges[1:] <= edges[:-1]).any():
        raise ValueError(f"{argument} must be a number of bins or rising edges, not {wanted!r}")
    return tuple(edges[np.isfinite(edges)].tolist())


def _check_missing(missing: Any) -> frozenset[str]:
    texts = missing if isinstance(missing, Iterable) and not isinstance(missing, str) else [missing]
    return frozenset(str(text).strip() for text in texts)
