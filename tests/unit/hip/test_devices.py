import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import wavec
from tests.standin.tensors import DLPackTensor
from tests.unit.runtime.handwritten import add_program
from wavec.cli import main
from wavec.runtime.hip import api, devices
from wavec.runtime.selection import default_target


def add(program):
    x = np.arange(64, dtype=np.int32)
    report = program.launch(x, x, 1, grid=1)
    np.testing.assert_array_equal(x, np.arange(1, 65))
    return report.backend


def test_the_target_comes_from_the_device(hip, capsys):
    assert devices.device() == (0, "Stand-in", "gfx942:sramecc+:xnack-", 304, 2_100_000, 1 << 36)
    assert default_target() == "gfx942"
    assert main(["info"]) == 0
    assert "GPU 0: Stand-in, gfx942:sramecc+:xnack-, 304 CUs at 2.10 GHz, 64 GiB" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("architectures", "reason"), [((), "hipErrorNoDevice"), (("gfx1100",), "gfx950, not gfx1100")]
)
def test_with_no_usable_gpu_a_launch_takes_the_emulator_unless_hip_was_named(install, architectures, reason):
    install(*architectures)
    assert default_target() == "gfx950"
    assert add(add_program()) == "emulator"
    with wavec.use("hip"), pytest.raises(wavec.Unsupported, match=reason):
        add(add_program())


def test_a_gpu_of_another_kind_is_never_given_the_code(hip):
    program = add_program("gfx950")
    assert add(program) == "emulator"
    with wavec.use("hip"), pytest.raises(wavec.Unsupported, match="no GPU here is a gfx950"):
        add(program)
    x = DLPackTensor(hip.upload(np.zeros(64, np.int32)))
    with pytest.raises(wavec.LaunchError, match="compiled for gfx950, but GPU 0 is a gfx942"):
        program.launch(x, x, 1, grid=1)
    assert "hipModuleLoadData" not in hip.calls


def test_a_named_emulator_is_not_swapped_for_the_gpu(hip):
    x = DLPackTensor(hip.upload(np.zeros(64, np.int32)))
    program = add_program()
    program.launch(x, x, 1, grid=1)
    with wavec.use("emulator"):
        assert add(program) == "emulator"
        with pytest.raises(wavec.LaunchError, match="needs arrays in host memory"):
            program.launch(x, x, 1, grid=1)


def test_host_arrays_go_to_the_gpu_that_matches(install):
    hip = install("gfx1036", "gfx90a:sramecc+:xnack-", "gfx942")
    assert default_target() == "gfx90a"
    assert add(add_program("gfx942")) == "hip"
    assert [device for device, _ in hip.modules.values()] == [2]
    assert hip.thread.device == 0


def test_missing_bindings_are_a_reason_and_no_error(install, monkeypatch):
    install()
    monkeypatch.setitem(sys.modules, "rocm.bindings.util", None)
    assert "hip-python cannot be imported" in devices.missing()


def test_the_runtime_that_torch_carries_is_preferred(tmp_path, monkeypatch):
    monkeypatch.setattr(api, "find_spec", lambda name: SimpleNamespace(origin=tmp_path / "__init__.py"))
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "libamdhip64.so").write_text("not a library")
    monkeypatch.setattr(api, "_MAPPED", re.compile(b"no runtime is loaded"))
    with pytest.raises(wavec.LaunchError, match=str(tmp_path)):
        api.bindings.__wrapped__()


@pytest.mark.parametrize("architectures", [(), ("gfx950",)])
def test_a_runtime_too_old_for_gfx950_is_named(install, architectures):
    install(*architectures).version = 60_342_134
    assert "gfx950 needs ROCm 7, and this is HIP 6.3" in devices.missing()


def test_an_old_runtime_serves_the_other_targets(hip):
    hip.version = 60_342_134
    assert add(add_program()) == "hip"
