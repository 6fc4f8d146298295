"""Learners in threads, across a fork, and under Ctrl-C."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastelrl as fe
from tests.process.children import output_of, start_python
from tests.process.kinds import KINDS, LEARNERS, assert_identical

FORK = """
import multiprocessing
from tests.process.kinds import KINDS, assert_identical
def carry_on(name):
    KINDS[name].teach(pupils[name], 3)
    return KINDS[name].results(pupils[name])
pupils = {name: kind.after(3) for name, kind in KINDS.items()}
with multiprocessing.get_context("fork").Pool(2) as pool:
    for name, results in zip(KINDS, pool.map(carry_on, KINDS)):
        assert_identical(results, carry_on(name))
        print(name)
"""


@pytest.fixture
def _eager_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def test_a_forked_child_carries_on_as_its_parent_does():
    assert output_of(start_python(FORK)).split() == list(KINDS)


@pytest.mark.usefixtures("_eager_threads")
@pytest.mark.parametrize("name", KINDS)
def test_two_threads_with_one_each_get_the_serial_results(name):
    kind = KINDS[name]
    with ThreadPoolExecutor(2) as threads:
        both = list(threads.map(lambda _: kind.results(kind.after(8)), range(2)))
    for results in both:
        assert_identical(results, kind.results(kind.after(8)))


@pytest.mark.usefixtures("_eager_threads")
@pytest.mark.parametrize("name", LEARNERS)
def test_two_threads_that_share_a_learner_lose_no_rows(name):
    kind = LEARNERS[name]
    learner = kind.make()

    def teach_and_read(lesson):
        kind.teach(learner, lesson)
        return learner.policy_table()["value"].notna().all()

    lessons = [lesson for lesson in range(28) if lesson % 7 != 5]  # none that replaces rows
    with ThreadPoolExecutor(2) as threads:
        assert all(threads.map(teach_and_read, lessons))
    assert learner.visits(None).sum() == 200 * len(lessons)


class Interrupter:
    """Raises KeyboardInterrupt as the package starts on its `countdown`-th line."""

    def __init__(self, countdown):
        self.countdown = countdown

    def __call__(self, frame, event, argument):
        if not frame.f_globals["__name__"].startswith("fastelrl"):
            return None
        self.countdown -= event == "line"
        if self.countdown == 0:
            raise KeyboardInterrupt
        return self

    def cuts_short(self, action):
        tracer = sys.gettrace()
        sys.settrace(self)
        try:
            action()
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(tracer)
        return False


@pytest.mark.parametrize("lesson", [3, 5])
@pytest.mark.parametrize("name", LEARNERS)
def test_ctrl_c_anywhere_in_an_update_leaves_all_of_its_rows_or_none(name, lesson):
    kind = LEARNERS[name]
    before, after = kind.after(lesson).visits(None), kind.after(lesson + 1).visits(None)
    expected = kind.results(kind.after(lesson + 3))
    countdown = 1
    learner = kind.after(lesson)
    while Interrupter(countdown).cuts_short(lambda: kind.teach(learner, lesson)):  # noqa: B023
        if not np.array_equal(learner.visits(None), after):
            np.testing.assert_array_equal(learner.visits(None), before)
            kind.teach(learner, lesson)
        kind.teach(learner, lesson + 1)
        kind.teach(learner, lesson + 2)
        assert_identical(kind.results(learner), expected)
        learner, countdown = kind.after(lesson), countdown + 1 + countdown // 20
    assert countdown > 50


KILLED_WHILE_FITTING = """
import os, sys
from pathlib import Path
from fastelrl.cli.files import sole_writer
with sole_writer(Path(sys.argv[1])):
    os._exit(0)
"""

LONG_LOG = """
import sys
from fastelrl.cli import main
sys.exit(main(["fit", sys.argv[1], "--out", sys.argv[2]]))
"""


def test_the_lock_of_a_killed_command_does_not_block_the_next(tmp_path):
    (log := tmp_path / "log.csv").write_text("task,state,action,next_state\nt,s,a,s\n")
    output_of(start_python(KILLED_WHILE_FITTING, model := tmp_path / "model"))
    assert list(tmp_path.glob(".*.lock"))
    output_of(start_python(LONG_LOG, log, model))
    assert fe.load(model).tasks == ["t"]


def test_ctrl_c_stops_the_command_line_and_leaves_the_model(tmp_path):
    LEARNERS["PooledMLE"].after(1).save(model := tmp_path / "model")
    os.mkfifo(log := tmp_path / "log")
    child = start_python(LONG_LOG, log, model)
    with log.open("w") as endless:
        endless.write("task,state,action,next_state\n" + "t,s,a,s\n" * 100_000)
        endless.flush()
        child.send_signal(signal.SIGINT)
    assert child.communicate(timeout=60) == ("", "fastelrl: interrupted\n")
    assert child.returncode == 130
    assert isinstance(fe.load(model), fe.PooledMLE)
