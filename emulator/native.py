"""Finds the emulator's machine code in the cache, building it first if need be, and loads it."""

import ctypes
import fcntl
import hashlib
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import platformdirs
from llvmlite import binding

from wavec.errors import LaunchError

SYMBOL_PREFIX = "wavec."

_HERE = Path(__file__).parent
_SHARED = "build.py", "native.py", "layout.py", "instruction.py"
_SOURCES = {
    "core": (*_SHARED, "core/*.py"),
    "alu": (*_SHARED, "mfma.py", "alu/*.py"),
}
_loading = threading.Lock()


def host_machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features()
    if not (features.get("avx2") and features.get("f16c") and features.get("fma")):
        raise LaunchError("the emulator needs an x86-64 processor with AVX2, F16C and FMA")
    return binding.Target.from_default_triple().create_target_machine(
        cpu=binding.get_host_cpu_name(), features=features.flatten(), opt=2, jit=True
    )


def cache_folder() -> Path:
    """Apart from the cache of kernels, so that emptying or moving that one costs no rebuild."""
    return Path(os.environ.get("WAVEC_EMULATOR_CACHE") or platformdirs.user_cache_path("wavec-emulator"))


def _file_name(part: str) -> str:
    host = llvmlite.__version__, binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    digest = hashlib.sha256(repr(host).encode())
    for path in sorted(path for pattern in _SOURCES[part] for path in _HERE.glob(pattern)):
        digest.update(path.read_bytes())
    return f"{part}-{digest.hexdigest()[:24]}.o"


def _read(path: Path) -> bytes | None:
    """The object code, unless it is missing or damaged. The file ends with its digest."""
    data = path.read_bytes() if path.is_file() else b""
    return data[:-32] if hashlib.sha256(data[:-32]).digest() == data[-32:] else None


def _build(paths: dict[str, Path]) -> None:
    """Builds the parts side by side, in processes of their own, so that the caller never imports numba."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment["PYTHONPATH"] = os.pathsep.join([str(_HERE.parent.parent), *sys.path])
    builds = {
        path: subprocess.Popen(
            [sys.executable, "-P", "-m", "wavec.emulator.build", part, path.with_suffix(".new")],
            env=environment,
            stderr=subprocess.PIPE,
            text=True,
        )
        for part, path in paths.items()
    }
    for path, build in builds.items():
        complaint = build.communicate()[1]
        if build.returncode:
            raise LaunchError(f"the emulator failed to compile:\n{complaint}")
        fresh = path.with_suffix(".new")
        code = fresh.read_bytes()
        fresh.write_bytes(code + hashlib.sha256(code).digest())
        fresh.replace(path)


def _objects(folder: Path) -> list[bytes | None]:
    paths = {part: folder / _file_name(part) for part in _SOURCES}
    if all(objects := [_read(path) for path in paths.values()]):
        return objects
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        print(f"wavec: compiling the emulator into {folder} (once; under a minute)", file=sys.stderr)
        fcntl.flock(lock, fcntl.LOCK_EX)
        _build({part: path for part, path in paths.items() if not _read(path)})
    return [_read(path) for path in paths.values()]


@cache
def _engine() -> Any:
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), host_machine())
    try:
        objects = _objects(cache_folder())
    except OSError as error:
        print(f"wavec: cannot keep the emulator's code ({error}): set WAVEC_EMULATOR_CACHE", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            objects = _objects(Path(folder))
    for code in objects:
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


@cache
def routine_address(name: str) -> int:
    with _loading:
        address: int = _engine().get_function_address(SYMBOL_PREFIX + name)
    assert address, f"the emulator has no routine {name}"
    return address


def run_worker(worker_address: int) -> None:
    """Calls the core's `run`, without the interpreter lock."""
    outputs = (ctypes.c_void_p * 2)()
    _entry_point()(ctypes.addressof(outputs), ctypes.addressof(outputs) + 8, worker_address)


@cache
def _entry_point() -> Callable[[int, int, int], int]:
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)(routine_address("run"))
