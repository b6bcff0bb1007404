"""`flex_attention` with common masks and biases, against the Triton kernels that torch generates for it."""

import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch.nn.attention.flex_attention import BlockMask, create_block_mask

import wavec
from benchmarks.cases import Case
from benchmarks.peers import torch_flex
from benchmarks.peers.checkouts import tensor
from benchmarks.peers.torch_flex import TritonMods
from benchmarks.problems import TOLERANCE, Arrays
from benchmarks.suites.rows import Checkouts, Row, contender
from wavec import ops, samples
from wavec.integrations import triton
from wavec.runtime.launch import observer

_WINDOW, _PREFIX, _CAP, _REACH, _CANVAS, _NEIGHBOURS = 1024, 500, 30.0, 128, 64, 6
# What `max-autotune` also tries, and is best at these shapes where the default is not.
_TUNED_FORWARD = {"block_m": 128, "block_n": 64, "num_warps": 4, "num_stages": 1}
_TUNED_BACKWARD = {"block_m1": 32, "block_n1": 128, "block_m2": 128, "block_n2": 32, "num_warps": 4}


class Variant(NamedTuple):
    in_triton: TritonMods
    score_mod: Callable[..., Any] | None = None
    mask_mod: Callable[..., Any] | None = None
    captured: Mapping[str, Any] = {}


