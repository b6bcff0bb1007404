"""The numbers of the model that others have published, each with its source.

A number changes only for an outside source. Those that are fitted to timings are in `calibration.py`.

  isa       AMD's CDNA2, CDNA3 and CDNA4 instruction set manuals
  calc      ROCm/amd_matrix_instruction_calculator
  rocprof   ROCm Compute Profiler's manual, "Pipeline descriptions"
  llvm      LLVM's SISchedule.td
  guide     nod-ai/amd-shark-ai: the kernel optimization guide and the empirical LDS measurements
  gluon     ROCm/gfx950-gluon-tutorials: lds_throughput.md, memory_bandwidth_model.md,
            mfma_coissue_scheduling.md, and the READMEs of the attention, v8_sliceMN and gfx942 kernels
            and of the inter-wave FP4 GEMM
  pyhip     tingqli/pyhip: mem_latency.md, vm_cnt.md and mfma-valu-coissue.md, measured on gfx942
  mt4g      caps-tum/mt4g: pointer chases on an MI210 and an MI300X
  origami   the measured bandwidths in AMD's Origami GEMM model
  spec      the products' published specifications

Where a target has no source of its own, it inherits gfx942's number.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from wavec.emulator.timing.calibration import Calibration
from wavec.emulator.timing.fitted import FITTED

SIMDS = 4  # of a compute unit (rocprof)
TURN = 4  # cycles between a SIMD's turns to issue; a wait state lasts one turn (rocprof, isa)
WAVE_SLOTS = 8  # of a SIMD (rocprof)
VECTOR_REGISTERS = 512  # of a SIMD, for each lane (guide)
SCALAR_REGISTERS = 800  # of a SIMD (rocprof: 12.5 KiB a compute unit)
LDS_QUEUE = 8  # instructions, for each pair of SIMDs (gluon)
LDS_WRITE_BANKS = 32  # gfx950 doubles only the rate of reads (guide)
MEMORY_QUEUE = 12  # instructions that wait for a compute unit's address unit (gluon)
VM_COUNTER = 64  # a wave stalls with this many accesses under way (isa, pyhip)
LGKM_COUNTER = 16
MISALIGNED_RUN = 4  # 8-byte instructions in a row that lose a turn if each crosses an 8-byte boundary (pyhip)
L1_BYTES_PER_CYCLE = 64  # gluon: 16 cycles for the 8 lines of a 16-byte load, and twice that for 16 lines
NARROW_ACCESS, WIDE_ACCESS = 4, 16  # least cycles in the address unit: up to a dword, and wider (gluon)
L2_LINE = 128  # bytes; a channel reads a line a cycle (guide, mt4g)
L2_WRITE = 64  # bytes of a store or atomic request; a channel takes one a cycle (guide)


@dataclass(frozen=True)
class Hardware:
    product: str
    compute_units: int
    chiplets: int  # each has its own L2, and takes every n-th workgroup
    gigahertz: float
    watts: float  # the board's limit

    # Multiply-adds of one SIMD's matrix core in a cycle, by input type.
    matrix_rates: Mapping[str, int]
    exclusive_types: tuple[str, ...]  # whose MFMAs keep the vector ALU busy throughout
    matrix_issue: int  # cycles for which any other MFMA holds its wave and the vector ALU
    packed_delay: int  # cycles after a wave's MFMA has ended before it may issue a packed instruction
    transcendental: int
    taken_branch: int

    lds_bytes: int
    lds_granule: int
    lds_read_banks: int
    lds_port: int  # bytes a cycle, in each direction, between the LDS and a pair of SIMDs
    lds_latency: int  # beyond the time in the banks and the port
    scalar_latency: int

    l1_bytes: int  # also limits what may be in flight
    l1_line: int
    l1_latency: int
    l2_bytes: int
    l2_channels: int
    l2_latency: int
    last_level_bytes: int
    last_level_latency: int
    fabric_terabytes: float  # a second, between all the L2s and whatever lies behind them
    hbm_latency: int
    hbm_terabytes: float
    calibration: Calibration

    @property
    def turnover(self) -> int:
        """Cycles from the end of a workgroup to the start of the next in its place."""
        return TURN * round(1000 * self.gigahertz * self.calibration.turnover_microseconds / TURN)

    def streaming_microseconds(self, hbm_bytes: float) -> float:
        """Of a launch that only moves bytes, such as a fill with zeros."""
        terabytes = self.hbm_terabytes * self.calibration.hbm_efficiency
        return self.calibration.launch_microseconds + hbm_bytes / terabytes / 1e6 if hbm_bytes else 0.0

    def per_cycle(self, terabytes: float) -> float:
        return 1000 * terabytes / self.gigahertz

    def matrix_bound(self, flops: float, input_type: str) -> float:
        return flops / (2 * self.matrix_rates[input_type] * SIMDS * self.compute_units)

    def memory_bound(self, hbm_bytes: float) -> float:
        return hbm_bytes / self.per_cycle(self.hbm_terabytes)

    def with_latencies(self, scale: float) -> Self:
        """To see whether a comparison rests on them."""
        names = ("lds", "scalar", "l1", "l2", "last_level", "hbm")
        scaled = {f"{name}_latency": round(scale * getattr(self, f"{name}_latency")) for name in names}
        return replace(self, **scaled)

    def throttled(self, share: float) -> Self:
        """At this share of the clock. What lies past L2 has a clock of its own, so it takes fewer cycles."""
        outside = ("last_level_latency", "hbm_latency")
        scaled = {
            name: self.l2_latency + round(share * (getattr(self, name) - self.l2_latency)) for name in outside
        }
        return replace(self, gigahertz=share * self.gigahertz, **scaled)


_GFX942 = Hardware(
    product="MI300X",
    compute_units=304,  # guide
    chiplets=8,  # guide
    gigahertz=2.1,  # spec
    watts=750,  # spec
    matrix_rates={"f64": 32, "f32": 32, "xf32": 128, "f16": 256, "bf16": 256, "i8": 512, "fp8": 512},  # isa
    exclusive_types=("f32", "f64"),  # isa: they do not run on the XDL unit
    matrix_issue=4,  # pyhip: three vector instructions hide behind a 16-cycle MFMA
    packed_delay=8,  # pyhip: a 16-cycle MFMA and a packed instruction take 28 cycles
    transcendental=16,  # pyhip
    taken_branch=32,  # llvm
    lds_bytes=64 << 10,  # isa
    lds_granule=512,  # isa
    lds_read_banks=32,  # guide
    lds_port=64,  # rocprof
    lds_latency=48,  # pyhip: 52 cycles for 4 bytes a lane, 64 for 16
    scalar_latency=48,  # mt4g
    l1_bytes=32 << 10,  # guide, gluon
    l1_line=128,  # guide
    l1_latency=116,  # mt4g
    l2_bytes=4 << 20,  # guide
    l2_channels=16,  # guide
    l2_latency=288,  # mt4g
    last_level_bytes=256 << 20,  # guide
    last_level_latency=497,  # mt4g: L2's latency and its miss penalty
    fabric_terabytes=7.3,  # origami
    hbm_latency=800,  # pyhip: 500 to 800; mt4g: 900
    hbm_terabytes=5.3,  # spec
    calibration=FITTED["gfx942"],
)

_GFX950 = replace(
    _GFX942,
    product="MI355X",
    compute_units=256,  # guide
    gigahertz=2.4,  # spec
    watts=1400,  # spec
    matrix_rates={"f64": 16, "f32": 32, "f16": 512, "bf16": 512, "i8": 1024, "fp8": 1024, "fp4": 2048},  # isa
    matrix_issue=8,  # gluon
    packed_delay=12,  # gluon
    transcendental=8,  # gluon
    lds_bytes=160 << 10,  # isa
    lds_granule=1280,  # isa
    lds_read_banks=64,  # guide
    lds_port=128,  # gluon
    fabric_terabytes=8.5,  # origami
    hbm_terabytes=8.0,  # guide
    calibration=FITTED["gfx950"],
)

_GFX90A = replace(
    _GFX942,
    product="MI210",
    compute_units=104,  # mt4g
    chiplets=1,
    gigahertz=1.7,  # mt4g
    watts=300,  # spec
    matrix_rates={"f64": 32, "f32": 32, "f16": 128, "bf16": 128, "i8": 128},  # calc
    exclusive_types=("f64",),  # calc
    l1_bytes=16 << 10,  # mt4g, as are the sizes and latencies below
    l1_line=64,
    l1_latency=124,
    l2_bytes=8 << 20,
    l2_channels=32,  # rocprof
    l2_latency=302,
    last_level_bytes=0,
    fabric_terabytes=1.6,  # nothing lies between L2 and HBM
    hbm_latency=741,
    hbm_terabytes=1.6,  # spec
)

HARDWARE = {"gfx90a": _GFX90A, "gfx942": _GFX942, "gfx950": _GFX950}

# The lanes that read 16 bytes in the same phase, in groups of four lanes, by the number of banks (guide).
# The upper half of a wave repeats the pattern. In all other accesses, a phase is a run of neighbours.
WIDE_READ_PHASES = {32: (0, 1, 2, 3, 1, 0, 3, 2), 64: (0, 1, 1, 0, 1, 0, 0, 1)}
