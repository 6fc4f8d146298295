"""Saving, loading and pickling of the package's classes, and of users' subclasses of them."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Self

from fastelrl.storage import values
from fastelrl.storage.file import PathLike, State, read, write


class Saveable(ABC):
    """Gives `save`, `load` and pickling to a class that has `_state` and `_restore`.

    An object of a user's subclass is rebuilt in three steps. Its constructor is called with the
    arguments of the first call, the package's attributes are replaced by the restored ones, and its
    public attributes are set again.
    """

    _call: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        new = super().__new__(cls)
        if not _is_built_in(cls):
            new._call = args, kwargs
        return new

    @abstractmethod
    def _state(self) -> State:
        """Everything needed to resume with identical results."""

    @classmethod
    @abstractmethod
    def _restore(cls, state: State) -> Self:
        """The inverse of `_state`. It validates every array that a kernel will read."""

    def save(self, path: PathLike) -> None:
        """Writes this object to exactly `path`, atomically. `load` reads it back."""
        state = self._state()
        if not _is_built_in(type(self)):
            state = state | {"subclass": self._encoded_subclass()}
        write(path, type(self).__name__, state)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """The object of this class whose `save` wrote `path`. Nothing in the file is run."""
        name, state = read(path)
        kind = cls._kind_to_load(path, name, "subclass" in state)
        try:
            if "subclass" not in state:
                return kind._restore(state)
            return kind._restore_subclass(state, *values.decode(state["subclass"]))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is not a whole {name}: {cause}") from error

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[Any, ...]]:
        if _is_built_in(type(self)):
            return self._restore, (self._state(),)
        return self._restore_subclass, (self._state(), *self._own_call(), self._public_attributes())

    @classmethod
    def _kind_to_load(cls, path: PathLike, name: str, is_users: bool) -> type[Self]:
        """This class or a built-in subclass of it. A file never chooses a user's class."""
        if is_users:
            if name == cls.__name__ and not _is_built_in(cls):
                return cls
            raise ValueError(f"{path} was saved by a subclass, {name}: use {name}.load(path)")
        kind = {kind.__name__: kind for kind in _built_in_family(Saveable)}.get(name)
        if kind is None:
            raise ValueError(f"{path} holds a {name!r}, which this fastelrl does not know")
        if not issubclass(kind, cls):
            raise ValueError(f"{path} holds a {name}, not a {cls.__name__}")
        return kind

    # Users' subclasses

    @classmethod
    def _built_in_base(cls) -> type[Any]:
        return next(filter(_is_built_in, cls.__mro__))

    @classmethod
    def _restore_base(cls, state: State) -> "Saveable":
        """An object with only the package's attributes. A user's constructor has not run."""
        return cls._built_in_base()._restore(state)

    @classmethod
    def _has_own_constructor(cls) -> bool:
        return cls.__init__ is not cls._built_in_base().__init__

    @classmethod
    def _restore_subclass(
        cls, state: State, args: tuple[Any, ...], kwargs: State, attributes: State
    ) -> Self:
        return cls._rebuilt(cls._restore_base(state), args, kwargs, attributes)

    @classmethod
    def _rebuilt(
        cls, base: "Saveable", args: tuple[Any, ...], kwargs: State, attributes: State
    ) -> Self:
        """An object of this class from its own constructor, with the contents of `base`."""
        new = cls(*args, **kwargs) if cls._has_own_constructor() else cls.__new__(cls)
        vars(new).update(vars(base) | attributes, _call=(args, kwargs))
        return new

    def _afresh(self, empty: Self) -> Self:
        """For `fit`: `empty`, new from the built-in constructor, with a subclass's own arguments.

        Of the public attributes, only those named after a constructor's argument are kept.
        """
        if _is_built_in(type(self)):
            return empty
        constructors = (vars(kind).get("__init__") for kind in type(self).__mro__[:-1])
        names = {n for init in constructors if init for n in inspect.signature(init).parameters}
        args, kwargs = self._own_call()
        kept = {n: v for n, v in self._public_attributes().items() if n in names or n in kwargs}
        return self._rebuilt(empty, args, kwargs, kept)

    def _own_call(self) -> tuple[tuple[Any, ...], State]:
        """The arguments of the subclass's constructor, if it has one."""
        return self._call if self._has_own_constructor() else ((), {})

    def _public_attributes(self) -> State:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _encoded_subclass(self) -> Any:
        """Attributes that a file cannot hold are left out: the constructor makes them again."""
        args, kwargs = self._own_call()
        given = inspect.signature(type(self).__init__).bind_partial(self, *args).arguments | kwargs
        for name, value in list(given.items())[1:]:
            if not values.is_storable(value):
                raise TypeError(
                    f"cannot save {type(self).__name__}: its argument {name} is {value!r:.80}, and "
                    "a file holds only numbers, text, None, arrays, and lists, tuples and dicts of "
                    "these. Pickle it instead"
                )
        attributes = {n: v for n, v in self._public_attributes().items() if values.is_storable(v)}
        return values.encode([args, kwargs, attributes])


def _is_built_in(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "fastelrl"


def _built_in_family(kind: type[Any]) -> Iterator[type[Any]]:
    for subclass in filter(_is_built_in, kind.__subclasses__()):
        yield subclass
        yield from _built_in_family(subclass)
