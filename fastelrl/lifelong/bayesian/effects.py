"""The effects that each part of the model may have. The evidence chooses among them."""

from collections.abc import Iterator
from itertools import product
from typing import Literal, NamedTuple, TypeAlias

from fastelrl.lifelong.bayesian.constants import PARTNER_COLUMNS
from fastelrl.lifelong.bayesian.steps import Variable

Variables: TypeAlias = tuple[Variable, ...]
Role: TypeAlias = Literal["core", "modifier"] | None

ACTION, ACTS, STATE, MOVE, EDGES, CONTEXT, OPTION = map(
    Variable, ("action", "acts", "state", "move", "edges", "context", "option")
)


class Effect(NamedTuple):
    """A weight for each combination of the `key`'s values, times the product of the `slope`'s.

    A core effect is never ruled out, in the mean or as a difference between tasks. A
    modifier, by which a column changes what an action does, is never ruled out in the errors.
    """

    key: Variables
    slope: Variables = ()
    role: Role = None


# Every part has these two, first: a weight for each slot, and one for each group of slots.
FINEST = [Effect((CONTEXT, OPTION)), Effect((CONTEXT,))]


def of_pair(n_columns: int) -> Iterator[Effect]:
    """What a number that belongs to a state and an action is made of."""
    yield from _crossed([(), (ACTION,)], [()], role="core")
    yield from (Effect((), (ACTION,)), Effect((), (ACTS,)), Effect((STATE,)))
    for column in range(n_columns):
        level, *bands = _variables(column, "level", "quarter", "sixteenth")
        yield Effect((), (level,), role="core")
        yield Effect((ACTION,), (level,), "modifier")
        yield from _crossed([(), (ACTION,)], [(level, level)])
        yield from _crossed([(), (level,)], [(ACTION, level)])
        for variable in (level, *bands):
            yield from _crossed([(variable,), (variable, ACTION)], [()])
        yield from (Effect((end,)) for end in _variables(column, "top", "bottom"))
        for other in _partners(column, n_columns):
            partner = Variable("level", other)
            yield Effect((partner,), (level,))
            if other < column:
                yield from _crossed([(), (ACTION,)], [(level, partner)])
                yield Effect((level, partner))


def of_ending(n_columns: int) -> Iterator[Effect]:
    """The log-odds that a step ends its episode."""
    return (effect._replace(slope=(OPTION, *effect.slope)) for effect in of_pair(n_columns))


def of_reward(n_columns: int) -> Iterator[Effect]:
    """The reward of a step that carries on; its option is the next state."""
    yield from of_pair(n_columns)
    for column in range(n_columns):
        level, onward, step = _variables(column, "level", "next", "step")
        yield Effect((), (step,), role="core")
        flows = step, *_variables(column, "under top", "over bottom")
        yield from _crossed([(), (ACTION,)], [(slope,) for slope in (onward, *flows)])
        yield from _crossed([()], [(flow, ACTION) for flow in flows])
        keys = onward, step, *_variables(column, "direction", "bound")
        yield from _crossed([(key,) for key in keys] + [(onward, ACTION), (level, onward)], [()])
        for other in _partners(column, n_columns):
            partner = Variable("level", other)
            yield from _crossed([()], [(flow, partner) for flow in flows[:2]])
            yield from _crossed([(partner,)], [(flow,) for flow in flows[:2]])
    yield from _moves()
    yield from _crossed([(OPTION,), (OPTION, ACTION)], [()])


def of_column(column: int, n_columns: int) -> Iterator[Effect]:
    """The logit of a column's next level, given those of the columns before it."""
    level, onward, step, direction = _variables(column, "level", "next", "step", "direction")
    stays, bound, quarter = _variables(column, "stays", "bound", "quarter")
    top, under, bottom, over = _variables(column, "top", "under top", "bottom", "over bottom")
    yield from _crossed([(), (ACTION,)], [(step,), (stays,)], role="core")
    yield from _crossed([(), (ACTION,), (level,)], [(step,), (stays,), (step, step)])
    yield from _crossed([(), (ACTION,)], [(step, level), (stays, level)])
    yield from _crossed([()], [(step, ACTION), (under, under)])
    for key in (direction,), (bound,), (step,), (onward,), (step, quarter), (level, onward):
        yield from _crossed([key, (*key, ACTION)], [()])
    yield Effect(_variables(column, "precedent"))
    yield from _crossed([(under,), (over,), (top, onward), (bottom, onward)], [()])
    for other in _partners(column, n_columns):
        partner = Variable("level", other)
        yield Effect((ACTION,), (step, partner), "modifier")
        yield from _crossed([(), (direction,)], [(step, partner)])
        yield from _crossed([(partner,), (partner, ACTION), (partner, level)], [(step,)])
        yield from _crossed([(partner, step), (partner, onward), (partner, step, ACTION)], [()])
        yield Effect((partner, level, onward))
        if other < column:
            its_next, its_step, its_sales = _variables(other, "next", "step", "under top")
            yield from _crossed([()], [(step, its_step), (step, its_next)])
            yield from _crossed([(its_step, step), (its_next, onward), (its_sales, under)], [()])
    yield from _moves()
    yield from _crossed([(STATE, onward), (STATE, ACTION, onward)], [()])


def of_practice(n_columns: int) -> Iterator[Effect]:
    """The logit of an action in a state."""
    yield from (Effect((), (ACTION,)), Effect((ACTION,), role="core"))
    for column in range(n_columns):
        level, quarter = _variables(column, "level", "quarter")
        yield from (Effect((), (ACTION, level), role="core"), Effect((ACTION,), (level,)))
        yield from _crossed([(ACTION, level), (ACTION, quarter)], [()])


def of_extremes(n_columns: int) -> Iterator[Variables]:
    """The keys on which the chance of an extreme reward may depend. The last is the pair."""
    yield from ((), (ACTION,), (OPTION,), (STATE,), (OPTION, ACTION))
    for column in range(n_columns):
        for variable in _variables(column, "level", "next", "step"):
            yield from ((variable,), (variable, ACTION))
    yield from ((CONTEXT, OPTION), (CONTEXT,))


def _moves() -> Iterator[Effect]:
    """The steps of several columns together, which may differ where columns are at their bounds."""
    return _crossed([(MOVE,), (MOVE, ACTION), (MOVE, EDGES), (MOVE, EDGES, ACTION)], [()])


def _crossed(keys: list[Variables], slopes: list[Variables], role: Role = None) -> Iterator[Effect]:
    return (Effect(key, slope, role) for key, slope in product(keys, slopes))


def _variables(column: int, *kinds: str) -> Variables:
    return tuple(Variable(kind, column) for kind in kinds)


def _partners(column: int, n_columns: int) -> list[int]:
    return sorted(range(n_columns), key=lambda other: abs(other - column))[1 : 1 + PARTNER_COLUMNS]
