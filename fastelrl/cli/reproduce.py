"""Run the papers' experiments: print their tables, and write CSV files and figures."""

from argparse import ArgumentParser, Namespace
from importlib import import_module
from pathlib import Path

from fastelrl import checks

PAPERS = ("mbelrl", "eq")


def describe(parser: ArgumentParser) -> None:
    parser.add_argument("paper", nargs="?", choices=PAPERS, help="both by default")
    parser.add_argument(
        "--out", type=Path, default=Path("results"), metavar="FOLDER", help="results by default"
    )
    parser.add_argument("--repeats", type=int, metavar="N", help="the paper's number by default")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--n-jobs", type=int, default=1, metavar="N", help="processes; -1 for one on each core"
    )


def run(options: Namespace) -> None:
    if options.repeats is not None:
        checks.whole_number("--repeats", options.repeats)
    checks.whole_number("--seed", options.seed, 0, 2**63)
    checks.import_extra("matplotlib", "plot")  # before the work, not after it
    options.out.mkdir(parents=True, exist_ok=True)
    for paper in [options.paper] if options.paper else PAPERS:
        import_module(f"fastelrl.cli.reproduce_{paper}").run(
            options.out, repeats=options.repeats, seed=options.seed, n_jobs=options.n_jobs
        )
