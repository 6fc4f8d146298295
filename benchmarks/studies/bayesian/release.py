"""Calls a function in a process that imports another version of fastelrl."""

import os
import pickle
import subprocess
import sys
from contextlib import redirect_stdout, suppress
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[3]


def call(folder, function, *arguments):
    """`function(*arguments)`, with the fastelrl in `folder`; or here, if that is None."""
    if folder is None:
        return function(*arguments)
    worker = _worker(folder)
    pickle.dump((function, arguments), worker.stdin)
    worker.stdin.flush()
    try:
        return pickle.load(worker.stdout)
    except EOFError:
        raise RuntimeError(f"{function.__name__} failed under {folder}: see above") from None


@cache
def _worker(folder):
    paths = {"PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)])}
    command = [sys.executable, "-P", "-m", __name__]  # -P: the current folder must not come first
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, env=os.environ | paths)


def _serve():
    results = sys.stdout.buffer
    with redirect_stdout(sys.stderr), suppress(EOFError):
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            pickle.dump(function(*arguments), results)
            results.flush()


if __name__ == "__main__":
    _serve()
