"""Remarks: where the compiler had to take a slow path, and why.

They are stored in the code object's metadata, so a cache hit, a bundle and a `.hsaco` file have them too.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

from wavec.errors import Location

Kind = Literal["narrow access", "ignored prefetch", "spill", "layout change", "slow path"]
METADATA_KEY = "wavec.remarks"


class Remark(NamedTuple):
    location: Location | None
    kind: Kind
    reason: str

    def __str__(self) -> str:
        text = f"{self.kind}: {self.reason}"
        return f"{self.location}: {text}" if self.location else text


_collected: ContextVar[list[Remark]] = ContextVar("wavec.remarks")


def remark(location: Location | None, kind: Kind, reason: str) -> None:
    """`reason` is for the kernel's author: what is slow, why, and if possible what would mend it."""
    _collected.get([]).append(Remark(location, kind, reason))


@contextmanager
def collecting() -> Iterator[list[Remark]]:
    token = _collected.set([])
    try:
        yield _collected.get()
    finally:
        _collected.reset(token)


def encode_remarks(remarks: Iterable[Remark]) -> str:
    """In the order of the source. The copies of an unrolled or pipelined op make one remark."""
    return json.dumps(sorted(set(remarks), key=lambda each: (each.location or Location("", 0), *each[1:])))


def decode_remarks(metadata: Mapping[str, Any]) -> tuple[Remark, ...]:
    """Those of a kernel. Another compiler's has none, and damaged ones do not stop it from running."""
    with suppress(LookupError, TypeError, ValueError, OverflowError, RecursionError):
        return tuple(
            Remark(Location(str(place[0]), *map(int, place[1:])) if place else None, kind, str(reason))
            for place, kind, reason in json.loads(metadata[METADATA_KEY])
        )
    return ()
