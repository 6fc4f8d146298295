"""The manual's code runs, its links lead somewhere, and its reference matches the docstrings."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

from fastelrl.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

matplotlib.use("Agg")


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def commands(page):
    """Those that read the files which the page's code has written."""
    text = page.read_text("utf-8").replace("\\\n", "")
    return re.findall(r"^\$ fastelrl ((?:fit|policy|assess) .*)", text, re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(python_blocks, PAGES)), ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in python_blocks(page):
        exec(compile(block, page, "exec"), names)
    pyplot.close("all")
    for line in commands(page):
        assert main(shlex.split(line)) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_reference_is_up_to_date():
    written = runpy.run_path(str(ROOT / "docs/write_reference.py"))["reference"]()
    stored = (ROOT / "docs/reference.md").read_text("utf-8")
    assert stored == written, "run: python docs/write_reference.py"


def run_example(name, monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


def scores(output):
    return {name: float(score) for name, score in re.findall(r"^(\w+) +(-?[\d.]+)$", output, re.M)}


def test_sharing_helps_on_the_frozen_lakes(monkeypatch, capsys):
    found = scores(run_example("frozen_lake.py", monkeypatch, capsys))
    assert min(found["MBELRL"], found["BayesianMBELRL"]) > found["IndependentMLE"]


def test_the_baseball_example_scores_every_learner(monkeypatch, capsys, tmp_path):
    pitches = ["0-0,take,0,0-1,False", "0-1,swing,0.9,single,True", "0-0,swing,0,out,True"]
    lines = [
        f"batter-{batter},{date},{pitch}"
        for date, n_batters in ((20160404, 3), (20160801, 4))
        for batter in range(n_batters)
        for pitch in pitches * 5
    ]
    log = tmp_path / "pitches.csv"
    log.write_text("\n".join(["task,date,state,action,reward,next_state,terminated", *lines]))
    found = scores(run_example("baseball.py", monkeypatch, capsys, log))
    assert len(found) == 5
    assert found["PooledMLE"] > found["IndependentMLE"]


def test_buses_are_replaced_from_some_mileage_on_with_no_holes(monkeypatch, capsys, tmp_path):
    rng, lines = np.random.default_rng(0), ["task,state,action,next_state"]
    for bus in range(40):
        mileage, limit = 0, rng.choice([45, 55, 70])  # no other mileage sees a replacement
        for _ in range(150):
            after = (mileage < limit) * mileage + rng.binomial(2, 0.35)
            lines.append(f"m{bus % 4},{mileage},{'keep' if mileage < limit else 'replace'},{after}")
            mileage = after
    (tmp_path / "buses.csv").write_text("\n".join(lines))
    output = run_example("buses.py", monkeypatch, capsys, tmp_path / "buses.csv")
    rows = [line.replace(",", "").split() for line in output.splitlines()[1:]]
    assert [(150_000 < float(row[2]) < 350_000, row[3]) for row in rows] == [(True, "0")] * 4


@pytest.mark.slow
def test_sharing_helps_the_robots(monkeypatch, capsys, tmp_path):
    output = run_example("robots_lqr.py", monkeypatch, capsys, tmp_path / "cost.png")
    excess = [float(share) for share in re.findall(r"([\d.]+)%", output)]
    assert all(shared < alone for alone, shared in zip(excess[::2], excess[1::2], strict=True))
    assert (tmp_path / "cost.png").stat().st_size > 1000
