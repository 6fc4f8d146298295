"""Whether any route through a known world finishes a task."""

import numpy as np

from fastelrl._kernels.stepping.layouts import Rules
from fastelrl.checks import Flags
from fastelrl.mdp.model import MDP


def furthest_stage(mdp: MDP, rules: Rules) -> int:
    """The last stage that a route from the start reaches; the number of stages, if it succeeds."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order

    outcomes, n_states, n_stages = mdp.outcomes, mdp.n_states, rules.verdicts.shape[1]
    source = outcomes.pair // mdp.n_actions
    possible = (outcomes.probability > 0) & mdp.available.ravel()[outcomes.pair]

    def reached_from(entries: Flags, stays: Flags) -> Flags:
        """One extra node leads to the entries, and steps that leave the stage lead back to it."""
        targets = np.append(np.where(stays, outcomes.next_state, n_states), np.flatnonzero(entries))
        starts = np.append(outcomes.starts[:: mdp.n_actions], len(targets))
        graph = csr_array((np.ones(len(targets)), targets, starts), shape=(n_states + 1,) * 2)
        reached = np.zeros(n_states + 1, bool)
        reached[breadth_first_order(graph, n_states, return_predecessors=False)] = True
        return reached[:-1]

    # Deepest stage first, so that a task which can be done is seen to be after a few searches.
    waiting, furthest = {0: mdp.initial > 0}, 0
    entered: dict[int, Flags] = {}
    while waiting and furthest < n_stages:
        stage = max(waiting)
        verdict = rules.verdicts[:, stage]
        next_stage = verdict["next_stage"][rules.events]
        goes_on = possible & ~outcomes.ends & ~verdict["done"][rules.events]
        entries = waiting.pop(stage)
        reached = reached_from(entries, goes_on & (next_stage == stage))
        entered[stage] = reached | entered.get(stage, False)
        finishes = possible & reached[source] & (next_stage != stage)
        for later in np.unique(next_stage[finishes]).tolist():
            furthest = max(furthest, later)
            arrivals = np.zeros(n_states, bool)
            arrivals[outcomes.next_state[finishes & goes_on & (next_stage == later)]] = True
            arrivals &= ~entered.get(later, np.False_)
            if arrivals.any():
                waiting[later] = arrivals | waiting.get(later, False)
    return furthest
