"""A file of one's own rewards: a row for each state and action."""

from itertools import product

import numpy as np
import pandas as pd

from fastelrl.io.columns import NoColumn
from fastelrl.io.log import read_log
from fastelrl.lifelong import Learner
from fastelrl.lifelong.table import label_index
from fastelrl.storage import PathLike


def read_rewards(
    path: PathLike, learner: Learner, encoding: str, decimal: str | None
) -> pd.DataFrame:
    """A table for `rewards=`. Its labels stand under the log's own headings, or under ours."""
    choices = []
    for what in ("states", "actions"):
        is_sole = len(learner._coding.names(what)) == 1
        choices.append([learner._coding.headings(what), [what[:-1]], *[[]] * is_sole])
    for state, action in product(*choices):
        # As a log of steps that lead nowhere, it is read in every form that a log is.
        columns = {"state": state, "action": action, "reward": "reward", "next_state": state}
        try:
            log = read_log(
                path,
                columns={**columns, "task": None, "terminated": None},
                bins=dict.fromkeys(state + action),
                missing="",
                encoding=encoding,
                decimal=decimal,
            )
        except NoColumn:
            continue
        (rows,) = log.tasks.values()
        table = {"reward": np.asarray(rows.reward)}
        if state:
            table["state"] = label_index(log.states)[rows.state]
        if action:
            table["action"] = label_index(log.actions)[rows.action]
        return pd.DataFrame(table)
    needed = [*choices[0][0], *choices[1][0], "reward"]
    raise ValueError(f"{path} must have a row for each state and action, with the columns {needed}")
