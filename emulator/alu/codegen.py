"""Writes the LLVM function that applies an op to the registers that a step names."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from wavec.emulator.alu.conversions import FP16_OVERFLOW_BIT
from wavec.emulator.alu.lanes import Lanes, is_nan, pack, vector_type, where
from wavec.emulator.alu.op import Op, Slot
from wavec.emulator.layout import MODE_SLOT, ROW

CHUNK = 16  # lanes in one pass of a vector routine: a row, in DPP's terms

_BYTE, _INT = ir.IntType(8), ir.IntType(32)
_EXPONENT_MASKS = {"f16": 0x7C00, "f32": 0x7F800000, "f64": 0x7FF << 52}


class Routine:
    """A function of a wave and a step, called as numba calls its own."""

    def __init__(self, module: Any, name: str) -> None:
        function = ir.Function(module, ir.FunctionType(_INT, [_BYTE.as_pointer()] * 4), name)
        self.builder = ir.IRBuilder(function.append_basic_block())
        self._wave, self._step = function.args[2:]

    def finish(self) -> None:
        self.builder.ret(_INT(0))

    def number(self, value: int) -> Lanes:
        return Lanes(self.builder, ir.Constant(vector_type("u32", 1), [value]), "u32")

    def argument(self, position: int) -> Lanes:
        return self._load(self._step, self.number(8 + 4 * position), "u32", 1)

    def splat(self, scalar: Lanes, width: int) -> Lanes:
        return scalar.permute([0] * width)

    def load(self, slot: Lanes, kind: str, width: int, stride: int = ROW) -> Lanes:
        """A 64-bit value has its high dwords `stride` bytes after its low ones."""
        if not kind.endswith("64"):
            return self._load(self._wave, slot, kind, width)
        low, high = (self._load(self._wave, at, "u32", width).to("u64") for at in (slot, slot + stride))
        return (high << 32 | low).view(kind)

    def store(self, slot: Lanes, value: Lanes, enabled: Lanes | None = None, stride: int = ROW) -> None:
        if value.size == 64:
            self.store(slot, value.bits.to("u32"), enabled)
            self.store(slot + stride, (value.bits >> 32).to("u32"), enabled)
            return
        if enabled is not None:
            value = where(enabled, value, self.load(slot, value.kind, value.width))
        self.builder.store(value.value, self._pointer(self._wave, slot, value.value.type), align=1)

    def load_mask(self, slot: Lanes) -> Lanes:
        bits = self.load(slot, "u16", 1)
        return bits.new(self.builder.bitcast(bits.value, vector_type("u1", CHUNK)), "u1")

    def store_mask(self, slot: Lanes, mask: Lanes) -> None:
        self.store(slot, mask.new(self.builder.bitcast(mask.value, vector_type("u16", 1)), "u16"))

    @contextmanager
    def loop(self, count: int) -> Iterator[Lanes]:
        builder = self.builder
        before, body = builder.block, builder.append_basic_block()
        start = self.number(0)
        builder.branch(body)
        builder.position_at_end(body)
        counter = start.new(builder.phi(start.value.type))
        counter.value.add_incoming(start.value, before)
        yield counter
        following = counter + 1
        counter.value.add_incoming(following.value, builder.block)
        after = builder.append_basic_block()
        builder.cbranch(builder.extract_element((following < count).value, _INT(0)), body, after)
        builder.position_at_end(after)

    def _pointer(self, base: Any, offset: Lanes, pointee: Any) -> Any:
        index = self.builder.extract_element(offset.to("u64").value, _INT(0))
        return self.builder.bitcast(self.builder.gep(base, [index]), pointee.as_pointer())

    def _load(self, base: Any, offset: Lanes, kind: str, width: int) -> Lanes:
        pointer = self._pointer(base, offset, vector_type(kind, width))
        return Lanes(self.builder, self.builder.load(pointer, align=1), kind)


class _Codec:
    """Moves values between registers and the kinds that ops compute in, as the float mode says."""

    def __init__(self, routine: Routine, width: int) -> None:
        self.routine = routine
        self.width = width
        self.stride = ROW if width > 1 else 4
        self.mode = routine.load(routine.number(MODE_SLOT), "u32", 1)

    def read(self, slot: Slot, place: Lanes) -> Lanes | list[Lanes]:
        kind = "u64" if slot.kind.endswith("64") else "u32"
        places = (place + self.stride * n for n in range(slot.repeat))
        values = [
            self._decode(slot.kind, self.routine.load(at, kind, self.width, self.stride)) for at in places
        ]
        return values if slot.repeat > 1 else values[0]

    def write(self, slot: Slot, place: Lanes, result: Any, enabled: Lanes | None) -> None:
        for n, value in enumerate(result if slot.repeat > 1 else [result]):
            self.routine.store(place + self.stride * n, self._encode(slot.kind, value), enabled, self.stride)

    def _decode(self, kind: str, word: Lanes) -> Any:
        if kind.endswith("x2"):
            return [self._decode(kind[:-2], half) for half in (word, word >> 16)]
        if kind == "bf16":
            return (word << 16).view("f32")
        value = word.to("u" + kind[1:]).view(kind)
        if value.is_float:
            value = self._flush(value, mode_bit=4)
        return value.to(kind[0] + "32") if value.size == 16 else value

    def _encode(self, kind: str, value: Any) -> Lanes:
        if kind.endswith("x2"):
            return pack([self._encode(kind[:-2], half) for half in value], 16)
        if kind == "bf16":
            bits = value.to("f32").bits
            return where(is_nan(value), bits >> 16 | 0x40, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
        narrow = self._to_half(value) if kind == "f16" else value.to(kind)
        bits = (self._flush(narrow, mode_bit=5) if narrow.is_float else narrow).bits
        return bits.to("u32") if bits.size == 16 else bits

    def _to_half(self, value: Lanes) -> Lanes:
        single = value.to("f32")
        if value.size == 64:  # round to odd first, so that rounding twice does no harm
            inexact, grew = single.to("f64") != value, abs(single.to("f64")) > abs(value)
            single = where(inexact, (single.bits - grew) | 1, single.bits).view("f32")
        half = single.to("f16")
        overflowed = (half.bits & 0x7FFF == 0x7C00) & (abs(single) < math.inf)
        saturates = self.routine.splat(self.mode.field(FP16_OVERFLOW_BIT, 1).to("u16"), self.width)
        return where(overflowed, half.bits - saturates, half.bits).view("f16")

    def _flush(self, value: Lanes, mode_bit: int) -> Lanes:
        bits = value.bits
        allowed = self.mode.field(mode_bit + (0 if value.kind == "f32" else 2), 1, signed=True)
        kept = self.routine.splat(allowed.to(bits.kind) | -(1 << (value.size - 1)), self.width)
        return where(bits & _EXPONENT_MASKS[value.kind] == 0, bits & kept, bits).view(value.kind)


def _apply(op: Op, values: list[Any]) -> tuple[Any, ...]:
    results = op.function(*values)
    return results if isinstance(results, tuple) else (results,)


def define_one_lane(module: Any, name: str, op: Op) -> None:
    """The step's arguments are the slots of the results and then of the sources."""
    routine = Routine(module, name)
    codec = _Codec(routine, 1)
    values = [codec.read(slot, routine.argument(n)) for n, slot in enumerate(op.sources, len(op.results))]
    for n, (slot, result) in enumerate(zip(op.results, _apply(op, values), strict=True)):
        codec.write(slot, routine.argument(n), result, None)
    routine.finish()


