"""Messages."""

import sys


def say(message: str) -> None:
    """One line on standard error."""
    print(" ".join(message.splitlines()), file=sys.stderr)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
