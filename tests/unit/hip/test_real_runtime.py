"""wavec beside a real HIP runtime, with no device. Each case is a process, since it may crash."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
LIBRARIES = ROOT / "build" / "hip" / "lib"

pytestmark = pytest.mark.skipif(not LIBRARIES.is_dir(), reason="`.ci/run` installs the HIP runtime")

PRELUDE = f"""
import ctypes
import wavec
from wavec.runtime.hip import api, devices
from wavec.workloads import Request

def emulate():
    workload = Request("{ROOT}/examples/vector_add.py", "gfx942").open()
    with wavec.use("emulator"):
        assert workload.mismatches(workload.run()) == []
    return workload.launches()[0].binary.hsaco

def compile_with_hip():
    hiprtc, program = ctypes.CDLL("libhiprtc.so"), ctypes.c_void_p()
    source = b'extern "C" __attribute__((global)) void fill(float *x) {{ *x = 1; }}'
    assert hiprtc.hiprtcCreateProgram(ctypes.byref(program), source, b"fill", 0, None, None) == 0
    return hiprtc.hiprtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(b"--offload-arch=gfx942"))
"""


def run(code, tmp_path):
    environment = os.environ | {"LD_LIBRARY_PATH": str(LIBRARIES), "WAVEC_CACHE": str(tmp_path)}
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize(
    "code",
    ["emulate(); print(compile_with_hip())", "compile_with_hip(); emulate(); print(compile_with_hip())"],
)
def test_the_runtimes_llvm_and_ours_work_side_by_side(code, tmp_path):
    assert run(code, tmp_path) == "0\n"


def test_a_runtime_that_another_has_loaded_is_used(tmp_path):
    copy = tmp_path / "libamdhip64-1a2b3c.so.6"
    copy.write_bytes((LIBRARIES / "libamdhip64.so").read_bytes())
    code = f"""
        ctypes.CDLL("{copy}")
        print(devices.missing())
        print(*{{line.split()[-1] for line in open("/proc/self/maps") if "libamdhip64" in line}})
    """
    reason, loaded = run(code, tmp_path).splitlines()
    assert "gfx950 needs ROCm 7, and this is HIP 6.3" in reason or reason == "None"
    assert loaded == str(copy)


def test_the_runtimes_parser_reads_our_code_objects(tmp_path):
    code = """
        comgr, hsaco = ctypes.CDLL("libamd_comgr.so"), emulate()
        data, node, size = ctypes.c_uint64(), ctypes.c_uint64(), ctypes.c_size_t(256)
        text, executable = ctypes.create_string_buffer(256), 8
        for function, *arguments in [
            ("create_data", executable, ctypes.byref(data)),
            ("set_data", data, ctypes.c_size_t(len(hsaco)), hsaco),
            ("get_data_isa_name", data, ctypes.byref(size), text),
            ("get_data_metadata", data, ctypes.byref(node)),
            ("metadata_lookup", node, b"amdhsa.kernels", ctypes.byref(node)),
            ("get_metadata_list_size", node, ctypes.byref(size)),
        ]:
            assert getattr(comgr, f"amd_comgr_{function}")(*arguments) == 0, function
        print(text.value.decode(), size.value)
    """
    assert run(code, tmp_path) == "amdgcn-amd-amdhsa--gfx942 1\n"
