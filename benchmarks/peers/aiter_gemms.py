"""AITER's tuned GEMM tables, and the launch of the assembly kernel that a row names."""

import csv
import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from ml_dtypes import bfloat16

from benchmarks.cases import Case, Unavailable
from benchmarks.peers.aiter_launches import bind
from benchmarks.problems import Array, Arrays
from wavec import samples
from wavec.emulator.timing.parameters import HARDWARE
from wavec.references.mx import BLOCK, shuffled_shape

Format = Literal["fp4", "fp8", "bf16", "int8"]

_FORMATS: dict[str, Format] = {
    "f4gemm": "fp4",
    "fp8gemm_blockscale": "fp8",
    "bf16gemm": "bf16",
    "i8gemm": "int8",
}
_FP4_DEPTH = 256  # of a split of K
_FP8_BLOCK = 128  # elements of K, and rows of B, that share a scale
_BF16_DEPTH, _MOST_BF16_SPLITS = 64, 16
_SEMAPHORES = 1024


@dataclass(frozen=True)
class GemmKernel:
    path: Path
    format: Format
    tile_m: int
    tile_n: int
    can_split: bool


@dataclass(frozen=True)
class TunedGemm:
    """C = A·Bᵀ, with the kernel that AITER found fastest for the shape and the time that it measured."""

    table: str  # the file's name, which says what model the shape is from
    target: str
    m: int
    n: int
    k: int
    kernel: GemmKernel
    split_k: int  # as the table has it: a logarithm for FP4, else a count
    microseconds: float
    float32_result: bool = False
    bias: bool = False

    @property
    def format(self) -> Format:
        return self.kernel.format

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    def inputs(self) -> Arrays:
        """Random operands and scales, taken to be in the order that the kernel wants already."""
        m, n, k = self.m, self.n, self.k
        if self.format == "bf16":
            return {"a": samples.normal((m, k), bfloat16, 1), "b": samples.normal((n, k), bfloat16, 2)}
        if self.format == "fp4":
            scales = (shuffled_shape(rows, -(-k // BLOCK)) for rows in (m, n))
            a_scale, b_scale = (samples.integers(shape, np.uint8, 125, 129, 3) for shape in scales)
        else:
            blocks = k // _FP8_BLOCK
            shapes = ((blocks, m), (n // _FP8_BLOCK, blocks)) if self.format == "fp8" else ((m,), (n,))
            a_scale, b_scale = (samples.normal(shape, np.float32, 3) for shape in shapes)
        row_bytes, codes = (k // 2, 256) if self.format == "fp4" else (k, 0x7F)  # 0x7F is an FP8 NaN
        a, b = (
            samples.integers((rows, row_bytes), np.uint8, 0, codes, seed) for seed, rows in enumerate((m, n))
        )
        return {"a": a, "b": b, "a_scale": a_scale, "b_scale": b_scale}

    def case(self, inputs: Arrays | None = None) -> Case:
        inputs = inputs or self.inputs()
        rows = -(-self.m // 32) * 32 if self.format == "fp4" else self.m  # AITER pads this one's result
        c = np.zeros((rows, self.n), np.float32 if self.float32_result else bfloat16)
        describe = {"fp4": self._fp4, "bf16": self._bf16}.get(self.format, self._eight_bits)
        values, splits = describe(inputs, c)
        columns, bands = math.ceil(self.n / self.kernel.tile_n), math.ceil(self.m / self.kernel.tile_m)
        grid = (columns, bands, splits) if self.format in ("fp4", "bf16") else (columns * splits, bands, 1)
        zeroed = c.nbytes if splits > 1 and self.format != "bf16" else 0  # the bf16 kernels do it themselves
        return Case([bind(self.kernel.path, values, grid)], lambda: {"c": c[: self.m]}, zeroed)

    def _fp4(self, inputs: Arrays, c: Array) -> tuple[dict[str, Any], int]:
        log2_splits = self.split_k * self.kernel.can_split
        scales = {"ScaleA": inputs["a_scale"], "ScaleB": inputs["b_scale"]}
        strides = {"D": self.n, "C": self.n, "A": self.k, "B": self.k}
        strides |= {name: array.shape[1] for name, array in scales.items()}
        values = self._common(inputs, c, strides) | scales | {"log2_k_split": log2_splits}
        return values, math.ceil(self.k / (math.ceil((self.k >> log2_splits) / _FP4_DEPTH) * _FP4_DEPTH))

    def _bf16(self, inputs: Arrays, c: Array) -> tuple[dict[str, Any], int]:
        splits = max(1, min(self.split_k, _MOST_BF16_SPLITS, self.k // _BF16_DEPTH))
        strides = {"D": c.strides[0], "C": c.strides[0], "A": 2 * self.k, "B": 2 * self.k}
        values = self._common(inputs, c, strides) | {"splitk": splits, "add_bias": int(self.bias)}
        values |= {
            "is_out_b16": int(not self.float32_result),
            "ptr_semaphore": np.zeros(_SEMAPHORES, np.uint32),
        }
        return values | ({"Bias": np.zeros(self.n, bfloat16)} if self.bias else {}), splits

    def _eight_bits(self, inputs: Arrays, c: Array) -> tuple[dict[str, Any], int]:
        splits = max(1, self.split_k)
        values: dict[str, Any] = {"C": c, "A": inputs["a"], "B": inputs["b"]}
        values |= {"SA": inputs["a_scale"], "SB": inputs["b_scale"], "BIAS": np.zeros(self.n, np.float32)}
        values |= {"M": self.m, "Ndim": self.n, "K": self.k}
        values |= {"PA": self.k, "PB": self.k, "PC": c.strides[0], "KS": splits, "scale_m": self.m}
        return values | {"scale_n": self.n // _FP8_BLOCK, "scale_k": self.k // _FP8_BLOCK}, splits

    def _common(self, inputs: Arrays, c: Array, row_strides: Mapping[str, int]) -> dict[str, Any]:
        values: dict[str, Any] = {"D": c, "A": inputs["a"], "B": inputs["b"], "alpha": 1.0, "beta": 0.0}
        for name, stride in row_strides.items():
            values |= {f"stride{name}0": stride, f"stride{name}1": 1}
        return values | {"Mdim": self.m, "Ndim": self.n, "Kdim": self.k}


@functools.cache
def tuned_gemms(checkout: Path) -> tuple[TunedGemm, ...]:
    """The rows that name an assembly kernel and were timed on a GPU that we model."""
    tables = sorted((checkout / "aiter" / "configs").rglob("*_tuned_gemm*.csv"))
    if not tables:
        raise Unavailable(f"{checkout} is not a checkout of AITER: it has no tuned tables in aiter/configs")
    kernels = {target: dict(_kernels(checkout / "hsa" / target)) for target in HARDWARE}
    gemms = []
    for table in tables:
        for row in _rows(table):
            target = row.get("gfx", "")
            kernel = kernels.get(target, {}).get(row.get("kernelname", ""))
            if kernel and int(row["cu_num"]) == HARDWARE[target].compute_units and float(row["us"]) > 0:
                m, n, k, split_k = (int(row[name]) for name in ("m", "n", "k", "splitk"))
                extras = row.get("outdtype") == "torch.float32", row.get("bias") == "True"
                gemms.append(
                    TunedGemm(table.stem, target, m, n, k, kernel, split_k, float(row["us"]), *extras)
                )
    return tuple(gemms)


def _kernels(hsa: Path) -> Iterator[tuple[str, GemmKernel]]:
    for folder, format in _FORMATS.items():
        for listing in sorted((hsa / folder).glob("*.csv")):
            for row in _rows(listing):
                tile_m, tile_n = (int(row.get(f"tile_{axis}") or row[f"tile{axis}"]) for axis in "mn")
                path = listing.with_name(row["co_name"])
                yield row["knl_name"], GemmKernel(path, format, tile_m, tile_n, row["splitk"] == "1")


def _rows(path: Path) -> list[dict[str, str]]:
    """The files differ in the case of their headings."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        return [
            {name.strip().lower(): value for name, value in row.items() if name}
            for row in csv.DictReader(file)
        ]
