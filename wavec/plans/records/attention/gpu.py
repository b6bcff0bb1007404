"""What attention's two passes share on the GPU."""

import math
from collections.abc import Mapping
from typing import Any

from wavec.plans.launches import GPU_FLOATS, REGISTRY_DTYPES, Request, StageList, cdiv, round_up
from wavec.plans.op import FP8
from wavec.plans.records.attention import registries
from wavec.plans.records.attention.shapes import KEY_LISTS, QUERY_LISTS, AttentionOp
from wavec.plans.registry import Registry, Row, Value
from wavec.plans.stages import KernelStage
from wavec.plans.views import View
from wavec.references import dropout
from wavec.references.attention import LARGEST_FAST_CAP
from wavec.references.rounding import ROUNDINGS
from wavec.references.traces import CAPTURED, parse, reads_each_score

LARGEST_DIM = 512
LONGEST_SEQUENCE = 2**29  # so that a position, the diagonal and a window's bound add up in 32 bits

MOST_SPLITS = 64

_DIM_STEP = 8  # rows of other lengths are copied into padded ones, for 16-byte accesses
_TILE_DIM_STEP = 32
ROW_TILE = 64
_SIMDS = 4  # of a compute unit
_MMA_SIDE = 16
_PADDED = ("q", "k", "v", "out", "do", "dq", "dk", "dv")
_BANDS = ("none", "causal", "causal", "window")  # by the registries' `mask`


def _tile_dim(dim: int) -> int:
    """Past 256, waves split the head, which they do evenly only if it has a large power of two."""
    return round_up(dim, _TILE_DIM_STEP if dim <= 256 else 128)


def problem_key(op: AttentionOp) -> dict[str, Value]:
    """The one key that chooses every stage's row. The kernels' constants follow from it too."""
    options, dtype = op.options, op.inputs["q"].dtype
    causal = registries.BOTTOM_RIGHT if options.bottom_right else registries.TOP_LEFT
    width = 2 if dtype == "float32" else 1  # such a head needs the room of a 16-bit one twice as long
    is_heavy = any(reads_each_score(parse(mod)) for mod in (options.score_mod, options.mask_mod))
    is_heavy |= "do" in op.inputs and bool(options.score_mod or options.mask_mod or op.has_blocks)
    return {
        "dtype": "fp8" if dtype in FP8 else REGISTRY_DTYPES[dtype],
        "hdim_q": _tile_dim(op.shape.dim) * width,
        "hdim_v": _tile_dim(op.shape.value_dim) * width,
        "mask": {(-1, -1): registries.NO_MASK, (-1, 0): causal}.get(
            (options.window_left, options.window_right), registries.WINDOW
        ),
        "mode": int(op.packed),
        "bf16_cvt": ROUNDINGS.index(options.rounding) if op.out.dtype == "bfloat16" else 0,
        "dropout": int(options.dropout_p > 0),
        "bias": int(bool(options.softcap or {"mask", "alibi_slopes"} & op.inputs.keys() or is_heavy)),
        "atomic32": int(options.atomic32),
        "deterministic": int(options.deterministic),
    }


