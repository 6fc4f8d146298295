"""Every `time_` benchmark of the asv suites, as a pytest-benchmark case: `pytest benchmarks`."""

import inspect
import itertools
import pkgutil
from importlib import import_module

import pytest

from benchmarks import suites


def cases():
    for found in pkgutil.iter_modules(suites.__path__):
        module = import_module(f"{suites.__name__}.{found.name}")
        for name, suite in inspect.getmembers(module, inspect.isclass):
            if suite.__module__ != module.__name__ or name.startswith("_"):
                continue
            params = getattr(suite, "params", [])
            axes = params if not params or isinstance(params[0], list | tuple) else [params]
            methods = [method for method in dir(suite) if method.startswith("time_")]
            for method, values in itertools.product(methods, itertools.product(*axes)):
                label = "-".join(map(str, [f"{found.name}.{name}.{method}", *values]))
                yield pytest.param(suite, method, values, id=label)


@pytest.mark.benchmark(max_time=0.3, min_rounds=2)
@pytest.mark.parametrize(("suite", "method", "values"), list(cases()))
def test_time(benchmark, suite, method, values):
    instance = suite()
    if hasattr(instance, "setup"):
        try:
            instance.setup(*values)
        except NotImplementedError:  # asv's way to skip a combination
            pytest.skip()
    benchmark(getattr(instance, method), *values)
