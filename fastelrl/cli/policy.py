"""Print a saved learner's policy for every task, as CSV."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from fastelrl.cli.learners import load_learner
from fastelrl.io import write_csv


def describe(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file that `fit` wrote")


def run(options: Namespace) -> None:
    write_csv(load_learner(options.model).policy_table(), sys.stdout)
