"""How much tasks differ in their transitions."""

import numpy as np

from fastelrl._kernels.bayesian.dirichlet import dirichlet_evidence
from fastelrl._kernels.bayesian.variances import posterior_means
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.panel import Panel, Places
from fastelrl.lifelong.bayesian.part import Entries, Part

# 1 / (1 + strength), from tasks that are all alike to tasks that each have one sure outcome
_VARIETIES = 1 / (1 + 2.0 ** np.array([14, 12, 10, *range(9, -3, -1), -4, -7, -10]))


def transition_part(panel: Panel) -> Part:
    """y is a visit's frequencies, under the chi-square metric of the smoothed pooled ones.

    The variety comes from the Dirichlet-multinomial likelihood, since a normal one takes a single
    rare outcome for a great difference between tasks.
    """
    n_visits, pooled = panel.n_visits, panel.pooled
    metric = chi_square_metric(pooled, panel.block_rows, panel.n_slots)
    dof = panel.sum_slots(pooled * (1 - pooled) * metric) * (n_visits > 1)
    (informative,) = ((dof > 0) & (panel.block_rows > n_visits)).nonzero()
    evidence = dirichlet_evidence(panel, _VARIETIES, informative)
    variety = posterior_means(evidence, informative, len(dof), _VARIETIES, None, sceptical=True)
    start, rows = panel.cell_start[panel.visit_start], panel.rows.take(panel.visit)
    entries = Entries(start, panel.task.take(panel.visit), rows, panel.slot, panel.count / rows)
    return Part(panel, entries, panel.slot_start, metric, dof, 1 - variety, variety)


def chi_square_metric(pooled: Floats, block_rows: Floats, n_slots: Places) -> Floats:
    """One over each slot's share of its block, with one more row at every slot."""
    return (block_rows + n_slots).repeat(n_slots) / (pooled * block_rows.repeat(n_slots) + 1)
