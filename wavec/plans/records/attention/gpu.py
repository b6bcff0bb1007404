"""Attention on the GPU."""

from collections.abc import Mapping
from typing import Any

from wavec.plans.launches import REGISTRY_DTYPES, Request, StageList, cdiv, round_up, splits
from wavec.plans.op import FP8, HALVES
from wavec.plans.records.attention import registries
from wavec.plans.records.attention.shapes import DESCALES, AttentionOp
from wavec.plans.registry import Row, Value
from wavec.plans.stages import KernelStage
from wavec.plans.views import View
from wavec.references import dropout
from wavec.references.rounding import ROUNDINGS

LARGEST_DIM = 256
LONGEST_SEQUENCE = 2**29  # so that a position, the diagonal and a window's bound add up in 32 bits

_MOST_SPLITS = 64
_SPLIT_COST = 256  # in queries: a workgroup could visit this many in the time that its partial sums take
_COMPUTE_UNITS = {"gfx90a": 104, "gfx942": 304, "gfx950": 256}

_DIM_STEP = 8  # rows of other lengths are copied into padded ones, for 16-byte accesses
_TILE_DIM_STEP = 32
_ROW_TILE, _ADD_HEADS_TILE, _MEASURED_TOKENS = 64, 32, 256
_LARGEST_SMALL_CAP = 256  # times the fast tanh's error of 2**-22, this is an eighth of a unit of float16
_PADDED = ("q", "k", "v", "out", "do", "dq", "dk", "dv")
_BANDS = ("none", "causal", "causal", "window")  # by the registries' `mask`


def problem_key(op: AttentionOp) -> dict[str, Value]:
    """The one key that chooses every stage's row. The kernels' constants follow from it too."""
    options, dtype = op.options, op.inputs["q"].dtype
    causal = registries.BOTTOM_RIGHT if options.bottom_right else registries.TOP_LEFT
    return {
        "dtype": "fp8" if dtype in FP8 else REGISTRY_DTYPES[dtype],
        "hdim_q": round_up(op.shape.dim, _TILE_DIM_STEP),
        "hdim_v": round_up(op.shape.value_dim, _TILE_DIM_STEP),
        "mask": {(-1, -1): registries.NO_MASK, (-1, 0): causal}.get(
            (options.window_left, options.window_right), registries.WINDOW
        ),
        "mode": int(op.packed),
        "bf16_cvt": ROUNDINGS.index(options.rounding) if op.out.dtype == "bfloat16" else 0,
        "dropout": int(options.dropout_p > 0),
        "bias": int(bool(options.softcap or {"mask", "alibi_slopes"} & op.inputs.keys())),
        "atomic32": int(options.atomic32),
        "deterministic": int(options.deterministic),
    }


