"""When to replace a bus's engine, from Rust's (1987) log and costs of one's own.

    python examples/buses.py buses.csv.gz

The log needs the columns task (the model of bus), state (the mileage, in bins of 5,000), action
(keep or replace) and next_state. It has no rewards. As in Rust's paper, a month's upkeep rises in
proportion to the mileage, and a new engine has a fixed price and the upkeep of none.

Most mileages never saw a replacement, so the learner is allowed to advise what nobody tried: it
learns from the others that a replacement leads back to the first bin.
"""

import sys

import numpy as np
import pandas as pd

import fastelrl as fe

PRICE, UPKEEP = 10.0, 0.005  # the upkeep is for each bin of mileage

log = fe.count_log(sys.argv[1])
learner = fe.BayesianMBELRL(log.n_states, log.n_actions, gamma=0.999, untried="allow")
learner.fit(log.tasks)

mileage = np.array(log.states, int)
costs = pd.DataFrame({"keep": UPKEEP * mileage, "replace": PRICE}, index=mileage)
table = learner.policy_table(rewards=-costs).astype({"state": int})

print(f"{'bus':10}{'months':>8}{'replace from':>14}{'holes':>7}")
for bus, plan in table.groupby("task"):
    first = plan.loc[plan["action"] == "replace", "state"].min()
    holes = ((plan["state"] > first) & (plan["action"] == "keep")).sum()
    print(f"{bus:10}{plan['visits'].sum():8,}{5000 * first:14,}{holes:7}")
