"""Attention to a cache, against attention to keys that the test gathers by itself."""

import ml_dtypes
import numpy as np
import pytest
from ml_dtypes import bfloat16

import wavec
from wavec import ops, samples
from wavec.references.attention import Attention

PLACES = [("reference", None), ("cpu", None), ("emulator", "gfx950")]


def normal(*shape, dtype=bfloat16, seed=0):
    return samples.normal(shape, dtype, seed + len(shape) + shape[-1]).copy()


def attended(q, k, v, window=(-1, 0), **options):
    """Of one sequence's `[tokens, heads, dim]`."""
    out, lse = Attention(window=window, **options).forward(*(each.swapaxes(0, 1)[None] for each in (q, k, v)))
    return out[0].swapaxes(0, 1), lse[0]


def assert_close(found, expected):
    np.testing.assert_allclose(found.astype(np.float64), expected, atol=2**-7 * abs(expected).max(initial=0))


def paged(cache, page):
    """Each row of a cache as scattered pages, and their table."""
    pages = cache.reshape(-1, page, *cache.shape[2:])
    table = np.random.default_rng(0).permutation(len(pages)).astype(np.int32)
    return pages[np.argsort(table)], table.reshape(len(cache), -1)


def with_stale_nans(cache, lengths):
    cache[np.arange(cache.shape[1]) >= lengths[:, None]] = np.nan
    return cache


def rotate(x, angles, interleaved):
    """As complex numbers."""
    x, pairs = x.astype(np.float64), angles.shape[-1]
    real, imaginary = (
        (x[..., : 2 * pairs : 2], x[..., 1 : 2 * pairs : 2])
        if interleaved
        else (x[..., :pairs], x[..., pairs : 2 * pairs])
    )
    turned = (real + 1j * imaginary) * np.exp(1j * angles[:, None])
    real[...], imaginary[...] = turned.real, turned.imag
    return x


@pytest.mark.parametrize(("backend", "target"), [*PLACES[:2], ("emulator", "gfx942")])
@pytest.mark.parametrize(("page", "interleaved", "causal"), [(0, True, True), (3, False, False)])
def test_appending_with_rotary_embedding(backend, target, page, interleaved, causal):
    rows, lengths, padding = np.int32([2, 0]), np.int32([70, 9]), np.int32([5, 0])
    q, k, v = normal(2, 3, 6, 64), normal(2, 3, 2, 64, seed=1), normal(2, 3, 2, 64, seed=2)
    old = [with_stale_nans(normal(3, 96, 2, 64, seed=seed), np.int32([9, 0, 70])) for seed in (3, 4)]
    (k_cache, table), (v_cache, _) = (paged(each, page) if page else (each.copy(), None) for each in old)
    angles, slopes = normal(96, 24, dtype=np.float32), np.linspace(0.1, 0.6, 6, dtype=np.float32)
    with wavec.use(backend, target):
        out, lse = ops.flash_attn_with_kvcache(
            *(q, k_cache, v_cache, k, v, np.cos(angles), np.sin(angles), lengths, rows, padding, table),
            causal=causal,
            rotary_interleaved=interleaved,
            alibi_slopes=slopes,
            return_softmax_lse=True,
        )
    for index, (row, length, start) in enumerate(zip(rows, lengths, padding, strict=True)):
        new = np.s_[length : length + 3]
        old[0][row, new], old[1][row, new] = rotate(k[index], angles[new], interleaved), v[index]
        turned = rotate(q[index], angles[new] if causal else angles[[length]], interleaved).astype(bfloat16)
        own = (each[row, start : length + 3] for each in old)
        expected, expected_lse = attended(turned, *own, (-1, 0 if causal else -1), alibi_slopes=slopes[None])
        assert_close(out[index], expected)
        assert_close(lse[index], expected_lse)
    for cache, expected in zip((k_cache, v_cache), old, strict=True):
        found = cache[table].reshape(expected.shape) if page else cache
        np.testing.assert_allclose(
            found.astype(np.float32), expected.astype(np.float32), rtol=2**-7, atol=1e-6
        )