class _Launches(StageList):
    def __init__(self, op: AttentionOp, request: Request) -> None:
        super().__init__(request)
        self.op = op
        _check_limits(op, request.target)
        self.sizes, self.key = op.shape, problem_key(op)
        self.padded = {name: self._padded(name, view) for name, view in request.tensors.items()}
        self.tensors, self.window = dict(self.padded), op.window
        self.longest_q = min(self.sizes.queries, self.tensors["q"].shape[2])
        self.longest_k = min(self.sizes.keys, self.tensors["k"].shape[2])
        self.dims: dict[str, Any] = {"DIM": self.key["hdim_q"], "VALUE_DIM": self.key["hdim_v"]}
        self.rounding = {"ROUNDING": ROUNDINGS[int(self.key["bf16_cvt"])]}
        cap = op.options.softcap
        self.features = {
            "BAND": _BANDS[int(self.key["mask"])],
            "SOFTCAP": "none" if not cap else "small" if cap <= _LARGEST_SMALL_CAP else "large",
            "DROPOUT": bool(self.key["dropout"]),
        }

    def scoring(self) -> dict[str, Any]:
        """The arguments of every kernel that computes scores."""
        options, (left, right) = self.op.options, self.window
        arguments = self.named("q", "k", "cu_seqlens_q", "cu_seqlens_k", "mask", "alibi_slopes")
        arguments |= {"scale": self.op.scale, "cap": options.softcap}
        arguments |= {"left": left, "right": right, "bottom_right": options.bottom_right}
        if options.dropout_p:
            arguments["keep_threshold"] = dropout.keep_threshold(options.dropout_p)
            arguments["keep_scale"] = dropout.keep_scale(options.dropout_p)
            for name, word in self.named("seed", "offset").items():
                arguments[name if word.by_value else f"{name}_at"] = word
        return arguments

    def make_heads_rows(self) -> None:
        """See the query heads of each key head as the rows of one head, so that its keys are read once."""
        group = self.sizes.heads // self.sizes.kv_heads
        for name in self.tensors.keys() & {"q", "out", "lse", "mask"}:
            view = self.tensors[name]
            self.tensors[name] = view._replace(
                shape=(view.shape[0], self.sizes.kv_heads, group, *view.shape[3:]),
                strides=(view.strides[0], view.strides[1] * group, view.strides[1], *view.strides[3:]),
            )
        self.longest_q, self.window = group, (-1, -1)

    def query_tiles(self, rows: int) -> int:
        return self.sizes.batch * self.tensors["q"].shape[1] * cdiv(self.longest_q, rows)

    def over_queries(
        self,
        kernel: str,
        arguments: Mapping[str, Any],
        constants: Mapping[str, Any],
        row: Row,
        main: bool = False,
        key_splits: int = 1,
    ) -> None:
        """Launch a workgroup for each tile of queries."""
        grid = self.query_tiles(row.constants["BLOCK_Q"]), key_splits
        arguments = {**arguments, **self.named("cu_seqlens_q")}
        arguments |= {"batches": self.sizes.batch, "longest_q": self.longest_q}
        self.launch(kernel.partition(":")[2], f"attention.{kernel}", grid, arguments, constants, row, main)

    def refined_lse(self) -> dict[str, Any]:
        """The arguments that give a kernel LSE. A bias can make it huge, so then it comes in two terms."""
        lse, mask = self.tensors["lse"], self.tensors.get("mask")
        if "alibi_slopes" not in self.tensors and (mask is None or mask.dtype == "bool"):
            return {"lse": lse}
        high, low = (self.allocate(*lse.spec) for _ in range(2))
        arguments = self.scoring() | {"lse": lse, "lse_high": high, "lse_low": low}
        arguments |= self.named("q_descale", "k_descale")
        arguments |= {"batches": self.sizes.batch, "longest_q": self.longest_q}
        constants = self.dims | self.features | {"BLOCK_Q": _ROW_TILE}
        grid = (self.query_tiles(_ROW_TILE),)
        self.launch("refine_lse", "attention.refining:refine_lse", grid, arguments, constants)
        return {"lse": high, "lse_low": low}

    def finish(self) -> list[KernelStage]:
        for name in self.op.outputs:
            if self.padded[name] is not self.request.tensors[name]:
                self.copy(self.padded[name], self.request.tensors[name])
        return self.stages

    def _padded(self, name: str, view: View) -> View:
        if name not in _PADDED or view.shape[3] % _DIM_STEP == 0:
            return view
        shape = (*view.shape[:3], round_up(view.shape[3], _DIM_STEP))
        padded = self.allocate(shape, view.dtype)
        return self.copy(view, padded) if name in self.op.inputs else padded


def _check_limits(op: AttentionOp, target: str) -> None:
    sizes, dtype = op.shape, op.inputs["q"].dtype
    served = " or ".join(registries.FP8_TYPES[target]) or "no FP8"
    op.require(
        dtype in (*HALVES, *registries.FP8_TYPES[target]), f"{target} multiplies {served}, not {dtype}"
    )
    dim = max(sizes.dim, sizes.value_dim)
    op.require(dim <= LARGEST_DIM, f"the head dimension {dim} is over {LARGEST_DIM}")
    length = max(sizes.queries, sizes.keys)
    op.require(length <= LONGEST_SEQUENCE, f"an offset into {length} tokens would overflow 32 bits")
    mask = op.inputs.get("mask")
    op.require(not mask or mask.dtype != "float64", "no kernel takes a mask in float64")


