"""What the commands that read a log have in common."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from fastelrl.cli.printing import counted, listed
from fastelrl.io import Log
from fastelrl.io.columns import plain

Result = TypeVar("Result")


def describe_log(parser: ArgumentParser, *, optional: bool = False) -> None:
    parser.add_argument(
        "log",
        type=Path,
        nargs="?" if optional else None,
        metavar="LOG",
        help="a CSV, TSV, .xlsx or Parquet file, or a Parquet folder",
    )
    group = parser.add_argument_group("reading the log")
    group.add_argument(
        "--column",
        action="append",
        default=[],
        type=_renaming,
        metavar="OURS=THEIRS",
        help="the log's name for a column, as in task=shop or time=week; task= leaves one out; "
        "repeat state= for a state of several columns",
    )
    group.add_argument(
        "--bins",
        action="append",
        default=[],
        type=_binning,
        metavar="NAME=N",
        help="cuts a continuous column into N bins of equal count, or at edges such as 0,10,50",
    )
    group.add_argument(
        "--missing",
        action="append",
        metavar="TEXT",
        help="marks a missing value, as an empty cell then does; steps that touch one are left out",
    )
    group.add_argument(
        "--max-gap",
        type=float,
        metavar="T",
        help="the longest time, or days, between linked rows; by default 1.5 periods if regular",
    )
    group.add_argument("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")
    group.add_argument("--sheet", metavar="NAME", help="of a workbook that has several logs")
    describe_text(group)


def describe_text(group: Any) -> None:
    group.add_argument("--encoding", default="utf-8-sig", help="of the text; UTF-8 by default")
    group.add_argument("--decimal", choices=".,", metavar="MARK", help="of the numbers: . or ,")


def columns(options: Namespace) -> dict[str, Any]:
    """The `--column` options, as `read_log` takes them."""
    given: dict[str, list[str | None]] = {}
    for ours, theirs in options.column:
        given.setdefault(ours, []).append(theirs)
    return {ours: names if names[1:] else names[0] for ours, names in given.items()}


def read(
    reader: Callable[..., Result], options: Namespace, saved_bins: Mapping[str, Any] | None = None
) -> Result:
    """`saved_bins` are a learner's edges, which stand in for any number of bins."""
    from tqdm import tqdm

    saved = {plain(name) for name in saved_bins or ()}
    bins = {n: b for n, b in options.bins if not (isinstance(b, int) and plain(n) in saved)}
    with tqdm(desc="Reading", unit=" rows", unit_scale=True, leave=False, disable=None) as bar:
        return reader(
            options.log,
            columns=columns(options),
            bins={**(saved_bins or {}), **bins},
            progress=bar.update,
            **{
                name: getattr(options, name)
                for name in ("missing", "max_gap", "date_format", "sheet", "encoding", "decimal")
            },
        )


def sizes(log: Log, n_rows: int) -> str:
    sizes = {"task": len(log.tasks), "state": log.n_states, "action": log.n_actions}
    listing = ", ".join(counted(size, noun) for noun, size in sizes.items())
    return f"{counted(n_rows, 'row')} ({listing}{'' if log.has_rewards else ', no rewards'})"


def how_read(log: Log) -> Iterator[str]:
    """A few lines, by which the user can see a misreading."""
    summary = log.summary
    assert summary is not None

    def heading(name: object) -> str:
        edges = log.bins.get(str(name).strip())
        return f"{name!r}" + ("" if edges is None else f" in {counted(len(edges) + 1, 'bin')}")

    used = (
        role
        if names == [role] and role not in log.bins
        else f"{role} = {', '.join(map(heading, names))}"
        for role, names in summary.columns.items()
    )
    ignored = listed(map(repr, summary.ignored), 20)
    yield f"Columns used: {'; '.join(used)}. Ignored: {ignored or 'none'}."
    endings = counted(summary.n_endings, "ending")
    if summary.n_series is None:
        yield f"Each row is a step: {endings}."
    else:
        order = "time's order" if "time" in summary.columns else "the table's order"
        series = counted(summary.n_series, "episode")
        note = ""
        if "episode" in summary.columns and "terminated" not in summary.columns:
            note = (
                " An episode ends at its last row; if it carries on, name its column as the unit."
            )
        yield f"Each row leads to the next in {order}: {series}, {endings}.{note}"
    if summary.is_timed and "time" not in summary.columns:
        yield "The column of times never falls within a task, so the rows' order counts."
    elif "time" in summary.columns and not summary.is_timed:
        yield "The time restarts in each episode, so it cannot show that a task has changed."
    if summary.left_out:
        causes = (f"{counted(n_rows, 'row')} {cause}" for cause, n_rows in summary.left_out.items())
        yield f"Left out: {'; '.join(causes)}."


def _renaming(text: str) -> tuple[str, str | None]:
    ours, equals, theirs = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} is not of the form OURS=THEIRS, as in task=shop")
    return ours, theirs or None


def _binning(text: str) -> tuple[str, int | list[float] | None]:
    name, _, bins = text.rpartition("=")
    try:
        if not name:
            raise ValueError
        if "," in bins:
            return name, [float(edge) for edge in bins.split(",") if edge]
        return name, int(bins) if bins else None
    except ValueError:
        raise ArgumentTypeError(
            f"{text!r} is not of the form NAME=N or NAME=EDGE,EDGE, as in mileage=20"
        ) from None
