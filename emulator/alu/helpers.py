"""Vector ops that are steps of instructions: modifiers, transposition and the operands of MFMAs."""

from collections.abc import Callable

from wavec.emulator.alu.floats import flush
from wavec.emulator.alu.lanes import Lanes, first_of, pack
from wavec.emulator.alu.minifloats import FORMATS, Minifloat
from wavec.emulator.alu.op import Op, uniform


def _transpose(size: int, dwords: int) -> Op:
    """Among 16 lanes of n elements, element j of lane i is element i % n of lane 16j / n + i / n."""
    count = 32 * dwords // size

    def transpose(words: list[Lanes], lane: Lanes) -> list[Lanes]:
        offset = (lane & (count - 1)) * size
        results = [lane.like(0)] * dwords
        for place in range(count):
            source = [word.permute([(16 * place + i) // count for i in range(16)]) for word in words]
            low, high = (
                first_of(
                    *((offset >> 5 == n - up, word) for n, word in enumerate(source)), otherwise=source[0]
                )
                for up in (0, 1)
            )
            element = high.call("fshr", low, offset).field(0, size)
            word, bit = divmod(place * size, 32)
            results[word] |= element << bit
            if bit + size > 32:
                results[word + 1] |= element >> (32 - bit)
        return results

    return Op(f"u32*{dwords} <- u32*{dwords} lane", transpose)


def _unpack_minifloats(form: Minifloat) -> Op:
    def unpack(words: list[Lanes]) -> list[Lanes]:
        places = (divmod(offset, 32) for offset in range(0, 32 * len(words), form.size))
        codes = (words[min(word + 1, 2)].call("fshr", words[word], bit) for word, bit in places)
        return [form.decode(code).bits for code in codes]

    if form.size == 6:
        return Op("u32*16 <- u32*3", unpack)
    offsets = range(0, 32, form.size)
    return Op(f"u32*{len(offsets)} <- u32", lambda a: [form.decode(a >> offset).bits for offset in offsets])


def _unpack_halves(decode: Callable[[Lanes], Lanes]) -> Op:
    return Op("u32*2 <- u32", lambda a: [decode(a).bits, decode(a >> 16).bits])


def _f16(a: Lanes) -> Lanes:
    return a.to("u16").view("f16").to("f32")


def _bf16(a: Lanes) -> Lanes:
    return (a << 16).view("f32")


def _spread(values: list[Lanes], indices: Lanes, offset: Lanes) -> list[Lanes]:
    """Puts two elements of a sparse matrix in their places among four."""
    places = [indices.field(offset + 2 * number, 2) for number in range(2)]
    cases = ([(place == k, value) for place, value in zip(places, values, strict=True)] for k in range(4))
    return [first_of(*case, otherwise=indices.like(0)) for case in cases]


HELPER_OPS: dict[str, Op] = {
    "spread": Op("u32*4 <- u32*2 u32 u32", _spread),
    "set_sign": uniform("u32", lambda a, keep, flip: a & keep ^ flip),
    "zero_extend": uniform("u32", lambda a, left, right: a << left >> right),
    "sign_extend": uniform("i32", lambda a, left, right: a << left >> right),
    "insert": uniform("u32", lambda old, a, offset, mask: old & ~mask | a << offset & mask),
    "join_halves": uniform("u32", lambda low, high: pack([low, high], 16)),
    "flush_f32": uniform("u32", lambda a: flush(a.view("f32")).bits),
    **{f"transpose_b{size}": _transpose(size, 3 if size == 6 else 2) for size in (8, 6, 4)},
}
UNPACKING_OPS: dict[str, Op] = {
    # These take and give u32, so that the float mode does not touch them.
    **{f"unpack_{name}": _unpack_minifloats(form) for name, form in FORMATS.items()},
    "unpack_f16": _unpack_halves(_f16),
    "unpack_bf16": _unpack_halves(_bf16),
    "unpack_f16.flush": _unpack_halves(lambda a: flush(_f16(a), 16)),
    "unpack_bf16.flush": _unpack_halves(lambda a: flush(_bf16(a))),
    "unpack_i8": Op("i32*4 <- u32", lambda a: [a.field(8 * place, 8, signed=True) for place in range(4)]),
    "unpack_xf32": uniform("u32", lambda a: a & 0xFFFFE000),
    "unpack_f32": uniform("f32", lambda a: a),
}
