"""Lays a launch's arguments out as the kernel's argument block."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from wavec.errors import LaunchError
from wavec.runtime import scalars
from wavec.runtime.arrays import Array
from wavec.runtime.codeobject import Argument, Kernel
from wavec.runtime.geometry import Geometry
from wavec.runtime.parameters import Parameter
from wavec.runtime.scalars import Encoding


class Field(NamedTuple):
    """A part of the block that may change from one run to the next."""

    name: str
    offset: int
    encoding: Encoding
    type_name: str = ""


class Packer:
    """Packs a block in one `struct` call, whose format alternates fixed bytes and fields."""

    def __init__(self, kernel: Kernel, fixed: bytes, fields: Sequence[Field]) -> None:
        self.size = len(fixed)
        self._kernel = kernel
        self._fields = fields
        self._conversions = [
            (2 * i + 1, f.encoding.convert) for i, f in enumerate(fields) if f.encoding.convert
        ]
        self._parts: list[Any] = []
        layout, position = "<", 0
        for field in fields:
            if field.offset < position:
                raise LaunchError(f"the metadata of {kernel.name} puts {field.name} over another argument")
            layout += f"{field.offset - position}s{field.encoding.code}"
            self._parts += [fixed[position : field.offset], None]
            position = field.offset + struct.calcsize(f"<{field.encoding.code}")
        self._parts.append(fixed[position:])
        self._pack_into = struct.Struct(f"{layout}{self.size - position}s").pack_into

    def pack_into(self, buffer: Any, values: Sequence[object]) -> None:
        parts = self._parts.copy()
        try:
            parts[1::2] = values
            for index, convert in self._conversions:
                parts[index] = convert(parts[index])
            self._pack_into(buffer, 0, *parts)
        except scalars.ENCODING_ERRORS:
            raise self._blame(values) from None

    def pack(self, values: Sequence[object]) -> bytes:
        buffer = bytearray(self.size)
        self.pack_into(buffer, values)
        return bytes(buffer)

    def _blame(self, values: Sequence[object]) -> LaunchError:
        for field, value in zip(self._fields, values, strict=False):
            try:
                field.encoding.pack(value)
            except scalars.ENCODING_ERRORS:
                return argument_error(self._kernel, field.name, f"{value!r} does not fit {field.type_name}")
        return LaunchError(f"{self._kernel.name} takes {len(self._fields)} values, not {len(values)}")


def packer_for(
    kernel: Kernel, parameters: Sequence[Parameter], arguments: Mapping[str, object], geometry: Geometry
) -> Packer:
    """Checks each argument. All that are not None become fields."""
    fixed, fields = _blank_block(kernel, geometry), []
    for parameter in parameters:
        value, slot = arguments.get(parameter.name), parameter.slot
        try:
            encoding = _encoding(parameter, value)
            if isinstance(value, Array):
                _put_derived(fixed, parameter, parameter.fit(value))
        except LaunchError as error:
            raise argument_error(kernel, parameter.name, error.message) from None
        if encoding:
            type_name = slot.type_name or f"{slot.size} bytes"
            fields.append(Field(parameter.name, slot.offset, encoding, type_name))
    return Packer(kernel, bytes(fixed), fields)


def raw_packer(kernel: Kernel, block: bytes, names: Sequence[str], geometry: Geometry) -> Packer:
    """For a block that the caller packed. The arrays in `names` take up no room in it."""
    explicit = [slot for slot in kernel.arguments if not slot.kind.startswith("hidden_")]
    needed = max((slot.offset + slot.size for slot in explicit), default=0)
    if len(block) < needed:
        raise LaunchError(f"the arguments of {kernel.name} take {needed} bytes, not {len(block)}")
    fixed = block + _blank_block(kernel, geometry)[len(block) :]
    return Packer(kernel, fixed, [Field(name, 0, Encoding("0s", lambda _: b"")) for name in names])


def argument_error(kernel: Kernel, name: str, problem: str) -> LaunchError:
    return LaunchError(f"argument {name} of {kernel.name}: {problem}")


def _encoding(parameter: Parameter, value: object) -> Encoding | None:
    """None for a null pointer. Hand-written metadata often calls a pointer an untyped 8-byte value."""
    slot = parameter.slot
    may_point = parameter.is_pointer or (slot.size == 8 and not slot.type_name)
    if isinstance(value, Array) and may_point:
        return scalars.POINTER
    if value is None and may_point and parameter.type is None:
        return None
    if scalars.is_scalar(value) and not parameter.is_pointer:
        return scalars.encoding(slot)
    found = "an array" if isinstance(value, Array) else "None" if value is None else type(value).__name__
    raise LaunchError(f"expected {'an array' if parameter.is_pointer else 'a number'}, not {found}")


def _blank_block(kernel: Kernel, geometry: Geometry) -> bytearray:
    """HIP fills the hidden arguments again itself; the emulator takes these."""
    block, hidden = bytearray(kernel.kernarg_bytes), geometry.hidden_arguments()
    for slot in kernel.arguments:
        if slot.kind in hidden:
            _put(block, slot, hidden[slot.kind])
    return block


def _put_derived(block: bytearray, parameter: Parameter, values: Mapping[str, int]) -> None:
    for suffix, slot in parameter.derived.items():
        if suffix not in values:
            raise LaunchError(f"the metadata asks for {slot.name}, which this array does not have")
        _put(block, slot, values[suffix])


def _put(block: bytearray, slot: Argument, value: int) -> None:
    try:
        block[slot.offset : slot.offset + slot.size] = value.to_bytes(slot.size, "little", signed=True)
    except OverflowError:
        raise LaunchError(f"{slot.name} is {value}, which does not fit {8 * slot.size} bits") from None
