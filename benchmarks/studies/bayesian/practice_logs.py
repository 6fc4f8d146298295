"""Plans and assessments from the logs of an existing practice."""

from itertools import product

import numpy as np

from benchmarks.studies import fleets
from benchmarks.studies.bayesian.cells import RANDOM, USUAL_LAPSE, USUAL_ROWS, Cell
from benchmarks.studies.bayesian.random_logs import FEW_ROWS
from benchmarks.studies.bayesian.tables import geometric_mean, heading, number, ratio, share, show

LAPSES, SIZES = (0.02, USUAL_LAPSE, 0.2), (50, USUAL_ROWS, 1000)
RIVALS = {"SPIBB 5": "SPIBB, N = 5", "SPIBB 20": "SPIBB, N = 20", "trees": "Boosted trees"}


def groups(study):
    """The families with columns, those of one column, and all, without empty or repeated sets."""
    found = {"With columns": study.with_columns, "One column": study.one_column}
    return (found if all(found.values()) else {}) | {"All": study.families}


def over_the_rule(study, cells, figure="ours", source=None):
    source = source or study.mean
    return geometric_mean(ratio(source(cell, figure), study.mean(cell, "rule")) for cell in cells)


def harm(study):
    """Tasks harmed, and regret over the rule's. SPIBB plans in our model, is given the true
    practice, and counts a pair's rows over all tasks.
    """
    grid = list(product(LAPSES, SIZES))
    study.run([Cell(name, *logging) for name in study.families for logging in grid])
    titles = [f"{lapse:.0%}, {n_rows:,}" for lapse, n_rows in grid]

    heading("Harmed, by lapses and rows", *titles)
    for name in study.families:
        show(name, *(share(study.mean(Cell(name, *at), "ours harmed")) for at in grid))
    columns = [[Cell(name, *at) for name in study.families] for at in grid]
    summaries = [("**All**", study.mean, "ours")]
    summaries += [("Before", study.before, "ours")] * bool(study.saved)
    if not study.options.alone:
        summaries += [(title, study.mean, method) for method, title in RIVALS.items()]
    for title, source, method in summaries:
        means = (np.mean([source(c, f"{method} harmed") for c in cells]) for cells in columns)
        show(title, *map(share, means))

    heading("Regret over the rule's", *titles)
    for name in study.families:
        show(name, *(number(over_the_rule(study, [Cell(name, *at)]), ".2f") for at in grid))
    for title, source, method in summaries:
        show(title, *(number(over_the_rule(study, c, method, source), ".2f") for c in columns))

    methods = [(source, method) for _, source, method in summaries]
    others = [title for title, _, _ in summaries[1:]]
    heading("Regret (harmed): 5%, 200 rows", "As logged", "The rule", "Ours", *others)
    for name in study.families:
        cell = Cell(name, USUAL_LAPSE, USUAL_ROWS)
        fixed = (number(study.mean(cell, figure)) for figure in ("practice", "rule"))
        show(
            name, *fixed, *(f"{f(cell, m):.3f} ({f(cell, f'{m} harmed'):.0%})" for f, m in methods)
        )
    for title, names in groups(study).items():
        cells = [Cell(name, USUAL_LAPSE, USUAL_ROWS) for name in names]
        ratios = (over_the_rule(study, cells, method, source) for source, method in methods)
        show(f"**{title}**, over the rule", "", "", *(number(each, ".2f") for each in ratios))


def episodes(study):
    """With 30% lapses, the share that plans recover of what the optimum gains over the practice."""
    names = [n for n in study.with_columns if fleets.FLEETS[n].family(1, rng=0)[0].ending.any()]
    cells = [Cell(name, 0.3, n_rows) for name in names for n_rows in (200, 1000)]
    study.run(cells)
    heading("Gain recovered", "Rows", "Ours", "The rule", "Before", "Harmed")
    for cell in cells:
        regrets = study.mean(cell, "ours"), study.mean(cell, "rule"), study.before(cell, "ours")
        ours, rule, before = 1 - np.array(regrets) / study.mean(cell, "practice")
        shares = map(share, (rule, before, study.mean(cell, "ours harmed")))
        show(cell.family, f"{cell.n_rows:,}", share(ours), *shares)


def coverage(study):
    """How often 90% intervals cover. A task is sure if its `chance_better` is 0.9 or more."""
    for title, lapse in ("5% lapses", USUAL_LAPSE), ("Random logs", RANDOM):
        by_family = {
            name: [
                Cell(name, lapse, n_rows)
                for n_rows in (
                    [FEW_ROWS] if lapse == RANDOM and name in study.with_columns else SIZES
                )
            ]
            for name in study.families
        }
        cells = [cell for listed in by_family.values() for cell in listed]
        study.run(cells)
        heading(title, "Value covered", "Gain covered", "Sure", "Real, of those")
        for name, listed in by_family.items():
            show(name, *calibration_line(study, listed))
        for n_rows in sorted({cell.n_rows for cell in cells}):
            listed = [cell for cell in cells if cell.n_rows == n_rows]
            show(f"With {n_rows:,} rows", *calibration_line(study, listed))
        for group, names in groups(study).items():
            listed = [cell for cell in cells if cell.family in names]
            show(f"**{group}**", *calibration_line(study, listed))


def calibration_line(study, cells):
    names = "value covered", "gain covered", "sure", "sure and real"
    *means, real = (np.mean([study.mean(cell, name) for cell in cells]) for name in names)
    return map(share, (*means, ratio(real, means[-1])))