def define_vector(module: Any, name: str, op: Op) -> None:
    """The step's arguments are the slots of the mask of lanes to write, of the results and of the sources."""
    routine = Routine(module, name)
    codec = _Codec(routine, CHUNK)
    mask, *places = (routine.argument(n) for n in range(1 + len(op.results) + len(op.sources)))
    with routine.loop(64 // CHUNK) as chunk:
        enabled = routine.load_mask(mask + chunk * 2)
        values: list[Any] = []
        for slot, place in zip(op.sources, places[len(op.results) :], strict=True):
            if slot.kind == "lane":
                values.append(routine.splat(chunk * CHUNK, CHUNK) + enabled.constant(range(CHUNK), "u32"))
            elif slot.kind == "mask":
                values.append(routine.load_mask(place + chunk * 2))
            else:
                values.append(codec.read(slot, place + chunk * (4 * CHUNK)))
        for slot, place, result in zip(op.results, places, _apply(op, values), strict=False):
            if slot.kind == "mask":
                routine.store_mask(place + chunk * 2, result & enabled)
            else:
                codec.write(slot, place + chunk * (4 * CHUNK), result, enabled)
    routine.finish()


def define_splat(module: Any, name: str) -> None:
    """Copies a scalar to every lane of a row."""
    routine = Routine(module, name)
    routine.store(routine.argument(0), routine.splat(routine.load(routine.argument(1), "u32", 1), 64))
    routine.finish()
