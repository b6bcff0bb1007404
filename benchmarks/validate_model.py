"""Sets the cycle model beside published timings: `python -m benchmarks.validate_model`."""

from typing import NamedTuple

from benchmarks import figures
from benchmarks.microkernels import FACTS
from benchmarks.peers import triton_search
from benchmarks.peers.aiter_cases import Aiter
from benchmarks.peers.aiter_files import binaries
from benchmarks.problems import Attention, Gemm, Problem
from benchmarks.rows import Row
from benchmarks.tables import markdown
from wavec.emulator.timing.parameters import HARDWARE


class Point(NamedTuple):
    target: str
    problem: Problem
    published: float  # TFLOPS
    contender: str = "aiter"

    def speed(self) -> float:
        """Modelled FLOPs in a nanosecond, at the nominal clock."""
        row = Row("", self.target, self.problem)
        build = Aiter(self.target, binaries()) if self.contender == "aiter" else triton_search.best(row)
        return self.problem.flops * HARDWARE[self.target].gigahertz / figures.measure(build, row).cycles[0]


# The attention figures are from AITER's op_tests/cpp/mha/README.md, whose examples round toward zero.
_FORWARD_942 = Point("gfx942", Attention(rounding="rtz"), 577)
_FORWARD_950 = Point("gfx950", Attention(), 1323)
_A32_942 = Point("gfx942", Attention(backward=True, rounding="rtz"), 475)
_A32_950 = Point("gfx950", Attention(backward=True), 807)
_GEMM = Point("gfx950", Gemm(8192, 8192, 8192, preshuffled=True), 5090)

RATIOS = {
    "forward, gfx950 over gfx942": (_FORWARD_950, _FORWARD_942),
    "forward on gfx950, AITER over Triton": (_FORWARD_950, Point("gfx950", Attention(), 994, "triton")),
    "forward on gfx942, causal over not": (
        Point("gfx942", Attention(causal=True, rounding="rtz"), 551),
        _FORWARD_942,
    ),
    "forward on gfx950, causal over not": (Point("gfx950", Attention(causal=True), 1312), _FORWARD_950),
    "backward on gfx942, A16 over A32": (
        Point("gfx942", Attention(backward=True, rounding="rtz", atomic32=False), 537),
        _A32_942,
    ),
    "backward on gfx950, A16 over A32": (
        Point("gfx950", Attention(backward=True, atomic32=False), 1183),
        _A32_950,
    ),
    "gfx942, A32 backward over forward": (_A32_942, _FORWARD_942),
    "gfx950, A32 backward over forward": (_A32_950, _FORWARD_950),
    "FP4 GEMM, 8,192³ over 4,096³": (_GEMM, Point("gfx950", Gemm(4096, 4096, 4096, preshuffled=True), 3624)),
    "FP4 GEMM, 16,384³ over 8,192³": (Point("gfx950", Gemm(16384, 16384, 16384, True), 5627), _GEMM),
}


def main() -> None:
    facts = [[f.target, f.name, f.source, str(f.published), f"{f.modelled():.3g}"] for f in FACTS]
    print(
        *markdown(["target", "microkernel", "source", "published cycles", "modelled"], facts, 3), "", sep="\n"
    )
    ratios = [
        [name, f"{above.published / below.published:.2f}", f"{above.speed() / below.speed():.2f}"]
        for name, (above, below) in RATIOS.items()
    ]
    print(*markdown(["ratio of speeds", "published", "modelled"], ratios, 1), sep="\n")


if __name__ == "__main__":
    main()
