"""From a table as people keep it to a decision."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastelrl as fe
from fastelrl.cli import policy
from fastelrl.io import sources
from fastelrl.io.log import count_apart
from tests.cli.conftest import WEEKLY, shop_log, table_of, weekly_table
from tests.io.reference import SAMPLES
from tests.process.children import ENVIRONMENT


@pytest.fixture
def weekly(command):
    weekly_table().to_csv("weekly.csv", index=False)
    return command(f"fit weekly.csv --out model --learner pooled {WEEKLY}")


@pytest.mark.parametrize("learner", ["bayesian", "mbelrl --transition-rank 2 --reward-rank 2"])
def test_the_plans_are_the_same_in_any_order_and_from_excel(command, learner):
    table = weekly_table(6, 40)
    table.to_csv("sorted.csv", index=False)
    table[::-1].to_csv("newest.csv", date_format="%d/%m/%Y", sep=";", decimal=",")
    table.sample(frac=1, random_state=0).to_excel("shuffled.xlsx", startrow=2, index=False)
    plans = []
    for name in ("sorted.csv", "newest.csv", "shuffled.xlsx"):
        assert command(f"fit {name} --out model {WEEKLY} --learner {learner}").status == 0
        plans.append(table_of(command("policy model")))
        pd.testing.assert_frame_equal(plans[-1], plans[0])


def test_fit_says_how_it_read_the_log(weekly):
    assert weekly.err.splitlines() == [
        "Columns used: task = 'pump'; state = 'wear', 'load'; action; reward = 'profit'; "
        "time = 'week'. Ignored: 'note'.",
        "Each row leads to the next in time's order: 12 episodes, 0 endings.",
        "Left out: 12 rows with no next row to show the outcome.",
        "More than one action was tried in 8 of 8 states.",
        "PooledMLE learned from 708 rows (12 tasks, 8 states, 2 actions). Wrote model",
    ]


def test_policy_is_written_in_parts_under_the_log_s_headings(command, weekly, monkeypatch):
    whole = command("policy model").out
    assert whole.startswith(
        "task,wear,load,action,value,visits,usual_action,action_rows,only_action_tried\n"
    )
    monkeypatch.setattr(policy, "ROWS_AT_ONCE", 20)
    monkeypatch.setattr(fe.PooledMLE, "policy_table", None)
    assert command("policy model").out == whole


def test_a_task_of_several_columns_is_one_cell_of_text(command):
    shop_log().assign(region="=north").to_csv("log.csv")
    fit = "fit log.csv --out model --column task=region --column task=task"
    command(f"{fit} --learner pooled")
    assert "0 new tasks" in command(f"{fit} --resume model").err
    assert "'=north / shop 0" in table_of(command("policy model"))["task"].tolist()


@pytest.mark.parametrize(("price", "advice"), [(0.5, "service"), (50.5, "run")])
def test_policy_takes_rewards_by_label(command, weekly, price, advice):
    costs = weekly_table().drop_duplicates(["action", "load", "wear"])[["action", "load", "wear"]]
    costs["reward"] = -costs["wear"] - price * (costs["action"] == "service")
    costs.to_csv("costs.csv", sep=";", decimal=",")
    table = table_of(command("policy model --rewards costs.csv --gamma 0.9"))
    assert set(table.loc[table["wear"] == 3, "action"]) == {advice}
    costs[1:].to_csv("costs.csv")
    assert (
        "rewards has no number for state ('0'," in command("policy model --rewards costs.csv").err
    )
    assert (
        "['wear', 'load', 'action', 'reward']" in command("policy model --rewards weekly.csv").err
    )


def test_resume_reads_a_later_log_in_the_saved_bins(command):
    for name, first in (("early", 0), ("late", 100)):
        rows = {"task": 1, "time": range(9), "heat": np.arange(9) + first, "action": 0}
        pd.DataFrame(rows).to_csv(f"{name}.csv")
    fit = "--out model --column state=heat"
    assert "'heat' in 3 bins" in command(f"fit early.csv {fit} --bins heat=3 --learner pooled").err
    for again in ("", "--bins heat=3"):
        assert "0 new states" in command(f"fit late.csv {fit} --resume model {again}").err
    assert fe.load("model").visits("1").ravel().tolist() == [3, 3, 18]
    assert "not in the bins" in command(f"fit late.csv {fit} --resume model --bins heat=1,2").err


def test_missing_values_are_counted(command):
    outcome = command(f"fit {SAMPLES}/r-missing.csv --out model --missing NA --learner pooled")
    assert "Left out: 60 rows at or just before a missing value" in outcome.err


def test_an_unbounded_value_is_named_with_an_option_that_helps(command):
    command(f"fit {SAMPLES}/gamma-one.csv --out model --gamma 1")
    refusal = command("policy model").err
    assert all(part in refusal for part in ("task 'a'", "state '7'", "--gamma"))
    assert table_of(command("policy model --gamma 0.5"))["value"].tolist() == pytest.approx(
        [-2, -2]
    )


def test_a_dead_end_is_named_once(command):
    outcome = command(f"fit {SAMPLES}/dead-end.csv --out model --learner pooled")
    assert outcome.err.count("'sold'") == 1


def test_two_resumes_at_once_are_both_kept(command):
    command("fit log.csv --out model --learner pooled")
    line = [
        sys.executable,
        "-m",
        "fastelrl",
        "fit",
        "log.csv",
        "--resume",
        "model",
        "--out",
        "model",
    ]
    children = [
        subprocess.Popen(line, env=ENVIRONMENT, stderr=subprocess.DEVNULL) for _ in range(2)
    ]
    assert [child.wait() for child in children] == [0, 0]
    assert fe.load("model").visits(None).sum() == 2700
    assert sorted(path.name for path in Path().iterdir()) == ["log.csv", "model"]


def test_the_rows_that_compare_holds_out_are_the_rest_whatever_the_chunks(monkeypatch):
    frame = shop_log()
    first, _ = count_apart(frame, share=0.2, seed=0)
    monkeypatch.setattr(sources, "CHUNK_CELLS", 100)
    train, held = count_apart(frame, share=0.2, seed=0)
    assert held.n_rows == pytest.approx(180, abs=40)
    for task, counts in fe.count_log(frame).tasks.items():
        parts = train.tasks[task].reward_sums, held.tasks[task].reward_sums
        np.testing.assert_allclose(sum(parts), counts.reward_sums)
        np.testing.assert_allclose(parts[0], first.tasks[task].reward_sums)
