"""Attention as kernels: inputs that broke other libraries, and a seeded sample of the sweep."""

import mmap
import os
import random

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wavec
from tests.e2e.ops.attention_bounds import plain_attention, share_of_bound
from tests.e2e.ops.attention_trials import Trial, check
from tests.sweeps.attention import ck_trials, pair_trials, run
from wavec import ops
from wavec.ops import execution
from wavec.references.attention import Attention
from wavec.runtime.repeats import Repeats
from wavec.targets import TARGET_NAMES

BF16 = ml_dtypes.bfloat16


def on(*targets):
    return pytest.mark.parametrize("target", targets)


def rows(values, heads=1):
    """`[1, tokens, heads, 64]`, with one value in all of each token's row."""
    return np.broadcast_to(np.array(values, BF16)[None, :, None, None], (1, len(values), heads, 64)).copy()


def normal(tokens, seed=0):
    return np.random.default_rng(seed).standard_normal((1, tokens, 1, 64)).astype(BF16)


def gradients(do, q, k, v, **options):
    out, lse, _ = ops.flash_attn_func(q, k, v, return_attn_probs=True, **options)
    return out, lse, *ops.attention_backward(do, q, k, v, out, lse, **options)


@on("gfx942")
def test_a_row_with_no_key(backend):
    do, q, k, v = rows([1, 1]), rows([0, 0]), normal(1), rows([7])
    out, lse, *found = gradients(do, q, k, v, causal=True)
    assert_array_equal(out, rows([0, 7]))
    assert lse.ravel().tolist() == [-np.inf, 0]
    for dq, dk, dv in (found, ops.attention_backward(do, q, k, v, out, abs(lse), causal=True)):
        assert (dq == 0).all() and (dk == 0).all() and (dv == 1).all()


@on("gfx942")
def test_causal_alignment(backend):
    q, k, v = rows([0]), normal(2), rows([1, 3])
    assert (ops.flash_attn_func(q, k, v, causal=True) == 2).all()
    assert (
        ops.scaled_dot_product_attention(*(x.swapaxes(1, 2) for x in (q, k, v)), is_causal=True) == 1
    ).all()


@on("gfx950")
@pytest.mark.parametrize("scale", [0, -0.0])
def test_a_scale_of_zero_is_not_the_default(scale, backend):
    out, *_, dv = gradients(rows([3]), normal(1), normal(3), rows([1, 2, 3]), softmax_scale=scale)
    assert (out == 2).all() and (dv == 1).all()


@on("gfx942")
def test_grouped_heads_add_up_their_gradients(backend):
    assert (gradients(rows([1], heads=2), rows([0], heads=2), normal(1), normal(1))[-1] == 2).all()


