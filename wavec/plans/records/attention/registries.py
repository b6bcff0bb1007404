"""The columns of the registries of attention's stages. The rows are in `kernels/registries/`."""

from functools import partial
from typing import Any

from wavec.plans.registry import FLAG, STAGES, WORKGROUPS, Column, Key, Registry, tile_column, waves_column
from wavec.references.rounding import ROUNDINGS

NO_MASK, TOP_LEFT, BOTTOM_RIGHT, WINDOW = range(4)
FP8_TYPES = {
    "gfx90a": (),
    "gfx942": ("float8_e4m3fnuz", "float8_e5m2fnuz"),
    "gfx950": ("float8_e4m3fn", "float8_e5m2"),
}
# Decoding has so few queries that its keys are split among workgroups, whose results are then combined.
MOST_DECODED_QUERIES = 16
# Likewise the backward splits the query heads of each key head, if they are this long.
FEWEST_SPLIT_QUERIES = 1024


def _samples(key: Key, target: str, **more: Any) -> list[Key]:
    mask, dtype = key.get("mask", NO_MASK), key.get("dtype", "bf16")
    if (dtype == "fp8" and not FP8_TYPES[target]) or (dtype in ("fp16", "fp32") and key["bf16_cvt"]):
        return []
    width = 2 if dtype == "fp32" else 1
    chosen = {
        "dtype": FP8_TYPES[target][0] if dtype == "fp8" else dtype,
        "d": key["hdim_q"] // width,
        "dv": key["hdim_v"] // width,
        "causal": mask != NO_MASK,
        "bottom_right": mask != TOP_LEFT,
        "window_left": 100 if mask == WINDOW else -1,
        "varlen": key.get("mode", 0),
        "rounding": ROUNDINGS[key.get("bf16_cvt", 0)],
        "dropout_p": 0.1 * key.get("dropout", 0),
        "mask": "bool" if key.get("bias") else "none",
        "atomic32": key.get("atomic32", 1),
        "deterministic": key.get("deterministic", 0),
    }
    return [chosen | more]


def _samples_with_atomics(key: Key, target: str) -> list[Key]:
    return _samples(key, target, atomic32=int(key["hdim_q"] <= 128), dropout_p=0.1 * (target == "gfx950"))


def _is_common(key: Key) -> bool:
    return key["hdim_q"] == 128 and not (key["dropout"] or key["bias"])


def _decoding_samples(key: Key, target: str) -> list[Key]:
    """Few splits and many, which are joined in different ways."""
    return _samples(key, target, sq=1, sk=2048) + _samples(key, target, sq=1, sk=384) * _is_common(key)


def _samples_with_split_heads(key: Key, target: str) -> list[Key]:
    return _samples(key, target) + _samples(key, target, hkv=1, s=FEWEST_SPLIT_QUERIES) * _is_common(key)


_OCCUPANCY = Column("waves_per_simd", (1, 2, 3, 4), constant="WAVES_PER_SIMD", candidates=(1, 2))
_HEAD_DIMS = tuple(Column(name, capacity=True, usual=(128, 256)) for name in ("hdim_q", "hdim_v"))
_ATTENTION_KEY = (
    Column("dtype", ("bf16", "fp16", "fp8", "fp32"), usual=("bf16", "fp16")),
    *_HEAD_DIMS,
    Column("mask", (NO_MASK, TOP_LEFT, BOTTOM_RIGHT, WINDOW), usual=(NO_MASK, TOP_LEFT)),
    Column("mode", FLAG),
    Column("bf16_cvt", (0, 1, 2)),
    Column("dropout", FLAG),
    Column("bias", FLAG),
)

ATTENTION_FORWARD = Registry(
    "attention_fwd",
    _ATTENTION_KEY,
    (
        tile_column("ts_qo", "BLOCK_Q", 128, 192, 256),
        tile_column("ts_kv", "BLOCK_K", 32, 64, 128),
        waves_column(4, 8),
        _OCCUPANCY,
        STAGES,
    ),
    _samples,
)
# Larger tiles, or more of them at once, are faster only with many keys, and if they fill the GPU.
FEWEST_KEYS_OF_LARGE_TILES = 512
ATTENTION_LARGE = Registry(
    "attention_large",
    _ATTENTION_KEY,
    (*ATTENTION_FORWARD.tuning, Column("fill", candidates=(1,))),  # the least that it takes, in percent
    partial(_samples, h=4, sq=200, sk=FEWEST_KEYS_OF_LARGE_TILES, bottom_right=1, fill=1),
)
ATTENTION_DECODE = Registry(
    "attention_decode",
    _ATTENTION_KEY,
    (
        tile_column("ts_qo", "BLOCK_Q", 16, 64),
        tile_column("ts_kv", "BLOCK_K", 16, 32, 64),
        waves_column(1, 4),
        _OCCUPANCY,
        STAGES._replace(candidates=(1, 2)),
        WORKGROUPS._replace(candidates=(512, 1024, 2048)),
    ),
    _decoding_samples,
)
ATTENTION_LATENT = Registry(
    "attention_latent",
    (Column("rows", capacity=True, usual=(128,)),),
    ATTENTION_DECODE.tuning,
    lambda key, target: [{"h": key["rows"]}],
)
ODO = Registry("odo", _HEAD_DIMS, (tile_column("ts_odo", "BLOCK_Q", 32, 64, 128),), _samples_with_atomics)
DQDKDV = Registry(
    "dqdkdv",
    (*_ATTENTION_KEY, Column("atomic32", (1, 0)), Column("deterministic", FLAG)),
    (
        tile_column("ts_qo", "BLOCK_Q", 32, 64),
        tile_column("ts", "BLOCK_K", 64, 128, 192, 256),
        waves_column(4, 8),
        _OCCUPANCY,
        STAGES,
        # Halves of the head dimension. The rest of K stays in registers.
        Column("key_halves_in_lds", (0, 1, 2), constant="KEY_HALVES_IN_LDS", candidates=(0, 1, 2)),
        Column("atomics", FLAG, candidates=(1,)),  # 0 leaves dQ to the `dq` stage, as `deterministic` does
    ),
    _samples_with_split_heads,
)
DQ_CONVERT = Registry(
    "dq_convert", _HEAD_DIMS, (tile_column("ts_convert", "BLOCK_Q", 32, 64, 128),), _samples_with_atomics
)
DQ = Registry(
    "dq",
    _ATTENTION_KEY,
    (
        tile_column("dq_ts_qo", "BLOCK_Q", 128, 256),
        tile_column("dq_ts_kv", "BLOCK_K", 32, 64),
        waves_column(4, 8, name="dq_waves"),
        _OCCUPANCY._replace(name="dq_waves_per_simd"),
        STAGES._replace(name="dq_stages"),
    ),
    partial(_samples, deterministic=1),
)
