"""The launches of a scaled GEMM."""

from dataclasses import replace
from typing import NamedTuple

from wavec.errors import Unsupported
from wavec.lazy import itemsize
from wavec.plans.launches import LONGEST_AXIS, StageList, cdiv
from wavec.plans.records import gemm_tiling
from wavec.plans.records.gemm_tiling import Preshuffle, Problem, Tiling
from wavec.plans.records.linear_gpu import dequantizing_stages
from wavec.plans.registry import (
    AUTO,
    FLAG,
    STAGES,
    WORKGROUPS,
    Column,
    Key,
    Registry,
    Row,
    Value,
    tile_column,
    waves_column,
)
from wavec.plans.views import View
from wavec.references import mx
from wavec.references.mx import BLOCK, FORMATS, SHUFFLED_DEPTH, SHUFFLED_ROWS, WEIGHT_ROWS

_SCALES = ("a_scale", "b_scale")
_SCALES_AT_ONCE = 128  # columns that a workgroup shuffles
_CODES_AT_ONCE = 2048
_ADDED_AT_ONCE = 1024  # results


def _samples(key: Key, target: str) -> list[Key]:
    same = {column: key[column] for column in ("a_format", "b_format", "shuffled_b")}
    return [same | {"shuffled_scales": key["shuffled"], "m": key["rows"], "n": key["results"] // key["rows"]}]


SCALED_GEMM = Registry(
    "scaled_gemm",
    (
        Column("a_format", tuple(FORMATS)),
        Column("b_format", tuple(FORMATS)),
        Column("shuffled", FLAG),
        Column("shuffled_b", FLAG),
        Column("rows", capacity=True, usual=(512,)),
        Column("results", capacity=True, usual=(2**17, 2**24)),
    ),
    (
        tile_column("ts_m", "BLOCK_M", 128, 256),
        tile_column("ts_n", "BLOCK_N", 128, 256),
        tile_column("ts_k", "BLOCK_K", 256, 512),
        waves_column(4, 8),
        STAGES._replace(candidates=(3, 4)),
        Column("instruction", (16, 32), constant="INSTRUCTION", candidates=(16, 32)),
        Column("preshuffle", tuple(map(int, Preshuffle)), candidates=FLAG),
        WORKGROUPS,
    ),
    _samples,
    estimates=True,
)


class MatmulOptions(NamedTuple):
    a_format: str = "fp4"
    b_format: str = "fp4"
    out_dtype: str = "float32"
    shuffled_scales: bool = False
    shuffled_b: bool = False


def matmul_stages(
    launches: StageList,
    a: View,
    a_scale: View,
    b: View,
    b_scale: View,
    c: View,
    options: MatmulOptions,
    bias: View | None = None,
) -> None:
    """Adds the launches of `c = a @ b.T + bias`. Only gfx950 takes a bias."""
    a_bits, b_bits = (FORMATS[format].bits for format in options[:2])
    (m, n), k = c.shape, a.shape[1] * 8 // a_bits
    if k > LONGEST_AXIS // (4 * (WEIGHT_ROWS if options.shuffled_b else 1)):
        raise Unsupported(f"scaled_gemm: an index into K = {k} would overflow 32 bits")
    given = {"a": a, "a_scale": a_scale, "b": b, "b_scale": b_scale}
    if launches.request.target != "gfx950":
        assert bias is None
        given |= _plain_scales(launches, given, k) if options.shuffled_scales else {}
        given["b"] = _plain_weights(launches, b, b_bits) if options.shuffled_b else b
        dequantizing_stages(launches, c=c, **given, a_format=options.a_format, b_format=options.b_format)
        return
    sizes, shuffled = (max(m, 1), max(n, 1), max(k, 1)), (options.shuffled_scales, options.shuffled_b)
    problem = Problem(*sizes, a_bits, b_bits, itemsize(c.dtype), *shuffled, launches.request.topology)
    row, tiling = _configuration(launches, problem, options)
    padded_k = tiling.padded_k(problem) if k else 0
    operands, layouts = _operands(launches, given, (k, padded_k), tiling, options)
    parts = tiling.splits(problem)
    out = c if parts == 1 else launches.allocate((parts, m, n), "float32")
    # Only the largest tiles, which are the shallowest, lack the time to test each load against K.
    is_whole = padded_k % tiling.ts_k == 0 and SHUFFLED_DEPTH % tiling.ts_k == 0
    constants = {
        "A_FORMAT": options.a_format,
        "B_FORMAT": options.b_format,
        "WAVES_M": tiling.waves_m(),
        "B_SKIPS_LDS": tiling.b_skips_lds(problem),
        "K_MULTIPLE": tiling.ts_k if is_whole else BLOCK,
    }
    grid, arguments = (tiling.tiles(problem), parts), operands | {"out": out, "bias": bias}
    launches.launch("scaled_gemm", "gemm:scaled_gemm", grid, arguments, constants | layouts, row, main=True)
    if parts > 1:
        summed = {"parts": launches.reshape(out, parts, m * n), "out": launches.reshape(c, m * n)}
        blocks = cdiv(m * n, _ADDED_AT_ONCE)
        launches.launch("add_parts", "splitting:add_parts", (blocks,), summed, {"COLUMNS": _ADDED_AT_ONCE})


def _operands(
    launches: StageList,
    given: dict[str, View],
    depths: tuple[int, int],
    tiling: Tiling,
    options: MatmulOptions,
) -> tuple[dict[str, View], dict[str, bool]]:
    """The operands in the order that a tiling wants, and the kernel's constants that say which that is."""
    k, padded_k = depths
    operands = given | {name: launches.compact(given[name]) for name in "ab" if given[name].strides[1] != 1}
    if options.shuffled_b:
        operands["b"] = _as_bands(launches, operands["b"], WEIGHT_ROWS)
    keeps_scales = options.shuffled_scales and tiling.takes_shuffled_scales()
    if keeps_scales:
        operands |= {name: _as_bands(launches, given[name], SHUFFLED_ROWS) for name in _SCALES}
    elif options.shuffled_scales:
        operands |= _plain_scales(launches, given, k)

    shuffles_scales = tiling.preshuffle >= Preshuffle.SCALES and tiling.takes_shuffled_scales()
    names = [*_SCALES] if shuffles_scales and not keeps_scales else []
    names += ["b"] * (tiling.preshuffle >= Preshuffle.B and not options.shuffled_b)
    names += ["a"] * (tiling.preshuffle >= Preshuffle.A)
    operands |= _preshuffled(launches, {name: operands[name] for name in names}, padded_k, options)
    if (keeps_scales or shuffles_scales) and tiling.ts_k < SHUFFLED_DEPTH:
        for name in _SCALES:
            bands, length = operands[name].shape
            operands[name] = launches.reshape(operands[name], bands, length // 4, 4)
    return operands, {
        "SHUFFLED_SCALES": keeps_scales or shuffles_scales,
        "SHUFFLED_A": "a" in names,
        "SHUFFLED_B": options.shuffled_b or "b" in names,
        "PADDED": keeps_scales and k % SHUFFLED_DEPTH != 0,
    }


def _plain_scales(launches: StageList, given: dict[str, View], k: int) -> dict[str, View]:
    def unshuffled(scales: View, rows: int) -> View:
        parts = mx.shuffle_parts(*scales.shape)
        source = launches.reshape(scales, *(parts[axis] for axis in mx.SHUFFLE_ORDER))
        plain = launches.compact(source.permute(*map(mx.SHUFFLE_ORDER.index, range(len(parts)))))
        return launches.reshape(plain, *scales.shape)._replace(shape=(rows, k // BLOCK))

    return {f"{name}_scale": unshuffled(given[f"{name}_scale"], given[name].shape[0]) for name in "ab"}


def _plain_weights(launches: StageList, b: View, bits: int) -> View:
    (rows, length), size = b.shape, BLOCK * bits // 8
    blocks = launches.reshape(b, rows // WEIGHT_ROWS, length // size, WEIGHT_ROWS, size)
    return launches.reshape(blocks.permute(0, 2, 1, 3), rows, length)


def _configuration(launches: StageList, problem: Problem, options: MatmulOptions) -> tuple[Row, Tiling]:
    """The registry's row, with the estimate's choice in each column that says `auto`."""
    key: dict[str, Value] = {"a_format": options.a_format, "b_format": options.b_format}
    key |= {"shuffled": int(options.shuffled_scales), "shuffled_b": int(options.shuffled_b)}
    row = launches.row(SCALED_GEMM, key | {"rows": problem.m, "results": problem.m * problem.n})
    pinned = {name: row[name] for name in Tiling._fields if row.values[name] != AUTO}
    tiling = gemm_tiling.ranked(problem, pinned)[0]
    return replace(row, values={**row.values, **tiling._asdict()}), tiling


def _as_bands(launches: StageList, view: View, rows: int) -> View:
    return launches.reshape(view, view.shape[0] // rows, view.shape[1] * rows)


def _preshuffled(
    launches: StageList, plain: dict[str, View], k: int, options: MatmulOptions
) -> dict[str, View]:
    """Shuffles these operands and scales in one launch, and pads them with zeros."""
    bands, formats, workgroups = {}, {}, 0
    for name, view in plain.items():
        rows, columns = view.shape
        if name in _SCALES:
            height, columns = SHUFFLED_ROWS, mx.shuffled_shape(rows, columns)[1]
            pieces = cdiv(columns, _SCALES_AT_ONCE)
        else:
            height, format = WEIGHT_ROWS, getattr(options, f"{name}_format")
            columns, pieces = k * FORMATS[format].bits // 8, cdiv(k, _CODES_AT_ONCE)
            formats[f"{name.upper()}_FORMAT"] = format
        bands[name] = launches.allocate((cdiv(rows, height), height * columns), "uint8")
        workgroups += cdiv(rows, height) * pieces
    arguments: dict[str, View | None] = {}
    for name in ("a", "b", *_SCALES):
        arguments |= {name: plain.get(name), f"shuffled_{name}": bands.get(name)}
    constants = formats | {"SCALES": _SCALES_AT_ONCE, "CODES": _CODES_AT_ONCE}
    launches.launch("preshuffle", "gemm:preshuffle", (workgroups,), arguments, constants)
    return bands
