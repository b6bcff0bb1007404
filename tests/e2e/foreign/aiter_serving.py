"""AITER's paged attention, MLA and MoE binaries on small problems, against NumPy.

Each function takes a binary's path, checks its results and gives the launch's report.
MoE's arguments are in the order of AITER's `asm_fmoe.cu`.
"""

import ml_dtypes
import numpy as np

from benchmarks.peers.aiter_decoding_attention import mla_case, paged_case
from benchmarks.peers.aiter_launches import bind_slots

_RANDOM_SEED = 0


def _assert_close(found, expected, tolerance):
    """By the norm of the error, since values are rounded to 8 or 16 bits on the way."""
    error = np.linalg.norm(found.astype(np.float32) - expected) / np.linalg.norm(expected)
    assert error < tolerance, f"the relative error is {error:.3g}"


def _wide_type(path):
    return np.float16 if "fp16" in path.name or "_f16" in path.name else ml_dtypes.bfloat16


def _quantized(path, values):
    """What the binary takes, a scale for each row, and the values that they stand for."""
    if "Int8" in path.name:
        kind, top = np.int8, 127
    elif "Fp8" in path.name:
        kind = ml_dtypes.float8_e4m3fnuz if "gfx942" in path.parts else ml_dtypes.float8_e4m3fn
        top = float(ml_dtypes.finfo(kind).max)
    else:
        stored = values.astype(_wide_type(path))
        return stored, 0, stored.astype(np.float32)
    scales = (abs(values).max(-1, keepdims=True) / top).astype(np.float32)
    stored = (np.rint(values / scales) if kind is np.int8 else values / scales).astype(kind)
    return stored, scales, stored.astype(np.float32) * scales


def _attend(q, k, v, scale):
    scores = q.astype(np.float32) @ k.T * scale
    probabilities = np.exp(scores - scores.max(-1, keepdims=True))
    return probabilities @ v / probabilities.sum(-1, keepdims=True)


def paged_attention(path):
    random, lengths = np.random.default_rng(_RANDOM_SEED), np.array([700, 41], np.int32)
    group, kv_heads, dim, page, pages = 16 if "gqa16" in path.name else 8, 2, 128, 16, 64
    q = random.standard_normal((len(lengths), kv_heads, group, dim)).astype(_wide_type(path))
    cache = random.standard_normal((2, len(lengths) * pages, kv_heads, page, dim), np.float32)
    (k, k_scales, keys), (v, v_scales, values) = (_quantized(path, half) for half in cache)
    table = random.permutation(len(k)).astype(np.int32).reshape(-1, pages)
    case = paged_case(path, q, k, v, table, lengths, (k_scales, v_scales))
    report, out = case.launches[0].run(), case.results()["o"]
    for sequence, head in np.ndindex(q.shape[:2]):
        own = (part[table[sequence], head].reshape(-1, dim)[: lengths[sequence]] for part in (keys, values))
        expected = _attend(q[sequence, head], *own, dim**-0.5)
        _assert_close(out[sequence, head], expected, 0.01 if k.itemsize == 2 else 0.06)
    return report


def mla(path):
    """The first stage of a decode, in two splits, which are merged here."""
    random, lengths = np.random.default_rng(_RANDOM_SEED), [330, 150]
    heads, dim, value_dim, splits = 128 if "128" in path.name else 16, 576, 512, 2
    q = random.standard_normal((len(lengths), heads, dim)).astype(ml_dtypes.bfloat16)
    cache = random.standard_normal((sum(lengths), dim)).astype(ml_dtypes.bfloat16)
    table, starts = random.permutation(len(cache)).astype(np.int32), np.cumsum([0, *lengths], dtype=np.int32)
    case = mla_case(path, q, cache, table, lengths, splits)
    report = case.launches[0].run()
    for sequence, out in enumerate(case.results()["o"]):
        own = cache[table[starts[sequence] : starts[sequence + 1]]].astype(np.float32)
        _assert_close(out, _attend(q[sequence], own, own[:, :value_dim], dim**-0.5), 0.01)
    return report


def _shuffled(weights):
    experts, rows, columns = weights.shape
    run = 16 // weights.itemsize
    return weights.reshape(experts, rows // 16, 16, columns // run, run).swapaxes(2, 3).copy()


def moe(path):
    """Both layers of a gated SiLU expert, whose tile is the end of the binary's name."""
    random, tile = np.random.default_rng(_RANDOM_SEED), int(path.stem.rpartition("x")[2])
    tokens, experts, chosen, dim, inner, block = 20, 3, 2, 1024, tile, 32
    x, x_scales, inputs = _quantized(path, random.standard_normal((tokens, dim), np.float32))
    (up, up_scales, ups), (down, down_scales, downs) = (
        _quantized(path, random.standard_normal((experts, *shape), np.float32) / 32)
        for shape in ((2 * inner, dim), (dim, inner))
    )
    routes = np.argsort(random.random((tokens, experts)))[:, :chosen]
    gates = random.random((tokens, chosen), np.float32)
    sorted_ids = np.full((experts, block), chosen << 24 | tokens, np.int32)
    sorted_gates, expected = np.zeros((experts, block), np.float32), np.zeros((tokens, dim), np.float32)
    for expert in range(experts):
        rows, ranks = np.nonzero(routes == expert)
        sorted_ids[expert, : len(rows)], sorted_gates[expert, : len(rows)] = (
            ranks << 24 | rows,
            gates[rows, ranks],
        )
        gate, value = np.split(inputs[rows] @ ups[expert].T, 2, axis=1)
        expected[rows] += gates[rows, ranks, None] * (gate / (1 + np.exp(-gate)) * value @ downs[expert].T)
    out, counts = np.zeros((tokens, dim), _wide_type(path)), np.array([sorted_ids.size, tokens], np.int32)
    arguments = [out, x, _shuffled(up), counts, _shuffled(down), x_scales, up_scales, down_scales, 0]
    arguments += [sorted_ids, sorted_gates, np.arange(experts, dtype=np.int32), dim, inner, tokens, experts]
    arguments += [
        x.strides[0],
        up.strides[1],
        down.strides[1],
        out.strides[0],
        up.strides[0],
        down.strides[0],
    ]
    arguments += [4 * 2 * inner, 4 * dim, 4 * inner, chosen, 0, 1]
    report = bind_slots(path, arguments, (1, experts, 1)).run()
    _assert_close(out, expected, 0.01 if x.itemsize == 2 else 0.05)
    return report
