"""Writes reference.md from the docstrings: `python docs/write_reference.py`."""

import inspect
from functools import cached_property
from pathlib import Path

import fastelrl as fe


def signature(name, function):
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return f"{name}{inspect.Signature(parameters)}"


def as_markdown(docstring):
    """Turns the entries under `Args:` and the like into a list."""
    lines = []
    for line in docstring.splitlines():
        if line.startswith("    ") and not line.startswith("     ") and ": " in line:
            names, text = line.strip().split(": ", 1)
            line = f"- `{names}`: {text}"
        lines.append(line)
    return "\n".join(lines)


def members(kind, documented):
    """Public methods and properties, except those of a base class that has its own entry."""
    for name, member in inspect.getmembers(kind):
        owner = next((base for base in kind.__mro__ if name in vars(base)), object)
        text = inspect.getdoc(member) or "Internal"
        inherited = any(base in documented and owner in base.__mro__ for base in kind.__mro__[1:])
        if name.startswith("_") or inherited or text.startswith("Internal"):
            continue
        if isinstance(member, property | cached_property):
            yield name, text
        elif inspect.isroutine(member) and owner.__module__.startswith("fastelrl"):
            yield signature(name, member), text


def entry(prefix, name, thing, documented):
    yield f"### {name}"
    if not inspect.isabstract(thing):
        yield f"`{signature(f'{prefix}.{name}', thing)}`"
    yield as_markdown(inspect.getdoc(thing))
    for heading, text in members(thing, documented) if inspect.isclass(thing) else ():
        yield f"**`.{heading}`**\n{as_markdown(text)}"


def reference():
    parts = ["# API reference", "Written from the docstrings by `python docs/write_reference.py`."]
    documented = [getattr(fe, name) for name in fe.__all__]
    for prefix, module in {"fe": fe, **{f"fe.{n}": getattr(fe, n) for n in fe.__all__}}.items():
        if inspect.ismodule(module):
            parts.append(f"## {prefix}")
            for name in sorted(module.__all__, key=str.lower):
                if callable(thing := getattr(module, name)):
                    parts += entry(prefix, name, thing, documented)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), "utf-8")
