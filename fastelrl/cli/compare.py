"""Show whether sharing helps to predict a log: every learner's score on held-out rows."""

import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from typing import TYPE_CHECKING, Any

from fastelrl import checks
from fastelrl.cli import learners, logs
from fastelrl.cli.printing import say
from fastelrl.experiments.held_out import prediction_scores
from fastelrl.io import write_csv
from fastelrl.io.log import count_apart
from fastelrl.lifelong import MBELRL, IndependentMLE

if TYPE_CHECKING:
    import pandas as pd

MEASURES = {"transitions": "mean log-likelihood", "rewards": "minus the mean squared error"}


def describe(parser: ArgumentParser) -> None:
    logs.describe_log(parser)
    parser.add_argument(
        "--held-out", type=float, default=0.2, metavar="SHARE", help="of each task; 0.2 by default"
    )
    parser.add_argument(
        "--learner",
        action="append",
        type=learners.class_named,
        metavar="NAME",
        help="compare only this one with independent; may be repeated",
    )
    parser.add_argument("--seed", type=int, default=0, help="chooses the held-out rows")
    learners.describe_ranks(parser, default=3)


def run(options: Namespace) -> None:
    share = checks.real_number("--held-out", options.held_out, 0, 1, positive=True)
    if share == 1:
        raise ValueError("--held-out must be below 1, so that some rows are left to learn from")
    seed = checks.whole_number("--seed", options.seed, 0, 2**63)
    kinds: list[Any] = [IndependentMLE, *(options.learner or learners.CLASSES.values())]
    settings = {MBELRL: learners.ranks(options)}
    makers = {kind.__name__: partial(kind, **settings.get(kind, {})) for kind in kinds}
    for make in makers.values():
        make(1, 1)  # a bad setting shows now, and not after a long log
    train, held = logs.read(partial(count_apart, share=share, seed=seed), options)
    test = {task: counts for task, counts in held.tasks.items() if len(counts.cells)}
    table = prediction_scores(makers, train, test)
    if sys.stdout.isatty():
        print(table.to_string(index=False, float_format="{:.5g}".format))
    else:
        write_csv(table, sys.stdout)
    for line in logs.how_read(train):
        say(line)
    sizes = logs.sizes(train, train.n_rows + held.n_rows)
    say(f"Held out {share:.0%} of {sizes}. Higher scores are better.")
    for part, measure in MEASURES.items():
        if part in table and len(table) > 1:
            say(f"{part.capitalize()} ({measure}): {verdict(table, part, len(test))}.")
    say("This compares predictions, not plans. For what a plan gains, use `fastelrl assess`.")


def verdict(table: "pd.DataFrame", part: str, n_tasks: int) -> str:
    """On the best of the learners that share; the table's first line is the one that does not."""
    from scipy.special import stdtrit

    if n_tasks < 2:
        return "it takes two tasks with held-out rows to tell whether sharing helps"
    best = table.loc[table[part].iloc[1:].idxmax()]
    gain, error = best[f"{part}_gain"], best[f"{part}_error"]
    finding = "sharing makes no clear difference"
    if abs(gain) > stdtrit(n_tasks - 1, 0.975) * error:  # Student's t at 95%
        finding = "sharing helps" if gain > 0 else "sharing does harm"
    lead = f"{gain:+.3g} (standard error {error:.2g})"
    return f"{finding}; {best['learner']} scores {lead} against {table['learner'].iloc[0]}"
