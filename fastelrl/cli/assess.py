"""Print what each task's plan gains over its logged practice, with its interval, as CSV."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastelrl import checks, plot
from fastelrl.cli import plans
from fastelrl.cli.files import require_writable
from fastelrl.cli.printing import counted, say
from fastelrl.io import write_csv

if TYPE_CHECKING:
    import pandas as pd

ASSUMPTION = (
    "This assumes no hidden confounder: that whoever chose the actions knew nothing more of the "
    "outcomes than the state records."
)


def describe(parser: ArgumentParser) -> None:
    plans.describe_plans(parser)
    parser.add_argument(
        "--plot", type=Path, metavar="FILE", help="draws the gains into a .png, .pdf or .svg file"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the posterior draws")


def run(options: Namespace) -> None:
    seed = checks.whole_number("--seed", options.seed, 0, 2**63)
    figure = options.plot and _figure(options.plot)  # a bad name shows now, and not after the work
    learner, rewards = plans.load(options)
    plans.require_bayesian(learner, "report", "assess")
    with plans.task_bar("Assessing", learner) as bar:
        report = learner.report(rewards=rewards, rng=seed, progress=bar.update)
    if figure:
        plot.gains(report, figure.subplots())
        figure.savefig(options.plot, dpi=150)
    write_csv(report, sys.stdout)
    say(_verdict(report) if plans.n_with_alternatives(learner) else plans.NO_ALTERNATIVES)
    plans.say_changes(learner)
    say(ASSUMPTION)


def _figure(path: Path) -> Any:
    require_writable("--plot", path)
    figure = checks.import_extra("matplotlib.figure", "plot").Figure(layout="constrained")
    if path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise ValueError(f"--plot {path} must end in a kind of image, such as .png, .pdf or .svg")
    return figure


def _verdict(report: "pd.DataFrame") -> str:
    n_sure = int((report["gain_low"] > 0).sum())
    return (
        f"The plan's gain over the practice is {report['gain'].mean():.3g} on average, and its 90% "
        f"interval is above 0 in {n_sure:,} of {counted(len(report), 'task')}."
    )
