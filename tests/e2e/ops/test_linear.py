"""`mx_linear` and `grouped_mx_linear`, against plain NumPy on dequantised weights."""

import itertools

import ml_dtypes
import numpy as np
import pytest
import torch

import wavec
from wavec import ops
from wavec.plans.graph import Graph
from wavec.references import mx
from wavec.runtime.launch import observer

BF16 = ml_dtypes.bfloat16
HOSTS = [("cpu", None), ("reference", None)]
BACKENDS = [*HOSTS, ("emulator", "gfx942"), ("emulator", "gfx950")]


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def weights(*shape, format="fp4"):
    """Codes, scales, and the numbers that they stand for."""
    stored = mx.quantize(normal(*shape), format)
    return *stored, mx.dequantize(*stored, format)


def assert_close(found, expected):
    """To the rounding of the result's type, and of a sum in float32."""
    assert found.shape == expected.shape
    rounding, largest = float(ml_dtypes.finfo(found.dtype).eps) / 2, abs(expected).max(initial=0)
    np.testing.assert_allclose(found.astype(float), expected, rtol=rounding, atol=2.0**-18 * largest)


@pytest.mark.parametrize(("backend", "target"), BACKENDS)
@pytest.mark.parametrize(
    ("rows", "n", "k", "format", "dtype"),
    [
        ((), 70, 96, "fp4", BF16),
        ((2, 3), 33, 8224, "fp4", np.float16),
        ((40,), 130, 288, "fp8_e4m3", BF16),
        ((150,), 20, 160, "fp6_e2m3", np.float32),
    ],
)
def test_linear(backend, target, rows, n, k, format, dtype):
    x, bias, (codes, scales, dense) = (
        normal(*rows, k, dtype=dtype),
        normal(n, dtype=dtype),
        weights(n, k, format=format),
    )
    with wavec.use(backend, target):
        y = ops.mx_linear(x, codes, scales, format, bias)
    assert y.dtype == dtype
    assert_close(y, x.astype(float) @ dense.T + bias.astype(float))


def assembly_of_slices(target, **tuning):
    """Checks a tile of 48 rows, with K split, and gives its kernel."""
    given = {"x": normal(41, 35104, dtype=BF16), "bias": normal(24, dtype=BF16)}
    given["weight"], given["weight_scale"], dense = weights(24, 35104)
    graph = Graph()
    graph.output(
        y=graph.mx_linear(**{n: graph.tensor(n, each.shape, each.dtype) for n, each in given.items()})
    )
    plan, y, codes = (
        graph.build("emulator", target, ts_m=48, **tuning),
        np.zeros((41, 24), BF16),
        [],
    )
    token = observer.set(lambda launch: codes.append(launch.binary.asm) is None)
    try:
        plan.run(**given, y=y)
    finally:
        observer.reset(token)
    assert_close(y, given["x"].astype(float) @ dense.T + given["bias"].astype(float))
    return codes[0]


def test_x_passes_lds_by_if_no_waves_share_it():
    asm = assembly_of_slices("gfx942", ts_n=32, ts_k=512, slices=4, staged=0, span=1024)
    multiplying = asm[asm.index("v_mfma") : asm.rindex("v_mfma")]
    assert "ds_read_b" not in multiplying
    assert "s_barrier" not in multiplying


def test_copies_of_x_mix_with_the_loads_of_weights():
    """The sums then take the place of x in LDS, which the copies must have left."""
    asm = assembly_of_slices("gfx950", ts_n=256, ts_k=256, slices=2, staged=0, stages=3, span=8192)
    loads = [line for line in asm[asm.index("v_mfma") : asm.rindex("v_mfma")].splitlines() if "_load" in line]
    runs = [len(list(run)) for _, run in itertools.groupby(loads, lambda line: " lds" in line)]
    assert len(runs) >= 8
    assert max(runs) <= 2


@pytest.mark.parametrize(("backend", "target"), [*BACKENDS, ("emulator", "gfx90a")])
def test_quantized_activations(backend, target):
    x, bias, (codes, scales, dense) = normal(5, 288, dtype=BF16), normal(48), weights(48, 288)
    with wavec.use(backend, target):
        y = ops.mx_linear(x, codes, scales, bias=bias, activations="fp8_e4m3")
    assert_close(y, mx.dequantize(*mx.quantize(x, "fp8_e4m3"), "fp8_e4m3") @ dense.T + bias)


def grouped(x, dense, bias, ends):
    experts = np.searchsorted(ends, np.arange(len(x)), side="right")
    dense, bias = (np.concatenate([each, np.zeros_like(each[:1])]) for each in (dense, bias))
    return np.einsum("rk,rnk->rn", x.astype(float), dense[experts]) + bias[experts].astype(float)


