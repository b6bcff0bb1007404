"""Tensors seen in other shapes, and lists of tensors."""

import numpy as np
import pytest

import wavec
import wavec.lang as wl
from tests.e2e.lang.test_memory import counting
from wavec.cli import main


@wl.kernel(waves=1)
def reshaped(x: wl.Tensor, out: wl.Tensor, n: wl.i32, SHAPE: wl.Const):
    view = SHAPE(x, n)
    wl.store(
        out.tile(*[0] * view.ndim, (8,) * view.ndim), wl.load(view.tile(*[0] * view.ndim, (8,) * view.ndim))
    )


@pytest.mark.parametrize(
    ("array", "shape"),
    [
        (counting(2, 3, 8)[..., :4], lambda x, n: x.reshape(-1, x.shape[2])),
        (counting(3, 2, 3), lambda x, n: x.reshape(x.shape[0], -1)),
        (counting(1, 2, 4), lambda x, n: x.reshape(x.shape[0], -1)),
        (counting(5, 2, 4)[:, :1], lambda x, n: x.reshape(-1, x.shape[2])),
        (counting(2, 3, 4), lambda x, n: x[1].reshape(n, 2, -1)),
        (counting(6, 8), lambda x, n: x[:, 2:].reshape((x.shape[0], 3, n))),
        (counting(12, 4), lambda x, n: x[::2].reshape(n, -1, x.shape[1])),
        (counting(3, 2).T, lambda x, n: x.T.reshape(-1)),
    ],
)
def test_a_reshaped_view_is_numpys(target, array, shape):
    expected = shape(array, 2)
    out = np.ones((8,) * expected.ndim, np.float32)
    wavec.compile(reshaped, target=target, SHAPE=shape).launch(array, out, 2, grid=1)
    np.testing.assert_array_equal(out, np.pad(expected, [(0, 8 - size) for size in expected.shape]))


def test_a_shape_that_does_not_fit_reaches_nothing():
    program = wavec.compile(reshaped, SHAPE=lambda x, n: x.reshape(n, 4))
    for n in (2, 4, 0, -3, 2**30 + 3):
        program.launch(counting(12), out := np.ones((8, 8), np.float32), n, grid=1)
        assert not out.any()
    with pytest.raises(wavec.KernelFault, match="the new shape does not fit"):
        wavec.compile(reshaped, SHAPE=lambda x, n: x.reshape(n, -1), debug=True).launch(
            counting(12), out, 5, grid=1
        )


def test_axes_that_cannot_be_merged_are_refused():
    program, out = wavec.compile(reshaped, SHAPE=lambda x, n: x.reshape(-1)), np.ones(8, np.float32)
    program.launch(counting(4, 8), out, 0, grid=1)
    with pytest.raises(wavec.LaunchError, match=r"merges axes \[0, 1\], so pass a contiguous copy"):
        program.launch(counting(4, 16)[:, :8], out, 0, grid=1)
    with pytest.raises(wavec.LaunchError, match="would not fit in 32 bits"):
        program.launch(np.zeros((1 << 16, 1 << 15), np.float32), out, 0, grid=1)
    with pytest.raises(wavec.CompileError, match="reshape it first"):
        wavec.compile(reshaped, SHAPE=lambda x, n: x[:, :n].reshape(-1)).launch(
            counting(4, 8), out, 2, grid=1
        )


@wl.kernel(waves=1, grid=lambda weights: (wl.cdiv(max(map(len, weights)), 256), len(weights) + 1))
def descend(weights: list[wl.Tensor], gradients: list[wl.Tensor[wl.f16, 1]], rate: wl.f32):
    window = wl.workgroup(0) * 256, (256,)
    weight, gradient = weights[wl.workgroup(1)].tile(*window), gradients[wl.workgroup(1)].tile(*window)
    wl.store(weight, wl.load(weight) - rate * wl.load(gradient).to(wl.f32))


def test_a_list_is_indexed_at_run_time(target):
    program = wavec.compile(descend, target=target)
    for lengths, step in [((700, 1, 0, 258), 1), ((5, 300), 2)]:
        weights = [counting(length * step)[:: step if length > 5 else 1][:length] for length in lengths]
        gradients = [counting(length, dtype=np.float16) * 2 for length in lengths]
        expected = [weight - gradient / 4 for weight, gradient in zip(weights, gradients, strict=True)]
        program.launch(weights, gradients, rate=0.25)
        for found, wanted in zip(weights, expected, strict=True):
            np.testing.assert_array_equal(found, wanted)
        assert ("buffer_store_dwordx4" in program.asm) == (step == 1)


@wl.kernel(
    grid=lambda rows: len(rows),
    inputs=lambda: {"rows": [counting(5), counting(0), counting(3)]},
    reference=lambda rows, factor: {"rows": [row * 2 for row in rows]},
)
def double(rows: list[wl.Tensor], factor: wl.f32 = 2.0):
    window = rows[wl.workgroup()].tile(0, (64,))
    wl.store(window, wl.load(window) * factor)


def test_the_command_line_takes_lists(tmp_path, monkeypatch, capsys):
    source = f"{__file__}:double"
    monkeypatch.chdir(tmp_path)
    assert main(["compile", source, "--explain"]) == 0
    assert main(["run", source, "--out", "."]) == 0
    assert main(["run", source, "rows[2].npy,rows[0].npy", "--out", "again"]) == 0
    np.testing.assert_array_equal(np.load("again/rows[1].npy"), counting(5) * 4)
    assert main(["run", source, "factor=3"]) == 1
    assert "mismatch in rows[2]" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([], "expected a list of 1 to"),
        (counting(4), "expected a list of 1 to"),
        ([counting(4), counting(2, 2)], r"weights\[1\] of descend: its type and rank"),
        ([counting(4), np.broadcast_to(counting(4), 4)], "read-only"),
    ],
)
def test_wrong_lists_are_refused(weights, message):
    with pytest.raises(wavec.LaunchError, match=message):
        wavec.compile(descend).launch(weights, [counting(4, dtype=np.float16)], 1.0, grid=1)
