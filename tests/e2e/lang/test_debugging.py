"""`wl.print`, `wl.check` and run-time `assert`."""

import numpy as np
import pytest

import wavec
import wavec.lang as wl


@wl.kernel(waves=2)
def talkative(x: wl.Tensor[wl.f16, 2], limit: wl.i32):
    block = wl.load(x.tile(2 * wl.workgroup(0), 0, (2, 4)))
    wl.print("block", block.T, 'and "sum"', block.sum(), wl.workgroup(0) > 0, limit * 2**33)
    wl.check(block < limit, "limit", limit)
    assert limit != 99
    wl.store(x.tile(2 * wl.workgroup(0), 0, (2, 4)), block + 1)


@wl.kernel(waves=2)
def silent(x: wl.Tensor[wl.f16, 2], limit: wl.i32):
    block = wl.load(x.tile(2 * wl.workgroup(0), 0, (2, 4)))
    wl.store(x.tile(2 * wl.workgroup(0), 0, (2, 4)), block + 1)


FIRST_LINE = talkative.location.line


def numbers():
    return np.arange(32, dtype=np.float16).reshape(4, 8)


def test_print_shows_tiles_in_their_logical_order(target, capsys):
    wavec.compile(talkative, target=target, debug=True).launch(numbers(), 50, grid=2)
    blocks = numbers().astype(np.float32)[:, :4].reshape(2, 2, 4)
    assert capsys.readouterr().out == "".join(
        f"{__file__}:{FIRST_LINE + 3}:5: workgroup ({group}, 0, 0): "
        f'block\n{block.T} and "sum" {block.sum()} {group > 0} {50 * 2**33}\n'
        for group, block in enumerate(blocks)
    )


@pytest.mark.parametrize(
    ("limit", "grid", "message", "line"),
    [(26, 2, r"workgroup \(1, 0, 0\): limit 26 at element 1 2$", 4), (99, 1, "limit != 99", 5)],
)
def test_a_failed_check_is_a_fault(limit, grid, message, line):
    program = wavec.load(wavec.compile(talkative, debug=True).hsaco)
    with pytest.raises(wavec.KernelFault, match=message) as caught:
        program.launch(numbers(), limit, grid=grid)
    assert caught.value.location[:2] == (__file__, FIRST_LINE + line)


def test_they_cost_nothing_when_off(capsys):
    program = wavec.compile(talkative)
    program.launch(numbers(), 0, grid=2)
    assert capsys.readouterr().out == ""
    assert program.stats["instructions"] == wavec.compile(silent).stats["instructions"]


@wl.kernel
def flood(x: wl.Tensor[wl.f32, 1]):
    for iteration in range(3):
        wl.print(iteration, wl.arange(1024))


def test_output_that_does_not_fit_is_reported(monkeypatch, capsys):
    monkeypatch.setattr("wavec.debug.BUFFER_WORDS", wavec.debug.PRINTS_START + 2500)
    wavec.compile(flood, debug=True).launch(np.zeros(1, np.float32), grid=1)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 3 and "1 [   0    1    2 ..." in lines[1] and "dropped" in lines[2]
