"""Total rewards where a policy can go on for ever, or for very long.

A loop with no rewards is worth 0, so it is collapsed into a state that may stop. Policy iteration
then runs over the policies that end.
"""

import numpy as np

from fastelrl._kernels.model import Model
from fastelrl._kernels.planning.bellman import advantages, greedy, q_of
from fastelrl.checks import Flags, Floats, Indices
from fastelrl.planning import discounted
from fastelrl.planning.graph import Graph, collapse
from fastelrl.planning.linear import PolicySolver
from fastelrl.planning.solution import Result, UnboundedValueError

# The discount at which steps are counted.
NEARLY_ONE = 1 - 1e-9
# Relative to the values, a loop that gains less than this is taken to gain nothing.
_LEAST_GAIN = 1e-10
# Relative to the rewards, what is added to each one so that rounding cannot break the upper bound.
_SLACK = 1e-30
# Elimination stays accurate however long episodes last, so this much work is always spent on it.
_DIRECT_WORK = 2e7
_ENDLESS_GAIN = "a policy can collect rewards there for ever"


def quickest(model: Model, costs: Floats) -> Indices:
    """The policy that counts the fewest steps, where each costs -1."""
    return discounted.approximate(model.with_rewards(costs, NEARLY_ONE, False), 1e-4)[1]


def solve(model: Model, guess: Floats | None, tol: float, n_iter: int, max_iter: int) -> Result:
    graph, zeros = Graph(model), np.zeros(model.n_states)
    in_loops, labels = graph.end_components(model.rewards >= 0)
    _refuse(graph.any(in_loops & (model.rewards > 0)), _ENDLESS_GAIN)
    stuck = graph.stuck(model.rewards > -np.inf, graph.any(in_loops))
    _refuse(stuck, "the episode cannot end from there, and its rewards never stop")

    merged, origins = collapse(graph, in_loops, labels, model.rewards, zeros)
    links = Graph(merged)
    towards_end = links.towards_end(np.ones(len(origins), bool))
    firsts = [towards_end]
    if guess is not None:
        policy = greedy(merged, q_of(merged, np.nan_to_num(guess)))
        firsts.insert(0, np.where(links.stuck(links.taken(policy)), towards_end, policy))
    for first in firsts:  # the guess may take so long to end that its values overflow
        upper, policy, n_backups, finished = _upper_bound(links, first, zeros, max_iter - n_iter)
        n_iter += n_backups
        if finished:
            break

    # Within a loop, move to the state whose pair leaves it.
    leaving = origins[policy][origins[policy] >= 0]
    exits = np.zeros(model.n_states, bool)
    exits[graph.states[leaving]] = True
    safe = graph.towards_end(in_loops, exits)
    safe[graph.states[leaving]] = leaving
    if not finished:
        return np.nan_to_num(_chain_values(model.following(safe, 1.0))[0]), safe, np.inf, n_iter

    size = np.abs(upper).max()
    noise = 4 * model.rounding * size
    tied = in_loops | graph.taken(safe) | (advantages(model, model.rewards, upper)[0] >= -noise)
    must_loop = (graph.stuck(tied) & (upper <= noise))[graph.states] & in_loops
    quick = quickest(model, np.where(tied, must_loop - 1.0, -np.inf))
    for policy in (quick, safe):
        values, lower, steps = _chain_values(model.following(policy, 1.0))
        # The bounds are for rows that sum to exactly 1. Stored ones differ from those by rounding.
        margin = min(model.rounding * (2 + steps), 1e-9) * size
        bound = np.maximum(upper - np.minimum(lower, values), values - lower).max()
        bound += max(noise, min(margin, tol / 2 or np.inf))
        if bound <= (tol or 2e-9 * size):
            break
    return values, policy, float(np.nan_to_num(bound, nan=np.inf, posinf=np.inf)), n_iter


def _solver(model: Model) -> PolicySolver:
    return PolicySolver(model, _DIRECT_WORK, is_slow=True)


def _refuse(states: Flags, reason: str) -> None:
    if states.any():
        raise UnboundedValueError(int(states.argmax()), reason)


def _chain_values(chain: Model) -> tuple[Floats, Floats, float]:
    """The values of a model with one action, a lower bound on them, and the longest episode."""
    graph, only = Graph(chain), np.arange(chain.n_states, dtype=np.int32)
    endless, labels = graph.end_components(np.ones(chain.n_states, bool))
    if chain.rewards[endless].any():
        return np.zeros(len(only)), np.full(len(only), -np.inf), 0
    ended = collapse(graph, endless, labels, -chain.rewards, np.zeros(len(only)))[0]
    solver, (losses, change, steps) = _solver(ended), np.zeros((3, len(only)))
    upper, _, _, finished = _upper_bound(Graph(ended), only, losses, 1_000, solver)
    if not finished:
        solver.correct(only, ended.rewards, losses, 0)
        return 0 - losses, np.full(len(only), -np.inf), 0
    solver.correct(only, advantages(ended, ended.rewards, upper)[0], change, 1e-3)
    solver.correct(only, steps + 1, steps, 0.1)
    return 0 - (upper + change), -upper, steps.max()


def _upper_bound(
    graph: Graph, policy: Indices, values: Floats, max_iter: int, solver: PolicySolver | None = None
) -> tuple[Floats, Indices, int, bool]:
    """Values that no backup raises, their policy, the number of backups, and whether it finished.

    This is policy iteration on the advantages, each rounded up. Small corrections go straight into
    them, so they get far more accurate than the values. Episodes of 1e20 steps need that.
    """
    model, solver = graph.model, solver or _solver(graph.model)
    slack = _SLACK * np.abs(model.rewards[policy]).max() or _SLACK * model.reward_scale
    extra, least, n_stale, n_iter = np.zeros(len(values)), np.inf, 0, 0
    gains = np.add(*advantages(model, model.rewards, values))
    while n_stale < 25 and n_iter < max(max_iter, 2):
        best, residual = greedy(model, gains), np.abs(gains[policy] + slack).max()
        if residual <= slack and gains[best].max() <= 0:
            return values + extra, policy, n_iter, True
        least, n_stale = (residual, 0) if residual < least / 2 else (least, n_stale + 1)
        better = np.where(gains[best] > (2 * residual if residual > slack else 0), best, policy)
        if (better != policy).any():
            stuck = graph.stuck(graph.taken(better))
            if not stuck.any():
                policy, least = better, np.inf
            elif residual <= slack:
                closing = graph.end_components(graph.taken(better))[0] & (gains > 0)
                gaining = closing & (gains > _LEAST_GAIN * np.abs(values).max())
                _refuse(graph.any(gaining), _ENDLESS_GAIN)
                gains[closing], n_stale = -slack, 0
        step = np.zeros(len(values))
        solver.correct(policy, gains[policy] + slack, step, 0)
        if not np.isfinite(step.sum()):
            break
        extra, n_iter = extra + step, n_iter + 1
        if np.abs(step).max() > 1e-4 * np.abs(values).max() + 1e20 * slack:
            values, extra = values + extra, np.zeros(len(values))
            gains = np.add(*advantages(model, model.rewards, values))
        else:
            gains = np.add(*advantages(model, gains, step))
    return values + extra, policy, n_iter, False
