"""Labels of states and actions, and the columns of a log that they come from."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self, TypeAlias

# A label of several columns is a tuple, with one level for each.
Level: TypeAlias = str | int
Label: TypeAlias = Level | tuple[Level, ...]


class Column(NamedTuple):
    """A log's heading; its levels, if they have an order of their own; and its bins' edges."""

    name: str
    order: tuple[str, ...] | None = None
    edges: tuple[float, ...] | None = None


class ColumnLabels(tuple[Label, ...]):
    """Labels that carry their `columns` from a log to a learner."""

    columns: tuple[Column, ...]

    def __new__(cls, labels: Iterable[Label], columns: Iterable[Column] = ()) -> Self:
        self = super().__new__(cls, labels)
        self.columns = tuple(columns)
        return self


def columns_of(labels: object) -> tuple[Column, ...]:
    return labels.columns if isinstance(labels, ColumnLabels) else ()


def bins_of(*labels: object) -> dict[str, tuple[float, ...]]:
    """The edges of each column of these labels that was read in bins."""
    return {c.name: c.edges for some in labels for c in columns_of(some) if c.edges is not None}


def levels_of(label: Label) -> tuple[Level, ...]:
    return label if isinstance(label, tuple) else (label,)


def label_text(label: Label) -> str:
    """For a cell or a tick that must show a whole label."""
    return " / ".join(map(str, levels_of(label)))


def text_of(label: Any) -> str | tuple[str, ...]:
    """What labels are matched by, so that 7 from Parquet is "7" from a CSV."""
    return tuple(map(str, label)) if isinstance(label, tuple) else str(label)
