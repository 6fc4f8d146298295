"""How a log was read."""

from collections.abc import Hashable
from dataclasses import dataclass


@dataclass(frozen=True)
class Summary:
    """What `read_log` made of a table.

    Attributes:
        columns: The headings that were read, by our name for their role.
        ignored: The other headings.
        n_series: The runs of rows that were linked, such as episodes; None if the log has
            `next_state`.
        n_endings: The steps that end an episode.
        left_out: The number of rows that gave no step, by cause.
        is_timed: Whether `time` orders each task's steps, so that they have `periods`. A time that
            restarts in each episode does not.
    """

    columns: dict[str, list[Hashable]]
    ignored: list[Hashable]
    n_series: int | None
    n_endings: int
    left_out: dict[str, int]
    is_timed: bool = False
