"""How compile time grows with a kernel's length: `python -m benchmarks.compile_scaling`.

Each kind of kernel is compiled from MLIR text to a code object at one length and at ten times that length.
Times are CPU seconds, the assembler's included, and the least of three runs.
"""

import resource
from collections.abc import Callable

from wavec import pipeline
from wavec.options import Options

TARGET = "gfx950"
OPTIONS = Options(max_vgprs=64)  # so that the shorter kernel of `spills` is mostly spilled too
GROWTH = 10
RUNS = 3

_GLOBAL = "memref<65536x64x4xf32>"
_SHARED = "memref<64x64x4xf16, #gpu.address_space<workgroup>>"
_VECTOR = "vector<4xf32>"


def _kernel(steps: list[str]) -> str:
    """Step `n` turns %v{n} into %v{n + 1}."""
    body = "\n".join(steps)
    return f"""gpu.module @m {{
      gpu.func @k(%data: {_GLOBAL}, %count: index) workgroup(%lds: {_SHARED})
          kernel attributes {{known_block_size = array<i32: 64, 1, 1>}} {{
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %lane = gpu.thread_id x
        %v0 = vector.load %data[%c0, %lane, %c0] : {_GLOBAL}, {_VECTOR}
        {body}
        vector.store %v{len(steps)}, %data[%c0, %lane, %c0] : {_GLOBAL}, {_VECTOR}
        gpu.return
    }} }}"""


def matrix(length: int) -> str:
    """One block of LDS reads, MFMAs and vector work."""
    return _kernel([
        f"""%r{n} = arith.constant {n % 64} : index
        %a{n} = vector.load %lds[%r{n}, %lane, %c0] : {_SHARED}, vector<4xf16>
        %e{n} = math.exp2 %v{n} fastmath<afn> : {_VECTOR}
        %h{n} = arith.truncf %e{n} : {_VECTOR} to vector<4xf16>
        vector.store %h{n}, %lds[%r{n}, %lane, %c0] : {_SHARED}, vector<4xf16>
        %v{n + 1} = amdgpu.mfma 16x16x16 %a{n} * %h{n} + %v{n} : vector<4xf16>, vector<4xf16>, {_VECTOR}"""
        for n in range(length)
    ])  # fmt: skip


def loops(length: int) -> str:
    """A row of loops, each with a load and a branch."""
    return _kernel([
        f"""%v{n + 1} = scf.for %i = %c0 to %count step %c1 iter_args(%sum = %v{n}) -> {_VECTOR} {{
          %x = vector.load %data[%i, %lane, %c0] : {_GLOBAL}, {_VECTOR}
          %on = arith.cmpi ult, %lane, %i : index
          scf.if %on {{
            vector.store %sum, %data[%i, %lane, %c0] : {_GLOBAL}, {_VECTOR}
          }}
          %next = arith.addf %sum, %x : {_VECTOR}
          scf.yield %next : {_VECTOR}
        }}"""
        for n in range(length // 2)
    ])  # fmt: skip


def spills(length: int) -> str:
    """Every load is live at once, so the pressure grows with the length too."""
    steps = [
        f"""vector.store %v{n}, %data[%r{n}, %lane, %c0] : {_GLOBAL}, {_VECTOR}
        %v{n + 1} = arith.mulf %v{n}, %x{n} : {_VECTOR}"""
        for n in range(length)
    ]
    loads = [
        f"""%r{n} = arith.constant {16 * (n + 1)} : index
        %x{n} = vector.load %data[%r{n}, %lane, %c0] : {_GLOBAL}, {_VECTOR}"""
        for n in range(length)
    ]
    return _kernel(["\n".join([*loads, steps[0]]), *steps[1:]])


def _cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def measure(text: str) -> tuple[int, float]:
    times = []
    for _ in range(RUNS):
        start = _cpu_seconds()
        compiled = pipeline.compile_module(pipeline.parse_mlir(text, "scaling.mlir"), None, TARGET, OPTIONS)
        times.append(_cpu_seconds() - start)
    return compiled.stats["instructions"], min(times)


def main(length: int = 200) -> None:
    kinds: list[Callable[[int], str]] = [matrix, loops, spills]
    print("| Kernel | Instructions | Seconds | Instructions | Seconds | Ratio of times |")
    print("|---|---|---|---|---|---|")
    for kind in kinds:
        (few, short), (many, long) = measure(kind(length)), measure(kind(GROWTH * length))
        print(f"| {kind.__name__} | {few:,} | {short:.2f} | {many:,} | {long:.2f} | {long / short:.1f} |")


if __name__ == "__main__":
    main()
