"""Launches of MoonMath's attention forward for gfx942, from code objects that the user has compiled."""

import functools
import math
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

import wavec
from benchmarks.cases import Case, Unavailable
from benchmarks.peers.aiter_attention import AttentionShape
from benchmarks.problems import Arrays
from wavec.emulator.timing.parameters import HARDWARE
from wavec.runtime.codeobject import CodeObject
from wavec.runtime.program import Program

_DIM, _QUERY_TILE, _KEY_TILE = 128, 384, 64
_UNITS = HARDWARE["gfx942"].compute_units
_MOST_PARTS = 2 * _UNITS
_FEWEST_TILES_TO_SPLIT, _FEWEST_TILES_OF_A_PART = 48, 4
_PART_BYTES = 4 * _QUERY_TILE * (_DIM + 2)
# In the mangled names: heads after tokens, no skipping of tiles, and whether the keys are split.
_TRANSPOSE, _WHOLE, _SPLIT = "v_transpose_kernel_16x16ILb1E", "forwardILb1ELb0ELb0E", "forwardILb1ELb0ELb1E"


def code_object(folder: Path, rounding: str) -> Path:
    return folder / f"attention_{rounding}.hsaco"


def moonmath_case(folder: Path, p: AttentionShape, inputs: Arrays | None = None, split: bool = True) -> Case:
    """With `split`, a last round that leaves compute units idle has its keys split, as MoonMath does.

    That round can be modelled but not checked: its schedule lies in the code object, and stays zero.
    """
    if p.backward or p.causal or p.ragged or p.heads != p.kv_heads or {p.dim, p.value_dim} != {_DIM}:
        raise Unavailable("MoonMath has only a plain forward, with heads of 128 and no groups")
    path, inputs = code_object(folder, p.rounding), inputs or p.inputs()
    queries, keys, rows = p.query_lengths[0], p.key_lengths[0], p.batch * p.heads
    query_tiles, key_tiles = math.ceil(queries / _QUERY_TILE), math.ceil(keys / _KEY_TILE)
    transposed, o = np.zeros((rows, key_tiles * _KEY_TILE, _DIM), bfloat16), np.zeros_like(inputs["q"])
    launches = [
        _kernel(path, _TRANSPOSE).bind(
            inputs["v"], transposed, keys, p.heads, grid=rows * key_tiles, block=256
        )
    ]
    arguments = [inputs["q"], inputs["k"], transposed, o, queries, keys, p.scale * math.log2(math.e), p.heads]
    arguments += [None, None, None, 0.0, 0]
    tail = query_tiles * rows % _UNITS
    if not split or (ways := _ways(tail, key_tiles)) == 1:
        launches.append(
            _kernel(path, _WHOLE).bind(*arguments, None, 0, 0, None, grid=(query_tiles, rows), block=512)
        )
        return Case(launches, lambda: {"o": o})
    if whole := query_tiles * rows - tail:
        launches.append(
            _kernel(path, _WHOLE).bind(*arguments, None, query_tiles, 0, None, grid=whole, block=512)
        )
    parts = np.zeros(_MOST_PARTS * _PART_BYTES // 4, np.float32)
    launches.append(
        _kernel(path, _SPLIT).bind(*arguments, parts, query_tiles, ways, None, grid=tail * ways, block=512)
    )
    merged_bytes = tail * (ways * _PART_BYTES + 2 * _QUERY_TILE * _DIM)
    return Case(launches, lambda: {"o": o}, merged_bytes)


def _ways(tail: int, key_tiles: int) -> int:
    """Into how many parts each workgroup of the last round is split, so that they end soonest."""
    if not 0 < tail <= 0.95 * _UNITS or key_tiles < _FEWEST_TILES_TO_SPLIT:
        return 1
    choices = range(1, min(_MOST_PARTS // tail, key_tiles // _FEWEST_TILES_OF_A_PART) + 1)
    return min(choices, key=lambda ways: math.ceil(tail * ways / _UNITS) * math.ceil(key_tiles / ways))


@functools.cache
def _kernel(path: Path, part_of_name: str) -> Program:
    names = CodeObject(path.read_bytes()).kernels if path.is_file() else ()
    if name := next((name for name in names if part_of_name in name), None):
        return wavec.load(path, name)
    raise Unavailable(f"there is no {path} with a kernel named like {part_of_name}")
