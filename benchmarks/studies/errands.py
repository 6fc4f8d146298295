"""What EQ-Learning and its model-based form learn, and in how many steps.

python -m benchmarks.studies.errands [tables] [office] [slip] [buildings]
"""

import sys
from itertools import product
from operator import itemgetter

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import shortest_path
from scipy.sparse.linalg import spsolve

import fastelrl as fe
from fastelrl.composite import Decay
from fastelrl.domains import buildings, key_and_exit, maze, office

GAMMA, SEEDS, TUNING_SEEDS = 0.9, range(20), range(100, 105)


class Judge:
    """The exact worth of acting greedily on some tables, as a share of the optimum."""

    def __init__(self, task):
        self.task = task
        transitions = task.world.to_sparse()[0].tocoo()
        n_states, n_pairs = task.n_states, transitions.shape[0]
        self.paid, entries = np.zeros(task.n_stages * n_pairs), []
        for stage in range(task.n_stages):
            for pair, to, chance in zip(*transitions.coords, transitions.data, strict=True):
                next_stage, reward, done = task.advance(stage, *divmod(pair, task.n_actions), to)
                self.paid[stage * n_pairs + pair] += chance * reward
                if not done:
                    weight = chance * (GAMMA if next_stage == stage else 1)
                    entries.append((weight, stage * n_pairs + pair, next_stage * n_states + to))
        weights, *places = zip(*entries, strict=True)
        self.steps = sparse.csr_array((weights, places), (len(self.paid), task.n_stages * n_states))
        self.optimum = task.world.initial @ fe.solve_composite(task, GAMMA)[0].max(axis=1)

    def __call__(self, q):
        best = q == q.max(axis=2, keepdims=True)
        chances = (best / best.sum(axis=2, keepdims=True)).ravel()
        starts = np.arange(0, q.size + 1, q.shape[2])
        policy = sparse.csr_array((chances, np.arange(q.size), starts))
        system = sparse.eye_array(policy.shape[0]) - policy @ self.steps
        values = spsolve(system.tocsc(), policy @ self.paid)[: self.task.n_states]
        return self.task.world.initial @ values / self.optimum


