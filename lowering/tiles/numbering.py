"""Value numbering: within a scope, a pure emitter is run only once for the same arguments.

MLIR's `cse` would give the same code, but creating the duplicates costs a third of distribution's time.
"""

import functools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

_Emitter = TypeVar("_Emitter", bound=Callable[..., Any])
_EMITTED: ContextVar[dict[Hashable, Any] | None] = ContextVar("emitted", default=None)


@contextmanager
def scope() -> Iterator[None]:
    """For filling one block from its start to its end. What is emitted here is forgotten afterwards."""
    token = _EMITTED.set(emitted := _EMITTED.get() or {})
    count = len(emitted)
    try:
        yield
    finally:
        while len(emitted) > count:
            emitted.popitem()
        _EMITTED.reset(token)


def numbered(emit: _Emitter) -> _Emitter:
    """For a function that emits pure ops, and takes hashable arguments by position."""

    @functools.wraps(emit)
    def reuse(*arguments: Hashable) -> Any:
        if (emitted := _EMITTED.get()) is None:
            return emit(*arguments)
        if (found := emitted.get(key := (emit, arguments))) is None:
            found = emitted[key] = emit(*arguments)
        return found

    return cast(_Emitter, reuse)
