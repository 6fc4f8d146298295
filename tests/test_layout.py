"""Imports go one way, and heavy libraries load only when they are needed."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import fastelrl as fe

PACKAGE = Path(fe.__file__).parent
# Each layer may import only those that come after it.
LAYERS = [
    "__main__",
    "__init__",
    "cli",
    "plot",
    "experiments",
    "io",
    "domains",
    "composite",
    "lifelong",
    "ella",
    "planning",
    "mdp",
    "storage",
    "tasks",
    "atomic",
    "checks",
    "_kernels",
]


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, layer, *_ = [*(prefix + alias.name).split("."), "__init__"]
                if package == "fastelrl":
                    yield layer if layer in LAYERS else "__init__"


def test_imports_go_down_the_layers_only():
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for layer in imported_layers(path):
            assert LAYERS.index(layer) >= LAYERS.index(own), f"{path} imports {layer}"


def test_learning_and_planning_load_no_heavy_library():
    program = """
import sys
import fastelrl as fe
fe.solve(fe.MDP([[[1.0]]], [[1.0]], 0.9))
rows = fe.Transitions([0, 1], [0, 0], [0, 1], [1, 0])
for learner in (fe.BayesianMBELRL(2, 1), fe.MBELRL(2, 1, transition_rank=1, reward_rank=1)):
    learner.partial_fit(0, rows).policy(0)
print(*{"numba", "pandas", "matplotlib", "joblib", "gymnasium", "tqdm"} & set(sys.modules))
"""
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert loaded.stdout.split() == []


@pytest.mark.parametrize("stub", sorted(PACKAGE.rglob("*.pyi")), ids=lambda stub: stub.stem)
def test_stubs_name_only_what_their_kernels_have(stub):
    module = ".".join(stub.relative_to(PACKAGE.parent).with_suffix("").parts)
    kernel = __import__(module, fromlist="*")
    for node in ast.parse(stub.read_text()).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            assert hasattr(kernel, node.name)
