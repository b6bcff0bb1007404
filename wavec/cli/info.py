import argparse
import os
import platform

_PACKAGES = ("iree-base-compiler", "rocm-llvm-python", "hip-python", "numba", "numpy", "torch")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> int:
    from wavec.driver import bundle, cache
    from wavec.driver.identity import identity, installed_version
    from wavec.runtime.hip import devices
    from wavec.runtime.selection import default_target
    from wavec.targets import TARGET_NAMES

    print(f"wavec {installed_version('wavec')} (compiler {identity().digest[:12]})")
    print(f"Python {platform.python_version()} on {platform.platform()}")
    print(*(f"  {name}: {installed_version(name)}" for name in _PACKAGES), sep="\n")
    print("back ends")
    print(f"  hip: {f'missing, since {devices.missing()}' if devices.missing() else 'available'}")
    for device in devices.installed():
        print(f"    GPU {device.number}: {device}")
    print(f"  emulator: available, for {', '.join(TARGET_NAMES)}")
    print("  cpu, reference: available, for wavec.ops and the library's kernels")
    print(f"default target: {default_target()}")
    print(f"cache: {cache.folder()} ({len(cache.entries())} kernels)")
    for name in sorted(name for name in os.environ if name.startswith("WAVEC_")):
        print(f"{name}={os.environ[name]}")
    if chosen := bundle.chosen():
        print(f"bundle: {chosen.folder} ({len(chosen.entries)} kernels)")
    return 0
