"""Plans from logs of random actions."""

import numpy as np

from benchmarks.studies.bayesian.cells import BASELINES, FALSE_SHAPES, RANDOM, Cell
from benchmarks.studies.bayesian.tables import geometric_mean, heading, number, ratio, show

FEW_ROWS = 100


def columns(study):
    """Regret with 100 rows a task."""
    cells = [Cell(name, RANDOM, FEW_ROWS) for name in study.with_columns]
    study.run(cells)
    heading("Regret", "Ours", "Before", "Ratio")
    ratios = []
    for cell in cells:
        ours, before = study.mean(cell, "ours"), study.before(cell, "ours")
        ratios.append(ratio(ours, before))
        show(cell.family, number(ours), number(before), number(ratios[-1], ".2f"))
    show("**Geometric mean**", "", "", number(geometric_mean(ratios), ".2f"))


def meaningless(study):
    """What columns that mean nothing cost, with 100 rows a task. States are shuffled and given as
    one column or under a shape; or a column of pure noise is added.
    """
    names = study.with_columns + [name for name in study.one_column if name in FALSE_SHAPES]
    disguises = "shuffled flat", "shuffled", "", "noise"
    lines = {name: [Cell(name, RANDOM, FEW_ROWS, how) for how in disguises] for name in names}
    study.run([cell for cells in lines.values() for cell in cells])
    heading("Regret", "Shuffled", "Under a shape", "Cost", "As it is", "With noise", "Cost")
    for name, cells in lines.items():
        texts = []
        for plain, burdened in np.reshape([study.mean(cell, "ours") for cell in cells], (2, 2)):
            texts += number(plain), number(burdened), number(burdened - plain, "+.3f")
        show(name, *texts)


def baselines(study):
    """Regret in the families of one column."""
    cells = [Cell(name, RANDOM, n) for name in study.one_column for n in (50, 200, 1000, 5000)]
    study.run(cells)
    heading("Regret", "Rows", *BASELINES, "Before", "Ours", "Less the best baseline", "Less before")
    lines = [
        [
            *(study.mean(c, name) for name in BASELINES),
            study.before(c, "ours"),
            study.mean(c, "ours"),
        ]
        for c in cells
    ]

    def line(title, n_rows, regrets):
        *others, before, ours = regrets
        gaps = number(ours - min(others), "+.3f"), number(ours - before, "+.4f")
        show(title, n_rows, *map(number, regrets), *gaps)

    for cell, regrets in zip(cells, lines, strict=True):
        line(cell.family * (cell.n_rows == 50), f"{cell.n_rows:,}", regrets)
    if lines:
        line("**Mean**", "", np.mean(lines, axis=0))
