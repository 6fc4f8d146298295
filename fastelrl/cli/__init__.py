"""The `fastelrl` command. Data goes to standard output, and messages to standard error."""

import argparse
import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from fastelrl.cli import assess, compare, fit, policy, reproduce
from fastelrl.cli.printing import say

COMMANDS = {
    "fit": fit,
    "policy": policy,
    "assess": assess,
    "compare": compare,
    "reproduce": reproduce,
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        say(f"{self.prog}: {message} (see {self.prog} --help)")
        self.exit(2)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and returns the exit status."""
    parser = Parser(prog="fastelrl", description="Learn policies from logs of many related tasks.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.describe(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    options = parser.parse_args(arguments)
    atexit.register(gc.freeze)  # spares a last collection, which is a tenth of a short run
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"fastelrl: warning: {message}")
            COMMANDS[options.command].run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        say("fastelrl: interrupted")
        return 130
    except (
        ValueError,
        TypeError,
        OSError,
        RuntimeError,
        ModuleNotFoundError,
        MemoryError,
    ) as error:
        say(f"fastelrl: {_cause(error)}")
        return 1
    return 0


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__
