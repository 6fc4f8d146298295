"""From a log file to a saved learner, as whole processes."""

import gzip
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pandas as pd

import fastelrl as fe
from benchmarks.peers.harness import Entrant, race
from benchmarks.suites.logs import random_log

READ = "import sys, pandas; print(len(pandas.read_csv(sys.argv[1])))"
# A child's ru_maxrss starts from its parent's, so ask Linux for the child's own peak.
FIT = """
import sys
from fastelrl.cli import main
status = main(["fit", sys.argv[1], "--out", sys.argv[2]])
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
sys.exit(status)
"""


def printed_number(script, *arguments):
    line = [sys.executable, "-c", script, *arguments]
    return int(subprocess.run(line, capture_output=True, check=True).stdout)


def fit_beside_reading(name, log, model):
    n_rows, peaks = len(pd.read_csv(log, usecols=[0])), []

    def check(rows_seen):
        assert rows_seen() == n_rows

    def fit():
        peaks.append(printed_number(FIT, log, model) / 1024)
        return lambda: fe.load(model).visits(None).sum()

    def read():
        rows_seen = printed_number(READ, log)
        return lambda: rows_seen

    peers = {"pandas.read_csv, which only reads it": Entrant(read)}
    row = race(f"`fastelrl fit`, {name}", Entrant(fit), peers, check, seconds=2)
    return replace(row, note=f"peak memory {max(peaks):.0f} MiB")


def comparisons(data=None):
    with tempfile.TemporaryDirectory() as folder:
        generated, longer, model = (Path(folder, n) for n in ("log.csv", "ten.csv.gz", "model"))
        random_log(700_000, 1000, 20).to_csv(generated, index=False)
        name, text = "generated log", generated.read_bytes()
        yield fit_beside_reading("generated log of 700,000 rows, not packed", generated, model)
        random_log(700_000, 1000, 20).rename_axis("time").to_csv(generated)
        yield fit_beside_reading("the same with a time, so in periods", generated, model)

        if data:
            name, text = "baseball log", gzip.decompress((data / "baseball.csv.gz").read_bytes())
        header, _, body = text.partition(b"\n")
        header, body = gzip.compress(header + b"\n"), gzip.compress(body, 6)
        longer.write_bytes(header + body)
        yield fit_beside_reading(name, longer, model)
        longer.write_bytes(header + 10 * body)
        yield fit_beside_reading(f"{name} with ten times the rows", longer, model)
