"""The greatest long-run reward per step (Puterman, Markov Decision Processes, ch. 8-9).

Within an end component the gain is one number, and for any h it lies between the least and the
greatest of Th - h. From elsewhere, it is the best expected gain of the component that is reached.
"""

from functools import partial

import numpy as np
from scipy.sparse import csr_array

from fastelrl import checks
from fastelrl._kernels.model import LEAST_ENDING, Matrix, Model
from fastelrl._kernels.planning.bellman import advantages, greedy
from fastelrl.checks import Floats, Indices
from fastelrl.mdp import MDP
from fastelrl.planning import discounted, episodic
from fastelrl.planning.graph import Graph, collapse, sparse_rows, with_rows
from fastelrl.planning.solution import AverageSolution
from fastelrl.planning.solver import is_negligible, warn_of_error

# One less the discount, in each round. A round shrinks the error by about that
# times the mixing time.
_GAPS = (1e-4, 1e-8, *[1e-11] * 4, *[1e-13] * 14)


def solve_average(mdp: MDP, *, tol: float = 1e-6) -> AverageSolution:
    """The greatest long-run reward per step from each state, and a policy that earns it.

    The model may be periodic or multichain. `mdp.gamma` is not used, and an episode that ends
    starts again from `mdp.initial`. If `tol` is not met, a `RuntimeWarning` says so.

    Args:
        tol: The largest error allowed in `gain`; 0 for all that rounding allows.
    """
    checks.instance_of("mdp", mdp, MDP)
    tol = checks.real_number("tol", tol, 0, np.inf)
    model = restarting(mdp.compact, mdp.initial)
    gain, bias, policy, bound = _solve(model, tol * min(1.0, 10 * model.reward_scale or 1.0))
    find_bias = partial(
        _centred, model.following(policy, 1.0).with_rewards(bias, 1.0), mdp.initial, tol
    )
    converged = bool(bound <= tol if tol else is_negligible(model.rewards[policy], bound))
    if not converged:
        warn_of_error(bound, tol, "rounding allows no less")
    return AverageSolution(gain, mdp.compact.actions_of(policy), converged, bound, find_bias)


def _centred(chain: Model, initial: Floats, tol: float) -> Floats:
    """A chain's rewards, less their long-run mean."""
    return chain.rewards - initial @ _solve(chain, tol)[0]


def restarting(model: Model, initial: Floats) -> Model:
    """The undiscounted model in which a step that ends leads to a start."""
    matrix = model.matrix._replace(ending=None)
    if not model.continuing:
        rows, spread, ending = sparse_rows(model)
        ending, even = np.where(ending > LEAST_ENDING, ending, 0), initial.min()
        n_entries = int(np.count_nonzero(ending) * np.count_nonzero(initial - even))
        checks.require_memory(40 * n_entries, "the steps from each ending to each start")
        rows = rows + csr_array(ending[:, None]) @ csr_array(initial[None] - even)
        spread = spread + ending * even * len(initial)
        matrix = Matrix(rows.data, rows.indptr, rows.indices, spread if spread.any() else None)
    pairs = model.n_actions, model.first, model.actions, model.rows
    return Model(matrix, model.rewards, 1.0, *pairs)


def _solve(model: Model, tol: float) -> tuple[Floats, Floats, Indices, float]:
    """Gain, bias, policy and error bound."""
    graph, zeros = Graph(model), np.zeros(model.n_states)
    inside, labels = graph.end_components(model.rewards > -np.inf)
    recurrent = graph.any(inside)
    if np.ptp(labels[recurrent]) == 0:
        return _solve_classes(model, zeros.astype(int), tol)

    # Each other state is a class of its own, whose first pair is made a self-loop with no reward.
    pairs = np.flatnonzero(inside | (graph.taken(model.starts()[:-1]) & ~recurrent[graph.states]))
    matrix, states = with_rows(model, np.arange(len(zeros)), zeros), graph.states[pairs]
    rows = np.where(
        inside[pairs], model.row_numbers()[pairs], len(matrix.ending) - len(zeros) + states
    )
    rewards, first = (
        np.where(inside, model.rewards, 0)[pairs],
        np.searchsorted(pairs, model.starts()),
    )
    apart = Model(matrix, rewards, 1.0, 1, first, None, rows)
    classes = np.unique(labels, return_inverse=True)[1]
    own, _, _, error = _solve_classes(apart, classes, min(tol / 8, 1e-11 * model.reward_scale))
    no_rewards = np.zeros(len(inside))
    absorption = collapse(graph, inside, labels, no_rewards, own)[0]
    gain, _, absorption_error, _ = episodic.solve(absorption, None, 0, checks.MAX_INDEX)

    change, rounding = advantages(model, no_rewards, gain)
    change[model.rewards == -np.inf] = -np.inf
    least = np.minimum(change[greedy(model, change)], 0) - 2 * absorption_error
    keeps = inside | (change + rounding >= least[graph.states])
    net = np.where(keeps, model.rewards - gain[graph.states], -np.inf)
    residuals, bias, policy, slack = _solve_classes(
        model.with_rewards(net, 1.0), zeros.astype(int), tol / 4
    )
    return gain, bias, policy, max(error + absorption_error, slack + float(np.abs(residuals).max()))


def _solve_classes(
    model: Model, classes: np.ndarray, tol: float
) -> tuple[Floats, Floats, Indices, float]:
    """As `_solve`, where the states of each class have one gain, and no pair leaves a class.

    Each round solves a discounted model whose rewards are the advantages under the bias so far.
    """
    states, (gain, bias) = model.states(), np.zeros((2, model.n_states))
    members = np.argsort(classes, kind="stable")
    first = np.flatnonzero(np.diff(classes[members], prepend=-1))
    residuals, errors = model.rewards, np.zeros(len(states))
    found = gain, bias, model.starts(), np.inf
    for gap in (*_GAPS, 0):
        policy, raised = greedy(model, residuals), residuals + errors
        low = np.minimum.reduceat((residuals - errors)[policy][members], first)
        high = np.maximum.reduceat(raised[greedy(model, raised)][members], first)
        middle = ((low + high) / 2)[classes]
        gain, residuals = gain + middle, residuals - middle[states]
        bound = float((high - low).max() / 2 + 4 * np.finfo(float).eps * np.abs(gain).max())
        found = (gain, bias, policy, bound) if bound < found[3] else found
        width = np.ptp(residuals[policy])
        if bound <= tol or not gap or width <= 0.1 * bound:
            break
        goal = max(tol / 2, width * (1e-5 if gap == _GAPS[0] else 1e-12))
        step = discounted.approximate(model.with_rewards(residuals, 1 - gap), goal)[0]
        step = step - step[members[first]][classes]
        residuals, rounding = advantages(model, residuals, step)
        bias, errors = bias + step, errors + rounding
    return found
