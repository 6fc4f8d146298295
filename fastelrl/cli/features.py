"""What `fit` does with a table of the tasks' features."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastelrl.cli import logs
from fastelrl.cli.printing import counted, listed
from fastelrl.io.columns import plain
from fastelrl.mdp.labels import label_text, text_of
from fastelrl.tasks import Task, other_spelling

if TYPE_CHECKING:
    import pandas as pd

# Of the variance between tasks. A feature that explains less is not named.
NOTABLE_SHARE = 0.05


def describe(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--tasks",
        type=Path,
        metavar="FILE",
        help="a table with a row for each task and a column for each feature, such as its size",
    )
    parser.add_argument("--tasks-sheet", metavar="NAME", help="of a workbook that has several")


def read(options: Namespace) -> "pd.DataFrame":
    from fastelrl.io.features import read_features
    from fastelrl.io.options import Options

    names = "missing", "date_format", "encoding", "decimal"
    shared = {name: getattr(options, name) for name in names}
    reading = Options(columns=logs.columns(options), sheet=options.tasks_sheet, **shared)
    return read_features(options.tasks, reading)


def matched(table: "pd.DataFrame", tasks: Sequence[Task], options: Namespace) -> "pd.DataFrame":
    """The table, with the learner's own name for each task that it knows."""
    import pandas as pd

    known = {text_of(task): task for task in tasks}
    if options.log and not any(text_of(task) in known for task in table.index):
        raise ValueError(
            f"{options.tasks}, column {table.index.name!r}: none of {_names(table.index)} is one "
            f"of the log's tasks, which are {_names(tasks)}. Give the column that holds them the "
            "heading that it has in the log"
        )
    kinds = set(map(type, tasks))
    names = [known.get(text_of(task), _spelt_like(task, kinds)) for task in table.index]
    return table.set_axis(pd.Index(names, object, tupleize_cols=False))


def with_known_headings(table: "pd.DataFrame", learner: Any) -> "pd.DataFrame":
    """Case, spaces and underscores do not make another feature than the learner's."""
    known = {plain(name): name for own in learner.features.values() for name in own}
    return table.rename(columns=lambda name: known.get(plain(name), name))


def _spelt_like(task: Task, kinds: set[type]) -> Task:
    """A new task is named by a number, or by text, if all the known ones are."""
    other = other_spelling(task)
    return other if kinds == {type(other)} else task


def summary(table: "pd.DataFrame", learner: Any) -> Iterator[str]:
    is_number = table.dtypes.map(lambda dtype: dtype.kind == "f")
    kinds = {"Numbers": table.columns[is_number], "Labels": table.columns[~is_number]}
    columns = (
        f"{kind}: {listed(map(repr, names), 20)}." for kind, names in kinds.items() if len(names)
    )
    tasks, gaps = counted(len(table), "task"), counted(table.isna().to_numpy().sum(), "value")
    yield f"Features of {tasks}, with {gaps} missing. {' '.join(columns)}"
    if unlogged := [task for task in table.index if not len(learner.counts(task).cells)]:
        yield f"{counted(len(unlogged), 'task')} with features and no rows: {_names(unlogged)}."
    if undescribed := [task for task in learner.tasks if task not in table.index]:
        yield f"{counted(len(undescribed), 'task')} not in the table: {_names(undescribed)}."
    relevance = learner.feature_relevance().sort_values("share", ascending=False)
    notable = relevance[relevance["share"] >= NOTABLE_SHARE]
    shares = [
        f"{name!r} {share:.0%}"
        for name, share in zip(notable["feature"], notable["share"], strict=True)
    ]
    if shares:
        yield f"Share of the variance between tasks that features explain: {listed(shares, 10)}."
    else:
        yield f"No feature explains {NOTABLE_SHARE:.0%} of the variance between tasks."


def _names(tasks: Any) -> str:
    return listed((repr(label_text(task)) for task in tasks), 5)
