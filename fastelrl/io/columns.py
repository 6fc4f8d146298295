"""Which of a table's columns holds what."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

REQUIRED = ("task", "state", "action")
FLAGS = ("terminated", "truncated")
ROLES = (*REQUIRED, "reward", "next_state", *FLAGS, "episode", "unit", "time")
SEVERAL = (*REQUIRED, "next_state", "episode", "unit")  # the roles that may have several columns
# The names that Gymnasium, Minari and d3rlpy give, in the form of `plain`.
ALIASES = {
    "state": ("observation", "observations", "obs"),
    "action": ("actions",),
    "reward": ("rewards",),
    "next_state": ("nextobservation", "nextobservations", "nextobs"),
    "terminated": ("terminations", "termination", "terminals"),
    "truncated": (
        "truncations",
        "truncation",
        "timeouts",
        "timelimittruncated",
        "episodeterminals",
    ),
    "episode": ("episodeid",),
}
# Old Gym's flag, which is also true where time ran out.
DONE = ("done", "dones", "isdone")
# These may mean something else, but to pass over one would give a wrong model and no sign of it.
LIKELY_NAMES = {
    "next_state": ("nextstates", "statenext", "newstate", "state'"),
    "terminated": (*DONE, "terminal", "isterminal"),
}
TIME_NAMES = ("time", "step", "date", "t", "timestep", "timestamp", "datetime", "week", "period")

Columns: TypeAlias = Mapping[str, Hashable | Sequence[Hashable] | None]
# The headings that the user gave for each role; none if the role is to be left out.
Named: TypeAlias = dict[str, tuple[Hashable, ...]]


class NoColumn(ValueError):
    """A table lacks a heading that is needed, or was asked for."""


@dataclass(frozen=True)
class Layout:
    """Positions in the header.

    Attributes:
        roles: Of the columns that are read.
        clocks: Of ignored columns that seem to hold the time, so that their order is watched.
        unknown: Of ignored columns that have a heading, which is none that we know.
    """

    header: Sequence[Hashable]
    roles: dict[str, list[int]]
    clocks: list[int]
    unknown: list[int]

    def positions(self, *roles: str) -> list[int]:
        """Of these roles, or else of all columns that are parsed, each once."""
        parts = [self.roles.get(r, []) for r in roles] or [*self.roles.values(), self.clocks]
        return list(dict.fromkeys(chain(*parts)))

    def headings(self, role: str) -> list[Hashable]:
        return [self.header[position] for position in self.roles.get(role, [])]

    def unnamed_time(self, positions: Iterable[int]) -> list[int]:
        """The first of these that is called `time`, if any is."""
        return [at for at in positions if plain(self.header[at]) == "time"][:1]

    @property
    def links_rows(self) -> bool:
        """Whether each row's next state comes from a later row."""
        return "state" in self.roles and "next_state" not in self.roles

    @property
    def flags_timeouts_too(self) -> bool:
        return any(plain(name) in DONE for name in self.headings("terminated"))


def check_columns(columns: Any) -> Named:
    if columns is None:
        return {}
    if not isinstance(columns, Mapping):
        raise TypeError(f"columns must be a dict like {{'task': 'shop'}}, not {columns!r}")
    named: Named = {}
    for role, given in columns.items():
        if role not in ROLES:
            raise ValueError(
                f"columns has the key {role!r}, but its keys are our names ({', '.join(ROLES)}) "
                "and its values are the log's"
            )
        names = tuple(given) if isinstance(given, list | tuple) else (given,) * (given is not None)
        if len(names) > 1 and role not in SEVERAL:
            raise ValueError(f"columns: {role!r} takes one column, not {list(names)}")
        if None in names or len(set(names)) < len(names):
            raise ValueError(f"columns: {role!r} must name distinct columns, not {list(names)}")
        named[role] = names
    return named


def plain(name: Hashable) -> str:
    return re.sub(r'[\s_."\ufeff-]', "", str(name)).casefold()


def answering(header: Sequence[Hashable], name: Hashable, aliases: Iterable[str] = ()) -> list[int]:
    """The positions of a heading: by exact name, or case and spacing aside, or else by an alias."""
    places = [i for i, heading in enumerate(header) if heading == name]
    for spellings in ([plain(name)], aliases):
        places = places or [i for i, heading in enumerate(header) if plain(heading) in spellings]
    return places


def _candidates(header: Sequence[Hashable], named: Named) -> dict[str, list[list[int]]]:
    """For each heading of each role, the positions that answer to it."""
    found = {role: [answering(header, name) for name in names] for role, names in named.items()}
    # A task may well be its own episode, but a column that is named for a value has no other role.
    values = (found[role] for role in found if role not in ("episode", "unit"))
    claimed = {places[0] for columns in values for places in columns if places}
    for role in ROLES:
        if role not in named and role != "unit":  # unasked, that is more likely kg than a bus
            places = answering(header, role, ALIASES.get(role, ()))
            if (places and places[0] not in claimed) or role in REQUIRED:
                found[role] = [[place for place in places if place not in claimed]]
    return {role: found[role] for role in ROLES if found.get(role)}


