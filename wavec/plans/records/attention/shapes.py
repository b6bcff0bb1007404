"""What attention's two passes share: options, shapes and their checks."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from wavec.lazy import NDArray, np
from wavec.plans.launches import cdiv
from wavec.plans.op import FLOATS, FP8, Op
from wavec.plans.views import BY_VALUE, TensorSpec, View
from wavec.references.dropout import COUNTERS_PER_HEAD
from wavec.references.rounding import ROUNDINGS
from wavec.references.traces import CAPTURED

DESCALES = ("q_descale", "k_descale", "v_descale")
# Batch, sequence, heads and dim. "shd" packs the sequences end to end.
LAYOUTS = ("bshd", "bhsd", "sbhd", "shbd", "hbsd", "hsbd", "shd")

QUERY_TENSORS = ("q", "out", "do", "dq", "lse", "dlse")
KEY_TENSORS = ("k", "v", "dk", "dv")

_HUGE = 2.0**127  # kernels take their numbers in float32
SHARED_INPUTS: tuple[str, ...] = (
    "q",
    "k",
    "v",
    "mask",
    "alibi_slopes",
    "cu_seqlens_q",
    "cu_seqlens_k",
    "seed",
    "offset",
)
SHARED_INPUTS += ("sinks",)
# The tensors of torch's `BlockMask`: for each block of queries its blocks of keys, and the reverse.
KEY_LISTS = ("kv_num_blocks", "kv_indices", "full_kv_num_blocks", "full_kv_indices")
QUERY_LISTS = ("q_num_blocks", "q_indices", "full_q_num_blocks", "full_q_indices")
FLEX_INPUTS = ("q", "k", "v", "sinks", *KEY_LISTS, *QUERY_LISTS, *CAPTURED)


class AttentionOptions(NamedTuple):
    layout: str = "bshd"
    scale: float | None = None
    window_left: int = -1
    window_right: int = -1  # 0 is causal
    bottom_right: bool = True
    softcap: float = 0.0
    dropout_p: float = 0.0
    max_seqlen_q: int = 0  # packed layout only
    max_seqlen_k: int = 0
    rounding: str = "nearest_even"
    atomic32: bool = True
    deterministic: bool = False
    probabilities: bool = False  # also return them, with dropout's choices as their signs
    mask_gradient: bool = False  # the backward also returns that of the additive mask
    # Of `flex_attention` alone.
    score_mod: str = ""  # the text of a trace
    mask_mod: str = ""
    block_queries: int = 0  # the sizes of the block mask's blocks
    block_keys: int = 0
    captured_gradients: int = 0  # a bit for each captured tensor whose gradient the backward returns


class Shape(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    queries: int  # in the packed layout, of the longest sequence
    keys: int
    dim: int
    value_dim: int


class AttentionOp(Op[AttentionOptions]):
    options_type = AttentionOptions
    integer_inputs = ("seed", "offset")
    module = "attention"
    sizes = ("b", "h", "hkv", "s", "sq", "sk")
    shape: Shape

    @classmethod
    def graph_options(cls, inputs: Mapping[str, TensorSpec], causal: bool = False, **keywords: Any) -> Any:
        return AttentionOptions(**{"window_right": 0 if causal else -1, **keywords})

    @property
    def scale(self) -> float:
        return 1 / math.sqrt(self.shape.dim) if self.options.scale is None else self.options.scale

    @property
    def window(self) -> tuple[int, int]:
        """The window, with bounds no farther than hides nothing."""
        reach = max(self.shape.queries, self.shape.keys)
        return min(self.options.window_left, reach), min(self.options.window_right, reach)

    @property
    def has_blocks(self) -> bool:
        return KEY_LISTS[0] in self.inputs

    @property
    def blocks(self) -> tuple[int, int, int, int]:
        """The shape of the scores, in the block mask's blocks."""
        batch, heads, queries, keys = self.scores
        return batch, heads, cdiv(queries, self.options.block_queries), cdiv(keys, self.options.block_keys)

    def flops(self, indices: Mapping[str, NDArray[Any]]) -> int:
        sizes = self.shape
        pairs = sizes.batch * sizes.queries * sizes.keys
        if indices:
            queries, keys = (np.diff(indices[f"cu_seqlens_{name}"].astype(np.int64)) for name in "qk")
            pairs = int(np.dot(queries, keys))
        over_keys, over_values = (3, 2) if "do" in self.inputs else (1, 1)
        return 2 * sizes.heads * pairs * (over_keys * sizes.dim + over_values * sizes.value_dim)

    def axes(self) -> Mapping[str, str]:
        layout = self.options.layout
        named = dict.fromkeys((*QUERY_TENSORS, *KEY_TENSORS), layout)
        named |= dict.fromkeys(("lse", "dlse"), "hs" if self.packed else "bhs")
        named |= dict.fromkeys(("mask", "dmask", "probs"), "bhss") | dict.fromkeys(("sinks", "dsinks"), "h")
        named |= dict.fromkeys(("alibi_slopes", *DESCALES), "bh")
        named |= dict.fromkeys(("cu_seqlens_q", "cu_seqlens_k", "seed", "offset"), "")
        whole = dict.fromkeys(map(ord, "bsd" if self.packed else "sd"), ".")
        return {name: letters.translate(whole) for name, letters in named.items()}

    def counters(self) -> Mapping[str, tuple[str, int]]:
        return {"offset": ("b", self.shape.heads * COUNTERS_PER_HEAD)} if self.options.dropout_p else {}

    def check_indices(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        for name, longest in (("q", self.shape.queries), ("k", self.shape.keys)):
            bounds, tokens = arrays[f"cu_seqlens_{name}"].astype(np.int64), self.inputs[name].shape[0]
            rising = (np.diff(bounds, prepend=0, append=tokens) >= 0).all()
            self.require(
                rising, f"cu_seqlens_{name} must rise from 0 to at most {tokens}, the length of {name}"
            )
            found = np.diff(bounds).max(initial=0)
            self.require(
                found <= longest, f"max_seqlen_{name} is {longest}, but a sequence has {found} tokens"
            )

    def arrange(self, tensors: Mapping[str, View]) -> dict[str, View]:
        """`[batch, heads, tokens, dim]`, with a batch of one if packed, and broadcasts spelt out."""
        sizes, layout = self.shape, self.options.layout
        broadcasts = {
            "mask": self.scores,
            "alibi_slopes": (sizes.batch, sizes.heads),
            **dict.fromkeys(DESCALES, (sizes.batch, sizes.kv_heads)),
        }
        for name in tensors.keys() & {*KEY_LISTS, *QUERY_LISTS}:
            broadcasts[name] = self._shape_of_list(name)
        arranged = dict(tensors)
        for name, view in tensors.items():
            if name in ("lse", "dlse"):
                arranged[name] = view.arrange("hs" if self.packed else "bhs", "bhs")
            elif name in (*QUERY_TENSORS, *KEY_TENSORS):
                arranged[name] = view.arrange(layout, "bhsd")
            elif name == "dmask":
                arranged[name] = view.broadcast((1,) * (4 - len(view.shape)) + view.shape)
            elif name in broadcasts:
                arranged[name] = view.broadcast(broadcasts[name])
            elif name in ("seed", "offset") and not view.by_value:
                arranged[name] = view._replace(dtype="int64", shape=(1,), strides=(8,))
        return arranged

    def check_shared(self) -> None:
        self._check_options()
        layout = self.options.layout
        self.packed = self.leaves_gaps = layout == "shd"
        self.index_inputs = ("cu_seqlens_q", "cu_seqlens_k") if self.packed else ()
        self.shape = sizes = self._measure()
        self.scores = sizes.batch, sizes.heads, sizes.queries, sizes.keys
        q, dtype = self.inputs["q"]
        self.out = TensorSpec((*q[:-1], sizes.value_dim), "bfloat16" if dtype in FP8 else dtype)
        rows = tuple(q[layout.index(axis)] for axis in "bhs" if axis in layout)
        self.lse = TensorSpec(rows, "float64" if dtype == "float64" else "float32")
        self.require(sizes.dim > 0 and sizes.value_dim > 0, "a head dimension is 0")
        self.require(
            sizes.kv_heads > 0 and sizes.heads % sizes.kv_heads == 0,
            f"{sizes.kv_heads} key heads do not divide {sizes.heads} query heads",
        )
        self.expect_broadcast("mask", self.scores, ("bool", *FLOATS))
        self.expect_broadcast("alibi_slopes", self.scores[:2], ("float32",))
        if "sinks" in self.inputs:
            self.expect("sinks", (sizes.heads,), FLOATS)
        for name in self.inputs.keys() & {*KEY_LISTS, *QUERY_LISTS}:
            self.require(min(self.options.block_queries, self.options.block_keys) > 0, "a block is empty")
            self.expect_broadcast(name, self._shape_of_list(name), ("int32", "int64"))
        for name in ("seed", "offset") if self.options.dropout_p else ():
            self.require(name in self.inputs, f"dropout needs the {name} of its random numbers")
            shape = self.given(name, (BY_VALUE.dtype, "int64", "uint64")).shape
            self.require(math.prod(shape) == 1, f"{name} must have one element, not shape {shape}")

    def _shape_of_list(self, name: str) -> tuple[int, ...]:
        owners = self.blocks[2 if name in KEY_LISTS else 3]
        return *self.blocks[:2], owners, *self.inputs[name].shape[-1:] * name.endswith("indices")

    def _check_options(self) -> None:
        options = self.options
        self.require(
            options.layout in LAYOUTS, f"the layout must be one of {LAYOUTS}, not {options.layout!r}"
        )
        self.require(
            options.rounding in ROUNDINGS, f"rounding must be one of {ROUNDINGS}, not {options.rounding!r}"
        )
        self.require(0 <= options.dropout_p <= 1, f"dropout_p must be from 0 to 1, not {options.dropout_p}")
        softcap, scale = options.softcap, options.scale or 0
        self.require(0 <= softcap < _HUGE, f"softcap must be 0 or positive, and below 2**127, not {softcap}")
        self.require(abs(scale) < _HUGE, f"the scale must be finite, and below 2**127, not {scale}")
        window = options.window_left, options.window_right
        self.require(min(window) >= -1, f"a window's bounds must be -1 or more, not {window}")

    def _measure(self) -> Shape:
        layout = self.options.layout
        dtype = self.given("q", (*FLOATS, *FP8)).dtype
        q, k, v = (
            dict(zip(layout, self.given(name, (dtype,), len(layout)).shape, strict=True)) for name in "qkv"
        )
        for name, agreed in (("k", {**q, "s": k["s"], "h": k["h"]}), ("v", {**k, "d": v["d"]})):
            self.expect(name, tuple(agreed[axis] for axis in layout), (dtype,))
        if not self.packed:
            self.require(
                not {"cu_seqlens_q", "cu_seqlens_k"} & self.inputs.keys(), "cu_seqlens need the layout 'shd'"
            )
            return Shape(q["b"], q["h"], k["h"], q["s"], k["s"], q["d"], v["d"])
        (bounds,) = self.given("cu_seqlens_q", ("int32",), rank=1).shape
        self.require(bounds > 0, "cu_seqlens_q is empty")
        self.expect("cu_seqlens_k", (bounds,), ("int32",))
        longest = self.options.max_seqlen_q, self.options.max_seqlen_k
        self.require(
            (longest[0] >= 0) & (longest[1] >= 0), f"max_seqlen_q or max_seqlen_k is negative: {longest}"
        )
        return Shape(bounds - 1, q["h"], k["h"], *longest, q["d"], v["d"])
