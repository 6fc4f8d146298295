import io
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


def weekly_table(n_pumps=12, n_weeks=60):
    """Pumps wear faster under a high load. The practice services them too late, with lapses."""
    rng, rows = np.random.default_rng(0), []
    for pump in range(n_pumps):
        wear = 0
        for week in pd.date_range("2024-01-01", periods=n_weeks, freq="7D"):
            load = rng.choice(["low", "high"])
            serviced = (wear == 3) != (rng.random() < 0.15)
            profit = round(10 - 3 * wear - 4 * serviced + rng.normal(), 2)
            rows.append(
                [f"pump {pump}", week, wear, load, "service" if serviced else "run", profit, "-"]
            )
            wear = 0 if serviced else min(wear + (rng.random() < 0.3 + 0.3 * (load == "high")), 3)
    return pd.DataFrame(rows, columns=["pump", "week", "wear", "load", "action", "profit", "note"])


WEEKLY = (
    "--column task=pump --column time=week --column state=wear --column state=load "
    "--column reward=profit"
)


def table_of(outcome):
    assert outcome.status == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out))
