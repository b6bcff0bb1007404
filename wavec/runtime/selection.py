"""Which back end and target to use: `wavec.use`, then the environment, then what is installed."""

import dataclasses
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from types import UnionType
from typing import (
    TYPE_CHECKING,
    Any,
    Literal,
    NamedTuple,
    SupportsIndex,
    get_args,
    get_origin,
    get_type_hints,
)

from wavec.errors import Unsupported
from wavec.literals import parse_assignments
from wavec.runtime import history
from wavec.runtime.hip import devices
from wavec.targets import DEFAULT_TARGET, TARGET_NAMES

if TYPE_CHECKING:
    from wavec.emulator.settings import Settings

BACKENDS = ("hip", "emulator", "cpu", "reference")


class Selection(NamedTuple):
    """None leaves the choice to wavec."""

    backend: str | None = None
    target: str | None = None
    settings: "Settings | None" = None  # of the emulator

    @contextmanager
    def active(self) -> Iterator["Selection"]:
        outer, token = _chosen.get(), _chosen.set(self)
        try:
            with history.recording(self, outer):
                yield self
        finally:
            _chosen.reset(token)

    def emulator_settings(self) -> "Settings":
        return self.settings or _parse_settings(os.environ.get("WAVEC_EMULATOR", ""))


_chosen: ContextVar[Selection | None] = ContextVar("wavec.selection", default=None)
# Every launch reads two variables, and `os.environ.get` takes a microsecond to find that one is not set.
_variable = os.environ._data.get  # type: ignore[attr-defined]


def current() -> Selection:
    return _chosen.get() or _from_environment(_variable(b"WAVEC_BACKEND"), _variable(b"WAVEC_TARGET"))


def current_or_forwards() -> Selection:
    """As `current`, but within torch's backward pass, what was current in its forward pass."""
    chosen: Selection | None = history.of_forward(_chosen.get())
    return chosen or _from_environment(_variable(b"WAVEC_BACKEND"), _variable(b"WAVEC_TARGET"))


def use(
    backend: str | None = None, target: str | None = None, **settings: Any
) -> AbstractContextManager[Selection]:
    """Chooses the back end, the target and the emulator's settings for a `with` block in this thread.

    Whatever is left out stays as it is outside the block.
    """
    outer = current_or_forwards()
    return Selection(
        _one_of(BACKENDS, backend, "the back end") or outer.backend,
        _one_of(TARGET_NAMES, target, "the target") or outer.target,
        _changed(outer.emulator_settings(), settings) if settings else outer.settings,
    ).active()


def default_target() -> str:
    """The chosen target, else the installed GPU's, else the newest."""
    return current().target or (DEFAULT_TARGET if devices.missing() else devices.device().target)


def plain_name(name: str) -> str:
    """A back end or target as wavec spells it: `GFX942:sramecc+` is `gfx942`."""
    return str(name).partition(":")[0].strip().lower()


@cache
def _from_environment(backend: bytes | None, target: bytes | None) -> Selection:
    return Selection(
        _one_of(BACKENDS, os.fsdecode(backend or ""), "WAVEC_BACKEND"),
        _one_of(TARGET_NAMES, os.fsdecode(target or ""), "WAVEC_TARGET"),
    )


@cache
def _parse_settings(assignments: str) -> "Settings":
    from wavec.emulator.settings import Settings

    return _changed(Settings(), parse_assignments(assignments))


def _one_of(names: tuple[str, ...], name: str | None, what: str) -> str | None:
    if name and plain_name(name) not in names:
        raise Unsupported(f"{what} is {name!r}, but must be one of {', '.join(names)}")
    return plain_name(name) if name else None


def _changed(settings: "Settings", changes: Mapping[str, Any]) -> "Settings":
    types = get_type_hints(type(settings))
    changes = {name: tuple(value) if isinstance(value, list) else value for name, value in changes.items()}
    for name, value in changes.items():
        if name not in types:
            raise Unsupported(f"the emulator has no setting {name}; it has {', '.join(types)}")
        if not _is_a(types[name], value):
            raise Unsupported(f"the emulator's setting {name} cannot be {value!r}")
    return dataclasses.replace(settings, **changes)


def _is_a(annotation: Any, value: object) -> bool:
    origin = get_origin(annotation)
    if origin is UnionType:
        return any(_is_a(choice, value) for choice in get_args(annotation))
    if origin is Literal or annotation is bool:
        return value in (get_args(annotation) or (False, True))
    return isinstance(value, SupportsIndex if annotation is int else origin or annotation)
