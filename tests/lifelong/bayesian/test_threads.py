"""A fit runs on one BLAS thread, and leaves the process's setting as it was."""

from threadpoolctl import threadpool_info, threadpool_limits

import fastelrl as fe
from fastelrl.lifelong.bayesian.part import Part


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_a_fit_uses_one_thread_and_gives_the_rest_back(monkeypatch):
    during, assemble = set(), Part.assemble

    def watched(*arguments):
        during.update(blas_threads())
        return assemble(*arguments)

    monkeypatch.setattr(Part, "assemble", watched)
    (task,) = fe.domains.queues(1, rng=0)
    learner = fe.BayesianMBELRL(task.n_states, task.n_actions)
    with threadpool_limits(2, "blas"):
        learner.fit({"queue": task.sample(100, rng=0)}).policy("queue")
        assert blas_threads() == {2}
    assert during == {1}
