"""Published timings of other people's kernels, read from their repositories, and their split."""

import functools
import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from benchmarks.cases import Case, Unavailable
from benchmarks.peers.aiter_attention import AttentionShape, attention_case
from benchmarks.peers.aiter_gemms import tuned_gemms
from benchmarks.peers.checkouts import script, tensor
from benchmarks.peers.moonmath_cases import code_object, moonmath_case
from benchmarks.problems import Gemm
from wavec.runtime.launch import Launch, observer

SEED = 0
_MOST_OF_A_FAMILY = {"fp4": 280, "fp8": 160, "bf16": 160}  # GEMMs; of attention, see below
_MOST_OF_ATTENTION = 48
_LONGEST_SEQUENCE = 16384  # longer ones take much time to sample, and show nothing new
_GLUON, _GLUON_SIDE = "Gluon's fp4 GEMM", 4096
_WIDE_MFMA_SHAPE = "fp4 4096x4096x8192"  # always fitted: only Gluon's timings show what an MFMA's shape costs
_UNSEEN_KERNEL = "I8gemm_bf16_perTokenI8_BpreShuffle_112x256"  # never fitted: the only large GEMMs on gfx942
_COMPARISONS = (
    ("AITER rtne", "AITER rtna"),
    ("AITER rtna", "AITER rtz"),
    *((f"AITER {rounding}", f"MoonMath {rounding}") for rounding in ("rtne", "rtna", "rtz")),
    ("MoonMath rtne", "MoonMath rtz"),
    ("A32", "A16"),
    ("Gluon v0", "Gluon v1"),
    ("Gluon v2", "Gluon v1"),
)
_ROUNDINGS: dict[str, Literal["rtne", "rtna", "rtz"]] = {"RTNE": "rtne", "RTNA": "rtna", "RTZ": "rtz"}


@dataclass(frozen=True)
class Point:
    """One timing. Points with the same `shape` solve the same problem, and stay together in the split."""

    family: str
    target: str
    shape: str
    variant: str
    microseconds: float
    build: Callable[[], Case] = field(compare=False, repr=False)
    files: tuple[Path, ...] = field(compare=False, repr=False)  # that hold its code

    @property
    def key(self) -> tuple[str, ...]:
        """All that its launches depend on."""
        return self.target, self.shape, self.variant, _digest(self.files)

    @property
    def is_held_out(self) -> bool:
        if self.family == _GLUON and self.shape == _WIDE_MFMA_SHAPE:
            return False
        return _draw("split", self.shape) < 0.5 or self.variant.startswith(_UNSEEN_KERNEL)


def pairs(points: Sequence[Point]) -> dict[str, list[tuple[int, int]]]:
    """For each comparison of two kernels on one problem, the places of its points."""
    places = {(point.target, point.shape, point.variant): place for place, point in enumerate(points)}
    found: dict[str, list[tuple[int, int]]] = {}
    for first, second in _COMPARISONS:
        for (target, shape, variant), place in places.items():
            if variant == first and (target, shape, second) in places:
                pair = place, places[target, shape, second]
                found.setdefault(f"{first} over {second}, {target}", []).append(pair)
    return found


def aiter_gemms(checkout: Path) -> list[Point]:
    """Of a shape in several tables, the first timing. A fill with zeros counts as untimed."""
    families: dict[str, dict[str, Point]] = {}
    for gemm in tuned_gemms(checkout):
        shape, path = f"{gemm.format} {gemm.m}x{gemm.n}x{gemm.k}", gemm.kernel.path
        variant = (
            f"{path.stem}, split {gemm.split_k}{', float32' * gemm.float32_result}{', bias' * gemm.bias}"
        )
        point = Point(
            f"{gemm.format} GEMM",
            gemm.target,
            shape,
            variant,
            gemm.microseconds,
            functools.partial(_kernels_alone, gemm.case),
            (path,),
        )
        families.setdefault(gemm.format, {}).setdefault(shape, point)
    return [
        point
        for format, points in families.items()
        for point in _some_shapes(points.values(), _MOST_OF_A_FAMILY.get(format, len(points)))
    ]


