"""Memory, time, and what must hold in the limit."""

from benchmarks.studies.bayesian import portable
from benchmarks.studies.bayesian.tables import heading, number, show


def size(study):
    """Peak memory for 100,000 states with 2M rows."""
    study.record("size", peak=study.call(portable.peak_gibibytes))
    heading("Size", "Before", "Ours")
    peaks = study.before("size", "peak"), study.mean("size", "peak")
    show("Peak GiB, to fit 20 tasks and plan them", *(number(peak, ".2f") for peak in peaks))


def speed(study):
    """The cost of a streamed task. Times compare only on one idle machine."""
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
        ratios = number(ours / before, ".1f"), number(growth, ".2f") * (n_tasks > 500)
        show(f"{family}, {n_tasks:,} tasks", number(before), number(ours), *ratios)


def limits(study):
    """Whether a model tends to its task's own frequencies, and resuming is bit for bit."""
    heading("Rows of a task unlike the others", "Largest distance from its frequencies")
    for n_rows in 1000, 30_000, 1_000_000:
        show(f"{n_rows:,}", number(study.call(portable.distance_from_frequencies, n_rows), ".5f"))
    exact = study.call(portable.resumes_exactly)
    print(f"\nResuming is {'bit for bit' if exact else 'not exact'}.")
