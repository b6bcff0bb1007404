"""The problems that kernels are compared on: their inputs, their right results, and the work they need."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import NDArray

from wavec import samples
from wavec.references import attention, mx, rmsnorm

Array = NDArray[Any]
Arrays = dict[str, Array]

# The largest error allowed, as a share of the largest right value. One bf16 ulp is 2^-8 to 2^-7 of a value.
TOLERANCE = 2**-6
A16_TOLERANCE = 2**-5  # dQ is rounded again for each tile of keys


@dataclass(frozen=True)
class Gemm:
    """C = A·Bᵀ in bf16, of MXFP4 operands."""

    m: int
    n: int
    k: int
    preshuffled: bool = False  # whether a kernel may ask for B and the scales in an order of its own

    matrix_type = "fp4"
    tolerance = TOLERANCE

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    @property
    def bytes(self) -> int:
        return (self.m + self.n) * (self.k // 2 + self.k // 32) + 2 * self.m * self.n

    def small(self) -> Self:
        return replace(self, m=512, n=256, k=2048)

    def inputs(self) -> Arrays:
        return {
            "a": samples.integers((self.m, self.k // 2), np.uint8, 0, 256, seed=1),
            "b": samples.integers((self.n, self.k // 2), np.uint8, 0, 256, seed=2),
            "a_scale": samples.integers((self.m, self.k // 32), np.uint8, 125, 129, seed=3),
            "b_scale": samples.integers((self.n, self.k // 32), np.uint8, 125, 129, seed=4),
        }

    def example(self) -> tuple[Arrays, Arrays]:
        inputs = self.inputs()
        return inputs, {"c": mx.scaled_matmul(**inputs)}  # type: ignore[arg-type]


@dataclass(frozen=True)
class Attention:
    """Attention on bf16 `[batch, tokens, heads, dim]` arrays, by default of the shape AMD publishes."""

    backward: bool = False
    causal: bool = False
    dim: int = 128
    batch: int = 8
    heads: int = 64
    kv_heads: int = 8
    tokens: int = 8192
    rounding: Literal["rtne", "rtna", "rtz"] = "rtne"
    atomic32: bool = True  # dQ adds up in float32 (A32), not in 16 bits (A16)

    matrix_type = "bf16"

    @property
    def tolerance(self) -> float:
        return TOLERANCE if self.atomic32 else A16_TOLERANCE

    @property
    def scale(self) -> float:
        return float(self.dim**-0.5)

    @property
    def q_shape(self) -> tuple[int, int, int, int]:
        return self.batch, self.tokens, self.heads, self.dim

    @property
    def kv_shape(self) -> tuple[int, int, int, int]:
        return self.batch, self.tokens, self.kv_heads, self.dim

    @property
    def lse_shape(self) -> tuple[int, int, int]:
        return self.batch, self.heads, self.tokens

    @property
    def flops(self) -> int:
        products, pairs = 5 if self.backward else 2, self.tokens**2 // (2 if self.causal else 1)
        return products * 2 * self.batch * self.heads * pairs * self.dim

    @property
    def bytes(self) -> int:
        tensors = 4 if self.backward else 2  # of each shape
        a_token = tensors * 2 * self.dim * (self.heads + self.kv_heads) + 4 * self.heads
        return self.batch * self.tokens * a_token

    def small(self) -> Self:
        return replace(self, batch=1, heads=2, kv_heads=1, tokens=512)

    def inputs(self) -> Arrays:
        """Random inputs: the backward's `o` and `lse` do not belong to the others."""
        shapes = {"q": self.q_shape, "k": self.kv_shape, "v": self.kv_shape}
        if self.backward:
            shapes |= {"do": self.q_shape, "o": self.q_shape}
        arrays = {name: samples.normal(shapes[name], bfloat16, seed) for seed, name in enumerate(shapes)}
        return arrays | {"lse": samples.normal(self.lse_shape, np.float32)} if self.backward else arrays

    def example(self) -> tuple[Arrays, Arrays]:
        inputs = self.inputs()
        reference = attention.Attention(window=(-1, 0 if self.causal else -1))
        q, k, v = (inputs[name].swapaxes(1, 2) for name in "qkv")
        o, lse = reference.forward(q, k, v)
        if not self.backward:
            return inputs, {"o": o.swapaxes(1, 2), "lse": lse}
        inputs["o"][...], inputs["lse"][...] = o.swapaxes(1, 2), lse
        gradients = reference.backward(inputs["do"].swapaxes(1, 2), q, k, v, o, lse)
        return inputs, {f"d{name}": g.swapaxes(1, 2) for name, g in zip("qkv", gradients, strict=True)}


@dataclass(frozen=True)
class RmsNorm:
    """RMSNorm of bf16 rows, with a scale and no bias."""

    backward: bool = False
    rows: int = 32768

    columns = 8192
    eps = 1e-6
    matrix_type = "bf16"
    flops = 0
    tolerance = TOLERANCE

    @property
    def bytes(self) -> int:
        return self.rows * ((3 if self.backward else 2) * 2 * self.columns + 4)

    def small(self) -> Self:
        return replace(self, rows=128 if self.backward else 4)

    def inputs(self) -> Arrays:
        """Random inputs: the backward's `inv_rms` does not belong to the others."""
        shape = (self.rows, self.columns)
        arrays = {"x": samples.normal(shape, bfloat16, 1), "scale": samples.normal(shape[1:], bfloat16, 2)}
        if self.backward:
            arrays |= {"dy": samples.normal(shape, bfloat16, 3), "inv_rms": np.ones(self.rows, np.float32)}
        return arrays

    def example(self) -> tuple[Arrays, Arrays]:
        inputs = self.inputs()
        y, inv_rms = rmsnorm.forward(inputs["x"], inputs["scale"], None, self.eps)
        if not self.backward:
            return inputs, {"y": y, "inv_rms": inv_rms}
        inputs["inv_rms"][...] = inv_rms
        dx, dscale, _ = rmsnorm.backward(**inputs)
        return inputs, {"dx": dx, "dscale": dscale}


Problem = Gemm | Attention | RmsNorm
