"""Everything that can be saved: how to make one, teach it a numbered lesson, and look into it.

`python -m tests.process.kinds` writes the sample files of today's format version.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import fastelrl as fe
from fastelrl.storage import FORMAT_VERSION

SAMPLES = Path(__file__).parent / "saved"
STATES = ("NA", "007", "7", "대기", "=A1", "late")
ACTIONS = ("wait", "go", "jump")
TASKS = ("north", 7, "남쪽")
SAMPLE_LESSONS = 4


@dataclass(frozen=True)
class Kind:
    """`facts` is what any later version must read from a file; `results` is all that it shows."""

    make: Callable
    teach: Callable
    facts: Callable
    results: Callable

    def after(self, n_lessons):
        pupil = self.make()
        for lesson in range(n_lessons):
            self.teach(pupil, lesson)
        return pupil


def teach_learner(learner, lesson):
    """Tasks come back; endings, states and actions come late; labels come in any order."""
    rng = np.random.default_rng(lesson)
    states = rng.permutation(STATES[: 4 + lesson // 2]).tolist()
    actions = ACTIONS[: 2 + lesson // 3]
    state, next_state = rng.integers(len(states), size=(2, 200))
    action = rng.integers(len(actions), size=200)
    columns = state, action, rng.normal(action == 1, 0.1), next_state, rng.random(200) < lesson / 50
    rows = fe.Transitions(*columns, states=states, actions=actions)
    learner.partial_fit(TASKS[lesson % 3], rows, replace=lesson % 7 == 5)


def learner_facts(learner):
    labels = [repr(label) for label in (*learner.tasks, *learner.states, *learner.actions)]
    visits = [learner.visits(task) for task in learner.tasks]
    return [labels, learner.gamma, visits, learner.policy(TASKS[0])]


def learner_results(learner):
    models = [learner.model(task) for task in (*learner.tasks, None)]
    tables = [table for model in models for table in (*model.to_dense(), model.ending)]
    return [*learner_facts(learner), *tables, learner.policy_table()["value"]]


def learner_kind(name, **settings):
    return Kind(
        lambda: getattr(fe, name)(2, 2, gamma=0.8, **settings),
        teach_learner,
        learner_facts,
        learner_results,
    )


def errand():
    return fe.CompositeTask(fe.domains.chain(1, rng=0)[0], [[4], [0]])


def agent_kind(make):
    return Kind(
        make,
        lambda agent, lesson: agent.train(errand(), episodes=2, max_steps=30),
        lambda agent: [agent.q_values.copy()],
        lambda agent: [agent.q_values.copy(), agent.rollout(errand(), max_steps=30).states],
    )


def teach_ella(ella, lesson):
    rng = np.random.default_rng(lesson)
    ella.partial_fit(TASKS[lesson % 3], rng.normal(size=4), rng.random(4))


def supervised_kind(name, target, prediction):
    def teach(model, lesson):
        X = np.random.default_rng(lesson).normal(size=(12, 3))
        model.partial_fit(TASKS[lesson % 3], X, target(X @ [1, 2, lesson % 3]))

    return Kind(
        lambda: getattr(fe, name)(),
        teach,
        lambda model: [np.sign(model.predict(TASKS[0], [[2, 2, 0], [-2, -2, 0]]))],
        lambda model: [getattr(model, prediction)(task, np.eye(3)) for task in model.tasks],
    )


LEARNERS = {
    "BayesianMBELRL": learner_kind("BayesianMBELRL"),
    "MBELRL": learner_kind("MBELRL", transition_rank=2, reward_rank=2),
    "EmpiricalBayes": learner_kind("EmpiricalBayes"),
    "IndependentMLE": learner_kind("IndependentMLE"),
    "PooledMLE": learner_kind("PooledMLE"),
}
KINDS = LEARNERS | {
    "EQLearner": agent_kind(lambda: fe.EQLearner(5, 2, 2, rng=0)),
    "QLearner": agent_kind(lambda: fe.QLearner(5, 2, rng=0)),
    "ModelBasedEQLearner": agent_kind(lambda: fe.ModelBasedEQLearner(5, 2, 2, rng=0)),
    "ELLA": Kind(
        lambda: fe.ELLA(4, 2, sparsity=1e-3, basis_penalty=1e-3),
        teach_ella,
        lambda ella: [ella.basis],
        lambda ella: [ella.basis, *map(ella.codes, ella.tasks)],
    ),
    "ELLARegressor": supervised_kind("ELLARegressor", np.positive, "predict"),
    "ELLAClassifier": supervised_kind("ELLAClassifier", lambda y: (y > 0) * 1, "predict_proba"),
}


def assert_identical(first, second):
    for one, other in zip(first, second, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


def write_samples():
    folder = SAMPLES / f"version-{FORMAT_VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    facts = {}
    for name, kind in KINDS.items():
        pupil = kind.after(SAMPLE_LESSONS)
        pupil.save(folder / f"{name}.npz")
        facts |= {f"{name} {number}": fact for number, fact in enumerate(kind.facts(pupil))}
    np.savez_compressed(folder / "facts.npz", **facts)


if __name__ == "__main__":
    write_samples()
