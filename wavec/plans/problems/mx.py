"""Converting to and from the MX formats, and multiplying matrices in them."""

from typing import NamedTuple

from wavec.plans.problems.base import FLOATS, Options, Problem
from wavec.plans.views import TensorSpec
from wavec.references.mx import BLOCK, FORMATS, WEIGHT_ROWS, shuffled_shape


class ConversionOptions(NamedTuple):
    format: str = "fp4"


class MatmulOptions(NamedTuple):
    a_format: str = "fp4"
    b_format: str = "fp4"
    out_dtype: str = "float32"
    shuffled_scales: bool = False
    shuffled_b: bool = False


class MXProblem(Problem[Options]):
    def block_bytes(self, format: str) -> int:
        self.require(format in FORMATS, f"the format must be one of {', '.join(FORMATS)}, not {format!r}")
        return BLOCK * FORMATS[format].bits // 8

    def decoded_shape(
        self, codes: str, scales: str, format: str, rank: int | None = None, shuffled: bool = False
    ) -> tuple[int, ...]:
        shape, size = self.given(codes, ("uint8",), rank).shape, self.block_bytes(format)
        self.require(
            shape and shape[-1] % size == 0,
            f"the rows of {codes} {shape} are not whole {format} blocks of {size} bytes",
        )
        blocks = (*shape[:-1], shape[-1] // size)
        self.expect(scales, shuffled_shape(*blocks) if shuffled else blocks, ("uint8",))
        return (*shape[:-1], shape[-1] // size * BLOCK)


class Quantize(MXProblem[ConversionOptions]):
    op = "quantize_mx"
    input_names = keyed_inputs = ("x",)

    def check(self) -> dict[str, TensorSpec]:
        shape = self.given("x", FLOATS).shape
        self.require(shape and shape[-1] % BLOCK == 0, f"the rows of x {shape} are not a multiple of {BLOCK}")
        blocks = shape[-1] // BLOCK
        return {
            "codes": TensorSpec((*shape[:-1], blocks * self.block_bytes(self.options.format)), "uint8"),
            "scales": TensorSpec((*shape[:-1], blocks), "uint8"),
        }


class Dequantize(MXProblem[ConversionOptions]):
    op = "dequantize_mx"
    input_names = ("codes", "scales")
    keyed_inputs = ("codes",)

    def check(self) -> dict[str, TensorSpec]:
        return {"x": TensorSpec(self.decoded_shape("codes", "scales", self.options.format), "float32")}


class MatmulProblem(MXProblem[MatmulOptions]):
    keyed_inputs = ("a", "b")
    m: int
    n: int
    k: int

    def check_shared(self) -> None:
        a_format, b_format, out_dtype, shuffled, shuffled_b = self.options
        self.require(out_dtype in FLOATS, f"out_dtype must be {' or '.join(FLOATS)}, not {out_dtype}")
        self.m, self.k = self.decoded_shape("a", "a_scale", a_format, 2, shuffled)
        self.n, k = self.decoded_shape("b", "b_scale", b_format, 2, shuffled)
        self.require(k == self.k, f"the rows of a have {self.k} elements, but those of b have {k}")
        whole = not shuffled_b or self.n % WEIGHT_ROWS == 0
        self.require(whole, f"shuffled weights have a multiple of {WEIGHT_ROWS} rows, not {self.n}")


class ScaledMatmul(MatmulProblem):
    op = "scaled_gemm"
    input_names = ("a", "a_scale", "b", "b_scale")

    def check(self) -> dict[str, TensorSpec]:
        self.check_shared()
        return {"c": TensorSpec((self.m, self.n), self.options.out_dtype)}


class ScaledMatmulBackward(MatmulProblem):
    """The gradients of the values that A and B stand for."""

    op = "scaled_gemm_bwd"
    input_names = ("dc", "a", "a_scale", "b", "b_scale")

    def check(self) -> dict[str, TensorSpec]:
        self.check_shared()
        self.require(not (self.options.shuffled_scales or self.options.shuffled_b), "nothing may be shuffled")
        self.expect("dc", (self.m, self.n), FLOATS)
        dtype = self.options.out_dtype
        return {"da": TensorSpec((self.m, self.k), dtype), "db": TensorSpec((self.n, self.k), dtype)}
