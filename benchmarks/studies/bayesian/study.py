"""One run of the study. It keeps its figures, so that one fit serves every table that needs it."""

import json
import warnings

import numpy as np
from joblib import Parallel, delayed
from tqdm import tqdm

from benchmarks.studies import fleets
from benchmarks.studies.bayesian import release
from benchmarks.studies.bayesian.cells import measure


class Study:
    def __init__(self, options, families):
        self.options, self.families = options, families
        self.one_column = [name for name in families if name in fleets.ONE_COLUMN]
        self.with_columns = [name for name in families if name not in fleets.ONE_COLUMN]
        self.figures = {}  # {key: {figure: a value for each repeat}}
        self.saved = json.loads(options.against.read_text()) if options.against else {}

    def call(self, function, *arguments):
        """A function of `portable`, under the version that is measured."""
        return release.call(self.options.release, function, dict(self.options.set), *arguments)

    def map(self, function, jobs):
        """`function(options, *job)` for each job, in parallel."""
        calls = (delayed(function)(self.options, *job) for job in jobs)
        results = Parallel(self.options.jobs, return_as="generator")(calls)
        return list(tqdm(results, total=len(jobs), leave=False, disable=None))

    def run(self, cells):
        """Measures those of the cells that are new."""
        new = [cell for cell in cells if str(cell) not in self.figures]
        jobs = [(cell, repeat) for cell in new for repeat in range(self.options.repeats)]
        for (cell, _), figures in zip(jobs, self.map(measure, jobs), strict=True):
            self.record(cell, **figures)
        for cell in new:
            theirs, ours = self.saved.get(str(cell)), self.figures[str(cell)]
            if theirs and theirs["checksum"][: self.options.repeats] != ours["checksum"]:
                warnings.warn(
                    "--against saw other logs, so the figures are not paired", stacklevel=1
                )

    def record(self, key, **figures):
        for name, value in figures.items():
            self.figures.setdefault(str(key), {}).setdefault(name, []).append(value)

    def mean(self, key, figure):
        """Over the repeats; NaN if it was not measured."""
        return np.mean(self.figures[str(key)].get(figure, np.nan))

    def before(self, key, figure):
        """The same figure in the file of `--against`."""
        return np.mean(self.saved.get(str(key), {}).get(figure, [np.nan])[: self.options.repeats])

    def save(self):
        if path := self.options.save:
            earlier = json.loads(path.read_text()) if path.exists() else {}
            path.write_text(json.dumps(earlier | self.figures))
