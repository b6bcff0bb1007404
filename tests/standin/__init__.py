"""A stand-in HIP runtime, behind the real hip-python. `with installed() as hip:` gives the process GPUs."""

import ctypes
import os
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

from tests.standin.runtime import Runtime
from wavec.runtime.hip import api, devices, dispatch

_HANDLER = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64), ctypes.c_int)


class RealRuntimeInstalled(Exception):
    """hip-python binds one library for the life of a process."""


@cache
def _library():
    try:
        api.bindings()
    except api.LaunchError:
        pass
    else:
        raise RealRuntimeInstalled("a real HIP runtime is installed")
    root = tempfile.TemporaryDirectory()
    path = Path(root.name, "lib", "libamdhip64.so")
    path.parent.mkdir()
    source = Path(__file__).with_name("amdhip64.c")
    subprocess.run(["cc", "-O1", "-shared", "-fPIC", "-o", path, source], check=True)
    return root, ctypes.CDLL(path)


@contextmanager
def installed(*architectures, launches_do_nothing=False):
    root, library = _library()
    runtime = Runtime(architectures)
    handler = _HANDLER(lambda name, arguments, count: runtime.handle(name.decode(), arguments[:count]))
    slot = ctypes.c_void_p.in_dll(library, "handler")
    slot.value = ctypes.cast(handler, ctypes.c_void_p).value
    ctypes.c_int.in_dll(library, "launches_do_nothing").value = launches_do_nothing
    _forget()
    try:
        with mock.patch.dict(os.environ, ROCM_PATH=root.name):
            yield runtime
    finally:
        slot.value = None
        _forget()
    if runtime.crashes:
        raise runtime.crashes[0]


def _forget():
    api.bindings.cache_clear()
    devices._probe.cache_clear()
    dispatch._functions.clear()
