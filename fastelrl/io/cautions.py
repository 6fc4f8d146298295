"""Signs that a log means something other than what was read."""

import warnings
from collections.abc import Mapping

import pandas as pd

from fastelrl.io import cells
from fastelrl.io.columns import FLAGS, advice
from fastelrl.io.labels import Levels
from fastelrl.io.sources import Source

# A column is an id, or continuous, if it has this many levels and nearly as many as rows.
MANY_LEVELS = 1000
LEVELS_PER_ROW = 0.8


def require_repeats(levels: Levels, n_rows: int, source: str) -> None:
    n_levels, name = len(levels.labels), levels.column.name
    if n_levels > max(MANY_LEVELS, LEVELS_PER_ROW * n_rows):
        raise ValueError(
            f"{source}, column {name!r}: {n_levels:,} different values in {n_rows:,} rows leave "
            f"nothing to learn from. If it is an id, leave it out; if it is continuous, use "
            f"bins={{{name!r}: 20}} (--bins {name}=20 on the command line); or keep it as it is "
            f"with bins={{{name!r}: None}} (--bins {name}=)"
        )


def warn_of_ignored(source: Source, falls: Mapping[int, int]) -> None:
    """`falls` has a row where each watched column falls, by the column's position."""
    layout, named = source.layout, source.options.columns
    messages = [
        f"{source.place(row)}: column {layout.header[at]!r} falls within an episode, but the rows "
        f"are taken in the table's order. Put them in its order with "
        f"{advice('time', layout.header[at])}, or keep them so with {advice('time', None)}"
        for at, row in falls.items()
    ]
    if "state" in layout.roles and "terminated" not in {*layout.roles, *named}:
        messages += [
            f"column {layout.header[at]!r} holds only true and false, and is ignored. If it marks "
            f"endings, read it with {advice('terminated', layout.header[at])}; if the log has "
            f"none, say so with {advice('terminated', None)}"
            for at, column in source.sample.items()
            if _holds_flags(column)
        ]
    by_flags_alone = layout.roles.keys() & {"next_state", "episode", "unit", "time", *FLAGS} <= {
        *FLAGS
    }
    if layout.links_rows and by_flags_alone and layout.unknown and "next_state" not in named:
        messages.append(
            f"each row is taken to lead to its task's next, and "
            f"{[layout.header[at] for at in layout.unknown]} are ignored. If one is the next "
            f"state, read it with {advice('next_state', 'NAME')}; if not, say so with "
            f"{advice('next_state', None)}"
        )
    for message in messages:
        warnings.warn(f"{source.name}, {message}", stacklevel=5)


def _holds_flags(column: pd.Series) -> bool:
    """Words such as true or no; or zeros and ones, if there are both."""
    try:
        values = pd.unique(column.to_numpy())
    except TypeError:  # the cells are lists, or the like
        return False
    if len(values) > len(cells.FLAGS):
        return False
    texts = [
        v.decode(errors="replace") if isinstance(v, bytes) else v for v in values if not pd.isna(v)
    ]
    flags = {cells.as_flag(text) for text in texts} - {cells.EMPTY}
    has_words = any(str(text).isalpha() for text in texts)
    return flags == {0, 1} or (has_words and flags in ({0}, {1}))
