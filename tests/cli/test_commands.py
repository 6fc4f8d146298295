import os
import pty
import subprocess
import sys
import termios
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastelrl as fe
from fastelrl.cli.compare import verdict
from fastelrl.io import sources
from tests.cli.conftest import shop_log, table_of
from tests.process.children import ENVIRONMENT

LEARNERS = {
    "": ("BayesianMBELRL", {}),
    "--learner EmpiricalBayes": ("EmpiricalBayes", {}),
    "--learner independent --gamma 0.5": ("IndependentMLE", {"gamma": 0.5}),
    "--learner pooled": ("PooledMLE", {}),
    "--learner MB-ELRL --transition-rank 2 --reward-rank 1": (
        "MBELRL",
        {"transition_rank": 2, "reward_rank": 1},
    ),
}


def assert_same_table(table, learner):
    expected = learner.policy_table()
    labels = ["task", "state", "action", "visits"]
    assert table[labels].to_numpy().tolist() == expected[labels].to_numpy().tolist()
    np.testing.assert_allclose(table["value"], expected["value"], rtol=1e-5)


@pytest.mark.parametrize("options", LEARNERS)
def test_fit_in_chunks_then_policy_gives_what_the_library_gives(command, monkeypatch, options):
    log = fe.read_log("log.csv")
    name, settings = LEARNERS[options]
    learner = getattr(fe, name)(2, 2, **settings)
    learner.fit(log.tasks)
    monkeypatch.setattr(sources, "CHUNK_CELLS", 1000)
    fitted = command(f"fit log.csv --out model {options}")
    assert (fitted.status, fitted.out) == (0, "")
    assert f"{name} learned from 900 rows (30 tasks, 2 states, 2 actions)" in fitted.err
    assert_same_table(table_of(command("policy model")), learner)


def test_the_default_learner_finds_the_best_policy(command):
    command("fit log.csv --out model")
    table = table_of(command("policy model"))
    assert set(zip(table["state"], table["action"], strict=True)) == {
        ("high", "sell"),
        ("low", "order"),
    }


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("options", LEARNERS)
def test_resume_takes_new_tasks_states_and_actions(command, options, replace):
    later = shop_log(100, 2, seed=1).replace({"shop 1": "kiosk", "low": "empty", "order": "borrow"})
    later.to_csv("later.csv")
    command(f"fit log.csv --out model {options}")
    learner = fe.load("model")
    for task, rows in fe.read_log("later.csv").tasks.items():
        learner.partial_fit(task, rows, replace=replace)
    resumed = command("fit later.csv --resume model --out model" + " --replace" * replace)
    assert "1 new task, 1 new state, 1 new action" in resumed.err
    table = table_of(command("policy model"))
    assert_same_table(table, learner)
    dropped = (shop_log()["task"] == "shop 0").sum() * replace
    assert sum(fe.load("model").visits(task).sum() for task in learner.tasks) == 1000 - dropped


def test_resume_matches_numbered_tasks_between_parquet_and_csv(command):
    frame = shop_log().assign(task=7)
    frame.to_parquet("log.parquet")
    frame.to_csv("log.csv")
    command("fit log.parquet --out model")
    command("fit log.csv --resume model --out model")
    assert fe.load("model").tasks == [7]
    assert fe.load("model").visits(7).sum() == 1800


def test_resume_points_out_a_new_label_that_looks_like_an_old_one(command):
    shop_log().replace({"low": "Low"}).to_csv("later.csv")
    command("fit log.csv --out model")
    outcome = command("fit later.csv --resume model --out model")
    assert "warning: 'low' and 'Low' are read as two states" in outcome.err


def test_resume_may_change_gamma(command):
    command("fit log.csv --out model --gamma 0.5")
    command("fit log.csv --out same --resume model")
    command("fit log.csv --out other --resume model --gamma 0.9")
    assert [fe.load(name).model("shop 0").gamma for name in ("same", "other")] == [0.5, 0.9]


def test_reading_options_and_labels_that_look_like_formulas(command):
    frame = shop_log().rename(columns={"task": "Geschäft"}).replace({"low": "=SUM(A1)"})
    frame.to_csv("other.csv", sep=";", decimal=",", encoding="cp1252")
    command("fit other.csv --out model --column task=Geschäft --encoding cp1252 --decimal ,")
    assert set(table_of(command("policy model"))["state"]) == {"'=SUM(A1)", "high"}


def test_compare_shows_that_sharing_helps_alike_tasks(command):
    shop_log(3000, 100).to_csv("log.csv")
    outcome = command("compare log.csv")
    table = table_of(outcome).set_index("learner")
    assert set(table.index) == {name for name, _ in LEARNERS.values()}
    assert np.isfinite(table).all(axis=None)
    assert table.loc["BayesianMBELRL", "transitions"] > table.loc["IndependentMLE", "transitions"]
    assert outcome.err.count("sharing helps") == 2
    assert (
        "compares predictions, not plans. For what a plan gains, use `fastelrl assess`"
        in outcome.err
    )
    assert command("compare log.csv").out == outcome.out != command("compare log.csv --seed 1").out


def test_compare_takes_a_choice_of_learners(command):
    table = table_of(command("compare log.csv --learner pooled"))
    assert list(table["learner"]) == ["IndependentMLE", "PooledMLE"]
    assert len(table_of(command("compare log.csv --learner independent"))) == 1


