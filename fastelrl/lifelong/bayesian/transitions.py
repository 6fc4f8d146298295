"""How much tasks differ in their transitions."""

import numpy as np

from fastelrl._kernels.panel import dirichlet_evidence
from fastelrl._kernels.variances import posterior_means
from fastelrl.lifelong.bayesian.panel import Panel
from fastelrl.lifelong.bayesian.part import Part

# 1 / (1 + strength), from tasks that are all alike to tasks that each have one sure outcome
_VARIETIES = 1 / (1 + 2.0 ** np.array([14, 12, 10, *range(9, -3, -1), -4, -7, -10]))


def transition_part(panel: Panel) -> Part:
    """y is a visit's frequencies, under the chi-square metric of the smoothed pooled ones.

    The variety comes from the Dirichlet-multinomial likelihood, since a normal one takes a single
    rare outcome for a great difference between tasks.
    """
    n_slots, n_visits, pooled = panel.n_slots, panel.n_visits, panel.pooled
    metric = (panel.block_rows + n_slots).repeat(n_slots) / (panel.slot_rows + 1)
    dof = panel.sum_slots(pooled * (1 - pooled) * metric) * (n_visits > 1)
    informative = np.flatnonzero((dof > 0) & (panel.block_rows > n_visits))
    evidence = dirichlet_evidence(panel, _VARIETIES, informative)
    variety = posterior_means(evidence, informative, len(dof), _VARIETIES, None, sceptical=True)
    entries = panel.cell_start, panel.slot, panel.frequency
    return Part(panel, panel.slot_start, *entries, metric, dof, 1 - variety, variety)