@pytest.mark.parametrize(("backend", "target"), PLACES)
@pytest.mark.parametrize(("page", "queries"), [(1, [1, 0, 4, 1]), (64, [1, 75, 0, 2])])
def test_the_varlen_call_of_vllm(backend, target, page, queries):
    lengths, starts = np.int32([250, 100, 4, 2]), np.cumsum([0, *queries], dtype=np.int32)
    q, sinks = normal(starts[-1] + 3, 4, 64), normal(4, dtype=np.float32)
    keys, values = (with_stale_nans(normal(4, 256, 1, 64, seed=seed), lengths) for seed in (1, 2))
    both, table = paged(np.stack([keys, values], 2), page)
    table[np.arange(table.shape[1]) * page >= lengths[:, None]] = -1
    out = np.full((len(q), 4, 128), 7, bfloat16)[..., :64]
    with wavec.use(backend, target):
        given, lse = ops.flash_attn_varlen_func(
            q=q,
            k=both[:, :, 0],
            v=both[:, :, 1],
            out=out,
            block_table=table,
            cu_seqlens_q=starts,
            max_seqlen_q=max(queries),
            seqused_k=lengths,
            max_seqlen_k=250,
            causal=True,
            window_size=[150, 0],
            softcap=0,
            s_aux=sinks,
            num_splits=3,
            fa_version=3,
            scheduler_metadata=None,
            q_descale=None,
            mask_mod=None,
            k_descale=np.ones((4, 1), np.float32),
            return_softmax_lse=True,
        )
    assert given is out
    assert (out[starts[-1] :] == 7).all()
    for index, length in enumerate(lengths):
        own = slice(*starts[index : index + 2])
        expected = attended(q[own], keys[index, :length], values[index, :length], (150, 0), sinks=sinks)
        assert_close(out[own], expected[0])
        assert_close(lse[:, own], expected[1])


@pytest.mark.parametrize(("backend", "target"), [*PLACES, ("emulator", "gfx90a")])
def test_an_fp8_cache_with_wider_queries(backend, target):
    fp8, descales = ml_dtypes.float8_e4m3fn, np.float32([[0.5, 2], [0.001, 1]])
    q, k, v = normal(2, 1, 4, 64), normal(2, 1, 2, 64, seed=1), normal(2, 1, 2, 64, seed=2)
    k_cache, v_cache = (normal(2, 80, 2, 64, seed=seed).astype(fp8) for seed in (3, 4))
    with wavec.use(backend, target):
        out = ops.flash_attn_with_kvcache(
            q, k_cache, v_cache, k, v, cache_seqlens=66, k_descale=descales, v_descale=0.25
        )
    saturated = (k[:, 0].astype(np.float32) / descales[..., None]).clip(-448, 448)
    assert (k_cache[:, 66] == saturated.astype(fp8)).all()
    assert (v_cache[:, 66] == (4 * v[:, 0]).astype(fp8)).all()
    for index in range(2):
        keys, values = (each[index, :67].astype(np.float64) for each in (k_cache, v_cache))
        assert_close(out[index], attended(q[index], keys * descales[index, :, None], values / 4)[0])


@pytest.mark.parametrize(
    ("backend", "target", "heads", "page"),
    [("cpu", None, 16, 1), ("emulator", "gfx942", 16, 1), ("emulator", "gfx950", 40, 64)],
)
def test_mla_reads_its_one_cache(backend, target, heads, page):
    lengths, q, k = np.int32([300, 0]), normal(2, 1, heads, 576), normal(2, 1, 1, 576, seed=1)
    latent = with_stale_nans(normal(2, 320, 1, 576, seed=2), lengths)
    cache, table = paged(latent, page)
    with wavec.use(backend, target):
        out = ops.flash_attn_with_kvcache(
            q, cache, cache[..., :512], k, k[..., :512], cache_seqlens=lengths, block_table=table
        )
    if backend == "emulator":
        assert ops.last_plan().stages[1].arguments["v"] is None
    for index, length in enumerate(lengths):
        keys = np.concatenate([latent[index, :length], k[index]])
        assert_close(out[index], attended(q[index], keys, keys[..., :512])[0])


