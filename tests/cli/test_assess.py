import numpy as np
import pandas as pd
import pytest

import fastelrl as fe
from tests.cli.conftest import WEEKLY, shop_log, table_of, weekly_table


@pytest.fixture
def model(command):
    weekly_table().to_csv("weekly.csv", index=False)
    assert command(f"fit weekly.csv --out model {WEEKLY}").status == 0
    return fe.load("model")


def test_two_commands_take_a_weekly_table_to_a_report(command, model, tmp_path):
    outcome = command("assess model --plot gains.png")
    report = table_of(outcome)
    pd.testing.assert_frame_equal(report, model.report(), check_dtype=False)
    assert (report["gain_low"] > 0).all()
    assert outcome.err.count("no hidden confounder") == 1
    assert "above 0 in 12 of 12 tasks" in outcome.err
    assert (tmp_path / "gains.png").stat().st_size > 1000


def test_a_report_may_be_in_one_s_own_rewards(command, model):
    costs = weekly_table().drop_duplicates(["wear", "load", "action"])[["wear", "load", "action"]]
    costs.assign(reward=-1).to_csv("costs.csv")
    report = table_of(command("assess model --rewards costs.csv"))
    np.testing.assert_allclose(report[["value", "practice_value"]], -20, atol=1e-3)


def test_confidence_may_be_changed_for_one_command(command, model):
    for text, confidence in (("none", None), ("0.999", 0.999)):
        model.confidence = confidence
        table = table_of(command(f"policy model --confidence {text}"))
        np.testing.assert_allclose(table["value"], model.policy_table()["value"])
    assert "confidence" in command("policy model --confidence 2").err
    assert "a number or none" in command("policy model --confidence high").err


def test_a_log_with_one_action_in_each_state_holds_no_alternatives(command):
    log = shop_log()
    log[(log["state"] == "high") == (log["action"] == "sell")].to_csv("log.csv")
    assert "holds no alternatives" in command("fit log.csv --out model").err
    outcome = command("assess model")
    assert "holds no alternatives" in outcome.err
    assert not table_of(outcome)["states_changed"].any()
    assert table_of(command("policy model"))["only_action_tried"].all()
