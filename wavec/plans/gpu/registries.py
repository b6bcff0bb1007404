"""The columns of each stage's registry. The rows are in `kernels/registries/`.

The first of a key column's choices is the most usual.
"""

from wavec.plans.registry import Column, Registry
from wavec.references.mx import FORMATS

NO_MASK, TOP_LEFT, BOTTOM_RIGHT, WINDOW = range(4)

_FLAG = (0, 1)
_WAVE_COUNTS = (1, 2, 4, 8, 16)


def _tile(name: str, constant: str, *candidates: int) -> Column:
    return Column(name, constant=constant, candidates=candidates)


def _waves(*candidates: int, name: str = "waves") -> Column:
    return Column(name, _WAVE_COUNTS, constant="WAVES", candidates=candidates)


_STAGES = Column("stages", (1, 2, 3, 4), constant="STAGES", candidates=(2, 3))
_OCCUPANCY = Column("waves_per_simd", (1, 2, 3, 4), constant="WAVES_PER_SIMD", candidates=(1, 2))
_WORKGROUPS = Column("workgroups", candidates=(256, 304, 512, 1024))
_HEAD_DIMS = (Column("hdim_q", capacity=True), Column("hdim_v", capacity=True))
_ATTENTION_KEY = (
    Column("dtype", ("bf16", "fp16", "fp8")),
    *_HEAD_DIMS,
    Column("mask", (NO_MASK, TOP_LEFT, BOTTOM_RIGHT, WINDOW)),
    Column("mode", _FLAG),
    Column("bf16_cvt", (0, 1, 2)),
    Column("dropout", _FLAG),
    Column("bias", _FLAG),
)

ATTENTION_FORWARD = Registry(
    "attention_fwd",
    _ATTENTION_KEY,
    (
        _tile("ts_qo", "BLOCK_Q", 128, 256),
        _tile("ts_kv", "BLOCK_K", 32, 64, 128),
        _waves(4, 8),
        _OCCUPANCY,
        _STAGES,
    ),
)
ATTENTION_DECODE = Registry("attention_decode", _ATTENTION_KEY, (*ATTENTION_FORWARD.tuning, _WORKGROUPS))
ODO = Registry("odo", _HEAD_DIMS, (_tile("ts_odo", "BLOCK_Q", 32, 64, 128),))
DQDKDV = Registry(
    "dqdkdv",
    (*_ATTENTION_KEY, Column("atomic32", (1, 0)), Column("deterministic", _FLAG)),
    (
        _tile("ts_qo", "BLOCK_Q", 32, 64),
        _tile("ts", "BLOCK_K", 64, 128, 192, 256),
        _waves(4, 8),
        _OCCUPANCY,
        _STAGES,
        # Halves of the head dimension. The rest of K stays in registers.
        Column("key_halves_in_lds", (0, 1, 2), constant="KEY_HALVES_IN_LDS", candidates=(0, 1, 2)),
        Column("atomics", _FLAG, candidates=(1,)),  # 0 leaves dQ to the `dq` stage, as `deterministic` does
    ),
)
DQ_CONVERT = Registry("dq_convert", _HEAD_DIMS, (_tile("ts_convert", "BLOCK_Q", 32, 64, 128),))
DQ = Registry(
    "dq",
    _ATTENTION_KEY,
    (
        _tile("dq_ts_qo", "BLOCK_Q", 128, 256),
        _tile("dq_ts_kv", "BLOCK_K", 32, 64),
        _waves(4, 8, name="dq_waves"),
        _OCCUPANCY._replace(name="dq_waves_per_simd"),
        _STAGES._replace(name="dq_stages"),
    ),
)

SCALED_GEMM = Registry(
    "scaled_gemm",
    (
        Column("a_format", tuple(FORMATS)),
        Column("b_format", tuple(FORMATS)),
        Column("shuffled", _FLAG),
        Column("shuffled_b", _FLAG),
        Column("rows", capacity=True),
        Column("results", capacity=True),
    ),
    (
        _tile("ts_m", "BLOCK_M", 128, 256),
        _tile("ts_n", "BLOCK_N", 128, 256),
        _tile("ts_k", "BLOCK_K", 128, 256),
        _waves(4, 8),
        _STAGES,
        Column("instruction", (16, 32), constant="INSTRUCTION", candidates=(16, 32)),
        Column("preshuffle", _FLAG, candidates=_FLAG),  # a launch first shuffles plain scales
        _WORKGROUPS,
    ),
)

_RMSNORM_KEY = (Column("dtype", ("bf16", "fp16", "fp32")), Column("columns", capacity=True))
_RMSNORM_TUNING = (
    _tile("ts_rows", "ROWS", 1, 2, 4),
    _tile("ts_columns", "COLUMNS", 4096, 8192),
    _waves(4, 8, 16),
)
RMSNORM_FORWARD = Registry("rmsnorm_fwd", _RMSNORM_KEY, _RMSNORM_TUNING)
RMSNORM_BACKWARD = Registry("rmsnorm_bwd", _RMSNORM_KEY, (*_RMSNORM_TUNING, _WORKGROUPS))

REGISTRIES = (
    ATTENTION_FORWARD,
    ATTENTION_DECODE,
    ODO,
    DQDKDV,
    DQ_CONVERT,
    DQ,
    SCALED_GEMM,
    RMSNORM_FORWARD,
    RMSNORM_BACKWARD,
)