@on("gfx950")
@pytest.mark.parametrize("distance", [2**31, 2**32])
def test_keys_beyond_32_bit_offsets(distance, backend):
    memory = mmap.mmap(-1, distance + 128, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    v = np.ndarray((1, 2, 1, 64), BF16, memory, strides=(0, distance, 0, 2))
    v[...] = rows([1, 3])
    out, _, dq, _, dv = gradients(rows([1]), rows([0]), v, v)
    assert (out == 2).all() and (dv == 0.5).all() and (dq == 8).all()


@on("gfx90a")
def test_both_passes_drop_the_same_entries_as_the_cpu(backend):
    identity, zeros = np.eye(64, dtype=BF16)[None, :, None], rows([0] * 64)
    out, *_, dv = gradients(identity, zeros, zeros, identity, dropout_p=0.5, seed=10, offset=123)
    assert_array_equal(dv[0, :, 0], out[0, :, 0].T)
    assert (out[0, 0, 0, :8] > 0).tolist() == [byte <= 127 for byte in (247, 159, 94, 110, 75, 83, 79, 243)]
    with wavec.use("cpu"):
        assert_array_equal(ops.flash_attn_func(zeros, zeros, identity, 0.5, seed=10, offset=123), out)


@on("gfx950")
def test_deterministic_gradients_do_not_depend_on_the_order_of_workgroups(backend):
    arguments = normal(70, 1), normal(70, 2), normal(1024, 3), normal(1024, 4)
    results = []
    for seed in range(3):
        with wavec.use(seed=seed):
            results.append([x.tobytes() for x in gradients(*arguments, deterministic=True)])
    assert results[0] == results[1] == results[2]


def test_a_late_row_maximum_rescales_all_before_it(backend):
    k, v = rows([0] * 299 + [12.5]), rows([1] * 299 + [5])
    assert (ops.flash_attn_func(rows([1]), k, v) == 5).all()


@pytest.mark.parametrize(
    ("target", "dtype", "mask"),
    [("gfx950", "bfloat16", None), ("gfx90a", "float16", None), ("gfx942", "bfloat16", np.zeros((), "f"))],
)
@pytest.mark.parametrize("size", [100, 10_000])
def test_huge_scores_give_all_the_weight_to_one_key(dtype, mask, size, backend):
    q, k, v, do = (normal(150, seed).astype(dtype) for seed in range(4))
    q, k = (x * x.dtype.type(size) for x in (q, k))
    products = q[0, :, 0].astype(float) @ k[0, :, 0].astype(float).T
    weights = products == products.max(axis=1, keepdims=True)
    out, _, dq, dk, dv = gradients(do, q, k, v, softmax_scale=1.1, attn_mask=mask)
    assert_array_equal(out, v[:, weights.argmax(axis=1)])
    assert_allclose(dv[0, :, 0].astype(float), weights.T @ do[0, :, 0].astype(float), 2.0**-8, 2.0**-20)
    assert np.isfinite(dq).all() and np.isfinite(dk).all()


@on("gfx950")
@pytest.mark.parametrize("size", [3e3, -3e3, 7e4, -7e4, 1e17])
def test_huge_scores_that_tie_share_the_weight(size, backend):
    out = ops.flash_attn_func(rows([abs(size)]), rows([size] * 256), rows([1] * 64 + [5] * 192), 0, 0.3)
    assert (out == 4).all()
    given = rows([256]), rows([abs(size)]), rows([size] * 256), rows([1] * 256)
    for name, mask in ((backend, np.zeros((), "f")), (backend, None), ("cpu", None), ("reference", None)):
        with wavec.use(name):
            assert (gradients(*given, softmax_scale=0.3, attn_mask=mask)[-1] == 1).all()


@on("gfx942", "gfx950")
@pytest.mark.parametrize("size", [300, 1e4, 1e12])
def test_copies_of_a_key_share_a_huge_score_with_no_mask(size, backend):
    """The sums in these scores are inexact, so kernels may round them differently."""
    q, k, do = normal(70, 1) * BF16(size), np.tile(normal(50, 2) * BF16(size), (1, 3, 1, 1)), normal(70, 3)
    products = q[0, :, 0].astype(float) @ k[0, :50, 0].astype(float).T
    weights = np.tile(products == products.max(axis=1, keepdims=True), 3) / 3
    dv = gradients(do, q, k, normal(150))[-1]
    assert_allclose(dv[0, :, 0].astype(float), weights.T @ do[0, :, 0].astype(float), 2.0**-7, 2.0**-20)


@on("gfx950")
@pytest.mark.parametrize("padding", [np.nan, np.inf, 100])
def test_the_mask_beyond_a_packed_sequence_is_ignored(padding, backend):
    do, q, k, v = (x[0] for x in (rows([1, 1]), rows([0, 0]), normal(2), rows([1, 3])))
    bounds, mask = np.int32([0, 2]), np.full((8, 8), padding, np.float32)
    mask[:2, :2] = 0
    options = {"cu_seqlens_q": bounds, "cu_seqlens_k": bounds, "max_seqlen_q": 8, "max_seqlen_k": 8}
    out, lse, _ = ops.flash_attn_varlen_func(q, k, v, return_attn_probs=True, attn_mask=mask, **options)
    _, dk, dv = ops.attention_backward(do, q, k, v, out, lse, attn_mask=mask, **options)
    assert (out == 2).all() and (dk == 0).all() and (dv == 1).all()


@on("gfx90a")
@pytest.mark.parametrize("deterministic", [False, True])
def test_float16_keeps_the_small_weights_of_a_long_row(deterministic, backend):
    """One key has e¹⁰ times the weight of each other, which makes theirs denormal."""
    keys = 2000
    q, k, v = (x.astype(np.float16) for x in (rows([1]), rows([1.25] + [0] * keys), rows([0] + [1] * keys)))
    k[0, 1:, 0, :2] = 1, -1
    found = gradients(q / 64, q, k, v, deterministic=deterministic)
    with wavec.use("reference"):
        expected = gradients(q / 64, q, k, v)
    for actual, right in zip(found, expected, strict=True):
        assert_allclose(actual, right, rtol=4e-3, atol=2.0**-24)


@on("gfx90a")
@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("loss_scale", [2.0**-10, 2.0**9])
def test_float16_gradients_follow_the_scale_of_the_loss(loss_scale, deterministic, backend):
    """Two keys share most of the weight, so their `ds` are as large as the others' are small."""
    q, k, v = (x.astype(np.float16) for x in (rows([1]), rows([1] * 2 + [0] * 1999), rows([1] + [0] * 2000)))
    found = gradients(q * np.float16(loss_scale), q, k, v, deterministic=deterministic)
    with wavec.use("reference"):
        expected = gradients(q * np.float16(loss_scale), q, k, v)
    for actual, right in zip(found, expected, strict=True):
        assert_allclose(actual, right, rtol=4e-3, atol=2.0**-24)


@on("gfx90a")
@pytest.mark.parametrize("deterministic", [False, True])
def test_float16_upstream_gradients_may_be_denormal(deterministic, backend):
    q, k, v, do = (normal(77, seed).astype(np.float16) for seed in range(4))
    found = gradients(do / 2**15 / 4, q, k, v * 64, deterministic=deterministic)[2:]
    with wavec.use("reference"):
        expected = gradients(do / 2**15 / 4, q, k, v * 64)[2:]
    for actual, right in zip(found, expected, strict=True):
        assert_allclose(actual, right, atol=2.0**-24 + 2e-3 * float(abs(right).max()))


@on("gfx950")
def test_the_query_heads_of_few_key_heads_are_split(backend):
    plans = []
    check(Trial(dims=(32, 64), lengths=(1030, 40), heads=(4, 2), packed=True, dropout="value"), plans)
    assert [stage.name for stage in plans[1].stages] == ["odo", "dqdkdv", "add_heads", "dq_convert"]


@on("gfx950")
@pytest.mark.parametrize(
    ("queries", "keys", "stages"), [(1, 70, 1), (1, 4200, 2), (3, 2050, 2), (70, 2050, 2)]
)
def test_decoding(queries, keys, stages, backend):
    rng = np.random.default_rng(0)
    q = rng.standard_normal((2, queries, 6, 64)).astype(BF16)
    k, v = rng.standard_normal((2, 2, keys, 2, 64)).astype(BF16)
    out, lse, _ = ops.flash_attn_func(q, k, v, causal=True, return_attn_probs=True)
    assert len(ops.last_plan().stages) == stages
    wide = [x.swapaxes(1, 2).astype(float) for x in (q, k, v)]
    attention = Attention(window=(-1, 0))
    exact, exact_lse = attention.forward(*wide)
    assert (
        share_of_bound(out.swapaxes(1, 2), exact, plain_attention(attention, *wide, exact, BF16)[0], 1) <= 1
    )
    assert_allclose(lse, exact_lse, rtol=1e-5)


@on("gfx942")
@pytest.mark.parametrize("lengths", [(0, 0), (0, 5), (5, 0)])
def test_empty_sequences(lengths, backend):
    check(Trial(lengths=lengths))


@pytest.mark.parametrize(
    ("target", "dtype", "value"), [("gfx942", "float8_e4m3fnuz", 1), ("gfx950", "float8_e4m3fn", 2)]
)
def test_each_target_reads_its_own_fp8_family(dtype, value, backend):
    q = np.zeros((1, 1, 1, 64), dtype)
    v = np.resize(np.uint8([0x80, 0x40]), q.shape).view(dtype)
    assert_array_equal(
        ops.flash_attn_func(q, q, v).ravel()[:2].astype(float), [np.nan if value == 1 else 0, value]
    )


@on("gfx950")
def test_a_mask_of_the_most_negative_number_hides_keys_as_in_torch(backend):
    mask = np.float32([[0, 1], [1, 1]]) * np.finfo(np.float32).min
    out = ops.flash_attn_func(rows([0, 0]), normal(2), rows([1, 3]), attn_mask=mask)
    assert_allclose(out.astype(float), rows([1, 2]).astype(float))


def assert_is_torchs_math(q, k, v, do, mask, causal=False, **options):
    torch = pytest.importorskip("torch")
    leaves = [torch.tensor(x.astype("f").swapaxes(1, 2), requires_grad=True) for x in (q, k, v)]
    visible = np.tri(q.shape[1], k.shape[1], k.shape[1] - q.shape[1] if causal else k.shape[1], bool)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        bias = torch.tensor(np.where(visible, mask.astype("f"), np.float32(-np.inf)))
        right = torch.nn.functional.scaled_dot_product_attention(*leaves, bias)
    right = right, *torch.autograd.grad(right, leaves, torch.tensor(do.astype("f").swapaxes(1, 2)))
    for backend in (None, "cpu", "reference"):
        with wavec.use(backend):
            out, _, *found = gradients(do, q, k, v, attn_mask=mask, causal=causal, **options)
        for actual, expected in zip((out, *found), right, strict=True):
            expected = expected.detach().numpy().swapaxes(1, 2)
            assert_allclose(actual.astype("f"), expected, atol=2.0**-6 * abs(expected).max(), err_msg=backend)


@pytest.mark.parametrize(
    ("target", "dtype", "mask_type", "options"),
    [
        ("gfx950", "bfloat16", "float32", {"causal": True}),
        ("gfx942", "bfloat16", "bfloat16", {"deterministic": True}),
        ("gfx90a", "float16", "float16", {"causal": True, "atomic32": False}),
    ],
)
def test_rows_masked_wholly_by_a_finite_number_are_torchs(dtype, mask_type, options, backend):
    q, k, v, do = (normal(77, seed).astype(dtype) for seed in range(4))
    q[0, 35:] *= 16  # so that some scores outlast the rounding of the sum with -1e9
    lowest, mask = float(ml_dtypes.finfo(mask_type).min), np.zeros((77, 77), mask_type)
    for row, value in enumerate([lowest, -1e4, -1e6, -1e9, -1e30, 1e9]):
        mask[row::7] = np.clip(value, lowest, -lowest)
    mask[:, 70:] = lowest
    assert_is_torchs_math(q, k, v, do, mask, **options)


@on("gfx950")
def test_splits_of_a_wholly_masked_row_count_by_their_keys(backend):
    v = rows([0] * 2000 + [8] * 100)
    assert_is_torchs_math(normal(2), normal(2100, 1), v, normal(2, 2), np.full((2, 2100), -1e9, "f"))


@on("gfx950")
def test_the_probabilities_of_a_wholly_masked_row_add_up_to_one(backend):
    q, mask = normal(8), np.full((8, 8), -1e30, "f")
    for name in (backend, "cpu"):
        with wavec.use(name):
            probs = ops.flash_attn_func(q, q, q, 0.5, attn_mask=mask, return_attn_probs=True)[2]
        assert_allclose(abs(probs), 1 / 8, rtol=1e-6)


@on("gfx950")
def test_an_lse_that_counts_other_keys_too_is_kept(backend):
    """Ring attention runs the backward on each block of keys with the LSE of all."""
    q, k, v, do = (normal(77, seed) for seed in range(4))
    mask = np.full((77, 77), -2000, "f")
    for name in (backend, "cpu", "reference"):
        with wavec.use(name):
            out, lse, *_, dv = gradients(do, q, k, v, attn_mask=mask, causal=True)
            block = k[:, 32:], v[:, 32:], out, lse
            found = ops.attention_backward(do, q, *block, attn_mask=mask[:, 32:], causal=True)[2]
        assert_allclose(found.astype("f"), dv[:, 32:].astype("f"), atol=0.02)


@on("gfx942")
@pytest.mark.parametrize("poisoned", ["q", "v"])
def test_dv_is_nan_where_the_probabilities_are(poisoned, backend):
    given = {name: normal(77, seed) for seed, name in enumerate(("do", "q", "k", "v"))}
    given[poisoned][0, 40, 0, 3] = np.nan
    for name in (backend, "cpu", "reference"):
        with wavec.use(name):
            dv = gradients(**given, causal=True)[-1]
        assert (np.isnan(dv[0, :41]) == (poisoned == "q")).all()


@on("gfx90a")
def test_a_case_that_failed_in_composable_kernel(backend):
    run(ck_trials()[4])


@on("gfx90a")
def test_another_stays_right_when_it_spills(backend, monkeypatch):
    monkeypatch.setenv("WAVEC_OPTIONS", f"{os.environ['WAVEC_OPTIONS']} max_vgprs=80")
    monkeypatch.setattr(execution, "_repeats", Repeats())
    plans = []
    check(ck_trials()[0], plans)
    main_launches = [launch for plan in plans for stage, launch in plan.launches() if stage.main]
    assert [launch.binary.stats["scratch_bytes"] > 0 for launch in main_launches] == [True, True]


SAMPLE = [
    (target, trial) for target in TARGET_NAMES for trial in random.Random(6).sample(pair_trials(target), 1)
]


@pytest.mark.parametrize(("target", "trial"), SAMPLE, ids=str)
def test_a_sample_of_all_pairs_of_options(trial, backend):
    check(trial)


@on("gfx942", "gfx950")
def test_the_backward_that_takes_every_register_needs_no_scratch(backend):
    run(Trial(dims=(128, 128), lengths=(70, 350), batch=1, mask="window"))


@on("gfx942")
def test_the_backward_of_a_head_that_is_no_power_of_two_fits_in_lds(backend):
    run(Trial(dims=(96, 128), lengths=(70, 270), batch=1, mask="top_left"))
