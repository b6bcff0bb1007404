"""The model's own runs of a kernel leave no trace."""

import numpy as np
import pytest
import torch

import wavec
from tests.e2e.triton import kernels


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_an_input_may_be_a_file_that_is_mapped_read_only(gpu, tmp_path):
    np.save(tmp_path / "x.npy", np.ones(1000, np.float32))
    x, out = torch.from_numpy(np.load(tmp_path / "x.npy", mmap_mode="r")), torch.zeros(1000)
    with wavec.profile(run=True) as launches:
        kernels.add[(4,)](x, x, out, 1000, BLOCK=256)
    assert len(launches) == 1 and out.tolist() == [2] * 1000


@pytest.mark.parametrize(("run", "lines"), [(False, 0), (True, 64)])
def test_a_kernel_prints_only_when_it_runs(gpu, capsys, run, lines):
    with wavec.profile(run=run):
        kernels.show_positive[(1,)](torch.tensor([2.5]), num_warps=1)
    assert len(capsys.readouterr().out.splitlines()) == lines
