"""A mod's trace is reused only if nothing that it reads can have changed."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

import wavec
from wavec.ops.purity import state_of

torch = pytest.importorskip("torch")

FACTOR = 1.0


def helper(score):
    return score * FACTOR


def changing_mods():
    """Each comes with what makes its factor 3."""
    number, items, settings, tensor = 1.0, [1.0], SimpleNamespace(e=1.0), torch.ones(())

    def set_cell():
        nonlocal number
        number = 3.0

    def defaulted(score, b, h, q, k, factor=1.0):
        return score * factor

    return {
        "a global, in a helper": (lambda score, *_: helper(score), lambda: globals().update(FACTOR=3.0)),
        "a cell": (lambda score, *_: score * number, set_cell),
        "a default": (defaulted, lambda: setattr(defaulted, "__defaults__", (3.0,))),
        "a list": (lambda score, *_: score * items[0], lambda: items.insert(0, 3.0)),
        "an attribute": (lambda score, *_: score * settings.e, lambda: setattr(settings, "e", 3.0)),
        "a tensor's value": (lambda score, *_: score * float(tensor), lambda: tensor.data.fill_(3)),
    }


@pytest.mark.parametrize("name", changing_mods())
def test_a_change_is_seen(name, monkeypatch):
    monkeypatch.setitem(globals(), "FACTOR", 1.0)
    (mod, change), q = changing_mods()[name], np.random.default_rng(0).standard_normal((1, 1, 4, 8))
    with wavec.use("reference"):
        for factor in (1, 1, 3):
            if factor == 3:
                change()
            expected = wavec.ops.scaled_dot_product_attention(q, q, q, scale=factor)
            np.testing.assert_allclose(wavec.ops.flex_attention(q, q, q, mod, scale=1), expected)


def test_only_arithmetic_is_pure():
    assert state_of(lambda score, b, h, q, k: torch.where(abs(q - k) < 5, helper(score), -math.inf))
    assert state_of(lambda score, *_: score * np.random.rand()) is None
    assert state_of(lambda score, *_: score * torch.rand(())) is None
    assert state_of(lambda score, *_: score * id(score)) is None
