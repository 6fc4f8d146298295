"""Learn from a log, which may be larger than memory, and save the learner."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from fastelrl.cli import features, learners, logs, plans
from fastelrl.cli.files import require_writable, sole_writer
from fastelrl.cli.printing import counted, say
from fastelrl.io import Log, count_log
from fastelrl.lifelong import MBELRL, BayesianMBELRL, Learner
from fastelrl.mdp.labels import text_of

TABLES = (".csv", ".tsv", ".parquet", ".xlsx")


def describe(parser: ArgumentParser) -> None:
    logs.describe_log(parser, optional=True)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="MODEL", help="the file to write"
    )
    parser.add_argument("--resume", type=Path, metavar="MODEL", help="add to this saved learner")
    parser.add_argument(
        "--replace",
        action="store_true",
        help="with --resume: the log's tasks first lose their earlier rows",
    )
    features.describe(parser)
    parser.add_argument(
        "--learner",
        type=learners.class_named,
        metavar="NAME",
        help=f"one of {', '.join(learners.CLASSES)}; bayesian by default",
    )
    parser.add_argument("--gamma", type=float, metavar="G", help="the discount; 0.95 by default")
    learners.describe_ranks(parser, default=None)


def run(options: Namespace) -> None:
    if options.log is None and not (options.resume and options.tasks):
        raise ValueError("fit needs a LOG, unless it has both --resume and --tasks")
    _check_out(options.out, [path for path in (options.log, options.tasks) if path])
    with sole_writer(options.out):
        # A bad setting or table shows now, and not after a long log.
        make = None if options.resume else _new_learner(options)
        learner: Any = make(1, 1) if make else _resumed(options)
        if options.tasks:
            plans.require_bayesian(learner, "set_features", "--tasks")
        table = features.read(options) if options.tasks else None
        log = logs.read(count_log, options, learner.bins) if options.log else None
        sizes = _sizes(learner)
        if log and make:
            learner = make(log.n_states, log.n_actions)
        if table is not None:
            table = features.matched(table, [*(log.tasks if log else ()), *learner.tasks], options)
        if log and make:
            learner.fit(log.tasks)
        elif log:
            _carry_on(learner, log, options.replace)
        if table is not None:
            table = features.with_known_headings(table, learner)
            learner.set_features(table)
        if options.resume or options.tasks:
            _warn_of_lookalikes(learner)
        lines = [*logs.how_read(log), plans.alternatives(learner)] if log else []
        lines += [] if table is None else features.summary(table, learner)
        learner.save(options.out)
    for line in lines:
        say(line)
    lesson = logs.sizes(log, log.n_rows) if log else "the features"
    if options.resume:
        growth = (counted(n - sizes[noun], f"new {noun}") for noun, n in _sizes(learner).items())
        lesson += f", with {', '.join(growth)}"
    say(f"{type(learner).__name__} learned from {lesson}. Wrote {options.out}")


def _check_out(out: Path, sources: list[Path]) -> None:
    require_writable("--out", out)
    if out.exists() and any(map(out.samefile, sources)):
        raise ValueError(f"--out {out} is the log itself, or the table of tasks")
    if out.exists() and out.name.lower().removesuffix(".gz").endswith(TABLES):
        raise ValueError(f"--out {out} would overwrite a table with a model")


def _new_learner(options: Namespace) -> Callable[[int, int], Learner]:
    kind = options.learner or BayesianMBELRL
    settings: dict[str, Any] = learners.ranks(options)
    if kind is MBELRL and len(settings) < 2:
        raise ValueError("--learner mbelrl needs --transition-rank and --reward-rank")
    if kind is not MBELRL and settings:
        raise ValueError("--transition-rank and --reward-rank are for --learner mbelrl only")
    if options.gamma is not None:
        settings["gamma"] = options.gamma
    return partial(kind, **settings)


def _resumed(options: Namespace) -> Learner:
    learner = learners.load_learner(options.resume)
    if options.learner not in (None, type(learner)):
        asked, held = options.learner.__name__, type(learner).__name__
        raise ValueError(f"--learner is {asked}, but {options.resume} holds a {held}")
    for rank, value in learners.ranks(options).items():
        if learner._settings().get(rank) != value:
            raise ValueError(f"--resume cannot change the {rank.replace('_', ' ')} of a learner")
    if options.gamma is not None:
        learner.gamma = options.gamma
    return learner


def _carry_on(learner: Learner, log: Log, replace: bool) -> None:
    from tqdm import tqdm

    known = {text_of(task): task for task in learner.tasks}
    for task in tqdm(log.tasks, "Learning", unit=" tasks", leave=False, disable=None):
        learner.partial_fit(known.get(text_of(task), task), log.tasks[task], replace=replace)
    learner._announce_endings()


def _sizes(learner: Learner) -> dict[str, int]:
    return {"task": len(learner.tasks), "state": learner.n_states, "action": learner.n_actions}


def _warn_of_lookalikes(learner: Learner) -> None:
    """Labels that come from several files."""
    from fastelrl.io.labels import warn_of_lookalikes

    labels = {"task": learner.tasks, "state": learner.states, "action": learner.actions}
    for noun, names in labels.items():
        warn_of_lookalikes(names or (), noun)
