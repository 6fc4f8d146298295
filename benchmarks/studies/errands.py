"""What EQ-Learning and its model-based form learn, and in how many steps.

python -m benchmarks.studies.errands [tables] [office] [slip] [loops] [craft] [buildings]
"""

import sys
from itertools import product
from operator import itemgetter

import numpy as np
from scipy.sparse.csgraph import shortest_path

import fastelrl as fe
from fastelrl.composite import Decay
from fastelrl.domains import buildings, craft, key_and_exit, maze, office, office_loop

GAMMA, SEEDS, TUNING_SEEDS = 0.9, range(20), range(100, 103)
INITIAL_VALUES = 0.001, 0.02, 0.1, 1
SHARING_HEADER = """\
| Task | Model-based | Counterfactual | Ratio | Tuned | Ratio | Its alpha, epsilon, initial value |
|---|--:|--:|--:|--:|--:|---|"""


def optimum(task):
    return task.world.initial @ fe.solve_composite(task, GAMMA)[0].max(axis=1)


def steps_to_reach(value, agent, task, limit):
    """Trains until the greedy policy is worth this much; it looks after each 3% more steps."""
    steps = 0
    while steps < limit:
        more = 10 + steps // 30
        steps += more
        if agent.train(task, steps=more, evaluate_every=more).values[-1] >= value:
            return steps
    return np.inf


def agent_for(task, kind=fe.EQLearner, **settings):
    return kind(task.n_states, task.n_actions, task.n_stages, **settings)


def median_steps(share, task, seeds=SEEDS, limit=1_000_000, **settings):
    value, agents = share * optimum(task), (agent_for(task, rng=seed, **settings) for seed in seeds)
    return np.median([steps_to_reach(value, agent, task, limit) for agent in agents])


def against_sharing(name, task, seeds, alphas, values):
    """A row: steps to 95% of the optimum, by planning and with `share_experience`."""
    tuned = []
    for alpha, epsilon, value in product(alphas, (0.1, 0.3), values):
        tried = {"alpha": alpha, "epsilon": epsilon, "initial_value": value}
        limit = min([10**6, *(2 * steps for steps, _ in tuned)])
        steps = median_steps(0.95, task, TUNING_SEEDS, limit, share_experience=True, **tried)
        tuned.append((steps, tried))
    # The best four settings all meet the reported seeds, which can only favour them.
    finals = [
        (median_steps(0.95, task, seeds, share_experience=True, **tried), tried)
        for _, tried in sorted(tuned, key=itemgetter(0))[:4]
    ]
    ours = median_steps(0.95, task, seeds, kind=fe.ModelBasedEQLearner)
    usual = median_steps(0.95, task, seeds, share_experience=True, initial_value=2)
    finals.append((usual, {"alpha": 0.5, "epsilon": 0.1, "initial_value": 2}))
    theirs, settings = min(finals, key=itemgetter(0))
    named = ", ".join(map(str, settings.values()))
    cells = f"{ours:,.0f} | {usual:,.0f} | {ours / usual:.2f} | {theirs:,.0f} | {ours / theirs:.2f}"
    print(f"| {name} | {cells} | {named} |", flush=True)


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
        task = office(errand)
        methods = [
            {"initial_value": 2},
            {"initial_value": 2, "share_experience": True},
            {"kind": fe.ModelBasedEQLearner},
        ]
        steps = " | ".join(f"{median_steps(0.9999, task, **method):,.0f}" for method in methods)
        routes = [explorer.plan(task).rollout(task) for explorer in explorers]
        moves = round(np.log(optimum(task)) / np.log(GAMMA)) + len(task.stages[-1]) + 1
        shortest = sum(route.solved and len(route.actions) == moves for route in routes)
        print(f"| {errand} | {moves} | {steps} | {shortest} of {len(routes)} |", flush=True)


def slip():
    print(SHARING_HEADER)
    for chance in (0.1, 0.2):
        task, name = office("patrol", slip=chance), f"patrol, slip {chance}"
        against_sharing(name, task, SEEDS, (0.7, 0.5, 0.3), INITIAL_VALUES)


def loops(tasks):
    print(SHARING_HEADER)
    for name, task in tasks.items():
        against_sharing(name, task, SEEDS[:9], (1, 0.5), INITIAL_VALUES)


def office_loops():
    names = "deliveries", "rounds", "orders"
    loops({f"{n}, slip {p}": office_loop(n, slip=p) for p in (0, 0.1) for n in names})


def craft_loops():
    cases = ("plank", 0), ("bridge", 0), ("gem", 0), ("plank", 0.1)
    loops({f"{n}, slip {p}": craft(n, slip=p, repeat=True) for n, p in cases})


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
    STUDIES = {
        "tables": tables,
        "office": office_errands,
        "slip": slip,
        "loops": office_loops,
        "craft": craft_loops,
        "buildings": new_buildings,
    }
    for study in sys.argv[1:] or STUDIES:
        STUDIES[study]()
        print()
