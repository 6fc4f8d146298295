import runpy
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_every_taxi_delivers_by_nearly_the_shortest_route(capsys):
    runpy.run_path(str(EXAMPLES / "taxi.py"))
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert [row[2] for row in rows] == ["100%"] * 3
    assert max(float(row[3]) for row in rows) < float(rows[-1][3]) + 0.2


def test_the_robot_needs_fewer_steps_in_later_buildings(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "argv", ["errands.py", str(tmp_path / "steps.png"), "1"])
    runpy.run_path(str(EXAMPLES / "errands.py"))
    lines = capsys.readouterr().out.splitlines()
    alone, sharing = (sum(map(float, line.split()[-5:])) for line in lines)
    assert sharing < alone / 2
    assert (tmp_path / "steps.png").stat().st_size > 1000


def test_the_sweep_finds_that_alpha_should_fall(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "argv", ["sweep.py", str(tmp_path / "sweep.png"), "3"])
    runpy.run_path(str(EXAMPLES / "sweep.py"))
    for line in capsys.readouterr().out.splitlines():
        *_, fastest, falling = (int(share.rstrip("%")) for share in line.split()[-5:])
        assert fastest < 80 < falling
    assert (tmp_path / "sweep.png").stat().st_size > 1000