def forward(op: AttentionOp, request: Request) -> list[KernelStage]:
    launches = _Launches(op, request)
    sizes, constants = launches.sizes, launches.dims | launches.rounding | launches.features
    decodes = _decodes(launches)
    if _heads_can_be_rows(op):
        launches.make_heads_rows()
    arguments = launches.scoring() | launches.named("v", "out", "lse", *DESCALES)
    if decodes:
        _decode(launches, arguments, constants)
    else:
        row = launches.row(registries.ATTENTION_FORWARD, launches.key)
        launches.over_queries("forward:attention_fwd", arguments, constants, row, main=True)
    if op.options.probabilities:
        arguments = (
            launches.scoring() | launches.refined_lse() | launches.named("probs", "q_descale", "k_descale")
        )
        constants |= {"BLOCK": _ROW_TILE}
        grid = (sizes.batch * sizes.heads * cdiv(sizes.queries, _ROW_TILE),)
        launches.launch("probabilities", "attention.probabilities:probabilities", grid, arguments, constants)
    return launches.finish()


def _decodes(launches: _Launches) -> bool:
    """Whether the queries are a few new tokens, or a chunk of a long prompt that leaves the GPU idle."""
    queries, keys = launches.longest_q, launches.longest_k
    idle = 2 * launches.query_tiles(64) <= _COMPUTE_UNITS[launches.request.target]
    return keys >= registries.FEWEST_DECODED_KEYS and (
        queries <= registries.MOST_DECODED_QUERIES or (idle and 4 * queries <= keys)
    )


def _heads_can_be_rows(op: AttentionOp) -> bool:
    """Whether there is one query, and none of its scores depends on its head's or its own position."""
    options = op.options
    sees_all = options.window_left < 0 and (options.bottom_right or options.window_right < 0)
    by_position = options.dropout_p or options.probabilities or "alibi_slopes" in op.inputs
    return op.shape.queries == 1 and sees_all and not by_position and not op.packed


def _decode(launches: _Launches, arguments: dict[str, Any], constants: Mapping[str, Any]) -> None:
    row = launches.row(registries.ATTENTION_DECODE, launches.key)
    count = min(
        splits(row, launches.query_tiles(row["ts_qo"]), cdiv(launches.longest_k, row["ts_kv"])), _MOST_SPLITS
    )
    out, maxima, sums = (
        launches.allocate((count, *arguments[name].shape), "float32") for name in ("out", "lse", "lse")
    )
    arguments = arguments | {"out": out, "lse": maxima, "row_sums": sums}
    launches.over_queries("forward:attention_fwd", arguments, constants, row, main=True, key_splits=count)
    arguments = launches.named("out", "lse", "cu_seqlens_q") | {"longest_q": launches.longest_q}
    arguments |= {
        "out_parts": out.permute(1, 2, 3, 0, 4),
        "row_maxima": maxima.permute(1, 2, 3, 0),
        "row_sums": sums.permute(1, 2, 3, 0),
    }
    constants = launches.rounding | {"VALUE_DIM": launches.dims["VALUE_DIM"], "PARTS": _MOST_SPLITS}
    launches.launch("combine", "attention.combine:combine", (launches.query_tiles(1),), arguments, constants)


def backward(op: AttentionOp, request: Request) -> list[KernelStage]:
    """`dqdkdv` adds to dq atomically, in place (A16) or in float32 (A32), or leaves it to the `dq` stage."""
    launches, options, allocate = _Launches(op, request), op.options, request.workspace.allocate
    sizes, key, dq = launches.sizes, launches.key, launches.tensors["dq"]
    row = launches.row(registries.DQDKDV, key)
    atomics = bool(row["atomics"]) and not options.deterministic
    launches.tensors["minus_delta"] = allocate(dq.shape[:3], "float32")
    sums = allocate(dq.shape, "float32") if atomics and options.atomic32 else dq

    arguments = launches.named("out", "do", "minus_delta", "dlse") | {"dq": sums}
    constants = launches.dims | {"ZERO_DQ": atomics}
    launches.over_queries("backward:odo", arguments, constants, launches.row(registries.ODO, key))

    shared = launches.scoring() | launches.refined_lse() | launches.named("v", "do", "minus_delta")
    if (request.target, key["dtype"]) == ("gfx90a", "fp16"):
        shared |= _scaled_operands(launches)
    constants = launches.dims | launches.rounding | launches.features
    tiles = sizes.batch * sizes.kv_heads * cdiv(launches.longest_k, row["ts"])
    count, parts = _head_splits(launches, tiles), launches.named("dk", "dv")
    if count > 1:
        parts = {
            name: allocate((view.shape[0], view.shape[1] * count, *view.shape[2:]), "float32")
            for name, view in parts.items()
        }
    arguments = shared | parts | {"dq": sums if atomics else None}
    arguments |= {"batches": sizes.batch, "longest_k": launches.longest_k}
    grid = (tiles * count,)
    launches.launch("dqdkdv", "attention.backward:dqdkdv", grid, arguments, constants, row, main=True)
    if count > 1:
        _add_heads(launches, parts)

    if not atomics:
        launches.over_queries("backward:dq", shared | {"dq": dq}, constants, launches.row(registries.DQ, key))
    elif options.atomic32:
        constants, row = launches.rounding | {"DIM": key["hdim_q"]}, launches.row(registries.DQ_CONVERT, key)
        launches.over_queries("backward:dq_convert", {"sums": sums, "dq": dq}, constants, row)
    return launches.finish()


