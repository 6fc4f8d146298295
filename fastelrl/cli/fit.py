"""Learn from a log, which may be larger than memory, and save the learner."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from fastelrl.cli import learners, logs, plans
from fastelrl.cli.files import require_writable, sole_writer
from fastelrl.cli.printing import counted, say
from fastelrl.io import Log, count_log
from fastelrl.lifelong import MBELRL, BayesianMBELRL, Learner
from fastelrl.mdp.labels import text_of

TABLES = (".csv", ".tsv", ".parquet", ".xlsx")


def describe(parser: ArgumentParser) -> None:
    logs.describe_log(parser)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="MODEL", help="the file to write"
    )
    parser.add_argument("--resume", type=Path, metavar="MODEL", help="add to this saved learner")
    parser.add_argument(
        "--replace",
        action="store_true",
        help="with --resume: the log's tasks first lose their earlier rows",
    )
    parser.add_argument(
        "--learner",
        type=learners.class_named,
        metavar="NAME",
        help=f"one of {', '.join(learners.CLASSES)}; bayesian by default",
    )
    parser.add_argument("--gamma", type=float, metavar="G", help="the discount; 0.95 by default")
    learners.describe_ranks(parser, default=None)


def run(options: Namespace) -> None:
    _check_out(options.out, options.log)
    with sole_writer(options.out):
        if options.resume:
            learner = _resumed(options)
            log = logs.read(count_log, options, learner.bins)
            news = _carry_on(learner, log, options.replace)
        else:
            kind, settings = _new_learner(options)
            kind(1, 1, **settings)  # a bad setting shows now, and not after a long log
            log = logs.read(count_log, options)
            learner, news = kind(log.n_states, log.n_actions, **settings), ""
            learner.fit(log.tasks)
        learner.save(options.out)
    name, sizes = type(learner).__name__, logs.sizes(log, log.n_rows)
    for line in (*logs.how_read(log), plans.alternatives(learner)):
        say(line)
    say(f"{name} learned from {sizes}{news}. Wrote {options.out}")


def _check_out(out: Path, log: Path) -> None:
    require_writable("--out", out)
    if out.exists() and out.samefile(log):
        raise ValueError(f"--out {out} is the log itself")
    if out.exists() and out.name.lower().removesuffix(".gz").endswith(TABLES):
        raise ValueError(f"--out {out} would overwrite a table with a model")


def _new_learner(options: Namespace) -> tuple[type[Learner], dict[str, Any]]:
    kind = options.learner or BayesianMBELRL
    settings: dict[str, Any] = learners.ranks(options)
    if kind is MBELRL and len(settings) < 2:
        raise ValueError("--learner mbelrl needs --transition-rank and --reward-rank")
    if kind is not MBELRL and settings:
        raise ValueError("--transition-rank and --reward-rank are for --learner mbelrl only")
    if options.gamma is not None:
        settings["gamma"] = options.gamma
    return kind, settings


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


def _carry_on(learner: Learner, log: Log, replace: bool) -> str:
    """Adds the log to the learner, and says what was new to it."""
    from tqdm import tqdm

    from fastelrl.io.labels import warn_of_lookalikes

    def sizes() -> dict[str, int]:
        return {"task": len(learner.tasks), "state": learner.n_states, "action": learner.n_actions}

    before = sizes()
    known = {text_of(task): task for task in learner.tasks}
    for task in tqdm(log.tasks, "Learning", unit=" tasks", leave=False, disable=None):
        learner.partial_fit(known.get(text_of(task), task), log.tasks[task], replace=replace)
    learner._announce_endings()
    labels = {"task": learner.tasks, "state": learner.states, "action": learner.actions}
    for noun, names in labels.items():
        warn_of_lookalikes(names or (), noun)
    growth = (counted(size - before[noun], f"new {noun}") for noun, size in sizes().items())
    return f", with {', '.join(growth)}"