@pytest.mark.parametrize(
    ("gain", "n_tasks", "finding"),
    [(3, 9, "helps"), (3, 3, "no clear"), (-3, 9, "does harm"), (3, 1, "two tasks")],
)
def test_verdicts(gain, n_tasks, finding):
    table = pd.DataFrame({"learner": ["a", "b"], "x": [0, gain], "x_gain": gain, "x_error": 1})
    assert finding in verdict(table, "x", n_tasks)


def test_a_log_without_rewards_is_learned_and_compared_but_not_planned(command):
    shop_log().drop(columns="reward").to_csv("log.csv")
    assert "rewards" not in table_of(command("compare log.csv"))
    assert command("fit log.csv --out model").status == 0
    refused = command("policy model")
    assert (refused.status, refused.out) == (1, "")
    assert "reward" in refused.err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "required"),
        ("fit log.csv", "--out"),
        ("fit absent.csv --out new", "absent.csv: No such file"),
        ("fit . --out new", "not a readable Parquet file"),
        ("fit bad.csv --out model", "line 902, column 'reward'"),
        ("fit bad.csv --out model --resume model", "line 902"),
        ("fit model --out new", "text"),
        ("fit log.csv --out log.csv", "the log itself"),
        ("fit log.csv --out bad.csv", "would overwrite a table"),
        ("fit log.csv --out .", "is a folder"),
        ("fit log.csv --out absent/new", "not a folder"),
        ("fit log.csv --out new --gamma 2", "gamma"),
        ("fit log.csv --out new --gamma 2 --resume model", "gamma"),
        ("fit log.csv --out new --learner best", "not one of"),
        ("fit log.csv --out new --learner mbelrl", "--transition-rank"),
        ("fit log.csv --out new --reward-rank 2", "mbelrl only"),
        ("fit log.csv --out new --resume model --reward-rank 2", "cannot change"),
        ("fit log.csv --out new --resume model --learner pooled", "holds a BayesianMBELRL"),
        ("fit log.csv --out new --resume log.csv", "not a fastelrl file"),
        ("fit log.csv --out new --column task", "OURS=THEIRS"),
        ("fit log.csv --out new --column shop=task", "our names"),
        ("policy log.csv", "not a fastelrl file"),
        ("policy agent", "not a lifelong learner"),
        ("policy pooled --confidence 0.9", "--learner bayesian"),
        ("policy model --rewards absent.csv", "absent.csv: No such file"),
        ("assess pooled", "--learner bayesian"),
        ("assess model --plot log.csv", "kind of image"),
        ("assess model --plot absent/gains.png", "not a folder"),
        ("fit log.csv --out new --bins state", "NAME=N"),
        ("fit log.csv --out new --column reward=a --column reward=b", "one column"),
        ("fit log.csv --out new --column state=state --column state=", "distinct columns"),
        ("compare log.csv --held-out 1", "--held-out"),
        ("compare bad.csv", "line 902"),
        ("compare log.csv --held-out 2", "--held-out"),
        ("compare log.csv --reward-rank 0", "reward_rank"),
        ("reproduce other", "invalid choice"),
        ("reproduce --repeats 0", "--repeats"),
        ("reproduce --n-jobs 0", "n_jobs"),
        ("reproduce --out log.csv", "File exists"),
    ],
)
def test_bad_input_gets_one_line_and_changes_no_file(command, line, cause):
    command("fit log.csv --out model")
    fe.QLearner(2, 2).save("agent")
    fe.PooledMLE(2, 2).save("pooled")
    Path("bad.csv").write_text(Path("log.csv").read_text() + "shop 1,low,sell,lots,low\n")

    def files():
        return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}

    before = files()
    outcome = command(line)
    assert outcome.status in (1, 2)
    assert outcome.out == ""
    assert outcome.err.count("\n") == 1
    assert cause in outcome.err
    assert files() == before


def test_reproduce_writes_tables_and_figures(command):
    outcome = command("reproduce --repeats 2 --out here/there")
    assert outcome.status == 0
    assert "Independent MLE" in outcome.out
    assert {"mbelrl.csv", "mbelrl.png", "eq.csv", "eq.png"} <= {
        path.name for path in Path("here/there").iterdir()
    }
    table = pd.read_csv("here/there/mbelrl.csv")
    assert list(table) == ["domain", "learner", "rows", "score", "standard_error"]
    assert f"{table['score'][0]:.3f}" in outcome.out


def start(*arguments, environment=(), **streams):
    line = [sys.executable, "-m", "fastelrl", *arguments]
    return subprocess.Popen(line, env=ENVIRONMENT | dict(environment), **streams)


def test_progress_is_drawn_on_a_terminal(command):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    assert start("fit", "log.csv", "--out", "model", stderr=terminal).wait() == 0
    assert b"Reading" in os.read(screen, 10_000)
    assert start("assess", "model", stdout=subprocess.DEVNULL, stderr=terminal).wait() == 0
    assert b"Assessing" in os.read(screen, 10_000)
    os.close(screen)
    os.close(terminal)
    assert "Reading" not in command("fit log.csv --out model").err


def test_policy_writes_utf8_in_any_locale_and_stops_quietly_when_its_reader_does(command):
    shop_log(20_000, 3_000).replace({"high": "많음", "low": "적음"}).to_csv("log.csv")
    command("fit log.csv --out model --learner independent")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with start("policy", "model", environment=ascii_only, **pipes) as child:
        assert "많음".encode() in child.stdout.read(200)
        child.stdout.close()
        assert child.stderr.read() == b""
    assert child.returncode == 141
