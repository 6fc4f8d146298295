"""Memory, time, lines of code, and what must hold in the limit."""

from pathlib import Path

import fastelrl as fe
from benchmarks.peers import bayesian as race
from benchmarks.studies.bayesian import portable
from benchmarks.studies.bayesian.tables import heading, number, show

SOURCES = (
    "lifelong/bayesian/**/*",
    "_kernels/bayesian/**/*",
    "_kernels/effects.*",
    "_kernels/visits.*",
    "_kernels/schur.*",
    "_kernels/choices.*",
)


def size(study):
    """Goals: 100,000 states with 2M rows fit in 2 GiB, and the learner is under 2,700 lines."""
    release = study.options.release
    package = release / "fastelrl" if release else Path(fe.__file__).parent
    files = [path for pattern in SOURCES for path in package.glob(pattern)]
    sources = [path for path in files if path.suffix in (".py", ".pyi", ".pyx", ".pxd")]
    n_lines = sum(len(path.read_text("utf-8").splitlines()) for path in sources)
    study.record("size", peak=study.call(portable.peak_gibibytes), lines=n_lines)
    heading("Size", "Before", "Ours")
    for title, figure, style, goal in (
        ("Peak GiB, to fit 20 tasks and plan them", "peak", ".2f", 2),
        ("Lines, kernels included", "lines", ",.0f", 2699),
    ):
        before, ours = study.before("size", figure), study.mean("size", figure)
        show(title, number(before, style), number(ours, style, most=goal))


def speed(study):
    """Goals: a streamed task costs at most ten times what it did in the first release, and no more
    at 10,000 tasks than at 500. Fitting and planning is 3x as fast as boosted trees. Times compare
    only on one idle machine.
    """
    heading("CPU ms a streamed task", "Before", "Ours", "Ratio", "Over that at 500 tasks")
    for family, n_tasks in (
        ("windy", 500),
        ("shops", 500),
        ("clustered", 500),
        ("clustered", 10_000),
    ):
        key = f"stream {family} {n_tasks}"
        study.record(key, ms=1e3 * study.call(portable.seconds_a_streamed_task, family, n_tasks))
        before, ours = study.before(key, "ms"), study.mean(key, "ms")
        growth = ours / study.mean(f"stream {family} 500", "ms")
        ratios = (
            number(ours / before, ".1f", most=10),
            number(growth, ".2f", most=1) * (n_tasks > 500),
        )
        show(f"{family}, {n_tasks:,} tasks", number(before), number(ours), *ratios)
    if not study.options.alone:
        heading("Seconds", "Boosted trees", "Ours", "Times as fast", "Note")
        for row in race.comparisons():
            times_as_fast = number(row.ratio, ".1f", least=row.target)
            show(row.job, number(row.theirs), number(row.ours), times_as_fast, row.note)


def limits(study):
    """Goals: a model tends to its task's own frequencies, and resuming is bit for bit."""
    heading("Rows of a task unlike the others", "Largest distance from its frequencies")
    for n_rows in 1000, 30_000, 1_000_000:
        show(f"{n_rows:,}", number(study.call(portable.distance_from_frequencies, n_rows), ".5f"))
    exact = study.call(portable.resumes_exactly)
    print(f"\nResuming is {'bit for bit' if exact else 'not exact: **missed**'}.")
