"""RMSNorm over trailing axes, forward and backward."""

import math
from typing import NamedTuple

from wavec.plans.problems.base import FLOATS, Problem
from wavec.plans.views import TensorSpec

_EPSILONS = {"float32": 2.0**-23, "float64": 2.0**-52}


class RMSNormOptions(NamedTuple):
    axes: int = 1  # how many trailing axes are normalised
    eps: float | None = None
    dbias: bool = True  # whether the backward computes it


def spanned_axes(scale_shape: tuple[int, ...]) -> int:
    """How many trailing axes a scale spans: three for `[1, C, H, W]`."""
    first = next((axis for axis, size in enumerate(scale_shape) if size != 1), len(scale_shape) - 1)
    return max(len(scale_shape) - first, 1)


class RMSNormProblem(Problem[RMSNormOptions]):
    keyed_inputs = ("x",)

    @property
    def rows(self) -> int:
        return math.prod(self.inputs["x"].shape[: -self.options.axes])

    @property
    def columns(self) -> int:
        return math.prod(self.inputs["x"].shape[-self.options.axes :])

    @property
    def inv_rms(self) -> TensorSpec:
        (shape, dtype), axes = self.inputs["x"], self.options.axes
        return TensorSpec((*shape[:-axes], *(1,) * axes), "float64" if dtype == "float64" else "float32")

    def check_shared(self) -> TensorSpec:
        x, axes = self.given("x", FLOATS), self.options.axes
        self.require(1 <= axes <= len(x.shape), f"cannot normalise the last {axes} axes of shape {x.shape}")
        for name in ("scale", "bias"):
            if name in self.inputs:
                shape = self.given(name, FLOATS).shape
                self.expect(name, (1,) * (len(shape) - axes) + x.shape[-axes:], FLOATS)
        return x


class RMSNormForward(RMSNormProblem):
    """With a residual, `total = x + residual` is rounded to the type of x, normalised and also returned."""

    op = "rmsnorm_fwd"
    input_names = ("x", "scale", "bias", "residual")

    @property
    def eps(self) -> float:
        return _EPSILONS[self.inv_rms.dtype] if self.options.eps is None else self.options.eps

    def check(self) -> dict[str, TensorSpec]:
        x = self.check_shared()
        self.require(self.eps >= 0, f"eps must be 0 or positive, not {self.eps}")
        outputs = {"y": x, "inv_rms": self.inv_rms}
        if "residual" in self.inputs:
            self.expect("residual", x.shape, (x.dtype,))
            outputs["total"] = x
        return outputs


class RMSNormBackward(RMSNormProblem):
    op = "rmsnorm_bwd"
    input_names = ("dy", "x", "scale", "inv_rms")

    def check(self) -> dict[str, TensorSpec]:
        x, scale = self.check_shared(), self.given("scale")
        self.expect("dy", x.shape, (x.dtype,))
        found = self.given("inv_rms", ("float32", "float64")).shape
        self.require(
            math.prod(found) == self.rows, f"inv_rms {found} must have one value for each of {self.rows} rows"
        )
        return {"dx": x, "dscale": scale} | ({"dbias": scale} if self.options.dbias else {})
