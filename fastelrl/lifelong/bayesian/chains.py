"""The values of policies in one model, and how often they take each pair."""

import numpy as np
from scipy import sparse

from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.constants import DENSE_STATES, MOST_GAMMA
from fastelrl.mdp.model import MDP


class Chains:
    """Policies are (S, A) chances. At gamma = 1, one that never ends takes a billion steps."""

    def __init__(self, model: MDP, starts: Floats) -> None:
        self.model, self.starts, self.gamma = model, starts, min(model.gamma, MOST_GAMMA)
        dynamics = model.dynamics
        if model.n_states <= DENSE_STATES:
            self._dense = dynamics.to_dense().reshape(*model.rewards.shape, -1)
        else:
            rows, columns, data = dynamics.entries()
            self._rows = sparse.csr_array((data, (rows, columns)), dynamics.shape)

    def values(self, policy: Floats, rewards: Floats) -> Floats:
        return self._solve(policy[None], np.vecdot(policy, rewards), False)[0]

    def expected(self, values: Floats) -> Floats:
        """(S, A): the mean of these values over each pair's next states."""
        if self.model.n_states <= DENSE_STATES:
            return self._dense @ values
        spread = self.model.dynamics.spread
        means = self._rows @ values + (0 if spread is None else spread * values.mean())
        return means.reshape(self.model.rewards.shape)

    def occupancies(self, policies: Floats) -> Floats:
        """(policies, S, A): the discounted number of steps at each pair, from the starts."""
        return self._solve(policies, self.starts, True)[:, :, None] * policies

    def _solve(self, policies: Floats, right: Floats, transposed: bool) -> Floats:
        if self.model.n_states > DENSE_STATES:
            return np.array([self._solve_sparse(policy, right, transposed) for policy in policies])
        transitions = (policies.transpose(1, 0, 2) @ self._dense).transpose(
            (1, 2, 0) if transposed else (1, 0, 2)
        )
        return np.asarray(np.linalg.solve(np.eye(len(right)) - self.gamma * transitions, right))

    def _solve_sparse(self, policy: Floats, right: Floats, transposed: bool) -> Floats:
        from scipy.sparse.linalg import bicgstab, spsolve

        n, spread = len(policy), self.model.dynamics.spread
        state, action = policy.nonzero()
        picks = sparse.csr_array(
            (policy[state, action], (state, state * policy.shape[1] + action)), (n, policy.size)
        )
        # An extra state, which takes no time, stands for the chance that is spread over all.
        leaving = np.zeros(n) if spread is None else picks @ spread
        transitions = [
            [self.gamma * picks @ self._rows, self.gamma * leaving[:, None]],
            [np.full((1, n), 1 / n), None],
        ]
        system = sparse.eye_array(n + 1) - sparse.block_array(transitions, format="csr")
        system, right = system.T if transposed else system, np.append(right, 0)
        unit = abs(right).max() or 1
        found, _ = bicgstab(system, right / unit, np.ones(n + 1), rtol=1e-10, maxiter=300)
        if not abs(system @ found - right / unit).max() < 1e-8:
            found = spsolve(system.tocsc(), right / unit)
        return found[:n] * unit