def match(header: Sequence[Hashable], named: Named) -> tuple[bool, int]:
    """Whether a line has all the headings that are needed or asked for, and how many it has."""
    found = list(chain(*_candidates(header, named).values()))
    return all(found) and bool(found), sum(map(bool, found))


def advice(role: str, name: object) -> str:
    option = f"--column {role}={'' if name is None else name}"
    return f"columns={{{role!r}: {name!r}}} ({option} on the command line)"


def locate(header: Sequence[Hashable], named: Named, source: str) -> Layout:
    found = _candidates(header, named)
    listing = ", ".join(repr(name)[:40] for name in header[:30])
    for role, columns in found.items():
        for name, places in zip(named.get(role, (role,)), columns, strict=True):
            if not places:
                spare = "spare " * (name in header)
                raise NoColumn(
                    f"{source} has no {spare}column {name!r} among {listing}; name the one that "
                    f"holds the {role} with {advice(role, 'NAME')}"
                    + f", or for a single {role} use {advice(role, None)}"
                    * (role in REQUIRED)
                )
    recognised = {place for columns in found.values() for places in columns for place in places}
    unknown = [i for i, name in enumerate(header) if i not in recognised and str(name).strip()]
    for role, names in LIKELY_NAMES.items():
        for name in (header[i] for i in unknown if role not in {*found, *named}):
            if plain(name) in names:
                raise ValueError(
                    f"{source} has no column {role!r}, but has {name!r}: read that with "
                    f"{advice(role, name)}, or leave it out with {advice(role, None)}"
                )
    roles = {}
    for role in _needed(found, named, header):
        for places in found[role]:
            if len(places) > 1:
                first, second = (f"{header[i]!r} (column {i + 1})" for i in places[:2])
                raise ValueError(f"{source} has two columns for {role!r}: {first} and {second}")
        roles[role] = [places[0] for places in found[role]]
    used = set(chain(*roles.values()))
    times = [i for i, name in enumerate(header) if i not in used and plain(name) in TIME_NAMES]
    layout = Layout(header, roles, [], [i for i in unknown if i not in times])
    _check_next_state(layout, source, listing, header[times[0]] if times else "NAME")
    if layout.links_rows and "time" not in {*roles, *named}:
        layout.clocks.extend(times)
    elif "time" not in {*roles, *named}:
        layout.clocks.extend(layout.unnamed_time(times))
    return layout


def _needed(
    found: Mapping[str, list[list[int]]], named: Named, header: Sequence[Hashable]
) -> list[str]:
    """The roles that were found, less those that have no use in this log."""
    unused = set()
    if "state" not in found:
        unused = {"next_state", "truncated", "episode", "unit"}
    elif "next_state" in found:
        unused = set() if named.get("time") else {"episode", "unit"}
        if "terminated" not in found or plain(header[found["terminated"][0][0]]) not in DONE:
            unused.add("truncated")
    # A column that is merely called `time` may be a duration, so it is the last resort.
    if "time" not in named and (unused or found.keys() & {"next_state", "episode", "unit", *FLAGS}):
        unused.add("time")
    return [role for role in found if role not in unused]


def _check_next_state(layout: Layout, source: str, listing: str, time: Hashable) -> None:
    if not layout.positions("state", "action"):
        raise ValueError("columns: a log cannot do without both 'state' and 'action'")
    if layout.links_rows and not layout.positions("episode", "unit", "time", *FLAGS):
        raise ValueError(
            f"{source} has no column 'next_state', nor 'episode' or 'time' to derive it from, "
            f"among {listing}; name one with {advice('next_state', 'NAME')}, or if there is a row "
            f"for each period, use {advice('time', time)}"
        )
    state, next_state = layout.headings("state"), layout.headings("next_state")
    if next_state and len(next_state) != len(state):
        raise ValueError(
            f"columns: the state is {state}, so next_state must name as many columns in the same "
            f"order, and not {next_state}; or leave it out with {advice('next_state', None)}"
        )


class TableKind(NamedTuple):
    """How a kind of table's header is recognised and read, and the words for it in messages."""

    noun: str
    sheet_option: str
    match: Callable[[Sequence[Hashable], Named], tuple[bool, int]]
    locate: Callable[[Sequence[Hashable], Named, str], Layout]


LOG = TableKind("log", "the `sheet` option (--sheet on the command line)", match, locate)
