"""A small log, and logs as plain lists."""

from pathlib import Path

SAMPLES = Path(__file__).parents[1] / "logs"
HEADER = ["task", "state", "action", "reward", "next_state", "terminated"]
ROWS = [
    ["north", "low", "wait", -1.5, "high", False],
    ["south", "low", "wait", 2.0, "low", False],
    ["north", "high", "sell", 1250.25, "low", False],
    ["north", "low", "sell", 0.125, "gone", True],
    ["south", "high", "sell", 12000.0, "gone", True],
]


def sample(name):
    return (SAMPLES / f"{name}.csv").read_text()


def text_of(rows=ROWS, header=HEADER, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in [header, *rows])


def by_task(rows):
    """Rows in the order that a Log holds them."""
    tasks = list(dict.fromkeys(row[0] for row in rows))
    return sorted(map(list, rows), key=lambda row: tasks.index(row[0]))


def rows_of(log):
    return [
        [
            task,
            log.states[steps.state[i]],
            log.actions[steps.action[i]],
            None if steps.reward is None else steps.reward[i],
            log.states[steps.next_state[i]],
            steps.terminated[i],
        ]
        for task, steps in log.tasks.items()
        for i in range(len(steps))
    ]
