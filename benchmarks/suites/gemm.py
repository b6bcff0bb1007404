"""MXFP4 GEMMs of real models, from AITER's tuned tables, against the kernel that AITER chose, and Gluon's."""

import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from ml_dtypes import bfloat16

import wavec
from benchmarks.cases import Case, Unavailable
from benchmarks.peers.aiter_gemms import TunedGemm, tuned_gemms
from benchmarks.peers.checkouts import script, tensor
from benchmarks.problems import Arrays, Gemm
from benchmarks.suites.rows import Checkouts, Row, contender
from wavec import ops, samples
from wavec.integrations import triton
from wavec.references.mx import BLOCK, shuffled_shape

ROWS = 40
_LEAST_BATCH_SIZES = 5  # a model's layer is tuned for many; the tables' stress tests for one or two
_GLUON_VERSIONS = {"Gluon v1": "v1_combineBsc", "Gluon v2": "v2_mfma32x32x64"}
_GLUON_TILE, _GLUON_DEPTH = 256, 512


@dataclass(frozen=True)
class Layer(Gemm):
    """Each contender may take the weights and scales in the order that it likes, so the inputs hold both."""

    def small(self) -> Self:
        return replace(self, m=min(self.m, 256), n=min(self.n, 512), k=min(self.k, 1024))

    def inputs(self) -> Arrays:
        plain, blocks = super().inputs(), self.k // BLOCK
        scales = {
            f"shuffled_{name}_scale": samples.integers(shuffled_shape(rows, blocks), np.uint8, 125, 129)
            for name, rows in (("a", self.m), ("b", self.n))
        }
        return plain | scales | {"shuffled_b": plain["b"]}

    def example(self) -> tuple[Arrays, Arrays]:
        plain, expected = Gemm(self.m, self.n, self.k).example()
        scales = {f"shuffled_{name}": ops.shuffle_scales(plain[name]) for name in ("a_scale", "b_scale")}
        return plain | scales | {"shuffled_b": ops.shuffle_weights(plain["b"])}, expected


def rows(seed: int, target: str, checkouts: Checkouts) -> Iterator[Row]:
    tuned = {
        (g.m, g.n, g.k): g for g in tuned_gemms(checkouts["aiter"]) if (g.format, g.target) == ("fp4", target)
    }
    batch_sizes = Counter(shape[1:] for shape in tuned)
    shapes = sorted(shape for shape in tuned if batch_sizes[shape[1:]] >= _LEAST_BATCH_SIZES)
    generator = random.Random(seed)
    for stratum in range(ROWS if shapes else 0):  # by M, so that every seed has decoding and prefill alike
        shape = shapes[int((stratum + generator.random()) * len(shapes) / ROWS)]
        layer = Layer(*shape)
        contenders = {
            "wavec": contender("wavec", target, layer, _wavec),
            "AITER": contender("AITER", target, layer, partial(_aiter, tuned[shape])),
        }
        for name, version in _GLUON_VERSIONS.items():
            build = partial(_gluon, checkouts, version)
            contenders[name] = contender(name, target, layer, build, partial(triton.use, target))
        yield Row("x".join(map(str, shape)), target, layer.flops, "fp4", layer.bytes, contenders)


def _shuffled(inputs: Arrays) -> Arrays:
    return {name: inputs.get(f"shuffled_{name}", inputs[name]) for name in ("a", "a_scale", "b", "b_scale")}


def _wavec(_: Layer, inputs: Arrays) -> Case:
    operands = _shuffled(inputs).values()
    c = wavec.ops.scaled_matmul(*operands, out_dtype=bfloat16, shuffled_scales=True, shuffled_b=True)
    return Case([], lambda: {"c": c})


def _aiter(tuned: TunedGemm, layer: Layer, inputs: Arrays) -> Case:
    return replace(tuned, m=layer.m, n=layer.n, k=layer.k).case(_shuffled(inputs))


def _gluon(checkouts: Checkouts, version: str, layer: Layer, inputs: Arrays) -> Case:
    folder = checkouts["gluon"] / "kernels" / "gemm"
    if layer.m % _GLUON_TILE or layer.n % _GLUON_TILE or layer.k % _GLUON_DEPTH or layer.k <= _GLUON_DEPTH:
        raise Unavailable("its tiles must divide the problem")
    if max(layer.m, layer.n) * layer.k // 2 >= 2**31:
        raise Unavailable("its offsets have 32 bits")
    tutorial = script(folder / "inter_wave" / "a4w4" / version / "matmul_kernel.py", folder / "utils")
    scales = (tensor(np.asfortranarray(inputs[name])) for name in ("a_scale", "b_scale"))
    c = tutorial.matmul(tensor(inputs["a"]), tensor(inputs["b"]), *scales)
    return Case([], lambda: {"c": c.float().numpy()})
