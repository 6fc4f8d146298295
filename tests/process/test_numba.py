"""The stepping kernels in the places where Numba's cache and threads are known to go wrong."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fastelrl as fe

SAMPLE = """
import fastelrl as fe
mdp = fe.MDP([[[0.5, 0.5]], [[0.5, 0.5]]], [[0], [1]], 0.9)
print(mdp.sample(1000, rng=0).reward.sum())
"""


def start(code, *, cwd=None, **variables):
    environment = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    command = [sys.executable, "-c", code]
    return subprocess.Popen(
        command, cwd=cwd, env=environment | variables, stdout=subprocess.PIPE, text=True
    )


def answer(process):
    output, _ = process.communicate(timeout=300)
    assert process.returncode == 0
    return output


def steps(seed):
    return (
        fe.EQLearner(49, 4, 2, rng=seed).train(fe.domains.key_and_exit(), episodes=9999).steps.sum()
    )


def test_eight_processes_start_on_a_cold_cache(tmp_path):
    act = "import fastelrl as fe; print(fe.QLearner(1, 1000, rng=0).act(0, 0))"
    processes = [start(act, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(8)]
    answers = set(map(answer, processes))
    *trace, last = answer(start(act, NUMBA_CACHE_DIR=str(tmp_path), NUMBA_DEBUG_CACHE="1")).split()
    assert answers == {last + "\n"}
    assert "loaded" in trace
    assert "saved" not in trace


def test_it_runs_where_no_cache_can_be_written(tmp_path):
    """Files stand where the folders should be, which stops even a privileged user."""
    package = tmp_path / "fastelrl"
    shutil.copytree(Path(fe.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    blocked = package / "_kernels" / "stepping" / "__pycache__"
    blocked.touch()
    variables = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"], str(blocked))
    output = answer(start(SAMPLE + "print(fe.__file__)", cwd=tmp_path, **variables)).split()
    assert 400 < float(output[0]) < 600
    assert Path(output[1]).parent == package
    assert not list(tmp_path.rglob("*.nbi"))


def test_two_threads_give_what_one_does():
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(steps, range(6))) == list(map(steps, range(6)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_after_use_works():
    code = f"import os\n{SAMPLE}\nassert not os.fork() or not os.wait()[1]\n{SAMPLE}"
    lines = answer(start(code, PYTHONUNBUFFERED="1")).split()
    assert lines == lines[:1] * 3


def test_plain_python_gives_what_the_compiled_kernels_do():
    code = """
import gymnasium, warnings, fastelrl as fe
warnings.simplefilter("error")
task = fe.domains.office_loop("deliveries", slip=0.1)
agent = fe.EQLearner(108, 4, 2, initial_value=1, share_experience=True, rng=0)
agent.train(task, steps=500)
agent.update(0, 1, agent.act(0, 1), 0.0, 2, 0, False, task=task)
print(agent.q_values.sum(), agent.rollout(task, max_steps=20).states)
print(fe.domains.windy(1, rng=0)[0].sample(500, rng=0).reward.sum().round(9))
agent = fe.QLearner(704, 2, rng=0)
print(agent.train(gymnasium.make("Blackjack-v1"), episodes=50).returns, agent.q_values.sum())
"""
    assert answer(start(code, NUMBA_DISABLE_JIT="1")) == answer(start(code))
