import pytest

from wavec.driver import identity
from wavec.driver.units import Unit


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WAVEC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(identity, "is_current", lambda: True)  # whoever edits the checkout meanwhile
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch):
    """The units that missed the cache."""
    units, compile_unit = [], Unit._compile
    monkeypatch.setattr(Unit, "_compile", lambda unit, *rest: units.append(unit) or compile_unit(unit, *rest))
    return units
