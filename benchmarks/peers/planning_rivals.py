"""Other planners, each set up to be timed at its best. All return the optimal values."""

from collections.abc import Iterable
from itertools import product

import mdpsolver
import numpy as np
import stormpy
from quantecon.markov import DiscreteDP
from scipy import sparse

import fastelrl as fe
from benchmarks.peers.harness import Entrant

TOL = 1e-6
# Modified policy iteration with k steps, from the lower bound or the best rewards; or exact.
MODIFIED = tuple(product((3, 8, 20), ("bound", "rewards")))
EXACT = ("pi",)


def without_endings(mdp: fe.MDP) -> tuple[sparse.csr_array, np.ndarray]:
    """No rival has endings, so they lead to one more state, which pays nothing."""
    transitions, rewards = mdp.to_sparse()
    if not mdp.ending.any():
        return transitions, rewards
    ending, staying = mdp.ending.reshape(-1, 1), np.ones((mdp.n_actions, 1))
    blocks = [[transitions, sparse.csr_array(ending)], [None, sparse.csr_array(staying)]]
    return sparse.block_array(blocks, format="csr"), np.vstack([rewards, np.zeros(mdp.n_actions)])


def quantecon_model(transitions, rewards: np.ndarray, gamma: float) -> DiscreteDP:
    if not sparse.issparse(transitions):
        return DiscreteDP(rewards, transitions, gamma)
    states, actions = np.divmod(np.arange(rewards.size), rewards.shape[1])
    return DiscreteDP(rewards.ravel(), sparse.csr_matrix(transitions), gamma, states, actions)


def quantecon(transitions, rewards, gamma: float, settings: Iterable) -> dict[str, Entrant]:
    model = quantecon_model(transitions, rewards, gamma)
    form = "sparse" if sparse.issparse(transitions) else "dense"
    starts = {"bound": None, "rewards": rewards.max(axis=1)}

    def entrant(method: str, **options) -> Entrant:
        return Entrant(lambda: model.solve(method, epsilon=TOL, **options).v)

    entrants = {}
    for setting in settings:
        if setting == "pi":
            entrants[f"QuantEcon pi, {form}"] = entrant("pi", max_iter=100)  # ties can cycle
        else:
            k, start = setting
            name = f"QuantEcon mpi, {form}, k={k}, from {start}"
            entrants[name] = entrant("mpi", k=k, v_init=starts[start], max_iter=10**5)
    return entrants


def cpp_solver(transitions, rewards: np.ndarray, gamma: float) -> dict[str, Entrant]:
    """mdpsolver starts from its last answer, so each timing gets a new model."""
    rows, (n_states, n_actions) = sparse.lil_array(transitions), rewards.shape
    lists = {
        "rewards": rewards.tolist(),
        "tranMatProbs": rows.data.reshape(n_states, n_actions).tolist(),
        "tranMatColumns": rows.rows.reshape(n_states, n_actions).tolist(),
    }

    def prepare() -> tuple:
        model = mdpsolver.model()
        model.mdp(discount=gamma, **lists)
        return (model,)

    def run(model) -> list[float]:
        model.solve(algorithm="mpi", tolerance=TOL, parallel=False)
        return model.getValueVector()

    return {"mdpsolver": Entrant(run, prepare)}


def batched_numpy(transitions: np.ndarray, rewards: np.ndarray, gamma: float) -> np.ndarray:
    """Policy iteration on all models at once, which drops each as soon as its policy is stable."""
    n_models, n_states, n_actions = rewards.shape
    rows = transitions.reshape(n_models, n_states * n_actions, n_states)
    values, states, left = np.empty((n_models, n_states)), np.arange(n_states), np.arange(n_models)
    policy = rewards.argmax(axis=2)
    while len(left):
        models = np.arange(len(left))[:, None]
        system = np.eye(n_states) - gamma * rows[models, states * n_actions + policy]
        found = np.linalg.solve(system, rewards[models, states, policy][..., None])
        values[left] = found[..., 0]
        greedy = (rewards + gamma * (rows @ found).reshape(rewards.shape)).argmax(axis=2)
        moved = (greedy != policy).any(axis=1)
        left, rows, rewards, policy = left[moved], rows[moved], rewards[moved], greedy[moved]
    return values


