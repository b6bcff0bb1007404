from importlib.util import find_spec

import pytest

from wavec.integrations.triton import use

collect_ignore_glob = [] if find_spec("torch") and find_spec("triton") else ["*.py"]


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")  # Triton warns if it is not set
    with use("gfx942") as device:
        yield device
