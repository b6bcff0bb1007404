"""`wavec selftest` on a stand-in GPU: `python -m tests.standin.selftest ARGUMENT...`.

Each worker imports this module too. `STAND_IN` is JSON, with the `target` and what to inject in which checks.
"""

import ctypes
import json
import os
import sys
import threading
from functools import partial
from importlib import import_module
from types import SimpleNamespace

from tests import standin
from wavec.cli import main
from wavec.emulator.settings import Settings
from wavec.errors import KernelFault
from wavec.runtime.hip import api
from wavec.selftest.checks import Check

CHOSEN = json.loads(os.environ.get("STAND_IN", "{}"))
installation = standin.installed(CHOSEN.get("target", "gfx950"))
hip = installation.__enter__()
api.bindings()
del os.environ["ROCM_PATH"]  # a worker would take our stand-in for a real runtime
emulator, run_check = import_module("wavec.emulator.launch"), Check.run


def injected(kind, kernel, block, regions, *geometry):
    """As a GPU, it checks no rule."""
    if kind == "abort":  # as ROCm does at a memory fault
        os.abort()
    if kind == "fault":
        raise KernelFault("injected")
    if kind == "hang":
        threading.Event().wait()
    if kind == "idle":
        return SimpleNamespace(instructions=100)
    before = [ctypes.string_at(each.address, each.size) for each in regions]
    try:
        report = emulator.launch(kernel, block, regions, *geometry, Settings(checks=False, progress=False))
    except KernelFault as fault:
        if fault.kind not in ("descriptor", "registers", "unsupported"):
            raise
        return SimpleNamespace(instructions=0)
    for region, old in zip(regions, before, strict=True) if kind == "wrong" else ():
        new = ctypes.string_at(region.address, region.size)
        if new != old:  # what the kernel wrote is lost
            ctypes.memmove(region.address, old, region.size)
    return report


def broken(*_):
    raise OSError(f"cannot open {os.getcwd()}/secret project/file.txt on {os.uname().nodename}")


def run(check, gpu):
    kind = CHOSEN.get(
        check.name, "idle" if check.name.startswith("timing/") else None
    )  # too large to emulate
    hip.launch = partial(injected, kind)
    if kind == "hang":  # only the other checks need a margin for a slow machine
        gpu = gpu._replace(seconds=gpu.seconds / 10)
    return run_check(check._replace(function=broken) if kind == "error" else check, gpu)


Check.run = run

if __name__ == "__main__":
    sys.exit(main(["selftest", *sys.argv[1:]]))