def single_numpy(transitions: np.ndarray, rewards: np.ndarray, gamma: float) -> np.ndarray:
    states, identity, policy = np.arange(len(rewards)), np.eye(len(rewards)), rewards.argmax(axis=1)
    while True:
        system = identity - gamma * transitions[states, policy]
        values = np.linalg.solve(system, rewards[states, policy])
        before, policy = policy, (rewards + gamma * (transitions @ values)).argmax(axis=1)
        if (policy == before).all():
            return values


def shared_numpy(transitions: np.ndarray, rewards: np.ndarray, gamma: float) -> np.ndarray:
    """Value iteration with one matrix product a step, laid out so that the maximum is quick."""
    rows = gamma * transitions.transpose(1, 0, 2).reshape(-1, len(transitions))
    paid, horizon = np.ascontiguousarray(rewards.T), gamma / (1 - gamma)
    values = paid.max(axis=0)
    while True:
        q = (rows @ values).reshape(paid.shape)
        q += paid
        before, values = values, q.max(axis=0)
        change = values - before
        low, high = change.min(axis=0), change.max(axis=0)
        if horizon * (high - low).max() < 2 * TOL:
            return (values + horizon * (high + low) / 2).T


def relative(transitions, rewards: np.ndarray) -> np.ndarray:
    """The gain of an aperiodic unichain model, by relative value iteration."""
    rows = transitions[np.arange(rewards.size).reshape(rewards.shape).T.ravel()]
    paid, bias = np.ascontiguousarray(rewards.T), np.zeros(len(rewards))
    while True:
        backed_up = (paid + (rows @ bias).reshape(paid.shape)).max(axis=0)
        change, bias = backed_up - bias, backed_up - backed_up[0]
        low, high = change.min(), change.max()
        if high - low < 2 * TOL:
            return np.full(len(bias), (low + high) / 2)


def storm(transitions, rewards: np.ndarray, acyclic: bool) -> dict[str, Entrant]:
    """Total rewards of one sign, until an absorbing state. Its values have no sign."""
    feasible = np.isfinite(rewards)
    entries, paid = transitions[feasible.ravel()].tocoo(), rewards[feasible]
    states, n_states = feasible.nonzero()[0], len(rewards)
    builder = stormpy.datastructures.SparseMatrixBuilder[float](
        columns=n_states, force_dimensions=True, has_custom_row_grouping=True
    )
    groups = np.searchsorted(states, np.arange(n_states))
    builder.add_next_values(*(part.tolist() for part in (*entries.coords, entries.data, groups)))
    leaving = states[entries.row][entries.col != states[entries.row]]
    goals = np.setdiff1d(np.arange(n_states), leaving).tolist()
    labels = stormpy.models.StateLabeling(n_states)
    for label, members in (("goal", goals), ("init", [0])):
        labels.add_label(label)
        labels.set_states(label, stormpy.datastructures.BitVector(n_states, members))
    earnings = stormpy.models.SparseRewardModel[float](None, np.abs(paid).tolist())
    parts = stormpy.models.SparseModelComponents[float](builder.build(), labels, {"": earnings})
    model = stormpy.models.SparseMdp[float](parts)
    question = stormpy.parse_property(f'R{"max" if paid.max() > 0 else "min"}=? [F "goal"]')

    def entrant(method: str) -> Entrant:
        environment = stormpy.environments.sound()
        settings = environment.solver().min_max()
        settings.method = getattr(stormpy.environments.MinMaxMethod, method.upper())
        settings.precision, settings.relative_termination_criterion = stormpy.Rational(TOL), False
        return Entrant(lambda: stormpy.model_checking(model, question, environment=environment))

    methods = ("topological",) if acyclic else ("topological", "optimistic_value_iteration")
    return {f"Storm, {method.replace('_', ' ')}": entrant(method) for method in methods}
