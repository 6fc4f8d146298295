"""Print a saved learner's policy for every task, beside the usual action, as CSV."""

import sys
from argparse import ArgumentParser, Namespace

from fastelrl.cli import plans
from fastelrl.io import write_csv

ROWS_AT_ONCE = 2**15


def describe(parser: ArgumentParser) -> None:
    plans.describe_plans(parser)


def run(options: Namespace) -> None:
    learner, rewards = plans.load(options)
    # On a terminal, the rows show the progress.
    with plans.task_bar("Planning", learner, hidden=sys.stdout.isatty()) as bar:
        for number, part in enumerate(learner._policy_tables(rewards, ROWS_AT_ONCE)):
            write_csv(part, sys.stdout, header=not number)
            bar.update(part["task"].nunique())
    plans.say_changes(learner)