def _variants(heads: int, tokens: int) -> dict[str, Variant]:
    generator = torch.Generator().manual_seed(tokens)
    document = torch.bucketize(
        torch.arange(tokens), torch.randint(tokens, (5,), generator=generator).sort()[0]
    )
    table = torch.randn(heads, 2 * _REACH + 1, generator=generator)

    def causal(b: Any, h: Any, q: Any, k: Any) -> Any:
        return q >= k

    def near(a: Any, b: Any) -> Any:
        return (a - b).abs() <= _NEIGHBOURS

    is_causal, squashed = "({m} >= {n})", f"libdevice.tanh({{score}} * {1 / _CAP})"
    distance = f"tl.minimum(tl.maximum({{n}} - {{m}}, -{_REACH}), {_REACH}) + {_REACH}"
    return {
        "causal": Variant(TritonMods(mask=is_causal), None, causal),
        "window": Variant(
            TritonMods(mask=f"{is_causal} & ({{m}} - {{n}} <= {_WINDOW})"),
            None,
            lambda b, h, q, k: (q >= k) & (q - k <= _WINDOW),
        ),
        "prefix-lm": Variant(
            TritonMods(mask=f"{is_causal} | ({{n}} < {_PREFIX})"),
            None,
            lambda b, h, q, k: (q >= k) | (k < _PREFIX),
        ),
        "documents": Variant(
            TritonMods(mask=is_causal + " & (tl.load({document} + {m}) == tl.load({document} + {n}))"),
            None,
            lambda b, h, q, k: (q >= k) & (document[q] == document[k]),
            {"document": document},
        ),
        "neighbourhood": Variant(
            TritonMods(
                mask=" & ".join(
                    f"(tl.abs({{m}} {op} {_CANVAS} - {{n}} {op} {_CANVAS}) <= {_NEIGHBOURS})"
                    for op in ("//", "%")
                )
            ),
            None,
            lambda b, h, q, k: near(q // _CANVAS, k // _CANVAS) & near(q % _CANVAS, k % _CANVAS),
        ),
        "alibi": Variant(
            TritonMods(f"{{score}} + ({{n}} - {{m}}) * tl.exp2(({{h}} + 1) * {-8 / heads})", mask=is_causal),
            lambda score, b, h, q, k: score + (k - q) * torch.exp2((h + 1) * (-8 / heads)),
            causal,
        ),
        "soft-cap": Variant(
            TritonMods(
                f"{squashed} * {_CAP}", f"{{grad_score_mod}} * (1 - {squashed} * {squashed})", is_causal
            ),
            lambda score, b, h, q, k: torch.tanh(score / _CAP) * _CAP,
            causal,
        ),
        "relative-bias": Variant(
            TritonMods(f"{{score}} + tl.load({{table}} + {{h}} * {table.shape[1]} + {distance})"),
            lambda score, b, h, q, k: score + table[h, (k - q).clamp(-_REACH, _REACH) + _REACH],
            None,
            {"table": table},
        ),
    }


@lru_cache(maxsize=4)
def _prepared(name: str, heads: int, tokens: int) -> tuple[Variant, Any]:
    variant = _variants(heads, tokens)[name]
    if variant.mask_mod is not None:
        return variant, create_block_mask(variant.mask_mod, None, None, tokens, tokens, "cpu")
    one = torch.ones(1, 1, 1, dtype=torch.int32)  # torch's own mask of a single block
    return variant, BlockMask.from_kv_blocks(one, one[None] * 0, BLOCK_SIZE=1 << 30, seq_lengths=(1, 1))


@dataclass(frozen=True)
class Layer:
    variant: str
    batch: int
    heads: int
    kv_heads: int
    tokens: int
    dim: int
    backward: bool

    tolerance = TOLERANCE

    @property
    def flops(self) -> float:
        """Of the blocks that the mask leaves."""
        _, mask = _prepared(self.variant, self.heads, self.tokens)
        pairs = self.batch * self.heads * self.tokens**2 * float(mask.to_dense().float().mean())
        return pairs * self.dim * (10 if self.backward else 4)

    @property
    def bytes(self) -> int:
        return (
            self.batch * self.tokens * (self.heads + self.kv_heads) * self.dim * (8 if self.backward else 4)
        )

    def small(self) -> Self:
        return replace(
            self, batch=1, heads=self.heads // self.kv_heads, kv_heads=1, tokens=256 + self.tokens % 128
        )

    def inputs(self) -> Arrays:
        heads = {"q": self.heads, "k": self.kv_heads, "v": self.kv_heads, "do": self.heads}
        return {
            name: samples.normal((self.batch, count, self.tokens, self.dim), np.dtype("bfloat16"), seed)
            for seed, (name, count) in enumerate(heads.items())
        }

    def example(self) -> tuple[Arrays, Arrays]:
        with wavec.use("reference"):
            return self.inputs(), _wavec(self, self.inputs()).results()


def layers(seed: int) -> dict[str, Layer]:
    generator, found = random.Random(seed), dict[str, Layer]()
    for name in _variants(1, 1):
        heads, kv_heads, dim = generator.choice([(16, 16, 64), (32, 8, 128), (16, 16, 128)])
        tokens = generator.choice([2048, 3072, 4096, _CANVAS * generator.randint(32, 64)])
        layer = Layer(name, generator.choice([2, 4]), heads, kv_heads, tokens, dim, False)
        found |= {name: layer, f"{name}-backward": replace(layer, backward=True)}
    return found


def rows(seed: int, target: str, checkouts: Checkouts) -> Iterator[Row]:
    for name, layer in layers(seed).items():
        tuned = _TUNED_BACKWARD if layer.backward else _TUNED_FORWARD
        contenders = {"wavec": contender("wavec", target, layer, _wavec)}
        for peer, config in {"torch": {}, "torch, tuned": tuned}.items():
            build = partial(_torch, target, config)
            contenders[peer] = contender(peer, target, layer, build, partial(triton.use, target))
        yield Row(name, target, layer.flops, "bf16", layer.bytes, contenders)


@contextmanager
def _untimed(is_untimed: bool) -> Iterator[None]:
    """For the forward that a backward needs. Where launches are being modelled, it is left out."""
    token = observer.set((lambda launch: False) if is_untimed and observer.get() else observer.get())
    yield
    observer.reset(token)


def _results(**tensors: Any) -> Callable[[], Arrays]:
    return lambda: {name: each.detach().float().numpy() for name, each in tensors.items()}


def _wavec(p: Layer, inputs: Arrays) -> Case:
    variant, mask = _prepared(p.variant, p.heads, p.tokens)
    q, k, v = leaves = [tensor(inputs[name]).requires_grad_(p.backward) for name in "qkv"]
    with _untimed(p.backward):
        out, lse = ops.flex_attention(q, k, v, variant.score_mod, mask, enable_gqa=True, return_lse=True)
    if not p.backward:
        return Case([], _results(out=out))
    if observer.get():
        lse.data.fill_(1)
    dq, dk, dv = torch.autograd.grad(out, leaves, tensor(inputs["do"]))
    return Case([], _results(dq=dq, dk=dk, dv=dv))


def _torch(target: str, config: Mapping[str, int], p: Layer, inputs: Arrays) -> Case:
    variant, mask = _prepared(p.variant, p.heads, p.tokens)
    q, k, v, do = (tensor(inputs[name]) for name in ("q", "k", "v", "do"))
    out, dq, dk, dv = map(torch.empty_like, (q, q, k, v))
    shared = {"Q": q, "K": k, "V": v, "LSE": torch.ones(q.shape[:3])}
    launch = partial(torch_flex.launch, captured=variant.captured, mods=variant.in_triton, mask=mask)
    config = torch_flex.default_config(target, p.dim, p.backward) | dict(config)
    if not p.backward:
        launch(shared | {"RESULT": out}, config=config)
        return Case([], _results(out=out))
    delta = shared["LSE"].clone()
    if not observer.get():
        launch(shared | {"RESULT": out}, config=torch_flex.default_config(target, p.dim, False))
        delta = (out.float() * do).sum(3)
    launch(shared | {"DELTA": delta, "DO": do, "DQ": dq, "DV": dv, "RESULT": dk}, config=config)
    return Case([], _results(dq=dq, dk=dk, dv=dv), other_bytes=out.nbytes + do.nbytes + delta.nbytes)
