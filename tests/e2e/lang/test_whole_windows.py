"""Windows that no edge of a tensor can cross."""

import numpy as np
from numpy.testing import assert_array_equal

import wavec
import wavec.lang as wl


@wl.kernel(waves=1)
def copy_blocks(x: wl.Tensor[wl.u8, 2], out: wl.Tensor[wl.u8, 2], step: wl.i32):
    x, out = x.packed(wl.u8, block=256), out.packed(wl.u8, block=256)
    block = wl.load(x.tile(0, (wl.workgroup(0) + step) * 256, (4, 256)))
    wl.store(out.tile(0, wl.workgroup(0) * 256, (4, 256)), block)


def test_they_are_wholly_inside_or_outside_and_need_no_masks(backend, target):
    x, out = np.random.default_rng(0).integers(1, 256, (3, 528), np.uint8), np.ones((3, 1040), np.uint8)
    program = wavec.compile(copy_blocks, target=target)
    program.launch(x, out, -1, grid=5)
    assert_array_equal(out[:, :1024], np.pad(x[:, :512], ((0, 0), (256, 256))))
    assert (out[:, 1024:] == 1).all() and "v_cndmask" not in program.asm
