import numpy as np
import pytest

import wavec
import wavec.lang as wl
from tests.unit.driver.scaling import scale


@wl.kernel(waves=1, grid=lambda x: len(x))
def add_rows(x: wl.Tensor, out: wl.Tensor, bias: wl.Tensor = None):
    row = wl.workgroup(0)
    values = wl.load(x[row].tile(0, (64,)))
    if bias is not None:
        values += wl.load(bias.tile(0, (64,)))
    wl.store(out[row].tile(0, (64,)), values)


def ramp(*shape, dtype=np.float32):
    return np.arange(np.prod(shape), dtype=dtype).reshape(shape)


def test_a_new_length_never_recompiles(compiles):
    program = wavec.compile(scale, target="gfx942")
    for length in (1, 64, 1001, 0):
        out = np.zeros(length, np.float32)
        program.launch(ramp(length), out)
        np.testing.assert_array_equal(out, 2 * ramp(length))
    assert len([unit for unit in compiles if unit.classes["x"].alignment == 16]) == len(compiles) == 1


def test_each_class_of_arguments_compiles_once_and_is_right(compiles):
    program = wavec.compile(scale, target="gfx950")
    for x in 2 * [ramp(200)[1:], ramp(200)[::2], ramp(100)[::-1]]:
        out = np.zeros(len(x), np.float32)
        program.launch(x, out, factor=5)
        np.testing.assert_array_equal(out, 5 * x)
    assert len({str(unit.classes["x"]) for unit in compiles}) == len(compiles) == 4


def test_overlapping_arguments_get_code_that_allows_for_it(compiles):
    x = ramp(100)
    wavec.compile(scale).launch(x, x)
    np.testing.assert_array_equal(x, 2 * ramp(100))
    assert [unit.overlap for unit in compiles] == [False, True]


def test_any_stride_on_an_axis_that_no_tile_spans_shares_the_code(compiles):
    program, out = wavec.compile(add_rows), np.zeros((3, 64), np.float32)
    for x in (ramp(3, 64), ramp(3, 64)[::-1], ramp(3, 1 << 18)[:, :64]):
        program.launch(x, out)
        np.testing.assert_array_equal(out, x)
    assert len(compiles) == 1


def test_rows_a_constant_apart_rely_on_no_stride(compiles):
    @wl.kernel(waves=1)
    def fold(x: wl.Tensor, out: wl.Tensor):
        rows = x[wl.workgroup()].reshape(-1, 16)
        wl.store(out[wl.workgroup()].tile(0, 0, (4, 16)), wl.load(rows.tile(0, 0, (4, 16))))

    x, out = ramp(3, 1 << 18)[:, :64], np.zeros((3, 4, 16), np.float32)
    wavec.compile(fold).launch(x, out, grid=3)
    np.testing.assert_array_equal(out, x.reshape(out.shape))
    assert len(compiles) == 1


def test_an_optional_tensor_and_a_saved_code_object(tmp_path):
    program, x, out = wavec.compile(add_rows), ramp(2, 64), np.zeros((2, 64), np.float32)
    with pytest.raises(wavec.CompileError, match="depends on its tensors' types and ranks"):
        program.asm  # noqa: B018
    program.launch(x, out, bias=x[0])
    np.testing.assert_array_equal(out, x + x[0])
    program.launch(x, out, None)
    (tmp_path / "k.hsaco").write_bytes(program.hsaco)
    wavec.load(tmp_path / "k.hsaco").launch(x + 1, out, None, grid=2)
    np.testing.assert_array_equal(out, x + 1)


def test_prints_reach_the_host(capsys):
    @wl.kernel(waves=1)
    def talk(n: wl.i32):
        wl.print("n is", n)
        wl.check(n < 5, "too large")

    program = wavec.compile(talk, debug=True)
    program.launch(3, grid=1)
    assert "n is 3" in capsys.readouterr().out
    with pytest.raises(wavec.KernelFault, match="too large"):
        program.launch(7, grid=1)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"TIEL": 64}, "has no constant 'TIEL'"),
        ({"target": "sm_90"}, "must be one of gfx90a"),
        ({"max_vgprs": "few"}, "must be a positive whole number"),
        ({"debug": "maybe"}, "must be true or false"),
    ],
)
def test_a_wrong_keyword_is_a_compile_error(keywords, message):
    with pytest.raises(wavec.CompileError, match=message):
        wavec.compile(scale, **keywords)


def test_annotations_are_held_to_at_launch():
    @wl.kernel
    def typed(x: wl.Tensor[wl.f32, 1]):
        wl.store(x.tile(0, (256,)), wl.zeros((256,)))

    program = wavec.compile(typed)
    assert program.stats["instructions"] > 0
    for wrong, message in [
        (ramp(4, dtype=np.int32), "float32, not int32"),
        (ramp(2, 2), "1 axes"),
        (3, "not int"),
    ]:
        with pytest.raises(wavec.LaunchError, match=f"argument x of typed: .*{message}"):
            program.launch(wrong, grid=1)
