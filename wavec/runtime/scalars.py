"""How a Python number becomes the bytes of a by-value argument."""

import math
import numbers
import struct
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from wavec.lazy import np
from wavec.runtime.codeobject import Argument


class Encoding(NamedTuple):
    """`struct` packs the value with `code`, and checks its range, after `convert` if there is one."""

    code: str
    convert: Callable[[Any], object] | None = None

    def pack(self, value: object) -> bytes:
        return struct.pack(f"<{self.code}", self.convert(value) if self.convert else value)


ENCODING_ERRORS = (struct.error, OverflowError, TypeError, ValueError)
POINTER = Encoding("Q")

_FLOAT_CODES = {2: "<e", 4: "<f", 8: "<d"}


def is_scalar(value: object) -> bool:
    if isinstance(value, numbers.Real | bytes):  # spares a plain number the import of NumPy
        return True
    return isinstance(value, np.generic)


def encoding(slot: Argument) -> Encoding:
    typed = _TYPED.get(f"i{8 * slot.size}" if slot.type_name == "index" else slot.type_name)
    if typed and struct.calcsize(f"<{typed.code}") <= slot.size:
        return typed
    return Encoding(f"{slot.size}s", partial(_untyped, slot.size))


def _flag(value: Any) -> bool:
    if value not in (0, 1):
        raise ValueError("expected True or False")
    return bool(value)


def _bfloat16(value: Any) -> bytes:
    """The high half of a float32, rounded to nearest even."""
    bits = int.from_bytes(struct.pack("<f", value), "little")
    rounded = bits if math.isnan(value) else bits + 0x7FFF + (bits >> 16 & 1)
    return (rounded >> 16).to_bytes(2, "little")


def _untyped(size: int, value: Any) -> bytes:
    """With no type to go by, the value's own type decides."""
    if isinstance(value, np.generic):
        value = value.tobytes() if value.itemsize == size else value.item()
    if isinstance(value, int):
        return value.to_bytes(size, "little", signed=value < 0)
    if isinstance(value, float) and size in _FLOAT_CODES:
        return struct.pack(_FLOAT_CODES[size], value)
    if isinstance(value, bytes) and len(value) == size:
        return value
    raise ValueError(f"expected {size} bytes")


_TYPED = {
    "i1": Encoding("?", _flag),
    "bf16": Encoding("2s", _bfloat16),
    **{f"i{8 * struct.calcsize(code)}": Encoding(code) for code in "bhiq"},
    **{f"u{8 * struct.calcsize(code)}": Encoding(code) for code in "BHIQ"},
    **{f"f{8 * struct.calcsize(code)}": Encoding(code) for code in "efd"},
    "int": Encoding("i"),
    "uint": Encoding("I"),
    "float": Encoding("f"),
    "double": Encoding("d"),
}
