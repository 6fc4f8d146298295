"""Times us beside rivals in one run. Each module of this package has `comparisons()`."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Comparison:
    """One row of the table: seconds for the same job, ours and the best rival's."""

    job: str
    peer: str
    ours: float
    theirs: float
    note: str = ""

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


@dataclass
class Entrant:
    """`run(*prepare())` is timed; `prepare` is not, so each timing can start from fresh objects."""

    run: Callable[..., Any]
    prepare: Callable[[], tuple] = tuple
    times: list[float] = field(default_factory=list)

    def time_once(self) -> Any:
        arguments = self.prepare()
        start = time.perf_counter()
        answer = self.run(*arguments)
        self.times.append(time.perf_counter() - start)
        return answer


def race(
    job: str,
    ours: Entrant,
    peers: dict[str, Entrant],
    check: Callable[[Any], None],
    *,
    note: str = "",
    seconds: float = 1.0,
) -> Comparison:
    """Best times over interleaved rounds. `check` sees every entrant's answer and raises if wrong.

    A rival more than three times slower than the best after two rounds is dropped.
    """
    for entrant in (ours, *peers.values()):
        check(entrant.time_once())
        entrant.time_once()
    fastest = min(min(peer.times) for peer in peers.values())
    running = [ours, *(peer for peer in peers.values() if min(peer.times) < 3 * fastest)]
    deadline = time.perf_counter() + seconds
    while len(ours.times) < 3 or time.perf_counter() < deadline:
        for entrant in running:
            entrant.time_once()
    best = min(peers, key=lambda name: min(peers[name].times))
    return Comparison(job, best, min(ours.times), min(peers[best].times), note)
