"""Conditions on a step: formulas of the names of events, such as "mud & !home"."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from fastelrl import checks

NAME = re.compile(r"[^\s&|!~()]+")
CONSTANTS = {"true": "&", "True": "&", "false": "|", "False": "|"}
_TOKEN = re.compile(rf"{NAME.pattern}|\S")
_MAX_DEPTH = 100


class Condition(NamedTuple):
    """Holds if all ("&"), any ("|") or none ("!") of its terms do. A number is an event."""

    operator: str
    terms: tuple["Condition | int", ...]

    def holds(self, met: Collection[int]) -> bool:
        truths = (term in met if isinstance(term, int) else term.holds(met) for term in self.terms)
        return all(truths) if self.operator == "&" else any(truths) == (self.operator == "|")

    def events(self) -> set[int]:
        return set().union(
            *({term} if isinstance(term, int) else term.events() for term in self.terms)
        )


def read_condition(name: str, text: Any, numbers: Mapping[str, int]) -> Condition:
    """`!` binds tightest, then `&`, then `|`. `numbers` has the number of each event's name."""
    checks.instance_of(name, text, str)
    tokens = ["", *reversed(_TOKEN.findall(text))]

    def expected(what: str) -> ValueError:
        found = repr(tokens[-1]) if tokens[-1] else "the end"
        return ValueError(f"{name} is {text!r}, which has {found} where it needs {what}")

    def joined(operator: str, depth: int) -> Condition:
        terms = []
        while True:
            terms.append(joined("&", depth) if operator == "|" else factor(depth))
            if tokens[-1] != operator:
                return Condition(operator, tuple(terms))
            tokens.pop()

    def factor(depth: int) -> Condition | int:
        token = tokens[-1]
        if depth > _MAX_DEPTH:
            raise ValueError(f"{name} is nested more than {_MAX_DEPTH} deep")
        if token not in numbers and token not in (*CONSTANTS, "!", "~", "("):
            raise expected(f"one of the events {list(numbers)}")
        tokens.pop()
        if token in numbers:
            return numbers[token]
        if token in CONSTANTS:
            return Condition(CONSTANTS[token], ())
        if token != "(":
            return Condition("!", (factor(depth + 1),))
        inner = joined("|", depth + 1)
        if tokens[-1] != ")":
            raise expected("')'")
        tokens.pop()
        return inner

    condition = joined("|", 0)
    if tokens[-1]:
        raise expected("'&' or '|'")
    return condition
