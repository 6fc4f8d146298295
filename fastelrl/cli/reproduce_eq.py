"""`fastelrl reproduce eq`"""

from pathlib import Path

from matplotlib.figure import Figure

from fastelrl import plot
from fastelrl.cli.printing import say
from fastelrl.domains import KEY_AND_EXIT
from fastelrl.experiments import reproduce_eq
from fastelrl.io import write_csv

MAP_TITLES = ("Q-learning", "EQ-Learning: fetch the key", "EQ-Learning: find the exit")


def run(out: Path, *, repeats: int | None, seed: int, n_jobs: int) -> None:
    results = reproduce_eq(repeats=repeats or 30, rng=seed, n_jobs=n_jobs)
    table = results.table()
    print("Key and exit: greedy routes after 500 episodes, and means of the last 100 episodes")
    print(table.to_string(index=False, float_format="%.2f"), end="\n\n")
    write_csv(table, out / "eq.csv")

    figure = Figure(figsize=(12.5, 3.2), layout="constrained")
    curves, *panels = figure.subplots(1, 4, width_ratios=[1.4, 1, 1, 1])
    plot.episode_steps({name: runs.steps for name, runs in results.methods.items()}, curves)
    maps = [votes for runs in results.methods.values() for votes in runs.votes.sum(axis=0)]
    for axes, votes, title in zip(panels, maps, MAP_TITLES, strict=True):
        plot.arrows(KEY_AND_EXIT, votes, axes).set_title(title)
    figure.savefig(out / "eq.png", dpi=100)
    say(f"Wrote {out / 'eq.csv'} and {out / 'eq.png'}")