def _scaled_operands(launches: _Launches) -> dict[str, View]:
    """The arguments that keep float16 clear of the denormals, which gfx90a's matrix cores flush."""
    op, allocate = launches.op, launches.allocate
    batch, kv_heads = launches.sizes.batch, launches.sizes.kv_heads
    count = min(cdiv(max(launches.longest_q, launches.longest_k, 1), _MEASURED_TOKENS), _MOST_SPLITS)
    extents, factors = (allocate((batch, kv_heads, *shape), "float32") for shape in ((3, count), (4,)))
    arguments = launches.named("v", "do", "minus_delta", "cu_seqlens_q", "cu_seqlens_k")
    grid: tuple[int, ...] = batch * kv_heads, count
    constants = {"VALUE_DIM": launches.dims["VALUE_DIM"]}
    launches.launch(
        "measure", "attention.scale_factors:measure", grid, arguments | {"extents": extents}, constants
    )
    arguments = {"extents": extents, "found": factors, "scale": op.scale}
    arguments["keep_scale"] = dropout.keep_scale(op.options.dropout_p)
    launches.launch("choose_lifts", "attention.scale_factors:choose_scale_factors", grid[:1], arguments, {})
    scaled, grid = allocate(*launches.tensors["do"].spec), (launches.query_tiles(_ROW_TILE),)
    arguments = launches.named("do", "minus_delta", "cu_seqlens_q") | {"scaled": scaled, "factors": factors}
    arguments, constants = arguments | {"longest_q": launches.longest_q}, constants | {"BLOCK_Q": _ROW_TILE}
    launches.launch("scale_upstream", "attention.scale_factors:scale_upstream", grid, arguments, constants)
    return {"scale_factors": factors, "do": scaled}


def _head_splits(launches: _Launches, tiles: int) -> int:
    """How many workgroups split the query heads of each tile of keys, where the tiles leave the GPU idle."""
    group, queries = launches.sizes.heads // launches.sizes.kv_heads, launches.longest_q
    # Under a causal mask a short tile and a long one take the time of the longest.
    places = _COMPUTE_UNITS[launches.request.target] * (2 if launches.features["BAND"] == "causal" else 1)
    saves_workspace = not launches.op.options.atomic32  # which is what A16 is for
    if queries < registries.FEWEST_SPLIT_QUERIES or saves_workspace:
        return 1
    return min(
        (count for count in range(1, min(group, 4 * places // max(tiles, 1)) + 1) if group % count == 0),
        key=lambda count: cdiv(tiles * count, places) * (group // count * queries + _SPLIT_COST),
        default=1,
    )


def _add_heads(launches: _Launches, parts: Mapping[str, View]) -> None:
    grid = (launches.sizes.batch * launches.sizes.kv_heads * cdiv(launches.longest_k, _ADD_HEADS_TILE),)
    for name, dim in (("dk", "DIM"), ("dv", "VALUE_DIM")):
        arguments = launches.named("cu_seqlens_k") | {"longest_k": launches.longest_k}
        arguments |= {"parts": parts[name], "gradient": launches.tensors[name]}
        constants = launches.rounding | {"DIM": launches.dims[dim], "BLOCK_K": _ADD_HEADS_TILE}
        launches.launch(f"add_{name}", "attention.combine:add_heads", grid, arguments, constants)
