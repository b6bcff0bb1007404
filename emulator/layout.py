"""The records that Python and the native code share. A slot is a byte offset into a wave's record."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from wavec.emulator.instruction import EXEC, REGISTER_IDS

ROW = 256  # bytes of one vector register
MAX_WAVES = 16
LARGEST_LDS = 160 << 10
POISON = 0x7FFB7FFB  # NaN as f64, f32, f16 and bf16, and far out of range as an offset
OUTSIDE = 0x3C3C3C3C  # what a word reads as where it overhangs its array: adding 0.0 leaves it alone
LDS_APERTURE, SCRATCH_APERTURE = 0x10000, 0x20000  # high dwords of flat addresses, above any host's
LONGEST_HAZARD = 20  # wait states
TURN = 4096  # instructions that a wave runs before the next one has its turn
SAFE_LEAD = 256  # instructions: fewer than other waves run while one waits for a store
POLLS = 61
PAUSE_WAIT_STATES = 2  # what a branch, a barrier or a wait for the matrix unit is worth beyond its own one
HIDING_PASSES = (32, 128)  # of MFMAs, at 4 cycles each: twice the latency of LDS, and that of HBM
LDS_BACKLOG = 4  # LDS instructions behind a write, with which it is taken to have left the wave's queue
STAGED_BYTES = 16  # of a lane
PENDING_ACCESSES = 512
LINE_BUCKET_BITS, LINE_USES, LOGGED_READS, CHECKED_PATHS = 13, 1 << 16, 1 << 10, 1 << 13
BUDGET = 200_000  # instructions after which the core returns to Python

# Scalar ids that the encoding leaves free.
SCALAR_TEMPORARIES = 128
HARDWARE_REGISTERS = 160
MODE = HARDWARE_REGISTERS + 1
FIRST_ORDERING_REGISTER = HARDWARE_REGISTERS + 64
INDEXING_BIT, VSKIP_BIT = 27, 28  # of MODE

TEMPORARY_ROWS = 192
LATE_READS = REGISTER_IDS  # added to a register's id, to mark it as still being read


class Queue(IntEnum):
    """Accesses that a wave waits for together. The first two complete in order."""

    NONE = -1
    LDS = 0
    VMEM = 1
    SMEM = 2
    FLAT = 3


COUNTER_LIMITS = (15, 63)  # the most accesses that lgkmcnt and vmcnt can count

# A stamp names an access. From the top: its number in its queue, instruction, wave, queue.
STAMP_NUMBER, STAMP_INSTRUCTION, STAMP_WAVE = 30, 6, 2
LDS_READ = Queue.SMEM.value  # in the LDS shadow, which scalar loads never enter, reads take their code
STAMP_OWNER = (1 << STAMP_INSTRUCTION) - 1
STAMP_REST = (1 << STAMP_NUMBER) - 1


class State(IntEnum):
    ENDED = 0
    RUNNING = 1
    AT_BARRIER = 2
    FAULTED = 3


class Access(IntEnum):
    READ = 0
    WRITE = 1
    ATOMIC = 2


class Fault(IntEnum):
    NONE = 0
    UNSUPPORTED = 1
    MISSING_WAIT = 2
    WAIT_STATES = 3
    LDS_RACE = 4
    GLOBAL_RACE = 5
    GLOBAL_BOUNDS = 6
    LDS_BOUNDS = 7
    SCRATCH_BOUNDS = 8
    MISALIGNED = 9
    PARTIAL_EXEC = 10
    DESCRIPTOR = 11
    BAD_JUMP = 12
    INSTRUCTION_LIMIT = 13
    NAN = 14
    TRAP = 15
    INDEX = 16
    WAVE_RACE = 17
    UNDEFINED_SWAP = 18
    NEGATIVE_OFFSET = 19


class Pattern(IntEnum):
    """What breaks the rules, and yet works in AMD's or Triton's kernels."""

    NONE = 0
    FEW_WAIT_STATES = 1
    EARLY_MFMA_RESULT = 2
    LOAD_BEHIND_MFMAS = 3
    READ_ACROSS_BARRIER = 4
    WRITE_ACROSS_BARRIER = 5
    EARLY_REFILL = 6
    LOAD_PAST_LDS = 7
    SHARED_READ = 8
    COLLIDING_STORE = 9


class Touch(IntEnum):
    """How a wave uses global memory. Atomics that must keep their order have numbers above ATOMIC."""

    COHERENT_READ = 0
    READ = 1
    SAME_WRITE = 2  # of the value that is there
    WRITE = 3
    COMPARE_AND_SWAP = 4
    ATOMIC = 5


def _record(*fields: str | tuple[Any, ...]) -> np.dtype[Any]:
    """A bare name is an int64."""
    return np.dtype([(field, "i8") if isinstance(field, str) else field for field in fields], align=True)


# A fault or a warning. What the details mean depends on the fault.
FINDING = _record("fault", "pattern", "instruction", "workgroup", "wave", "lane", ("details", "i8", 3))
WAVE = _record(
    ("scalars", "u4", 256),
    ("temporaries", "u4", TEMPORARY_ROWS * 64),
    ("vectors", "u4", 512 * 64),
    ("addresses", "i8", 64),  # of the current access
    ("room", "i8", 64),  # bytes in range at each address, or -1 for a lane that is off
    ("staged", "i8", 64 * STAGED_BYTES // 8),  # the data of a write to LDS, lane by lane
    ("offsets", "u4", 64),  # of the current access to LDS
    ("changed", "i8", 64),  # a bit for each byte that a lane's store or atomic changes
    ("outside", "i8", 64),  # if `overhangs`: the bits of each lane's word that lie in no argument
    ("words", "i8", 64),  # copies of such words, for loads
    ("polled", "i8", POLLS),  # a hash of the last address and value, by instruction modulo POLLS
    ("issued", "i8", 4),  # by queue
    ("done", "i8", 4),  # the newest stamp that has been waited for, by queue
    ("flat_done", "i8", 2),  # the same, as far as vmcnt and lgkmcnt each know
    ("loaded_by", "i8", 2 * REGISTER_IDS),  # a stamp
    ("loaded_at", "i8", 2 * REGISTER_IDS),  # the time on `passes`
    ("marked_until", "i8", 2 * REGISTER_IDS),  # the time on `clock` from which the mark delays nothing
    ("marked_by", "i8", 2 * REGISTER_IDS),  # the address of a USE
    ("marked_in", "i8", 2 * REGISTER_IDS),  # an instruction
    "lanes",  # that have `offsets`
    "lowest",  # of `offsets`
    "highest",
    "low_bits",  # all of them, or-ed together
    "lds",
    "region",  # the address of the one that the current access is in, or 0
    "overhangs",
    ("shared_read", FINDING),  # a warning that is given if the wave turns out to write anything
    "has_written",
    "bias",  # turns `addresses` into host addresses
    "stamp",  # of the current access
    "clock",  # in wait states
    "passes",  # of all MFMAs so far
    "paused_at",  # the time of the last instruction that `pauses`
    "path",  # a hash of the blocks that it has started
    "is_on_checked_path",
    "iteration",  # how often it has branched back
    "nearly_done",  # the newest stamp in the LDS queue with a wait and LDS_BACKLOG accesses after it
    "worker",
    "number",
    "state",
    "current",  # instruction
    "next",
    "called_from",  # the kernel's own last call
    "executed",
    "turn",  # instructions left of it
    "released_at",  # `executed` at the last barrier
    "released_with",  # the stamp of its last vector memory access before then
    "read_lds_after",  # instructions from there to its last read of LDS
    "first_store",  # the stamp of its first store to global memory since then, or 0
    "scratch",
)
# Accesses to LDS that are not yet published, with their spans.
PENDING = _record(
    ("starts", "i4", PENDING_ACCESSES),
    ("ends", "i4", PENDING_ACCESSES),
    ("stamps", "i8", PENDING_ACCESSES),
    "count",
)
WORKER = _record(
    # The program.
    "instructions",
    "instruction_count",
    "by_address",  # the indices of the instructions, in order of address
    "loads_whole_words",  # as a compare-and-swap loop on a narrower value does
    "entry",
    "wait_states",  # by producer and consumer
    "tolerated_wait_states",
    "vector_registers",
    ("workgroup_id_registers", "i8", 3),
    # The launch.
    ("grid", "i8", 3),
    "wave_count",
    "initial_state",  # for each wave, its scalar registers and then v0
    "regions",
    "region_count",
    "order",  # of workgroups, or 0
    "workgroup_count",
    "cursor",  # the address of the next place in `order`, shared by all workers
    "work",
    "lds_bytes",
    "scratch_bytes",  # of a lane
    "checks",
    "strict",
    "poisons",
    "global_races",
    "bounds_count_scalar_offset",
    "max_instructions",
    "random",  # 0 keeps waves in order
    # What this worker owns.
    "waves",
    "wave_bytes",
    "lds",
    "shadow",
    "granule_shift",
    "planes_used",
    ("reads", PENDING),
    ("writes", PENDING),
    ("read_sizes", "i8", PENDING_ACCESSES),
    "read_offsets",
    "buckets",  # of the hash table of `line_uses`
    "bucket",  # the one last looked up
    "line_uses",
    "line_use_count",
    "logged_reads",  # the first is room for the current access
    "logged_read_count",
    "written_groups",  # of regions
    "checked_paths",
    "counts",  # by instruction
    "trace",  # for each instruction executed, its index and wave
    "trace_length",
    "accesses",  # for each access, its wave, lanes, M0 and addresses
    "access_count",
    "place",  # in `order`, or -1 between workgroups
    "workgroup",
    "turn",
    "executed",
    "finished",
    "idle_polls",  # that found what they found before, since the core was called
    "news",  # whether, since then, a poll has found something new
    "patience",  # how many idle polls end the call
    ("published", "i8", 4 * MAX_WAVES),  # every wave's `done` at the last barrier
    ("nearly_published", "i8", 4 * MAX_WAVES),  # the same, with the accesses that are tolerated in flight
    "warnings",  # a FINDING for each instruction
    "warning_count",
    ("failure", FINDING),
)
REGION = _record("start", "end", "writable", "shadow", "group")  # a bit that overlapping regions share
LINE_USE = _record("line", "bytes", "stamp", "iteration", ("touch", "i4"), ("bucket", "i4"), "next")
LOGGED_READ = _record(("addresses", "i8", 64), ("bytes", "i8", 64), "touch", "stamp", "group")
INSTRUCTION = _record(
    "address",
    "steps",  # three ranges of addresses
    "steps_end",
    "probes",
    "marks",
    "marks_end",
    "wait_states",
    "queue",
    "rounding",  # where in MODE its rounding is set, or -1
    "passes",  # of an MFMA
    "pauses",  # it takes longer than its one wait state
    "ends_block",
    "is_vector",  # so VSKIP passes over it
    "marks_outlive_block",
    "skip",  # instructions to pass over, from this one on
)
# Registers that an instruction uses (a probe) or leaves a trace on (a mark).
USE = _record("first", "end", "role", "chain", "queue", "leeway", "lifetime")
ROLES = 64  # columns of the table of wait states
SHADOW_PLANES = 2 + 3 * MAX_WAVES
TRACE_ACCESS = 67  # int64s in the record of an access

STEP_ARGUMENTS = 14
STEP = _record("routine", ("arguments", "i4", STEP_ARGUMENTS))
STEP_BYTES, USE_BYTES, INSTRUCTION_BYTES, REGION_BYTES = (
    t.itemsize for t in (STEP, USE, INSTRUCTION, REGION)
)

TEMPORARY_SLOT = 1024
VECTOR_SLOT = TEMPORARY_SLOT + TEMPORARY_ROWS * ROW
CONSTANT_SLOT = -(-WAVE.itemsize // 64) * 64  # a program's constants follow each wave's record
EXEC_SLOT, MODE_SLOT = 4 * EXEC, 4 * MODE
ATOMIC_SLOT = 4 * (HARDWARE_REGISTERS - 8)  # four qwords: the result and the sources of an atomic's op


def slot_of(field: str) -> int:
    assert WAVE.fields is not None
    return int(WAVE.fields[field][1])


class Step(NamedTuple):
    """A call of a native routine. An instruction runs as a few of them."""

    routine: str
    arguments: tuple[int, ...]
