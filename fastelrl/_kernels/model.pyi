from typing import Any, NamedTuple

from numpy.typing import NDArray

MAX_CONTRACTION: float
LEAST_ENDING: float

class Matrix(NamedTuple):
    data: Any
    indptr: Any = None
    indices: Any = None
    spread: Any = None
    ending: Any = None
    squares: Any = None
    is_sorted: bool = False

class Model:
    matrix: Matrix
    rewards: NDArray
    first: NDArray | None
    actions: NDArray | None
    rows: NDArray | None
    n_states: int
    n_actions: int
    gamma: float
    mean_row: float
    contraction: float
    rounding: float
    reward_scale: float
    shares_rows: bool
    continuing: bool
    is_dense: bool
    is_graph: bool
    is_discounted: bool
    def __init__(
        self,
        matrix: Matrix,
        rewards: NDArray,
        gamma: float,
        n_actions: int,
        first: NDArray | None = None,
        actions: NDArray | None = None,
        rows: NDArray | None = None,
        may_shift: bool = True,
    ) -> None: ...
    def with_rewards(self, rewards: NDArray, gamma: float, may_shift: bool = True) -> Model: ...
    def following(self, policy: NDArray, gamma: float) -> Model: ...
    def with_pairs(self, pairs: NDArray) -> Model: ...
    def mixed(self, weights: NDArray, gamma: float) -> Model: ...
    def table(self, of_pairs: NDArray, missing: float) -> NDArray: ...
    def starts(self) -> NDArray: ...
    def states(self) -> NDArray: ...
    def row_numbers(self) -> NDArray: ...
    def self_loops(self) -> NDArray: ...
    def actions_of(self, policy: NDArray) -> NDArray: ...
    def pairs_of(self, actions: NDArray) -> Any: ...
