"""bf16 activations times the MXFP4 weights of real models: thin dense layers, and mixtures of experts."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from ml_dtypes import bfloat16

import wavec
from benchmarks.cases import Case, Unavailable
from benchmarks.peers.checkouts import aiter_module, tensor
from benchmarks.problems import Array, Arrays
from benchmarks.suites.rows import Checkouts, Row, contender
from wavec import samples
from wavec.integrations import triton
from wavec.references.mx import BLOCK, dequantize

# N and K of weights of over 100 MB.
DENSE = {
    "llama-70b-up": (57344, 8192),
    "llama-70b-down": (8192, 28672),
    "llama-405b-qkv": (18432, 16384),
    "llama-405b-down": (16384, 53248),
    "qwen3-32b-up": (51200, 5120),
    "gemma-27b-head": (262144, 5376),
}
BATCHES = ((1, 4), (5, 16), (17, 32), (33, 64))
# Experts, those that a token takes, N and K. DeepSeek's are one GPU's of eight.
MIXTURES = {
    "gpt-oss-20b-up": (32, 4, 5760, 2880),
    "gpt-oss-120b-down": (128, 4, 2880, 2880),
    "qwen3-30b-up": (128, 8, 1536, 2048),
    "deepseek-v3-down": (256, 8, 7168, 256),
    "mixtral-up": (8, 2, 28672, 4096),
}
TOKENS = ((4, 64), (128, 512), (1024, 4096))


@dataclass(frozen=True)
class Layer:
    tokens: int
    n: int
    k: int
    experts: int = 0  # none in a dense layer
    top: int = 1
    tolerance = 2.0**-6

    def choices(self) -> Array:
        """Each token's experts. Some are about three times as popular as others."""
        generator = np.random.default_rng(self.tokens)
        scores = generator.gumbel(size=(self.tokens, self.experts)) + generator.normal(0, 0.3, self.experts)
        return scores.argsort(1)[:, -self.top :]

    @property
    def flops(self) -> int:
        return 2 * self.tokens * self.top * self.n * self.k

    @property
    def bytes(self) -> float:
        used = len(np.unique(self.choices())) if self.experts else 1
        return used * self.n * self.k * (1 / 2 + 1 / BLOCK) + 2 * self.tokens * (self.k + self.top * self.n)

    def small(self) -> Self:
        """With as many rows for each expert, on which both sides' tiles depend."""
        experts = min(self.experts, 4)
        top, each = min(self.top, 2), self.tokens * self.top // max(self.experts, 1)
        tokens = max(min(each, 256) * experts // top, 1) if experts else self.tokens
        return replace(
            self, tokens=tokens, n=512, k=min(self.k, 512 + self.k % 256), experts=experts, top=top
        )

    def inputs(self) -> Arrays:
        rows = (self.experts,) * bool(self.experts) + (self.n,)
        return {
            "x": samples.normal((self.tokens, self.k), bfloat16),
            "weight": samples.integers((*rows, self.k // 2), np.uint8, 0, 256),
            "weight_scale": samples.integers((*rows, self.k // BLOCK), np.uint8, 120, 124),
        }

    def example(self) -> tuple[Arrays, Arrays]:
        """A mixture has a row of results for each choice of each token, in the order of their experts."""
        inputs = self.inputs()
        products = inputs["x"].astype(float) @ dequantize(inputs["weight"], inputs["weight_scale"], "fp4").mT
        if not self.experts:
            return inputs, {"out": products}
        return inputs, {"out": products[np.sort(self.choices(), None), self.order() // self.top]}

    def order(self) -> Array:
        return self.choices().argsort(None, kind="stable").astype(np.int32)

    def counts(self) -> Array:
        return np.bincount(self.choices().ravel(), minlength=self.experts).astype(np.int32)


def rows(seed: int, target: str, checkouts: Checkouts) -> Iterator[Row]:
    draw = random.Random(seed).randint
    layers = [(name, Layer(draw(*batch), *sizes)) for name, sizes in DENSE.items() for batch in BATCHES]
    for name, (experts, top, n, k) in MIXTURES.items():
        layers += [(f"moe-{name}", Layer(draw(*tokens), n, k, experts, top)) for tokens in TOKENS]
    for name, layer in layers:
        contenders = {"wavec": contender("wavec", target, layer, _wavec)}
        for peer, build in _PEERS.items() if layer.experts else ():
            build = partial(build, checkouts, target)
            contenders[peer] = contender(peer, target, layer, build, partial(triton.use, target))
        yield Row(f"{name}-{layer.tokens}", target, layer.flops, "bf16", layer.bytes, contenders)


def _wavec(layer: Layer, inputs: Arrays) -> Case:
    if layer.experts:
        offsets = layer.counts().cumsum(dtype=np.int32)
        out = wavec.ops.grouped_mx_linear(**inputs, offsets=offsets, rows=layer.order() // layer.top)
    else:
        out = wavec.ops.mx_linear(**inputs)
    return Case([], lambda: {"out": out})


def _aiter_a16w4(swizzled: bool, checkouts: Checkouts, target: str, layer: Layer, inputs: Arrays) -> Case:
    """The kernel that serves gpt-oss. Its scales may be swizzled beforehand, where their blocks are whole."""
    if swizzled and (target != "gfx950" or layer.k % 256):
        raise Unavailable("its swizzle is for gfx950, and multiples of 256")
    gemm, routing = (
        aiter_module(checkouts["aiter"], f"moe.{name}")
        for name in ("moe_op_gemm_a16w4", "moe_routing.routing")
    )
    x, weight, scales = map(tensor, inputs.values())
    counts, count = tensor(layer.counts()), layer.tokens * layer.top
    block = max(
        16, min(1 << (max(count // layer.experts, 1) - 1).bit_length(), 128)
    )  # as its routing chooses
    tiles = routing.compute_expt_data_torch(counts, layer.experts, count, block)
    out = gemm.moe_gemm_a16w4(
        x,
        weight.mT,
        None,
        gemm.swizzle_scales_gfx950(scales.mT) if swizzled else scales.mT.contiguous(),
        routing_data=routing.RoutingData(block, None, counts, layer.experts, layer.top, tiles),
        gather_indx=tensor(layer.order()),
        swizzle_mx_scale="CDNA4_SCALE" if swizzled else None,
        backend="triton",
    )
    return Case([], lambda: {"out": out.float().numpy()})


def _aiter_fused(checkouts: Checkouts, target: str, layer: Layer, inputs: Arrays) -> Case:
    import torch
    import triton.language as tl
    from triton.runtime.errors import OutOfResources

    from benchmarks.peers.triton_users.aiter import _aligned

    if target != "gfx950":
        raise Unavailable("it has configurations for gfx950 alone")
    gemm, configs = (
        aiter_module(checkouts["aiter"], name) for name in ("moe.moe_op_mxfp4", "utils.moe_config_utils")
    )
    config = configs.get_optimal_moe_config(torch.bfloat16, use_mxfp4=True, M=layer.tokens)
    if layer.k % config["BLOCK_SIZE_K"]:
        raise Unavailable("it reads past the scales unless its tiles divide K")
    x, weight, scales = map(tensor, inputs.values())
    chosen, out = tensor(layer.choices().astype(np.int32)), x.new_zeros(layer.tokens, layer.top, layer.n)
    ones: list[Any] = [torch.ones(size) for size in (1, layer.experts, chosen.shape)]
    aligned = _aligned(chosen, layer.experts, config["BLOCK_SIZE_M"])
    options = False, layer.top, False, False, config, tl.bfloat16
    try:
        gemm.fused_moe_mxfp4(x, weight, out, *ones[:2], None, scales, ones[2], chosen, *aligned, *options)
    except OutOfResources as error:
        raise Unavailable("its configuration has no room for bf16 activations") from error
    return Case([], lambda: {"out": out.flatten(0, 1).float().numpy()[layer.order()]})


_PEERS = {
    "a16w4": partial(_aiter_a16w4, False),
    "a16w4 swizzled": partial(_aiter_a16w4, True),
    "fused_moe_mxfp4": _aiter_fused,
}
