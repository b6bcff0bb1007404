"""Random calls of `flash_attn_with_kvcache` on the emulator, against the reference: `FIRST_SEED COUNT`."""

import random
import sys

import ml_dtypes
import numpy as np

import wavec
from wavec import ops, samples
from wavec.targets import TARGET_NAMES


def random_call(seed):
    choose, generator = random.Random(seed).choice, np.random.default_rng(seed)
    dtype = choose([ml_dtypes.bfloat16, ml_dtypes.bfloat16, np.float16, np.float32])
    dim, value_dim = choose([(64, 64), (128, 128), (36, 20), (256, 256), (192, 128), (576, 512), (320, 256)])
    latent = dim > 256
    dtype = ml_dtypes.bfloat16 if latent else dtype
    batch, queries, new, page = (
        choose([1, 3]),
        choose([1, 1, 3, 20]),
        choose([0, 1, 5]),
        choose([0, 1, 20, 64]),
    )
    kv_heads, group, tokens = choose([1, 2]), choose([1, 3, 8, 40]), 640
    cache_dtype = choose([dtype, dtype, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2])

    def normal(*shape, kind=dtype):
        return samples.normal(shape, kind, int(generator.integers(1000))).copy()

    outer = (batch * tokens // page, page) if page else (batch, tokens)
    call = {"q": normal(batch, queries, kv_heads * group, dim)}
    for suffix, shape, kind in [("_cache", outer, cache_dtype), ("", (batch, new), dtype)][: 1 + bool(new)]:
        call["k" + suffix] = k = normal(*shape, kv_heads, dim, kind=kind)
        call["v" + suffix] = k[..., :value_dim] if latent else normal(*shape, kv_heads, value_dim, kind=kind)
    if page:
        call["block_table"] = generator.permutation(outer[0]).astype(np.int32).reshape(batch, -1)
    if new and choose([0, 1]):
        angles = normal(tokens + queries, choose([8, dim // 2]), kind=np.float32)
        call |= {"rotary_cos": np.cos(angles), "rotary_sin": np.sin(angles)}
    optional = {
        "rotary_interleaved": False,
        "causal": True,
        "window_size": (100, 3),
        "softcap": 5.0,
        "num_splits": 3,
        "sinks": normal(kv_heads * group, kind=np.float32),
        "alibi_slopes": generator.uniform(0, 0.1, (batch, kv_heads * group)).astype(np.float32),
        "cache_leftpad": generator.integers(0, 70, batch, np.int32),
        "cache_batch_idx": generator.permutation(batch).astype(np.int32),
        "k_descale": 0.5,
    }
    call["cache_seqlens"] = choose([333, generator.integers(0, tokens - new, batch, np.int32)])
    return choose(TARGET_NAMES), call | {name: value for name, value in optional.items() if choose([0, 0, 1])}


def check(seed):
    results = []
    for backend in ("reference", "emulator"):
        target, call = random_call(seed)
        with wavec.use(backend, target):
            results.append([*ops.flash_attn_with_kvcache(**call, return_softmax_lse=True), call["k_cache"]])
    for expected, found in zip(*results, strict=True):
        last_place = 2**-2 if found.itemsize == 1 else 0  # a tie may round either way after rotation
        expected, found = expected.astype(np.float32), found.astype(np.float32)
        largest = abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(found, expected, rtol=last_place, atol=2**-6 * largest)


def main(first, count):
    failures = 0
    for seed in range(first, first + count):
        try:
            check(seed)
        except (AssertionError, wavec.Error) as error:
            failures += 1
            print(f"seed {seed}: {error}")
    print(f"{count - failures} of {count} agree")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
