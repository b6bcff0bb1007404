"""Writes the LLVM function that applies an op to the registers that a step names."""

import math
from collections.abc import Callable, Iterator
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


def _dwords(slot: Lanes, value: Lanes, stride: int) -> list[tuple[Lanes, Lanes]]:
    if value.size != 64:
        return [(slot, value)]
    return [(slot, value.bits.to("u32")), (slot + stride, (value.bits >> 32).to("u32"))]


class Routine:
    """A function of a wave and a step, called as numba calls its own."""

    def __init__(self, module: Any, name: str) -> None:
        function = ir.Function(module, ir.FunctionType(_INT, [_BYTE.as_pointer()] * 4), name)
        self.builder = ir.IRBuilder(function.append_basic_block())
        self._wave, self._step = function.args[2:]

    def finish(self) -> None:
        self.builder.ret(_INT(0))

    def number(self, value: int) -> Lanes:
        """Slots have 64 bits, so that LLVM can fold a constant that is added to one into the address."""
        return Lanes(self.builder, ir.Constant(vector_type("u64", 1), [value]), "u64")

    def argument(self, position: int) -> Lanes:
        return self.load_from(self._step, self.number(8 + 4 * position), "i32", 1).to("u64")

    def splat(self, scalar: Lanes, width: int) -> Lanes:
        return scalar.permute([0] * width)

    def load(self, slot: Lanes, kind: str, width: int, stride: int = ROW) -> Lanes:
        """A 64-bit value has its high dwords `stride` bytes after its low ones."""
        if not kind.endswith("64"):
            return self.load_from(self._wave, slot, kind, width)
        low, high = (self.load_from(self._wave, at, "u32", width).to("u64") for at in (slot, slot + stride))
        return (high << 32 | low).view(kind)

    def load_qword(self, slot: int) -> Any:
        """A field of the wave, as an LLVM integer."""
        return self.builder.load(self._pointer(self._wave, self.number(slot), ir.IntType(64)))

    def store(self, slot: Lanes, value: Lanes, stride: int = ROW) -> None:
        for place, part in _dwords(slot, value, stride):
            self.builder.store(part.value, self._pointer(self._wave, place, part.value.type), align=1)

    def store_enabled(self, values: list[tuple[Lanes, Lanes]], mask: Lanes) -> None:
        """Stores values at slots, in the lanes of a chunk's mask. AMD's masked stores are very slow."""

        def store(is_whole: bool) -> None:
            for place, part in (each for slot, value in values for each in _dwords(slot, value, ROW)):
                old = None if is_whole else self.load(place, part.kind, CHUNK)
                self.store(place, part if old is None else where(self.load_mask(mask), part, old))

        self.choose(self.load(mask, "u16", 1) == -1, store)

    def choose(self, condition: Lanes, write: Callable[[bool], None]) -> None:
        """Writes code for both values of a condition, which is likely to hold."""
        with self.builder.if_else(
            self.builder.extract_element(condition.value, _INT(0)), likely=True
        ) as branches:
            for branch, value in zip(branches, (True, False), strict=True):
                with branch:
                    write(value)

    def load_mask(self, slot: Lanes) -> Lanes:
        bits = self.load(slot, "u16", 1)
        return bits.new(self.builder.bitcast(bits.value, vector_type("u1", CHUNK)), "u1")

    def store_mask(self, slot: Lanes, mask: Lanes) -> None:
        self.store(slot, mask.new(self.builder.bitcast(mask.value, vector_type("u16", 1)), "u16"))

    @contextmanager
    def loop(self, count: int | Lanes) -> Iterator[Lanes]:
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

    def load_from(self, base: Any, offset: Lanes, kind: str, width: int) -> Lanes:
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

    def encode(self, slot: Slot, place: Lanes, result: Any) -> list[tuple[Lanes, Lanes]]:
        """Each value of a result, with its slot."""
        values = result if slot.repeat > 1 else [result]
        return [(place + self.stride * n, self._encode(slot.kind, value)) for n, value in enumerate(values)]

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
        for place, value in codec.encode(slot, routine.argument(n), result):
            routine.store(place, value, codec.stride)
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
                values.append(
                    routine.splat((chunk * CHUNK).to("u32"), CHUNK) + enabled.constant(range(CHUNK), "u32")
                )
            elif slot.kind == "mask":
                values.append(routine.load_mask(place + chunk * 2))
            else:
                values.append(codec.read(slot, place + chunk * (4 * CHUNK)))
        stores, masks = [], []
        for slot, place, result in zip(op.results, places, _apply(op, values), strict=False):
            if slot.kind == "mask":
                masks.append((place + chunk * 2, result & enabled))
            else:
                stores += codec.encode(slot, place + chunk * (4 * CHUNK), result)
        if stores:
            routine.store_enabled(stores, mask + chunk * 2)
        for place, bits in masks:
            routine.store_mask(place, bits)
    routine.finish()


def define_unpacking(module: Any, name: str, op: Op) -> None:
    """For every lane of a run of rows. The step has the slots of the result and the source, and a count."""
    routine = Routine(module, name)
    codec, (result,), (source,) = _Codec(routine, CHUNK), op.results, op.sources
    target, origin = routine.argument(0), routine.argument(1)
    with routine.loop(routine.argument(2) * (64 // CHUNK)) as counter:
        part, lanes = counter >> 2, (counter & 3) * (4 * CHUNK)
        items = op.function(codec.read(source, origin + part * (source.repeat * ROW) + lanes))
        for place, item in codec.encode(result, target + part * (result.repeat * ROW) + lanes, items):
            routine.store(place, item)
    routine.finish()


def define_splat(module: Any, name: str) -> None:
    """Copies a scalar to every lane of a row."""
    routine = Routine(module, name)
    routine.store(routine.argument(0), routine.splat(routine.load(routine.argument(1), "u32", 1), 64))
    routine.finish()
