"""Messages."""

import sys
from collections.abc import Iterable
from itertools import islice


def say(message: str) -> None:
    """One line on standard error."""
    print(" ".join(message.splitlines()), file=sys.stderr)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(texts: Iterable[str], most: int) -> str:
    """The first few, with dots for any others."""
    first = list(islice(texts, most + 1))
    return ", ".join(first[:most]) + ", ..." * (len(first) > most)
