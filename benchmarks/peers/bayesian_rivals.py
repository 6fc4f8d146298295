"""Other ways from the logs of an existing practice to a plan."""

from math import prod

import numpy as np

import fastelrl as fe


def spibb(model, practice, scarce):
    """(S, A) chances by Pi_b-SPIBB (Laroche et al., 2019), which is policy iteration in `model`.

    Pairs that are `scarce` keep the practice's chance, and the best of the others gets the rest.
    """
    kept, states = practice * scarce, np.arange(len(practice))
    free, policy = (practice - kept).sum(axis=1), practice
    for _ in range(100):
        q_values = fe.backup(model, fe.evaluate(model, policy))
        improved = kept.copy()
        improved[states, np.where(scarce, -np.inf, q_values).argmax(axis=1)] += free
        if np.array_equal(improved, policy):
            break
        policy = improved
    return policy


def boosted_trees(shape, n_actions, logs, gamma, least_rows=20):
    """A plan for each task, in a model of one regressor for rewards and a classifier a column.

    Their inputs are the state's columns, the action, and the task's mean reward and mean levels.
    Pairs that have under `least_rows` rows in all are masked; without that, most tasks are harmed.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    n_states = prod(shape)
    pairs = np.indices((*shape, n_actions)).reshape(len(shape) + 1, -1).T
    levels = pairs[::n_actions, :-1]
    summaries = np.array([[log.reward.mean(), *levels[log.state].mean(axis=0)] for log in logs])
    state, action, reward, next_state, ended = (
        np.concatenate([getattr(log, column) for log in logs])
        for column in ("state", "action", "reward", "next_state", "terminated")
    )
    pair = state * n_actions + action
    inputs = np.hstack([pairs[pair], summaries.repeat([len(log) for log in logs], axis=0)])
    queries = np.hstack([np.tile(pairs, (len(logs), 1)), summaries.repeat(len(pairs), axis=0)])

    regressor = HistGradientBoostingRegressor(max_iter=150, max_leaf_nodes=12, early_stopping=False)
    rewards = regressor.fit(inputs, reward).predict(queries).reshape(-1, n_states, n_actions)
    columns = []
    for size, target in zip(shape, levels[next_state].T, strict=True):
        trees = HistGradientBoostingClassifier(max_iter=40, max_leaf_nodes=8, early_stopping=False)
        seen = trees.fit(inputs, target).classes_
        chances = np.zeros((len(queries), size))
        chances[:, seen] = trees.predict_proba(queries) if len(seen) > 1 else 1
        columns.append(chances.reshape(len(logs), len(pairs), size))

    visits = np.bincount(pair, minlength=len(pairs)).reshape(n_states, n_actions)
    available = visits >= np.minimum(least_rows, visits.max(axis=1, keepdims=True))
    terminal = np.isin(np.arange(n_states), next_state[ended])
    plans = []
    for task, task_rewards in enumerate(rewards):
        joint = np.ones((len(pairs), 1))
        for chances in columns:
            joint = (joint[:, :, None] * chances[task][:, None]).reshape(len(pairs), -1)
        joint = joint.reshape(n_states, n_actions, n_states)
        model = fe.MDP(joint, task_rewards, gamma, terminal=terminal, available=available)
        plans.append(fe.solve(model, tol=None).policy)
    return plans
