"""Random numbers, and the one sampler of outcomes."""

from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from fastelrl._kernels.stepping.compiling import compiled_as, inline, kernel, unsigned
from fastelrl._kernels.stepping.layouts import UNLISTED, Table

Seed: TypeAlias = np.uint64

LOW_BITS = 2**32 - 1
_INCREMENT, _MASK = 0xA0761D6478BD642F, 0xE7037ED1A0B428DB


@intrinsic
def _folded_product(_typing: Any, left: Any, right: Any) -> Any:
    """The two halves of a 128-bit product, xored together."""

    def emit(_context: Any, builder: Any, _signature: Any, factors: Any) -> Any:
        wide, word = ir.IntType(128), ir.IntType(64)
        product = builder.mul(*(builder.zext(factor, wide) for factor in factors))
        return builder.trunc(builder.xor(product, builder.lshr(product, wide(64))), word)

    return types.uint64(types.uint64, types.uint64), emit


def random_bits(seed: Seed) -> tuple[Seed, Any, Any]:
    """Wang Yi's wyrand: the next seed, and two independent whole numbers below 2**32."""
    state = (int(seed) + _INCREMENT) % 2**64
    upper, lower = divmod(state * (state ^ _MASK), 2**64)
    return unsigned(state), *map(np.int64, divmod(upper ^ lower, 2**32))  # type: ignore


@compiled_as(random_bits)
def _random_bits(seed: Any) -> Any:
    def body(seed: Seed) -> tuple[Seed, Any, Any]:
        seed += unsigned(_INCREMENT)
        bits: Any = _folded_product(seed, seed ^ unsigned(_MASK))  # type: ignore
        return seed, np.int64(bits >> unsigned(32)), np.int64(bits & unsigned(LOW_BITS))

    return body


def _ziggurat_widths() -> NDArray:
    """256 layers of equal area under exp(-x**2 / 2); the widest stands for the tail too."""
    tail, area = 3.6541528853610088, 4.92867323399e-3
    widths = [area / np.exp(-(tail**2) / 2), tail]
    while len(widths) < 256:
        widths.append(np.sqrt(-2 * np.log(area / widths[-1] + np.exp(-(widths[-1] ** 2) / 2))))
    return np.array([*widths, 0])


_WIDTHS = _ziggurat_widths()
_HEIGHTS = np.exp(-(_WIDTHS**2) / 2)


@inline
def _normal(seed: Seed) -> tuple[Seed, float]:
    """Marsaglia and Tsang's ziggurat."""
    while True:
        seed, high, low = random_bits(seed)
        layer, tail = low & 255, _WIDTHS[1]
        value = ((high + 0.5) * 2.0**-31 - 1) * _WIDTHS[layer]
        if abs(value) < _WIDTHS[layer + 1]:
            return seed, value
        while layer == 0:
            seed, high, low = random_bits(seed)
            beyond = -np.log((high + 0.5) * 2.0**-32) / tail
            if beyond**2 < -2 * np.log((low + 0.5) * 2.0**-32):
                return seed, np.copysign(tail + beyond, value)
        height = _HEIGHTS[layer] + (low >> 8) * 2.0**-24 * (_HEIGHTS[layer + 1] - _HEIGHTS[layer])
        if height < np.exp(-(value**2) / 2):
            return seed, value


@kernel
def fill_aliases(starts: NDArray, chance: NDArray, aliases: NDArray, queue: NDArray) -> None:
    """Walker's alias tables, one for each row of `starts`. Overwrites `chance`."""
    for row in range(len(starts) - 1):
        low, high = starts[row], starts[row + 1]
        total = 0.0
        for place in range(low, high):
            total += chance[place]
        scale = (high - low) / total
        # Outcomes below their share fill the queue from the front, the others from the back.
        n_small, large = 0, high - low
        for place in range(low, high):
            chance[place] *= scale
            aliases[place].alias, aliases[place].alias_arrival = place, aliases[place].arrival
            queue[n_small] = queue[large - 1] = place
            is_small = int(chance[place] < 1)
            n_small += is_small
            large -= 1 - is_small
        small = 0
        while small < large < high - low:
            taker, giver = queue[small], queue[large]
            aliases[taker].cut = min(max(chance[taker] * 2.0**32, 0), LOW_BITS)
            aliases[taker].alias, aliases[taker].alias_arrival = giver, aliases[giver].arrival
            chance[giver] -= 1 - chance[taker]
            small += 1
            large += chance[giver] < 1


@inline
def draw(table: Table, row: int, seed: Seed) -> tuple[Seed, int, int]:
    """The seed, an outcome and its arrival. One read gives both arrivals that the draw may pick."""
    seed, high, low = random_bits(seed)
    first = table.starts[unsigned(row)]
    outcome = first + (high * (table.starts[unsigned(row + 1)] - first) >> 32)
    entry = table.aliases[unsigned(outcome)]
    stays = (low - entry.cut) >> 63  # A mask, since a branch here could not be predicted.
    outcome = entry.alias ^ (entry.alias ^ outcome) & stays
    return seed, outcome, entry.alias_arrival ^ (entry.alias_arrival ^ entry.arrival) & stays


@inline
def step(table: Table, pair: int, certain: bool, seed: Seed) -> tuple[Seed, int, int, float, bool]:
    """The seed, the outcome, the next state, the reward, and whether the world ends."""
    if certain:
        outcome, arrival = pair, table.aliases[unsigned(pair)].arrival
    else:
        seed, outcome, arrival = draw(table, pair, seed)
    reward = table.rewards[unsigned(outcome)]
    if not certain and table.reward_noise:
        seed, noise = _normal(seed)
        reward += table.reward_noise * noise
    if arrival >= 0:
        return seed, outcome, arrival, reward, False
    if certain or arrival != UNLISTED:
        return seed, outcome, ~arrival, reward, True
    listed = table.starts[pair]
    seed, high, _ = random_bits(seed)
    arrival = high * (table.n_states - (outcome - listed)) >> 32
    while listed < outcome and table.aliases[listed].arrival <= arrival:
        listed, arrival = listed + 1, arrival + 1
    return seed, outcome, arrival, reward, False
