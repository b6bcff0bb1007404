from contextlib import ExitStack

import pytest

from tests import standin


@pytest.fixture
def install(monkeypatch):
    """Gives the process stand-in GPUs of the architectures that it is called with."""
    monkeypatch.delenv("WAVEC_BACKEND", raising=False)
    with ExitStack() as stack:

        def install(*architectures):
            try:
                return stack.enter_context(standin.installed(*architectures))
            except standin.RealRuntimeInstalled as reason:
                pytest.skip(str(reason))

        yield install


@pytest.fixture
def hip(install):
    return install("gfx942:sramecc+:xnack-")
