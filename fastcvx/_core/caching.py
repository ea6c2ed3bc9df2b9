"""A cached property that takes no lock."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class cached_property(Generic[Value]):
    """An attribute that is computed at its first use. Threads that race may each compute it.

    On Python 3.11, the one in `functools` holds a lock that all instances share. Fits on other
    threads wait for it, and a child that is forked meanwhile waits for ever.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        # Going through `vars` would slow every later look-up of the instance's attributes.
        object.__setattr__(instance, self._compute.__name__, value := self._compute(instance))
        return value
