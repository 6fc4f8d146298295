"""Fresh Python processes that import this copy of the package."""

import os
import subprocess
import sys
from pathlib import Path

import fastelrl

PACKAGE = Path(fastelrl.__file__).parent
TESTS = Path(__file__).parents[1]
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join([str(PACKAGE.parent), str(TESTS.parent)])}


def start_python(script, *arguments, environment=ENVIRONMENT, **options):
    return subprocess.Popen(
        [sys.executable, "-c", script, *map(str, arguments)],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def output_of(child):
    try:
        out, err = child.communicate(timeout=300)
    finally:
        child.kill()
    assert child.returncode == 0, err
    return out
