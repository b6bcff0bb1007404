"""The shapes of the matrix instructions."""

import re
from functools import cache
from typing import NamedTuple

_NAME = re.compile(r"v_s?mfmac?_(?:scale_)?([fi]\d\d)_(\d+)x\d+x(\d+)_?(?:(\d+)b_)?(\w+)")
_FIRST_GENERATION_DEPTH = {"f32": 1, "f64": 1, "bf16": 2, "bf16_1k": 4, "f16": 4, "i8": 4}
SCALED_FORMATS = ("fp8", "bf8", "fp6", "bf6", "fp4")  # by cbsz or blgp


class Shape(NamedTuple):
    """`blocks` products of `size` x k by k x `size`, of whose operands each lane holds `items`."""

    accumulator: str
    size: int
    blocks: int
    items: int
    scaled: bool = False

    @property
    def routine(self) -> str:
        return "multiply_" + "_".join(map(str, self))


class Mfma(NamedTuple):
    shape: Shape
    depth: int
    formats: tuple[str, str]  # of A and B, or f8f6f4 where modifiers choose


@cache
def parse_mfma(opcode: str, target: str) -> Mfma | None:
    if (match := _NAME.fullmatch(opcode)) is None:
        return None
    accumulator, size, depth, formats = match[1], int(match[2]), int(match[3]), match[5]
    blocks = int(match[4] or 1)
    if target == "gfx90a":  # its names leave out the number of blocks
        blocks = (
            4 if (formats, size) == ("f64", 4) else 64 * _FIRST_GENERATION_DEPTH[formats] // (size * depth)
        )
    names = formats.removesuffix("_1k").split("_")
    shape = Shape(accumulator, size, blocks, depth * size * blocks // 64, "_scale_" in opcode)
    return Mfma(shape, depth, (names[0], names[-1]))


FP4_SHAPES = tuple(Shape("f32", size, 1, 32, scaled=True) for size in (32, 16))
SHAPES = (
    *(
        Shape(kind, size, 64 // size, items)
        for kind, items in (("f32", 1), ("f32", 2), ("f32", 4), ("i32", 4))
        for size in (32, 16, 4)
    ),
    *(Shape("f32", size, 1, items) for size in (32, 16) for items in (1, 2, 4, 8, 16, 32)),
    *FP4_SHAPES,
    *(Shape("i32", size, 1, items) for size in (32, 16) for items in (4, 8, 16, 32)),
    Shape("f64", 16, 1, 1),
    Shape("f64", 4, 4, 1),
)
