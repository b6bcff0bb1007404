"""`flex_attention`: what can be traced, what is refused, and the kernels under a block mask."""

import math

import numpy as np
import pytest

import wavec
import wavec.lang as wl
from wavec import ops

torch = pytest.importorskip("torch")

from torch.nn import functional as F  # noqa: E402
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, or_masks  # noqa: E402

from tests.e2e.ops.flex_trials import check_flex  # noqa: E402

SMALL = 2, 2, 1, 9, 13, 8
GENERATOR = torch.Generator().manual_seed(0)
TABLE, FEATURES = (
    torch.randn(shape, generator=GENERATOR, requires_grad=True) for shape in ((2, 40), (300, 3))
)
SLOPE = torch.tensor(0.3, requires_grad=True)
LEARNED = TABLE, FEATURES, SLOPE
X = torch.randn(1, 1, 4, 8, generator=GENERATOR)

FUNCTIONS = [
    *(
        torch.sigmoid,
        torch.tanh,
        torch.erf,
        torch.sin,
        torch.cos,
        torch.sinh,
        torch.cosh,
        torch.expm1,
        torch.abs,
    ),
    *(torch.floor, torch.ceil, torch.round, torch.trunc, torch.sign, torch.square, torch.exp2, torch.exp),
    *(F.gelu, F.silu, F.relu, F.elu, F.leaky_relu, F.softplus, F.logsigmoid),
    lambda x: F.gelu(x, approximate="tanh") + torch.tan(x / 9),
    lambda x: sum(
        f(x * x + 1) for f in (torch.log, torch.log2, torch.log10, torch.log1p, torch.sqrt, torch.rsqrt)
    ),
    lambda x: 1.5**x + (x * x + 1) ** (x / 9) + x**3 / 9 + 2 / (3 + x * x),
    lambda x: torch.maximum(x, x * x / 2) - torch.min(x, -x) + x.clamp(-0.5, 1) + x.clamp_min(0),
    lambda x: x % 0.7 + torch.fmod(x, 0.9) + x.div(0.6, rounding_mode="floor"),
    lambda x: x.where(x > 0, -2 * x).masked_fill(x > 1, 0.5) + x.to(torch.int32),
]
SCORE_MODS = [
    *(lambda s, b, h, q, k, function=function: function(s) for function in FUNCTIONS),
    lambda s, b, h, q, k: s + TABLE[h, q - k] * SLOPE - TABLE[b][3],
    lambda s, b, h, q, k: s * SLOPE.exp() + torch.dot(FEATURES[q], FEATURES[k]) + FEATURES[q, 1:].sum(),
    lambda s, b, h, q, k: s + ((q - k) // 3 + (q - k) % 4 + torch.div(q - k, 3, rounding_mode="trunc")) / 8,
    lambda s, b, h, q, k: s + (2**h + (q ^ k) % 3 + (1 << b) - (q * 2**33 >> 34)) / 8,
]
METHODS = [
    lambda s, b, h, q, k: SLOPE.where(q > k, s) + q.to(TABLE) / 8 + k.type_as(TABLE) / 8,
    lambda s, b, h, q, k: s.type(torch.int32) + torch.max(s, SLOPE),
]


@pytest.mark.parametrize("score_mod", SCORE_MODS + METHODS)
def test_traced_functions_have_torchs_values_and_gradients(score_mod):
    with wavec.use("cpu"):
        check_flex(score_mod, None, LEARNED, SMALL, torch.float32)


@pytest.mark.parametrize("target", ["gfx950"])
def test_the_kernels_compute_and_differentiate_them_too(backend):
    def score_mod(s, *at):
        smooth = F.gelu(s) + torch.maximum(s, s * s / 4) + (s.abs() + 1).log() + s.sigmoid() + s % 0.7
        return (smooth + sum(mod(s, *at) for mod in SCORE_MODS[-4:])) / 4

    small_tiles = create_block_mask(lambda b, h, q, k: q >= 0, None, None, *SMALL[3:5], "cpu", 16)
    check_flex(score_mod, small_tiles, LEARNED, SMALL, torch.float32)


@pytest.mark.parametrize(
    ("target", "block", "lengths"), [("gfx942", 128, (256, 384)), ("gfx90a", (32, 48), (70, 100))]
)
def test_block_masks(block, lengths, backend):
    document = torch.arange(400) // 150
    mask_mod = or_masks(
        lambda b, h, q, k: (q - k).abs() < 9 * h,
        lambda b, h, q, k: document[q] + b == document[k],
        lambda b, h, q, k: (k - q < 90) & (q + 60 <= k) & (q + 77 != k),
        lambda b, h, q, k: (
            ((q // 64 - k // 64).abs() <= 1) & ((q % 192 - k % 192).abs() < 50) & (q % 5 > k % 3)
        ),
    )
    mask = create_block_mask(mask_mod, 2, 2, *lengths, "cpu", block)
    for name in (backend, "cpu", "reference"):
        with wavec.use(name):
            check_flex(lambda s, b, h, q, k: s / (1 + h), mask, (), (2, 2, 1, *lengths, 32))


@pytest.mark.parametrize("target", ["gfx950"])
def test_unlisted_blocks_are_never_read_and_full_ones_get_no_mask_mod(backend):
    one, index = torch.ones(1, 1, 1, dtype=torch.int32), torch.zeros(1, 1, 1, 3, dtype=torch.int32)
    mask = BlockMask.from_kv_blocks(one, index, one, index + 2, 64, lambda b, h, q, k: k < 0, (3, 150))
    q, k, v = (
        torch.zeros(1, 4, 3, 16),
        torch.zeros(1, 1, 150, 16),
        torch.arange(150.0).expand(1, 1, 16, 150).mT,
    )
    k[:, :, 64:128] = math.nan
    for name in (backend, "cpu", "reference"):
        with wavec.use(name):
            assert ops.flex_attention(q, k, v, None, mask, enable_gqa=True).allclose(torch.tensor(138.5))


@pytest.mark.parametrize("target", ["gfx950"])
def test_a_derivative_that_is_nan_where_scores_are_hidden_or_padding_does_no_harm(backend):
    temperature = torch.rand(9, generator=GENERATOR) + 1
    mask = create_block_mask(lambda b, h, q, k: k <= q, None, None, 9, 13, "cpu", 16)
    q, k = (torch.randn(1, 1, length, 8, generator=GENERATOR, requires_grad=True) for length in (9, 13))
    results = []
    for name in (backend, "cpu", "reference"):
        with wavec.use(name):
            out = ops.flex_attention(
                q, k, k, lambda s, b, h, i, j: s / (i - j + 1).sqrt() / temperature[i], mask
            )
        results.append(torch.autograd.grad(out.sum(), (q, k)))
    torch.testing.assert_close(results[:2], results[1:], atol=1e-5, rtol=1e-5)


def test_a_change_to_what_a_mod_reads_is_never_missed():
    settings, slope = {"factor": 1.0}, torch.tensor(1.0)

    def score_mod(score, b, h, q, k):
        return score * settings["factor"] * slope.exp().log() * slope.item()

    for settings["factor"], value in ((1.0, 1.0), (2.0, 1.0), (2.0, 3.0), (1.0, 1.0)):
        slope.fill_(value)
        right = F.scaled_dot_product_attention(X, X, X, scale=settings["factor"] * value**2 / 8)
        torch.testing.assert_close(ops.flex_attention(X, X, X, score_mod, scale=1 / 8), right)


class StraightThrough(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.round())
    backward = staticmethod(lambda ctx, gradient: gradient)


@pytest.mark.parametrize(
    ("score_mod", "named"),
    [
        (lambda s, b, h, q, k: torch.lgamma(s), "`lgamma`"),
        (lambda s, b, h, q, k: s.cumsum(0), "`cumsum`"),
        (lambda s, b, h, q, k: s + torch.rand_like(s), "`rand_like`"),
        (lambda s, b, h, q, k: s.add_(1), "`add_`"),
        (lambda s, b, h, q, k: torch.round(s, decimals=2), "`round` with these arguments"),
        (lambda s, b, h, q, k: s if q > k else -s, "`if`"),
        (lambda s, b, h, q, k: s * math.exp(h), "as a Python number"),
        (lambda s, b, h, q, k: s + TABLE[h], "a vector where one number is needed"),
        (lambda s, b, h, q, k: s + FEATURES[k].max(0)[0], "`max` along an axis"),
        (lambda s, b, h, q, k: s.type("torch.IntTensor"), "the type IntTensor"),
        (lambda s, b, h, q, k: s + ((q > k) - (q > 3)), "`sub` on bools"),
        (lambda s, b, h, q, k: s + -(q > k), "`-` on a bool"),
        (lambda s, b, h, q, k: s + torch.tensor(q), "`torch.tensor`"),
        (lambda s, b, h, q, k: StraightThrough.apply(s), "autograd.Function"),
    ],
)
def test_what_cannot_be_traced_is_named(score_mod, named):
    with pytest.raises(wavec.Unsupported, match=f"score_mod uses .*{named}"):
        ops.flex_attention(X, X, X, score_mod)


def test_a_mod_with_other_parameters_is_refused():
    with pytest.raises(wavec.Unsupported, match=r"score_mod must take \(score, batch, head, query, key\)"):
        ops.flex_attention(X, X, X, lambda b, h, q, k: q > k)


@pytest.mark.parametrize("target", ["gfx942"])
def test_a_whole_quotient_is_exact_where_it_is_rounded_or_compared(backend):
    """In float32, 41 and 47 times their reciprocals are below 1. The clamped index may still be negative."""
    table = torch.arange(9.0)

    def score_mod(s, b, h, q, k):
        bias = table[(q - k - 50).clamp(-3, 5) + 2]
        return (q / 41).floor() + (q / 47).int() + (q / 41 >= 2) + divmod(q, 7)[1] + round(q / 3) + bias

    x, q = torch.zeros(1, 1, 100, 16, dtype=torch.float16), np.arange(100)
    _, lse = ops.flex_attention(x, x[:, :, :1], x[:, :, :1], score_mod, return_lse=True)
    right = q // 41 + q // 47 + (q >= 82) + q % 7 + (q + 1) // 3 + ((q - 50).clip(-3, 5) + 2) % 9
    np.testing.assert_allclose(lse[0, 0], right, atol=1e-3)


def test_bad_block_masks_are_refused():
    def mask(length, block, heads=None):
        return create_block_mask(lambda b, h, q, k: q >= k, None, heads, length, length, "cpu", block)

    for given, reason in [
        (mask(5, 16), "is for the lengths"),
        (mask(4, 16, heads=3), "does not broadcast"),
        (mask(4, 2), "no multiple of 16"),
        (X, "must be a BlockMask"),
    ]:
        with wavec.use("emulator"), pytest.raises(wavec.Unsupported, match=reason):
            ops.flex_attention(X, X, X, None, given)


def test_it_runs_under_torch_compile():
    def attend(x):
        return ops.flex_attention(x + 1, x, x, lambda s, b, h, q, k: s + TABLE[h, q - k])

    torch.testing.assert_close(torch.compile(attend, backend="aot_eager")(X), attend(X))


def test_a_function_of_the_language_serves_a_kernel_and_flex_attention():
    def capped(score, *at):
        return wl.where(score > 0, wl.tanh(score / 2) * 2, wl.maximum(score, -1.0))

    @wl.kernel(waves=1, grid=lambda: 1)
    def derivative(x: wl.Tensor, out: wl.Tensor, MOD: wl.Const):
        tile = wl.load(x.tile(0, (64,)))
        wl.store(out.tile(0, (64,)), wl.vjp(MOD(tile), [tile], 1.0)[0])

    x, out = np.float32([-2, -0.5, 1]), np.zeros(3, np.float32)
    wavec.compile(derivative, MOD=capped).launch(x, out)
    np.testing.assert_allclose(out, [0, 1, 1 - np.tanh(0.5) ** 2], atol=1e-6)
    right = ops.flex_attention(
        X, X, X, lambda s, *at: torch.where(s > 0, (s / 2).tanh() * 2, s.clamp(min=-1))
    )
    np.testing.assert_allclose(ops.flex_attention(*[X.numpy()] * 3, capped), right, atol=1e-6)
    with pytest.raises(wavec.CompileError, match="cannot differentiate"):
        wavec.compile(derivative, MOD=lambda tile: tile - tile.max()).launch(x, out)
