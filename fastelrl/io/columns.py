"""Which of a table's columns holds what."""

import re
from collections.abc import Hashable, Mapping, Sequence

REQUIRED = ("task", "state", "action")
ROLES = (*REQUIRED, "reward", "next_state", "terminated", "episode", "truncated")
# Reading a log without one of these would give a wrong model, and no sign of it.
LIKELY_NAMES = {
    "reward": ("rewards",),
    "next_state": ("nextstates", "statenext", "newstate", "state'", "nextobs", "nextobservation"),
    "terminated": ("done", "dones", "isdone", "terminal", "terminals", "isterminal"),
}

Columns = Mapping[str, Hashable | None]


def check_columns(columns: Columns | None) -> Columns:
    if columns is None:
        return {}
    if not isinstance(columns, Mapping):
        raise TypeError(f"columns must be a dict like {{'task': 'shop'}}, not {columns!r}")
    for role, name in columns.items():
        if role not in ROLES:
            raise ValueError(
                f"columns has the key {role!r}, but its keys are our names ({', '.join(ROLES)}) "
                "and its values are the log's"
            )
        if name is None and role in ("state", "action"):
            raise ValueError(f"columns: a log cannot do without {role!r}")
    return columns


def _plain(name: Hashable) -> str:
    return re.sub(r'[\s_."\ufeff-]', "", str(name)).casefold()


def candidates(header: Sequence[Hashable], columns: Columns) -> dict[str, list[int]]:
    """The positions that answer to each role: by exact name, or else by case and spacing aside."""
    plain = [_plain(name) for name in header]
    found = {}
    for role in ROLES:
        if (wanted := columns.get(role, role)) is not None:
            places = [i for i, name in enumerate(header) if name == wanted]
            places = places or [i for i, name in enumerate(plain) if name == _plain(wanted)]
            if places:
                found[role] = places
    claimed = {found[role][0] for role in columns if role in found}
    return {role: at for role, at in found.items() if role in columns or at[0] not in claimed}


def missing(found: Mapping[str, object], columns: Columns) -> list[str]:
    """The roles that are needed or were asked for, but were not found."""
    wanted = dict.fromkeys([*REQUIRED, *columns])
    return [role for role in wanted if role not in found and columns.get(role, role) is not None]


def _advice(role: str, name: object) -> str:
    option = f"--column {role}={name or ''}"
    return f"columns={{{role!r}: {name!r}}} ({option} on the command line)"


def locate(header: Sequence[Hashable], columns: Columns, source: str) -> dict[str, int]:
    """The position of each column that will be read."""
    found = candidates(header, columns)
    listing = ", ".join(repr(name)[:40] for name in header[:30])
    for role in missing(found, columns):
        raise ValueError(
            f"{source} has no column {columns.get(role, role)!r} among {listing}; name the one "
            f"that holds the {role} with {_advice(role, 'NAME')}"
            + (f", or for a single task use {_advice(role, None)}" if role == "task" else "")
        )
    used = {places[0] for places in found.values()}
    for role, names in LIKELY_NAMES.items():
        for position, name in enumerate(header):
            if role not in {*found, *columns} and position not in used and _plain(name) in names:
                raise ValueError(
                    f"{source} has no column {role!r}, but has {name!r}: read that with "
                    f"{_advice(role, name)}, or leave it out with {_advice(role, None)}"
                )
    if "next_state" in found:
        found = {role: at for role, at in found.items() if role not in ("episode", "truncated")}
    elif "episode" not in found:
        raise ValueError(
            f"{source} has no column 'next_state', nor 'episode' to derive it from, among "
            f"{listing}; name one with {_advice('next_state', 'NAME')}"
        )
    for role, places in found.items():
        if len(places) > 1:
            first, second = (f"{header[i]!r} (column {i + 1})" for i in places[:2])
            raise ValueError(f"{source} has two columns for {role!r}: {first} and {second}")
    return {role: places[0] for role, places in found.items()}
