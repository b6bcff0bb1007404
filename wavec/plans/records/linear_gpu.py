"""The launches of products that dequantise MX weights in the kernel."""

from typing import Any, NamedTuple

from wavec.errors import Unsupported
from wavec.orders import balanced_width
from wavec.plans.launches import LONGEST_AXIS, StageList, cdiv, round_up
from wavec.plans.registry import (
    FLAG,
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
from wavec.references.mx import BLOCK, FORMATS
from wavec.targets import WAVE_SIZE

MOST_EXPERTS = 4096
_ADDED_AT_ONCE = 1024  # results
_BACKWARD_SIDE = 128
_MOST_SPLITS = 16
# In the time of a compute unit's share of HBM's rate, it can load this many times as much from L2.
_CACHED_RATE = 2.0
_STALL_SHARE = 0.12  # of the time, for each resident workgroup that a compute unit lacks
# The arithmetic on a byte of FP4 weights, in the time of its load: to convert it, and for each row of x.
_ARITHMETIC = {"gfx90a": (0.7, 1 / 48), "gfx942": (0.75, 1 / 48), "gfx950": (0.4, 1 / 96)}
# What a compute unit could load during a launch of `add_parts`, and while a workgroup starts and ends.
_LAUNCH_BYTES, _START_BYTES = 80_000, 30_000
_SAMPLE_EXPERTS = 4


def _samples(key: Key, target: str) -> list[Key]:
    if target == "gfx950" and key["quantized"] and not key["grouped"]:
        return []  # that is the scaled GEMM's
    sizes = {
        "m": key["rows"] * (_SAMPLE_EXPERTS if key["grouped"] else 1),
        "n": key["columns"],
        "k": key["depth"],
    }
    activations = {"activations": "fp8_e4m3"} if key["quantized"] else {}
    return [sizes | activations | {"format": key["format"], "experts": _SAMPLE_EXPERTS * key["grouped"]}]


MX_LINEAR = Registry(
    "mx_linear",
    (
        Column("format", tuple(FORMATS)),
        Column("quantized", FLAG),  # x is in an MX format too
        Column("grouped", FLAG),
        Column("depth", capacity=True, usual=(2048, 8192)),  # K
        Column("rows", capacity=True, usual=(512,)),  # of each expert, on average
        Column("columns", capacity=True, usual=(256, 2**16)),
    ),
    (
        tile_column("ts_m", "BLOCK_M", 16, 32, 64, 128),
        tile_column("ts_n", "BLOCK_N", 64, 128, 256),
        tile_column("ts_k", "BLOCK_K", 128, 256, 512),
        Column("slices", (1, 2, 4, 8), constant="SLICES", candidates=(1, 2, 4)),
        waves_column(4, 8),
        Column("stages", (1, 2, 3, 4, 5, 6), constant="STAGES", candidates=(2, 3, 4)),
        Column("staged", FLAG, constant="STAGED", candidates=FLAG),
        Column("instruction", (16, 32), constant="INSTRUCTION", candidates=(16, 32)),
        Column("span", (1, 1024, 2048, 4096, 7168, 8192, 16384), constant="SPAN", candidates=(1, 4096)),
        Column("heights", (1, 2, 3, 4), constant="HEIGHTS"),
        WORKGROUPS,
    ),
    _samples,
)


class Matrix(NamedTuple):
    """Floats, or with scales, the codes of a format. Weights may have a first axis of experts."""

    values: View
    scales: View | None = None
    format: str | None = None


def dequantizing_stages(
    launches: StageList, a: View, a_scale: View, b: View, b_scale: View, c: View, a_format: str, b_format: str
) -> None:
    """`c = a @ b.T` for two MX matrices, on any target."""
    linear_stages(launches, Matrix(a, a_scale, a_format), Matrix(b, b_scale, b_format), c)


def linear_stages(
    launches: StageList,
    x: Matrix,
    weight: Matrix,
    out: View,
    bias: View | None = None,
    offsets: View | None = None,
    rows: View | None = None,
) -> None:
    assert weight.scales and weight.format
    (m, n), k, experts = out.shape, weight.scales.shape[-1] * BLOCK, offsets.shape[0] if offsets else None
    if not m * n:
        return
    key: dict[str, Value] = {
        "format": weight.format,
        "quantized": int(bool(x.format)),
        "grouped": int(bool(offsets)),
    }
    row = launches.row(MX_LINEAR, key | {"depth": max(k, 1), "rows": cdiv(m, experts or 1), "columns": n})
    down = _tiles_down(m, row["ts_m"], experts)
    if offsets:
        places, parts, width = launches.workgroups(row), 1, row["ts_n"]
        tiles = round_up(down * cdiv(n, width), places)
    else:
        places, parts = launches.request.topology.compute_units, _splits(launches, row, out, weight)
        width = balanced_width(n, row["ts_n"], down * parts, places)
        tiles = down * cdiv(n, width)
    result = out if parts == 1 else launches.allocate((parts, m, n), "float32")
    left = {"x": _along_rows(launches, x.values) if x.format else x.values, "x_scale": x.scales}
    others = {"bias": bias, "offsets": offsets, "rows": rows, "out": result}
    sizes = {"places": places, "width": width, "steps": cdiv(k, parts * row["ts_k"])}
    arguments, constants = _with_weights(launches, weight, experts, {**left, **others, **sizes})
    constants |= {"X_FORMAT": x.format} if x.format else {}
    launches.launch("mx_linear", "linear:linear", (tiles, parts), arguments, constants, row, main=True)
    if parts > 1:
        arguments = {"parts": launches.reshape(result, parts, m * n), "out": launches.reshape(out, m * n)}
        grid = (cdiv(m * n, _ADDED_AT_ONCE),)
        launches.launch("add_parts", "splitting:add_parts", grid, arguments, {"COLUMNS": _ADDED_AT_ONCE})


def backward_stages(launches: StageList, dy: View, weight: Matrix, dx: View, offsets: View | None) -> None:
    experts = offsets.shape[0] if offsets else None
    tiles = _tiles_down(dx.shape[0], _BACKWARD_SIDE, experts) * cdiv(dx.shape[1], _BACKWARD_SIDE)
    arguments, constants = _with_weights(launches, weight, experts, {"dy": dy, "offsets": offsets, "dx": dx})
    launches.launch(
        "dx", "linear:linear_backward", (tiles,), arguments, constants | {"SIDE": _BACKWARD_SIDE}, main=True
    )


def _splits(launches: StageList, row: Row, out: View, weight: Matrix) -> int:
    """The split of K with the least estimated time, counted in the bytes that a compute unit could load."""
    assert weight.scales
    (m, n), row_bytes, k = out.shape, weight.values.shape[1], weight.scales.shape[1] * BLOCK
    units, places = launches.request.topology.compute_units, launches.workgroups(row)
    places = max(places, units)
    down, (converting, multiplying) = cdiv(m, row["ts_m"]), _ARITHMETIC[launches.request.target]
    arithmetic = row["ts_n"] * k / 2 * (converting + multiplying * row["ts_m"])
    # A large tile waits longer for its first weights, and has more slices to add up.
    start = max(_START_BYTES, row["ts_n"] * (row["ts_k"] / 2 + row["slices"] * row["ts_m"]))

    def cost(parts: int) -> float:
        width = balanced_width(n, row["ts_n"], down * parts, units)
        rounds = cdiv(down * parts * cdiv(n, width), units)
        loading = max(width * row_bytes, (width * row_bytes + 2 * min(m, row["ts_m"]) * k) / _CACHED_RATE)
        starting = cdiv(rounds * units, places) * start
        joining = (_LAUNCH_BYTES + 8 * parts * m * n / units) * (parts > 1)
        stalling = 1 + _STALL_SHARE * max(places / units - rounds, 0)
        return rounds * max(loading, arithmetic) * stalling / parts + starting + joining

    return min(range(1, _MOST_SPLITS + 1), key=cost)


def _tiles_down(rows: int, height: int, experts: int | None) -> int:
    """The most that any offsets can ask for. Each group with rows may leave a tile all but empty."""
    groups = min(1 if experts is None else experts + 1, rows)
    return (rows + groups * (height - 1)) // height


def _with_weights(
    launches: StageList, weight: Matrix, experts: int | None, others: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A launch's arguments and constants."""
    if weight.values.shape[-1] > LONGEST_AXIS // 8:
        raise Unsupported(f"an index into rows of {weight.values.shape[-1]} bytes would overflow 32 bits")
    constants: dict[str, Any] = {"FORMAT": weight.format}
    if experts is not None:
        if experts > MOST_EXPERTS:
            raise Unsupported(f"the kernel takes at most {MOST_EXPERTS} experts, not {experts}")
        constants["GROUPS"] = max(1 << (experts - 1).bit_length(), WAVE_SIZE)
    return others | {"weight": _along_rows(launches, weight.values), "weight_scale": weight.scales}, constants


def _along_rows(launches: StageList, codes: View) -> View:
    return codes if codes.strides[-1] == 1 else launches.compact(codes)