@pytest.mark.parametrize(("backend", "target"), BACKENDS)
@pytest.mark.parametrize(
    ("ends", "gathers"),
    [([0, 17, 17, 18, 50], True), ([140, 141, 300], False), ([0, 0, 0, 9, 9, 9, 9], True)],
)
def test_experts(backend, target, ends, gathers):
    """With empty experts, and rows after the last."""
    ends, count = np.int32(ends), ends[-1] + 3
    x, bias = normal(9 if gathers else count, 96, dtype=BF16), normal(len(ends), 72, dtype=BF16)
    codes, scales, dense = weights(len(ends), 72, 96)
    rows = np.arange(count, dtype=np.int32) * 7 % 9 if gathers else None
    with wavec.use(backend, target):
        y = ops.grouped_mx_linear(x, codes.reshape(len(ends), 72, 3, 16), scales, ends, bias=bias, rows=rows)
    assert_close(y, grouped(x[rows] if gathers else x, dense, bias, ends))
    assert len(ops.last_plan().stages) == 1


@pytest.mark.parametrize(("backend", "target"), [*HOSTS, ("emulator", "gfx942")])
@pytest.mark.parametrize(("m", "n", "k"), [(0, 8, 32), (2, 0, 32), (2, 8, 0)])
def test_empty_problems(backend, target, m, n, k):
    (codes, scales, _), bias = weights(n, k), normal(n)
    with wavec.use(backend, target):
        y = ops.mx_linear(normal(m, k, dtype=BF16), codes, scales, bias=bias)
    assert_close(y, np.zeros((m, n)) + bias)


@pytest.mark.parametrize(
    ("backend", "target", "is_grouped"),
    [("cpu", None, False), ("cpu", None, True), ("emulator", "gfx942", False), ("emulator", "gfx950", True)],
)
def test_gradients(backend, target, is_grouped):
    experts = (3,) * is_grouped
    codes, scales, dense = map(torch.from_numpy, weights(*experts, 40, 160))
    x, bias = (torch.tensor(normal(*shape)).half().requires_grad_() for shape in ((6, 160), (*experts, 40)))
    rows, ends = torch.tensor([5, 0, 5, 2, 1, 5, 4]), torch.tensor([2, 2, 6], dtype=torch.int32)
    with wavec.use(backend, target):
        if is_grouped:
            y = ops.grouped_mx_linear(x, codes, scales, ends, bias=bias, rows=rows)
            owners = [0, 0, 2, 2, 2, 2]
            exact = torch.einsum("rk,rnk->rn", x.double()[rows[:6]], dense[owners]) + bias.double()[owners]
        else:
            y, exact = ops.mx_linear(x, codes, scales, bias=bias), x.double() @ dense.T + bias.double()
    dy = torch.tensor(normal(*y.shape)).half()
    expected = torch.autograd.grad(exact, (x, bias), dy[:6].double())
    torch.testing.assert_close(torch.autograd.grad(y, (x, bias), dy), expected, rtol=2**-10, atol=2**-14)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"offsets": np.int32([3, 2])}, "must rise"),
        ({"offsets": np.int32([3, 5])}, "at most 4"),
        ({"offsets": np.int64([1, 2])}, "int32"),
        ({"offsets": np.int32([4])}, "must have shape"),
        ({"rows": np.int32([0, 4, 1, 1])}, "rows must lie"),
        ({"x": normal(4, 64)}, "must have 32 elements"),
        ({"bias": normal(8)}, "bias must have shape"),
        ({"activations": "int4"}, "must be one of"),
    ],
)
def test_refusals(changes, message):
    codes, scales, _ = weights(2, 8, 32)
    given = {"x": normal(4, 32), "weight": codes, "weight_scale": scales, "offsets": np.int32([1, 4])}
    with pytest.raises(wavec.Error, match=message):
        ops.grouped_mx_linear(**given | changes)


@pytest.mark.parametrize(
    ("target", "format", "is_grouped"),
    [("gfx90a", "fp8_e4m3", False), ("gfx942", "fp4", True), ("gfx950", "fp8_e5m2", False)],
)
def test_float16_beside_weights_beyond_its_range(target, format, is_grouped):
    """Each result is one product, so none is lost in a sum. Weights are huge, tiny, both, or NaN."""
    codes, scales, _ = weights(32, 32, format=format)
    for exponents in ([20], [-30], [20, -30], [20, None]):
        own = np.resize([mx.NAN_SCALE if each is None else 127 + each for each in exponents], scales.shape)
        own = own.astype(np.uint8) - (own != mx.NAN_SCALE) * (127 - scales)
        dense = mx.dequantize(codes, own, format)
        stored = [torch.from_numpy(each) for each in (codes, own)]
        for size in (2.0**-10, 2.0**14):
            x = (torch.eye(32) * size).half().requires_grad_()
            with wavec.use("emulator", target):
                if is_grouped:
                    ends, rows = torch.tensor([32], dtype=torch.int32), torch.arange(32)
                    y = ops.grouped_mx_linear(x, *(each[None] for each in stored), ends, format, rows=rows)
                else:
                    y = ops.mx_linear(x, *stored, format)
            (dx,) = torch.autograd.grad(y, x, x.detach())
            expected = [(x.detach().double() @ torch.from_numpy(each)).half() for each in (dense.T, dense)]
            torch.testing.assert_close([y, dx], expected, rtol=0, atol=0, equal_nan=True)