class Launches(StageList):
    def __init__(self, op: AttentionOp, request: Request, largest_dim: int = LARGEST_DIM) -> None:
        super().__init__(request)
        self.op = op
        _check_limits(op, request.target, largest_dim)
        self.sizes, self.key = op.shape, problem_key(op)
        self.padded = {name: self._padded(name, view) for name, view in request.tensors.items()}
        self.tensors, self.window = dict(self.padded), op.window
        self.longest_q = min(self.sizes.queries, self.tensors["q"].shape[2])
        self.longest_k = min(self.sizes.keys, self.tensors["k"].shape[2])
        self.dims: dict[str, Any] = {
            "DIM": _tile_dim(op.shape.dim),
            "VALUE_DIM": _tile_dim(op.shape.value_dim),
        }
        self.rounding = {"ROUNDING": ROUNDINGS[int(self.key["bf16_cvt"])]}
        cap = op.options.softcap
        is_small = cap <= LARGEST_FAST_CAP and self.key["dtype"] != "fp32"
        self.features = {
            "BAND": _BANDS[int(self.key["mask"])],
            "SOFTCAP": "none" if not cap else "small" if is_small else "large",
            "DROPOUT": bool(self.key["dropout"]),
        }
        if op.options.score_mod or op.options.mask_mod:
            self.features |= {"SCORE_MOD": op.options.score_mod, "MASK_MOD": op.options.mask_mod}
            self.features["COARSE"] = self.key["dtype"] != "fp32"
        self.constants = self.dims | self.rounding | self.features | self.block_lists()[1]

    def row(self, registry: Registry, key: Mapping[str, Value]) -> Row:
        """Under a block mask, tiles shrink until they divide its blocks."""
        row, options = super().row(registry, key), self.op.options
        if not self.op.has_blocks or registry is registries.DQ_CONVERT:
            return row
        blocks = {"BLOCK_Q": options.block_queries, "BLOCK_K": options.block_keys}
        sizes = {name: math.gcd(size, row.constants.get(name, size)) for name, size in blocks.items()}
        owned = sizes["BLOCK_K" if registry is registries.DQDKDV else "BLOCK_Q"]
        sizes["WAVES"] = min(row.constants.get("WAVES", 1), 1 << max(owned // _MMA_SIDE, 1).bit_length() - 1)
        return registry.changed(
            row, {c.name: sizes[c.constant] for c in registry.tuning if c.constant in sizes}
        )

    def places(self, row: Row) -> int:
        """How many workgroups run at once."""
        waves, occupancy = row.constants["WAVES"], row.constants["WAVES_PER_SIMD"]
        return self.request.topology.compute_units * max(_SIMDS * occupancy // waves, 1)

    def block_lists(self, of_queries: bool = False) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments and constants of the kernels' `BlockLists`."""
        if not self.op.has_blocks:
            return {}, {}
        names, sizes = KEY_LISTS, (self.op.options.block_queries, self.op.options.block_keys)
        if of_queries:
            names, sizes = QUERY_LISTS, sizes[::-1]
            is_whole = all(
                (a in self.tensors) == (b in self.tensors) for a, b in zip(names, KEY_LISTS, strict=True)
            )
            self.op.require(is_whole, "the backward needs a block_mask made with compute_q_blocks=True")
        parameters = "partial_counts", "partial_indices", "full_counts", "full_indices"
        constants = {"OWNED_BLOCK": sizes[0], "LISTED_BLOCK": sizes[1]}
        return dict(zip(parameters, map(self.tensors.get, names), strict=True)), constants

    def scoring(self) -> dict[str, Any]:
        """The arguments of every kernel that computes scores."""
        options, (left, right) = self.op.options, self.window
        arguments = self.named("q", "k", "cu_seqlens_q", "cu_seqlens_k", "mask", "alibi_slopes", "sinks")
        arguments |= {"batches": self.sizes.batch, "scale": self.op.scale, "cap": options.softcap}
        arguments |= {"left": left, "right": right, "bottom_right": options.bottom_right}
        arguments |= self.named(*self.tensors.keys() & CAPTURED) | self.block_lists()[0]
        if options.dropout_p:
            arguments["keep_threshold"] = dropout.keep_threshold(options.dropout_p)
            arguments["keep_scale"] = dropout.keep_scale(options.dropout_p)
            for name, word in self.named("seed", "offset").items():
                arguments[name if word.by_value else f"{name}_at"] = word
        return arguments

    def query_tiles(self, rows: int) -> int:
        return self.sizes.batch * self.tensors["q"].shape[1] * cdiv(self.longest_q, rows)

    def over_queries(
        self,
        kernel: str,
        arguments: Mapping[str, Any],
        constants: Mapping[str, Any],
        row: Row,
        main: bool = False,
    ) -> None:
        """Launch a workgroup for each tile of queries."""
        grid = (self.query_tiles(row.constants["BLOCK_Q"]),)
        arguments = {**arguments, **self.named("cu_seqlens_q")}
        arguments |= {"longest_q": self.longest_q}
        self.launch(kernel.partition(":")[2], f"attention.{kernel}", grid, arguments, constants, row, main)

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


def _check_limits(op: AttentionOp, target: str, largest_dim: int) -> None:
    sizes, dtype = op.shape, op.inputs["q"].dtype
    served = " or ".join(registries.FP8_TYPES[target]) or "no FP8"
    op.require(
        dtype in (*GPU_FLOATS, *registries.FP8_TYPES[target]), f"{target} multiplies {served}, not {dtype}"
    )
    dim = max(sizes.dim, sizes.value_dim)
    op.require(dim <= largest_dim, f"the head dimension {dim} is over {largest_dim}")
    length = max(sizes.queries, sizes.keys)
    op.require(length <= LONGEST_SEQUENCE, f"an offset among {length} tokens would overflow 32 bits")
    for name, spec in op.inputs.items():
        is_served = spec.dtype != "float64" or name in CAPTURED
        op.require(is_served, f"no kernel takes a {name.removesuffix('s')} in float64")
    blocks = op.options.block_queries, op.options.block_keys
    op.require(math.gcd(*blocks) % _MMA_SIDE == 0, f"the BLOCK_SIZE {blocks} is no multiple of {_MMA_SIDE}")