def test_a_serving_loop_compiles_nothing_after_its_first_steps(monkeypatch):
    pool = normal(1200, 16, 2, 64)

    def step(queries, keys):
        batch, starts = len(queries), np.cumsum([0, *queries], dtype=np.int32)
        q, lengths = normal(starts[-1], 8, 64), np.full(batch, keys, np.int32)
        table = np.zeros((batch, -(-keys // 16)), np.int32)
        ops.flash_attn_varlen_func(
            q, pool, pool, starts, None, max(queries), keys, causal=True, block_table=table, seqused_k=lengths
        )
        if batch == max(queries) == 1:  # as transformers decodes
            own = pool.reshape(1, -1, 2, 64)[:, :keys]
            ops.flash_attn_func(q[None], own, own, attn_mask=np.ones((1, 1, 1, keys), bool))

    monkeypatch.setattr("wavec.runtime.launch.Launch.run", lambda *_: None)
    with wavec.use("emulator", "gfx950"):
        step([20, 30], 30), step([1], 31)
        monkeypatch.setattr("wavec.driver.units.Unit.binary", lambda unit: pytest.fail(f"compiled {unit}"))
        for keys in (1, 2, 16, 17, 20, 32, 4097, 16384):
            for queries in ([1], [1] * 16, [1, 1, 3], [64], [1, 200, 1]):
                step(queries, max(keys, *queries))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cache_seqlens": np.int32([3, 8])}, "sequence 1 ends at 9, but the cache holds 8"),
        ({"cache_seqlens": 8}, "cache_seqlens must be from 0 to 7"),
        ({"cache_seqlens": None}, "appending needs cache_seqlens"),
        ({"cache_seqlens": np.int64([1, 1])}, "cache_seqlens must be int32"),
        ({"cache_batch_idx": np.int32([0, 2])}, "cache_batch_idx has 2"),
        ({"block_table": np.int32([[0], [5]])}, "gives sequence 1 a page outside"),
        ({"v": None}, "v is missing"),
        ({"rotary_cos": normal(2, 4), "rotary_sin": normal(2, 4)}, "has 2 positions, but 4 are needed"),
        ({"out": normal(2, 1, 2, 8)}, "out must have shape"),
        ({"out": np.lib.stride_tricks.as_strided(normal(16), (2, 1, 2, 16), (0, 0, 0, 2))}, "out .* overlap"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(changes, message):
    cache, new = np.zeros((2, 8, 1, 16), bfloat16), normal(2, 1, 1, 16)
    arguments = {"k": new, "v": new, "cache_seqlens": np.int32([3, 1])} | changes
    with wavec.use("cpu"), pytest.raises(wavec.Error, match=message):
        ops.flash_attn_with_kvcache(normal(2, 1, 2, 16), cache, cache.copy(), **arguments)
    assert not cache.any()


def test_what_vllm_may_ask_for_but_wavec_lacks_is_refused():
    q, starts = normal(2, 1, 16), np.int32([0, 2])
    twice = {"sinks": normal(1), "s_aux": normal(1)}
    for keywords in ({"cp_world_size": 2}, {"q_v": q}, {"out": q.copy(), "dropout_p": 0.5}, twice):
        with pytest.raises(wavec.Unsupported, match=[*keywords][-1]):
            ops.flash_attn_varlen_func(q, q, q, starts, starts, 2, 2, **keywords)


def test_a_compiled_step_writes_the_cache():
    torch = pytest.importorskip("torch")

    def step(q, cache, new, lengths):
        return ops.flash_attn_with_kvcache(q, cache, cache[..., :8], new, new[..., :8], cache_seqlens=lengths)

    q, new, lengths = torch.randn(1, 1, 2, 16), torch.randn(1, 1, 1, 16), torch.tensor([3], dtype=torch.int32)
    caches = [torch.ones(1, 8, 1, 16) for _ in range(2)]
    compiled = torch.compile(step, backend="aot_eager", fullgraph=True)
    with wavec.use("cpu"):
        assert torch.equal(compiled(q, caches[0], new, lengths), step(q, caches[1], new, lengths))
    assert torch.equal(caches[0][:, 3:4], new)


@pytest.mark.parametrize("window", [-1, 300])
def test_sequences_get_splits_in_proportion_to_their_lengths(window):
    lengths, q = np.int32([1000, 0, 130, 1, 600]), normal(5, 3, 16, 32)
    k, v = (with_stale_nans(normal(5, 1024, 2, 32, seed=seed), lengths) for seed in (1, 2))
    with wavec.use("emulator", "gfx942"):
        out = ops.flash_attn_with_kvcache(q, k, v, cache_seqlens=lengths, window_size=(window, 0))
    assert ops.last_plan().stages[0].arguments["shared_splits"] > 10
    for index, length in enumerate(lengths):
        assert_close(out[index], attended(q[index], k[index, :length], v[index, :length], (window, 0))[0])


def test_only_a_call_that_writes_refuses_queries_that_need_a_gradient():
    torch = pytest.importorskip("torch")
    q, cache = torch.ones(1, 1, 1, 16, requires_grad=True), torch.ones(1, 8, 1, 16)
    with wavec.use("cpu"):
        with pytest.raises(wavec.Unsupported, match="writes in place"):
            ops.flash_attn_with_kvcache(q, cache, cache.clone(), q, q, cache_seqlens=3)
        out = ops.flash_attn_with_kvcache(q, cache, cache, cache_seqlens=3)
        with pytest.raises(wavec.Unsupported, match="does not compute the gradient of q"):
            out.sum().backward()
