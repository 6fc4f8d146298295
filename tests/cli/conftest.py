from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from fastelrl.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a command line in a folder that holds log.csv."""
    monkeypatch.chdir(tmp_path)
    shop_log().to_csv("log.csv", index=False)

    def command(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return command


def shop_log(n_rows=900, n_tasks=30, seed=0):
    """Alike shops, where selling pays when stock is high, and ordering raises the stock."""
    rng = np.random.default_rng(seed)
    state, action = rng.choice(["low", "high"], n_rows), rng.choice(["order", "sell"], n_rows)
    rises = rng.random(n_rows) < np.where(action == "order", 0.9, 0.1)
    return pd.DataFrame(
        {
            "task": [f"shop {number}" for number in rng.integers(n_tasks, size=n_rows)],
            "state": state,
            "action": action,
            "reward": rng.normal(5.0 * ((state == "high") & (action == "sell"))),
            "next_state": np.where(rises, "high", "low"),
        }
    )
