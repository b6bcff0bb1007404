"""Every test compiles into a private cache, with the IR and the register allocation checked."""

import gc
import os

import ml_dtypes  # noqa: F401  (teaches NumPy names such as "bfloat16")
import pytest

from wavec.targets import TARGET_NAMES

gc.set_threshold(100_000)  # with torch loaded, the default's collections take a tenth of the tests' time


def pytest_addoption(parser):
    parser.addoption(
        "--stand-in-gpus", action="store_true", help="run as if each target's GPU were installed"
    )


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """Set through the environment, so that it reaches the processes that tests start."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("WAVEC_BUNDLE", "WAVEC_REGISTRIES", "WAVEC_TARGET"):
            patch.delenv(name, raising=False)
        patch.setenv("WAVEC_TRACEBACK", "1")
        patch.setenv("WAVEC_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv(
            "WAVEC_OPTIONS", f"{os.environ.get('WAVEC_OPTIONS', '')} check_allocation=true verify=true"
        )
        yield


@pytest.fixture(scope="session", autouse=True)
def stand_in_gpus(request):
    if not request.config.getoption("--stand-in-gpus"):
        yield
        return
    from tests import standin

    with standin.installed(*TARGET_NAMES):
        yield


@pytest.fixture(params=TARGET_NAMES)
def target(request):
    """Each target in turn. A launch uses an installed GPU of that kind, else the emulator."""
    return request.param


@pytest.fixture
def backend(target):
    """Runs `wavec.ops` as kernels for `target`: on an installed GPU of that kind, else the emulator."""
    import wavec
    from wavec.runtime.hip import devices

    name = "emulator" if devices.matching(target) is None else "hip"
    with wavec.use(os.environ.get("WAVEC_BACKEND") or name, target=target, strict=True) as selection:
        yield selection.backend
