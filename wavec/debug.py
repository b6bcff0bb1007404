"""The buffer through which `wl.print` and `wl.check` reach the host, on the emulator and on a GPU alike.

It is a kernel's last argument, whose name carries the table of call sites, so a code object needs nothing
else. Word 0 counts the words that prints asked for, and word 1 the failed checks. The first failure's record
follows, and then the prints' records: a site's number, the workgroup, and the values of the site's fields.
"""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from wavec.errors import KernelFault, Location
from wavec.lazy import NDArray, np

ARGUMENT_PREFIX = "wavec.debug."
BUFFER_WORDS = 1 << 22
PRINTED, FAILED = 0, 1
FAILURE_START, PRINTS_START = 2, 1 << 12
HEADER_WORDS = 4

# Text, or the NumPy type (of 32 or 64 bits, or bool in 32) and shape of a value. Wide values come as two
# planes of words, the low ones first.
Field = str | tuple[str, Sequence[int]]


class Site(NamedTuple):
    location: Location
    fields: Sequence[Field]


def argument_name(sites: Sequence[Site]) -> str:
    return ARGUMENT_PREFIX + zlib.compress(json.dumps(sites).encode()).hex()


def new_buffer() -> NDArray[np.uint32]:
    return np.zeros(BUFFER_WORDS, np.uint32)


def report(name: str, buffer: NDArray[np.uint32]) -> None:
    """Prints what a launch wrote to the argument `name`, by workgroup. Raises if a check failed."""
    table = json.loads(zlib.decompress(bytes.fromhex(name.removeprefix(ARGUMENT_PREFIX))))
    sites = [Site(Location(*location), fields) for location, fields in table]
    records, position = [], PRINTS_START
    end = PRINTS_START + int(buffer[PRINTED])
    while position < min(end, BUFFER_WORDS) and buffer[position]:
        records.append(record := _read(sites, buffer, position))
        position = record.end
    for record in sorted(records, key=lambda record: record.workgroup[::-1]):
        print(f"{record.location}: workgroup {record.workgroup}: {record.text}")
    if position < end:
        print(f"wl.print: output past {BUFFER_WORDS * 4 >> 20} MiB was dropped; print from fewer workgroups")
    if buffer[FAILED]:
        record = _read(sites, buffer, FAILURE_START)
        message = f"check failed in workgroup {record.workgroup}: {record.text}".removesuffix(": ")
        raise KernelFault(message, record.location, kind="check", workgroup=record.workgroup)


class _Record(NamedTuple):
    location: Location
    workgroup: tuple[int, int, int]
    text: str
    end: int


def _read(sites: Sequence[Site], buffer: NDArray[np.uint32], position: int) -> _Record:
    number, x, y, z = buffer[position : position + HEADER_WORDS].tolist()
    site, position, parts = sites[number - 1], position + HEADER_WORDS, []
    for field in site.fields:
        if isinstance(field, str):
            parts.append(field)
            continue
        dtype, shape = np.dtype(field[0]), tuple(field[1])
        count = math.prod(shape) * max(dtype.itemsize // 4, 1)
        words = buffer[position : position + count].reshape(-1, math.prod(shape)).T.copy()
        values: NDArray[Any] = words.astype(bool) if dtype.kind == "b" else words.view(dtype)
        parts.append(("\n" if len(shape) > 1 else "") + str(values.reshape(shape)[()]))
        position += count
    return _Record(site.location, (x, y, z), " ".join(parts).replace(" \n", "\n"), position)
