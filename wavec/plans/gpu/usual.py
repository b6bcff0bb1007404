"""Problems that a registry row serves, for building it ahead of time and for testing it."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from wavec.plans.gpu import registries
from wavec.plans.gpu.attention import FEWEST_DECODED_KEYS, FEWEST_SHARED_QUERIES, FP8_TYPES
from wavec.plans.registry import ANY, Column, Row, Value
from wavec.references.rounding import ROUNDINGS

# Where a row says `any`, each of these values gets a problem. Other columns get the first value that fits.
_USUAL: dict[str, tuple[Value, ...]] = {
    "dtype": ("bf16", "fp16"),
    "mask": (registries.NO_MASK, registries.TOP_LEFT),
}
_SIZES = {"hdim_q": (128, 256), "hdim_v": (128, 256), "rows": (512,), "columns": (20_000, 2**20)}
_SIZES["results"] = (2**17, 2**24)


def usual_keys(row: Row, target: str) -> Iterator[dict[str, Value]]:
    """Keys that resolve to this very row."""

    def values(column: Column) -> tuple[Value, ...]:
        if row.values[column.name] != ANY:
            return (row.values[column.name],)
        return column.choices or _SIZES[column.name]

    columns, seen = row.registry.key, set[tuple[Value, ...]]()
    for combination in itertools.product(*map(values, columns)):
        key = {column.name: value for column, value in zip(columns, combination, strict=True)}
        varied = {name: key[name] for name in _USUAL if name in key and row.values[name] == ANY}
        usual = all(value in _USUAL[name] for name, value in varied.items())
        variant = tuple(varied.values())
        wanted = variant not in seen and (usual or not seen) and _is_possible(key, target)
        if wanted and row.registry.find(target, key).location == row.location:
            seen.add(variant)
            yield key


def usual_problems(row: Row, target: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The library's name and the `-D` values for each of `usual_keys`."""
    name = row.registry.name
    for key in usual_keys(row, target):
        if name == "scaled_gemm":
            same = {column: key[column] for column in ("a_format", "b_format", "shuffled_b")}
            sizes = {"m": key["rows"], "n": int(key["results"]) // int(key["rows"])}
            yield name, {**same, "shuffled_scales": key["shuffled"], **sizes}
        elif name.startswith("rmsnorm"):
            yield name, key
        elif name == "attention_decode":
            yield "attention_fwd", _attention_defines(key, target) | {"sq": 1, "sk": FEWEST_DECODED_KEYS}
        else:
            defines = _attention_defines(key, target) | ({"deterministic": 1} if name == "dq" else {})
            yield name if name == "attention_fwd" else "attention_bwd", defines
            if name == "dqdkdv" and key["hdim_q"] == 128 and not (key["dropout"] or key["bias"]):
                yield "attention_bwd", defines | {"hkv": 1, "s": FEWEST_SHARED_QUERIES}


def _is_possible(key: Mapping[str, Value], target: str) -> bool:
    if key.get("dtype") == "fp8":
        return bool(FP8_TYPES[target])
    return not (key.get("dtype") == "fp16" and key.get("bf16_cvt"))


def _attention_defines(key: Mapping[str, Any], target: str) -> dict[str, Any]:
    mask, dtype = key.get("mask", registries.NO_MASK), key.get("dtype", "bf16")
    return {
        "dtype": FP8_TYPES[target][0] if dtype == "fp8" else dtype,
        "d": key["hdim_q"],
        "dv": key["hdim_v"],
        "causal": mask != registries.NO_MASK,
        "bottom_right": mask != registries.TOP_LEFT,
        "window_left": 100 if mask == registries.WINDOW else -1,
        "varlen": key.get("mode", 0),
        "rounding": ROUNDINGS[key.get("bf16_cvt", 0)],
        "dropout_p": 0.1 * key.get("dropout", 0),
        "mask": "bool" if key.get("bias") else "none",
        "atomic32": key.get("atomic32", 1),
        "deterministic": key.get("deterministic", 0),
    }
