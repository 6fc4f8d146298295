from typing import Any

N_SHARED: int

def solve(stack: Any, shared: Any, part: slice, horizon: int, *tuples: tuple) -> None: ...