def aiter_attention(checkout: Path) -> list[Point]:
    """The table does not state gfx942's rounding. The commands beside it round toward zero."""
    points = []
    for cells in _table(checkout / "op_tests/cpp/mha/README.md", r"(\d+ ){7}([\d.]+ ){6}"):
        batch, heads, kv_heads, queries, keys, dim, causal = map(int, cells[:7])
        for column, tflops in enumerate(map(float, cells[7:])):
            target, variant = ("gfx942", "gfx950")[column % 2], ("forward", "A16", "A32")[column // 2]
            mode = bool(causal), variant != "forward", _ROUNDINGS["RTZ" if target == "gfx942" else "RTNE"]
            shape = AttentionShape(
                (queries,) * batch, (keys,) * batch, heads, kv_heads, dim, dim, *mode, variant != "A16"
            )
            flops = (10 if shape.backward else 4) * batch * heads * queries * keys * dim / (1 + causal)
            points.append(_attention(checkout, target, shape, variant, flops / tflops / 1e6))
    return _some_shapes(points, _MOST_OF_ATTENTION)


def moonmath_attention(moonmath: Path, checkout: Path) -> Iterator[Point]:
    """Its timings of AITER, and of its own kernel if the folder has the code objects."""
    for cells in _table(moonmath / "README.md", r"\(.*\) RT\w+ .*"):
        batch, heads, tokens, dim = map(int, re.findall(r"\d+", cells[0]))
        lengths, rounding = (tokens,) * batch, _ROUNDINGS[cells[1]]
        if tokens <= _LONGEST_SEQUENCE:
            shape = AttentionShape(lengths, lengths, heads, heads, dim, dim, rounding=rounding)
            yield _attention(checkout, "gfx942", shape, f"AITER {rounding}", 1000 * float(cells[3]))
            if (path := code_object(moonmath, rounding)).is_file():
                build, timing = functools.partial(moonmath_case, moonmath, shape), 1000 * float(cells[2])
                yield Point(
                    "MoonMath's attention",
                    "gfx942",
                    _name(shape),
                    f"MoonMath {rounding}",
                    timing,
                    build,
                    (path,),
                )


def gluon_gemms(tutorials: Path) -> Iterator[Point]:
    """The successive versions of the FP4 GEMM for eight waves, which need no compiler but Triton's own."""
    folder = tutorials / "kernels/gemm/inter_wave/a4w4"
    first = _table(folder / "README.md", r"\d+ \d+ \S+% \d+ \S+% \S+% ")
    second = _table(folder / "README.md", r"\d+ (\d+ / \S+% ){2}")
    tflops = {(row[0], version): row[column] for row in first for version, column in (("v0", 1), ("v1", 3))}
    tflops |= {(row[0], "v2"): row[2].split()[0] for row in second}
    for (depth, version), speed in tflops.items():
        problem = Gemm(_GLUON_SIDE, _GLUON_SIDE, int(depth))
        for path in folder.glob(f"{version}_*/matmul_kernel.py"):
            shape, microseconds = (
                f"fp4 {problem.m}x{problem.n}x{problem.k}",
                problem.flops / float(speed) / 1e6,
            )
            build = functools.partial(_gluon_case, path, problem)
            yield Point(_GLUON, "gfx950", shape, f"Gluon {version}", microseconds, build, (path,))


def _gluon_case(path: Path, problem: Gemm) -> Case:
    from wavec.integrations import triton

    inputs, launches = problem.inputs(), list[Launch]()
    scales = [tensor(np.asfortranarray(inputs[name])) for name in ("a_scale", "b_scale")]
    token = observer.set(lambda launch: bool(launches.append(launch)))
    try:
        with triton.use("gfx950"):
            c = script(path, path.parents[3] / "utils").matmul(
                tensor(inputs["a"]), tensor(inputs["b"]), *scales
            )
    finally:
        observer.reset(token)
    return Case(launches, lambda: inputs | {"c": c, "a_scale": scales[0], "b_scale": scales[1]})


def _attention(checkout: Path, target: str, p: AttentionShape, variant: str, microseconds: float) -> Point:
    """AITER's benchmark times neither the fill with zeros nor the sums over groups of heads."""
    build = functools.partial(_kernels_alone, functools.partial(attention_case, target, checkout / "hsa", p))
    direction = "backward" if p.backward else "forward"
    files = _binaries(checkout / "hsa" / target / f"fmha_v3_{'bwd' if p.backward else 'fwd'}")
    return Point(f"attention {direction}", target, _name(p), variant, microseconds, build, files)


def _kernels_alone(build: Callable[[], Case]) -> Case:
    return build()._replace(other_bytes=0)


def _name(p: AttentionShape) -> str:
    return f"attention {p.batch}x{p.query_lengths[0]}x{p.heads}/{p.kv_heads}x{p.dim}{' causal' * p.causal}"


@functools.cache
def _binaries(folder: Path) -> tuple[Path, ...]:
    return tuple(sorted(folder.rglob("*.co")))


@functools.cache
def _digest(files: tuple[Path, ...]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _table(readme: Path, pattern: str) -> list[list[str]]:
    """The rows of Markdown tables whose cells, each followed by a space, match the pattern."""
    if not readme.is_file():
        raise Unavailable(f"there is no {readme}, which should hold a table of timings")
    rows = (
        [cell.strip(" *") for cell in line.split("|")[1:-1]]
        for line in readme.read_text("utf-8").splitlines()
    )
    return [cells for cells in rows if re.fullmatch(pattern, "".join(f"{cell} " for cell in cells))]


def _some_shapes(points: Iterable[Point], most: int) -> list[Point]:
    points = list(points)
    chosen = set(sorted({point.shape for point in points}, key=lambda shape: _draw("choice", shape))[:most])
    return [point for point in points if point.shape in chosen]


def _draw(purpose: str, shape: str) -> float:
    """Uniform in [0, 1), and independent of any timing and of which other points there are."""
    return int.from_bytes(hashlib.sha256(f"{SEED} {purpose} {shape}".encode()).digest()[:8]) / 2**64
