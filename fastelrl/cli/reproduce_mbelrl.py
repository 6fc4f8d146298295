"""`fastelrl reproduce mbelrl`"""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from fastelrl import plot
from fastelrl.cli.printing import say
from fastelrl.experiments import reproduce_mbelrl
from fastelrl.io import write_csv


def run(out: Path, *, repeats: int | None, seed: int, n_jobs: int) -> None:
    results = reproduce_mbelrl(repeats=repeats or 100, rng=seed, n_jobs=n_jobs)
    for domain, curves in results.items():
        print(f"{domain}: normalised score (standard error)\n{curves}\n")

    tables = {domain: curves.table() for domain, curves in results.items()}
    write_csv(pd.concat(tables, names=["domain"]).reset_index("domain"), out / "mbelrl.csv")

    figure = Figure(figsize=(11, 3.4), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True)
    for axes, (domain, curves) in zip(panels, results.items(), strict=True):
        plot.curves(curves, axes, legend=axes is panels[0]).set_title(domain)
        axes.label_outer()
    figure.savefig(out / "mbelrl.png", dpi=100)
    say(f"Wrote {out / 'mbelrl.csv'} and {out / 'mbelrl.png'}")
