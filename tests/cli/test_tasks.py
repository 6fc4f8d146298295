from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastelrl as fe
from tests.cli.conftest import shop_log, table_of

SIZES = np.linspace(100, 900, 30)


@pytest.fixture
def shops(command):
    """Selling pays in proportion to a shop's area. The last two shops have no rows."""
    log = shop_log()
    number = log["task"].str[5:].astype(int)
    log["reward"] += (log["action"] == "sell") * SIZES[number] / 100
    log.assign(task=number).to_parquet("log.parquet")
    table = pd.DataFrame(
        {"shop": range(32), "area": [*SIZES, 150, 850], "colour": ["red", None] * 16}
    )
    table.to_csv("shops.csv", index=False)
    return table.set_index("shop")


def test_features_reach_the_learner_and_tasks_without_rows_get_plans(command, shops):
    fitted = command("fit log.parquet --tasks shops.csv --out m")
    for text in (
        "Features of 32 tasks, with 16 values missing. Numbers: 'area'. Labels: 'colour'.",
        "2 tasks with features and no rows: '30', '31'.",
        "features explain: 'area' ",
    ):
        assert text in fitted.err
    expected = fe.BayesianMBELRL(2, 2).fit(fe.count_log("log.parquet").tasks).set_features(shops)
    assert fe.load("m").features == expected.features
    assert set(table_of(command("policy m"))["task"]) == set(range(32))
    report = table_of(command("assess m")).set_index("task")
    assert report.loc[[30, 31], "rows"].tolist() == [0, 0]
    assert report.loc[30, "high"] < report.loc[31, "low"]


def test_features_may_come_later_with_no_log(command, shops):
    command("fit log.parquet --tasks shops.csv --out together")
    command("fit log.parquet --out apart")
    assert "2 new tasks" in command("fit --resume apart --tasks shops.csv --out apart").err
    assert command("policy apart").out == command("policy together").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--tasks shops.csv --out m", "needs a LOG"),
        ("log.parquet --tasks shops.csv --learner pooled --out m", "--tasks needs a learner"),
        ("log.csv --tasks shops.csv --out m", "column 'shop': none of '0', '1'"),
        ("log.csv --tasks log.csv --out m", "log.csv"),
        ("log.parquet --tasks shops.csv --out shops.csv", "table of tasks"),
    ],
)
def test_refusals_write_nothing(command, shops, line, message):
    outcome = command(f"fit {line}")
    assert (outcome.status, message in outcome.err, Path("m").exists()) == (1, True, False)


def test_plans_name_the_task_that_changed_within_a_timed_log(command):
    log = shop_log(1500, 5)
    log["week"] = log.groupby("task").cumcount()
    n_rows = (log["task"] == "shop 3").sum()
    log.loc[(log["task"] == "shop 3") & (log["week"] >= n_rows - 100), "reward"] -= 4
    log.sample(frac=1, random_state=0).to_csv("log.csv", index=False)
    command("fit log.csv --column time=week --out timed")
    command("fit log.csv --out plain")
    for name in ("policy", "assess"):
        assert (
            f"1 task changed: 'shop 3' after {n_rows - 100} rows." in command(f"{name} timed").err
        )
        assert "changed" not in command(f"{name} plain").err


def test_a_later_table_may_spell_a_heading_otherwise(command, shops):
    command("fit log.parquet --tasks shops.csv --out m")
    Path("new.csv").write_text("shop,AREA\n40,500\n")
    command("fit --resume m --tasks new.csv --out m")
    assert fe.load("m").features[40] == {"area": 500}
