"""Learns each batter's model from the pitches before July, and scores it on those after.

    python examples/baseball.py baseball.csv.gz

The log needs the columns task, date, state, action, reward, next_state and terminated. It does not
say where a pitch went, so its plans say "never swing": use it to test prediction, not to coach.

The information used here was obtained free of charge from and is copyrighted by Retrosheet.
Interested parties may contact Retrosheet at www.retrosheet.org.
"""

import sys

import numpy as np
import pandas as pd

import fastelrl as fe

pitches = pd.read_csv(sys.argv[1])
spring = pitches["date"] < 20160701
train, test = fe.read_log(pitches[spring]), fe.read_log(pitches[~spring])
print(f"{spring.sum():,} pitches to {len(train.tasks)} batters; {(~spring).sum():,} held out")

size = train.n_states, train.n_actions
print(f"{'learner':16}held-out log-likelihood a pitch")
for learner in (
    fe.IndependentMLE(*size),
    fe.PooledMLE(*size),
    fe.MBELRL(*size, transition_rank=2, reward_rank=1),
    fe.EmpiricalBayes(*size),
    fe.BayesianMBELRL(*size),
):
    learner.fit(train.tasks)
    scores = [
        learner.score(batter if batter in train.tasks else None, rows)
        for batter, rows in test.tasks.items()
    ]
    mean = np.average(scores, weights=[len(rows) for rows in test.tasks.values()])
    print(f"{type(learner).__name__:16}{mean:.4f}")