def steps_to_reach(share, agent, judge, limit=1_000_000):
    """Trains until the greedy policy is worth this share; it looks after each 3% more episodes."""
    steps = episodes = 0
    while steps < limit:
        history = agent.train(judge.task, episodes=1 + episodes // 30)
        steps, episodes = steps + history.steps.sum(), episodes + len(history)
        if judge(agent.q_values) >= share:
            return steps
    return np.inf


def agent_for(task, kind=fe.EQLearner, **settings):
    return kind(task.n_states, task.n_actions, task.n_stages, **settings)


def median_steps(share, judge, seeds=SEEDS, limit=1_000_000, **settings):
    agents = (agent_for(judge.task, rng=seed, **settings) for seed in seeds)
    return np.median([steps_to_reach(share, agent, judge, limit) for agent in agents])


def tables():
    errors = []
    for seed in SEEDS:
        grid = maze(8, "Sabc", rng=seed)
        stops = [grid.states(mark)[0] for mark in "Sabc"]
        legs = shortest_path(np.eye(64)[grid.moves].max(axis=1))[stops[:-1], stops[1:]]
        task = fe.CompositeTask(grid.world(), stops[1:])
        agent = agent_for(task, rng=seed)
        agent.train(task, episodes=2000, max_steps=100_000)
        errors.append(abs(agent.q_values[0, stops[0]].max() / GAMMA ** (legs - 1).sum() - 1))
    print(f"Start values on 20 mazes: largest relative error {max(errors):.1g}\n")

    task = key_and_exit(slip=0.2)
    exact = fe.solve_composite(task, GAMMA)
    live = exact > 0
    live[1, fe.domains.KEY_AND_EXIT.states("E")] = live[0, fe.domains.KEY_AND_EXIT.states("K")] = (
        False
    )
    agents = [agent_for(task, alpha=Decay(0.5, 200), epsilon=1, rng=seed) for seed in SEEDS]
    print("| Episodes | Largest error in the tables, median over seeds |\n|--:|--:|")
    for episodes in (100, 1000, 10_000, 100_000):
        for agent in agents:
            agent.train(task, episodes=episodes - agent.episodes)
        errors = [np.abs(agent.q_values - exact)[live].max() for agent in agents]
        print(f"| {episodes:,} | {np.median(errors):.3f} |")


def office_errands():
    print("| Errand | Moves | One table a stage | `share_experience` | Model-based | Planned |")
    print("|---|--:|--:|--:|--:|--:|")
    patrol = office("patrol")
    explorers = [agent_for(patrol, fe.ModelBasedEQLearner, rng=seed) for seed in SEEDS]
    for explorer in explorers:
        explorer.train(patrol, episodes=50)
    for errand in ("coffee", "mail", "both", "patrol"):
        judge = Judge(office(errand))
        methods = [
            {"initial_value": 2},
            {"initial_value": 2, "share_experience": True},
            {"kind": fe.ModelBasedEQLearner},
        ]
        steps = " | ".join(f"{median_steps(0.9999, judge, **method):,.0f}" for method in methods)
        routes = [explorer.plan(judge.task).rollout(judge.task) for explorer in explorers]
        moves = round(np.log(judge.optimum) / np.log(GAMMA)) + len(judge.task.stages[-1]) + 1
        shortest = sum(route.solved and len(route.actions) == moves for route in routes)
        print(f"| {errand} | {moves} | {steps} | {shortest} of {len(routes)} |", flush=True)


def slip():
    print("| Slip | `share_experience` at its best | Its settings | Model-based | Ratio |")
    print("|--:|--:|---|--:|--:|")
    for chance in (0.1, 0.2):
        judge, tuned = Judge(office("patrol", slip=chance)), []
        for alpha, epsilon, value in product((0.7, 0.5, 0.3), (0.1, 0.3), (0.001, 0.02, 0.1, 1)):
            tried = {"alpha": alpha, "epsilon": epsilon, "initial_value": value}
            steps = median_steps(0.95, judge, TUNING_SEEDS, 10**5, share_experience=True, **tried)
            tuned.append((steps, tried))
        # The best four settings all meet the reported seeds, which can only flatter them.
        finals = [
            (median_steps(0.95, judge, share_experience=True, **tried), tried)
            for _, tried in sorted(tuned, key=itemgetter(0))[:4]
        ]
        theirs, settings = min(finals, key=itemgetter(0))
        ours = median_steps(0.95, judge, kind=fe.ModelBasedEQLearner)
        named = ", ".join(f"{name} {value}" for name, value in settings.items())
        print(f"| {chance} | {theirs:,.0f} | {named} | {ours:,.0f} | {ours / theirs:.2f} |")


def new_buildings():
    steps = np.zeros((2, len(SEEDS), 8))
    for seed in SEEDS:
        learner = fe.BayesianMBELRL(108, 4)
        for number, world in enumerate(buildings(8, rng=seed)):
            task = office("both", world=world)
            for way, settings in enumerate([{}, {"learner": learner, "world": number}]):
                agent, n_solved = agent_for(task, fe.ModelBasedEQLearner, rng=seed, **settings), 0
                while n_solved < 10:
                    history = agent.train(task, episodes=10 - n_solved)
                    steps[way, seed, number] += history.steps.sum()
                    n_solved += history.solved.sum()
    print("| Building |", " | ".join(map(str, range(1, 9))), "|\n|---|" + "--:|" * 8)
    for name, means in zip(("Alone", "With `BayesianMBELRL`"), steps.mean(axis=1), strict=True):
        print(f"| {name} |", " | ".join(f"{mean:,.0f}" for mean in means), "|")


if __name__ == "__main__":
    STUDIES = {"tables": tables, "office": office_errands, "slip": slip, "buildings": new_buildings}
    for study in sys.argv[1:] or STUDIES:
        STUDIES[study]()
        print()
