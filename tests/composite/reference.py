"""The paper's equations and plain searches, written literally."""

import numpy as np

import fastelrl as fe


def update(q, alpha, gamma, stage, state, action, reward, next_state, next_stage, terminated):
    if terminated:
        target = reward
    elif next_stage != stage:
        target = reward + q[next_stage, next_state].max()
    else:
        target = reward + gamma * q[stage, next_state].max()
    q[stage, state, action] = (1 - alpha) * q[stage, state, action] + alpha * target


def distance(grid, first, second):
    frontier, moves = {first}, 0
    while second not in frontier:
        frontier, moves = set(grid.moves[list(frontier)].ravel()), moves + 1
    return moves


def tables(transitions, rewards, goals, gamma, *, failure=(), reward=1, failure_reward=0):
    """Value iteration on a sequence of goal states. What a row leaves over ends the episode."""
    n_states, n_actions, _ = transitions.shape
    q = np.zeros((len(goals), n_states, n_actions))
    for _ in range(300):
        for stage, goal in enumerate(goals):
            worth = gamma * q[stage].max(axis=1)
            worth[goal] = reward if stage == len(goals) - 1 else q[stage + 1, goal].max(axis=1)
            worth[list(failure)] = failure_reward
            q[stage] = rewards + transitions @ worth
    return q


def greedy_value(task, q, gamma):
    """The start value of acting greedily on `q`, ties at random, in a world without endings."""
    transitions, _ = task.world.to_dense()
    n_states = task.n_states
    size = task.n_stages * n_states
    chain, paid = np.zeros((size, size)), np.zeros(size)
    best = q == q.max(axis=2, keepdims=True)
    policy = best / best.sum(axis=2, keepdims=True)
    for stage in range(task.n_stages):
        steps = policy[stage][:, :, None] * transitions
        for state, action, to in np.argwhere(steps).tolist():
            next_stage, reward, done = task.advance(stage, state, action, to)
            chance, row = steps[state, action, to], stage * n_states + state
            paid[row] += chance * reward
            if not done:
                chain[row, next_stage * n_states + to] += chance * (
                    gamma if next_stage == stage or task.discounts_handover else 1
                )
    return task.world.initial @ np.linalg.solve(np.eye(size) - chain, paid)[:n_states]


def corridor(n_states, *, rewards=0.0, **options):
    """Action 0 goes left and action 1 right; it starts at the left end."""
    moves = np.clip(np.arange(n_states)[:, None] + [-1, 1], 0, n_states - 1)
    options.setdefault("initial", np.eye(n_states)[0])
    return fe.MDP(np.eye(n_states)[moves], np.zeros((n_states, 2)) + rewards, 0.5, **options)


def own_loop(agent, task, n_episodes, max_steps, *, tell):
    """Trains through `act` and `update`, in a world without chance; returns the steps taken."""
    moves, steps = task.world.to_dense()[0].argmax(axis=2), []
    for _ in range(n_episodes):
        stage, state = 0, task.world.initial.argmax()
        for _ in range(max_steps):
            action = agent.act(stage, state)
            to = moves[state, action]
            next_stage, reward, done = task.advance(stage, state, action, to)
            steps.append((stage, state, action, reward, to, next_stage, done))
            agent.update(*steps[-1], task=task if tell else None)
            stage, state = next_stage, to
            if done:
                break
    return steps


def taxi_task(env, **options):
    def picks_up(state, action, next_state):
        return action == 4 and list(env.unwrapped.decode(next_state))[2] == 4

    def drops_off(state, action, next_state):
        *_, passenger, destination = env.unwrapped.decode(next_state)
        return action == 5 and passenger == destination

    return fe.CompositeTask(env, [picks_up, drops_off], **options)
