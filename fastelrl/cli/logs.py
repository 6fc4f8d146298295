"""What the commands that read a log have in common."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path

from fastelrl.cli.printing import counted
from fastelrl.io import Log


def describe_log(parser: ArgumentParser) -> None:
    parser.add_argument("log", type=Path, metavar="LOG", help="a CSV, TSV or Parquet file")
    group = parser.add_argument_group("reading the log")
    group.add_argument(
        "--column",
        action="append",
        default=[],
        type=_renaming,
        metavar="OURS=THEIRS",
        help="the log's name for a column, as in task=shop; task= leaves one out",
    )
    group.add_argument("--encoding", default="utf-8-sig", help="of the text; UTF-8 by default")
    group.add_argument("--decimal", choices=".,", metavar="MARK", help="of the rewards: . or ,")


def read(reader: Callable[..., Log], options: Namespace) -> Log:
    from tqdm import tqdm

    with tqdm(desc="Reading", unit=" rows", unit_scale=True, leave=False, disable=None) as bar:
        return reader(
            options.log,
            columns=dict(options.column),
            encoding=options.encoding,
            decimal=options.decimal,
            progress=bar.update,
        )


def summary(log: Log) -> str:
    sizes = {"task": len(log.tasks), "state": log.n_states, "action": log.n_actions}
    listing = ", ".join(counted(size, noun) for noun, size in sizes.items())
    return f"{counted(log.n_rows, 'row')} ({listing}{'' if log.has_rewards else ', no rewards'})"


def _renaming(text: str) -> tuple[str, str | None]:
    ours, equals, theirs = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} is not of the form OURS=THEIRS, as in task=shop")
    return ours, theirs or None
