"""What follows from an op's definition: its verifier, and how passes treat it."""

import re

import pytest

from wavec import pipeline
from wavec.dialect import ops
from wavec.dialect.definition import Op
from wavec.errors import CompileError

KERNEL = """
!tile = tensor<64xf32>
!window = memref<64xf32>
gpu.module @kernels {{
  gpu.func @kernel(%a: memref<1xi8> {{wavec.type = "float32[u]@16", llvm.noalias}}, %n: i32, %far: i64)
      kernel attributes {{known_block_size = array<i32: 64, 1, 1>}} {{
    %w = "tile.window"(%a, %far, %n, %n, %far) {{axes = "u"}} : (memref<1xi8>, i64, i32, i32, i64) -> !window
    %t = "tile.load"(%w) : (!window) -> !tile
    {}
    gpu.return
  }}
}}
"""


class Silent(Op, name="test_silent"):
    """Says nothing of its effects."""

    window: ops.InWindow
    tile: ops.InRegisters

    def result_type(self):
        return self.tile.type


def run(body, last):
    return pipeline.run_passes(KERNEL.format(body), "kernel.mlir", [last], "gfx942")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('"tile.frob"(%t) : (!tile) -> ()', "has no op tile.frob"),
        ('"tile.store"(%w, %t) : (!window, !tile) -> ()', "cannot take"),
        ('%r = "tile.store"(%t, %w) : (!tile, !window) -> !tile', "cannot have 1 results"),
        ('"tile.splat"(%n) : (i32) -> ()', "cannot have 0 results"),
        ('"tile.store"(%t, %w) {cache = "warm"} : (!tile, !window) -> ()', "a cache hint is one of"),
        ('%r = "tile.iota"() : () -> tensor<64xi32>', "attribute 'axis'"),
        ('%r = "tile.slice"(%t) {start = "x"} : (!tile) -> !tile', "attribute 'start'"),
        ('%r = "tile.slice"(%t) {start = array<i64: 1>} : (!tile) -> !tile', "lies outside"),
        ('%r = "tile.concatenate"() {axis = 0} : () -> !tile', "cannot join"),
        (
            '%r = "tile.window"(%a, %far, %n, %far) {axes = "u"} : (memref<1xi8>, i64, i32, i64) -> !window',
            "cannot take",
        ),
        ('%r = "tile.mma"(%t, %t, %t) : (!tile, !tile, !tile) -> !tile', "cannot multiply"),
    ],
)
def test_a_wrong_op_is_refused_at_its_line(body, message):
    with pytest.raises(CompileError, match=message) as error:
        run(body, "verify")
    assert error.value.location.line == 9


def test_an_op_that_says_nothing_is_kept_and_taken_to_write():
    text = run('%r = "tile.test_silent"(%w, %t) : (!window, !tile) -> !tile', "barriers")
    assert re.findall(r'"tile\.(\w+)"', text) == ["window", "load", "barrier", "test_silent"]
    assert "readonly" not in text


def test_an_op_without_a_lowering_is_an_error():
    with pytest.raises(CompileError, match="has no lowering"):
        run('%r = "tile.test_silent"(%w, %t) : (!window, !tile) -> !tile', "distribute")
