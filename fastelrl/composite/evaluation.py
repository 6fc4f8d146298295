"""The exact value of an agent's greedy policy."""

from weakref import WeakKeyDictionary

import numpy as np

from fastelrl.checks import Flags, Floats
from fastelrl.composite.product import product_mdp
from fastelrl.composite.task import CompositeTask
from fastelrl.mdp.model import MDP
from fastelrl.mdp.policies import masked
from fastelrl.mdp.worlds import World
from fastelrl.planning import evaluate

# Many agents train on one task, so its last product is kept, with the gamma that it was made for.
_products: WeakKeyDictionary[CompositeTask, tuple[float, MDP, Flags]] = WeakKeyDictionary()


class PolicyValue:
    """From action values to the start value of their greedy policy, as `solve_composite` counts."""

    def __init__(self, world: World, task: CompositeTask | None, gamma: float) -> None:
        if task is None:
            (self._mdp, self._available), self._gamma = world.table(), gamma
            return
        if task not in _products or _products[task][0] != gamma:
            mdp, rules, available = task.tabulate()
            product = product_mdp(mdp, rules, available, gamma)
            if not task.discounts_handover:
                product = _discounted_within_stages(product, mdp.n_states)
            _products[task] = gamma, product, available
        _, self._mdp, self._available = _products[task]
        self._gamma = self._mdp.gamma

    def __call__(self, q: Floats) -> float:
        mdp, available = self._mdp, self._available
        greedy = (q if available.all() else masked(q, True, available)).argmax(axis=2)
        policy = np.resize(greedy, mdp.n_states)  # A single table serves every stage.
        try:
            return float(mdp.initial @ evaluate(mdp, policy, gamma=self._gamma))
        except ValueError:  # At gamma 1, rewards never stop from some state.
            return _undiscounted_value(mdp, policy)


def _discounted_within_stages(product: MDP, n_states: int) -> MDP:
    """A model at gamma 1, in which a step that keeps its stage ends with chance 1 - gamma."""
    transitions, rewards = product.to_sparse()
    entries = transitions.tocoo()
    stays = entries.row // (n_states * product.n_actions) == entries.col // n_states
    entries.data[stays] *= product.gamma
    ending = 1 - entries.sum(axis=1).reshape(rewards.shape)
    return MDP(entries, rewards, 1.0, initial=product.initial, ending=ending * (ending > 1e-14))


def _undiscounted_value(mdp: MDP, policy: np.ndarray) -> float:
    """Infinite if the start leads to endless rewards, and NaN if those have both signs."""
    from scipy.sparse.csgraph import connected_components, dijkstra

    states, (transitions, rewards) = np.arange(mdp.n_states), mdp.to_sparse()
    chain, ending = transitions[states * mdp.n_actions + policy], mdp.ending[states, policy]
    chain.eliminate_zeros()
    reached = dijkstra(chain, indices=np.flatnonzero(mdp.initial), min_only=True) < np.inf
    paid = rewards[states, policy] * reached
    _, labels = connected_components(chain, connection="strong")
    source, target = (labels[end] for end in chain.nonzero())
    is_closed = ~np.isin(labels, np.append(source[source != target], labels[ending > 0]))
    if signs := set(np.sign(paid[is_closed]).tolist()) - {0}:
        return sum(sign * np.inf for sign in signs)
    alone = MDP(chain, paid, 1.0, ending=ending[:, None])
    return float(mdp.initial @ evaluate(alone, np.zeros_like(states)))
