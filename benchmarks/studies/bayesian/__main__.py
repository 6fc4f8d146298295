"""Measures BayesianMBELRL, and prints Markdown.

To compare with another version, install it with `pip install --target FOLDER`, and run the study
with `--release FOLDER --save FILE`. Then pass `--against FILE`, with the same seed.
"""

import argparse
import ast
import inspect
from pathlib import Path

from benchmarks.studies import fleets
from benchmarks.studies.bayesian import (
    ablation,
    changing_tasks,
    costs,
    new_tasks,
    practice_logs,
    published,
    random_logs,
)
from benchmarks.studies.bayesian.study import Study

PARTS = {
    part.__name__: part
    for part in (
        costs.size,  # first, since it reads the process's peak memory
        costs.speed,
        costs.limits,
        practice_logs.harm,
        practice_logs.episodes,
        random_logs.columns,
        random_logs.meaningless,
        random_logs.baselines,
        practice_logs.coverage,
        new_tasks.features,
        changing_tasks.changes,
        published.wet_chicken,
        published.sepsis,
        published.real_logs,
        ablation.ablation,
    )
}
HALVES = {"development": fleets.DEVELOPMENT, "set-aside": fleets.SET_ASIDE}


def setting(text):
    name, _, value = text.partition("=")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=a Python literal") from None


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", help=f"of {', '.join(PARTS)}; all by default")
    add(
        "--families",
        choices=HALVES,
        default="development",
        help="which half, of those with columns",
    )
    add("--only", nargs="+", choices=fleets.FLEETS, metavar="FAMILY", help="just these families")
    add("--repeats", type=positive, default=4, help="fleets drawn for each figure")
    add("--tasks", type=positive, default=40, help="tasks in a fleet")
    add("--assessed", type=positive, default=15, help="tasks of each fleet that coverage assesses")
    add("--seed", type=int, default=31415)
    add("--jobs", type=int, default=1, help="processes")
    add("--data", type=Path, help="folder of icu-sepsis.npz, baseball.csv.gz and buses.csv.gz")
    add("--set", type=setting, action="append", default=[], help="a learner's NAME=VALUE")
    add("--alone", action="store_true", help="leave out the rivals and the baselines")
    add("--release", type=Path, help="folder of another fastelrl to measure; implies --alone")
    add("--save", type=Path, help="JSON file to which the figures are added")
    add("--against", type=Path, help="such a file, whose figures are shown as 'Before'")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is named {min(unknown)}: choose from {', '.join(PARTS)}")
    if options.release and not (options.release / "fastelrl").is_dir():
        parser.error(f"--release: {options.release} has no folder named fastelrl")
    if options.against and not options.against.is_file():
        parser.error(f"--against: {options.against} is not a file")
    options.parts = [name for name in PARTS if name in (options.parts or PARTS)]
    options.alone |= options.release is not None
    return options


def main():
    options = parse()
    names = options.only or [*HALVES[options.families], *fleets.ONE_COLUMN]
    study = Study(options, names)
    for name in options.parts:
        print(f"\n### {name}\n\n{inspect.getdoc(PARTS[name])}", flush=True)
        PARTS[name](study)
        study.save()


if __name__ == "__main__":
    main()
