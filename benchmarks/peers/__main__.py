"""`python -m benchmarks.peers [GROUP ...]` prints our speed beside the best rival's."""

import argparse
import inspect
import pkgutil
from importlib import import_module
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.peers.harness import Comparison

HEADER = "| Job | Best peer | Its time | Ours | Ratio | Note |\n|---|---|--:|--:|--:|---|"
START, END = "<!-- ratios -->", "<!-- /ratios -->"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-9:.3g} ns"


def table_row(row: Comparison) -> str:
    ratio = f"{row.ratio:,.0f}x" if row.ratio >= 20 else f"{row.ratio:.2g}x"
    cells = (row.job, row.peer, duration(row.theirs), duration(row.ours), ratio, row.note)
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help="modules of this package; all by default")
    parser.add_argument("--data", type=Path, help="folder of the real data sets")
    parser.add_argument("--only", default="", help="passed to groups that can run single jobs")
    parser.add_argument("--write", type=Path, help="page whose table of ratios is replaced")
    options = parser.parse_args()
    everything = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]

    lines = []

    def show(line: str) -> None:
        print(line, flush=True)
        lines.append(line)

    for name in options.groups or [name for name in everything if not name.startswith("_")]:
        group = import_module(f"benchmarks.peers.{name}")
        if not hasattr(group, "comparisons"):
            continue
        wanted = inspect.signature(group.comparisons).parameters
        show(f"\n### {group.__doc__.splitlines()[0].rstrip('.')}\n\n{HEADER}")
        with threadpool_limits(1):
            for row in group.comparisons(**{key: getattr(options, key) for key in wanted}):
                show(table_row(row))

    if options.write:
        before, rest = options.write.read_text().split(START)
        options.write.write_text("\n".join([before + START, *lines, "", END + rest.split(END)[1]]))


if __name__ == "__main__":
    main()
