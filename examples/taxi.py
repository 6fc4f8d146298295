"""Gymnasium's Taxi as two sub-tasks, paid only when the passenger is delivered.

Taxi-v4 came with Gymnasium 1.3. Before that, use Taxi-v3.
"""

import gymnasium
import numpy as np

import fastelrl as fe

PICK_UP, DROP_OFF, ABOARD = 4, 5, 4
env = gymnasium.make("Taxi-v4")


def picks_up(state, action, next_state):
    _, _, passenger, _ = env.unwrapped.decode(next_state)
    return action == PICK_UP and passenger == ABOARD


def drops_off(state, action, next_state):
    _, _, passenger, destination = env.unwrapped.decode(next_state)
    return action == DROP_OFF and passenger == destination


task = fe.CompositeTask(env, [picks_up, drops_off])
size = task.n_states, task.n_actions, task.n_stages
agents = {
    "EQLearner": (fe.EQLearner(*size, initial_value=1, rng=0), 20_000),
    "ModelBased": (fe.ModelBasedEQLearner(*size, rng=0), 300),
    "Exact": (fe.EQLearner(*size), 0),
}
agents["Exact"][0].q_values = fe.solve_composite(task, gamma=0.9)

print(f"{'agent':12}{'training steps':>15}{'delivered':>11}{'moves':>7}")
for name, (agent, episodes) in agents.items():
    steps = agent.train(task, episodes=episodes).steps.sum()
    trips = [agent.rollout(task, rng=seed) for seed in range(200)]
    delivered, moves = np.mean([(trip.solved, len(trip.actions)) for trip in trips], axis=0)
    print(f"{name:12}{steps:15,}{delivered:11.0%}{moves:7.1f}")
