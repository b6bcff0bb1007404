"""The suites' shapes and summaries, and the ledger's rule."""

import pytest

from benchmarks import figures
from benchmarks.cases import Case, WrongResult
from benchmarks.ledger import figures as ledger
from benchmarks.ledger.entries import entries
from benchmarks.suites import attention, summary
from benchmarks.suites.attention_shapes import Layer, layers
from benchmarks.suites.rows import Time, contender


def test_a_seed_fixes_the_shapes():
    assert layers(1) == layers(1) != layers(2)


def test_a_window_counts_only_the_keys_that_are_seen():
    assert Layer((4,), (6,), 1, 1, 8, 8, causal=True, window=3).flops == 2 * (3 + 4 + 4 + 4) * 16


def test_a_contender_is_timed_only_if_it_is_right(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "CACHE", tmp_path)
    layer = Layer((70, 33), (70, 33), 2, 1, 64, 64, causal=True, ragged=True)
    assert contender("wavec", "gfx942", layer, attention._wavec)().microseconds > 0
    with pytest.raises(WrongResult):
        contender("copy", "gfx942", layer, lambda _, inputs: Case([], lambda: {"o": inputs["q"]}))()


def test_the_strongest_peer_counts_and_a_small_lead_is_a_tie():
    def result(name, **times):
        return summary.Result(name, "gfx950", Time(1, 1), {who: Time(t, t) for who, t in times.items()}, {})

    text = summary.render([result("a", wavec=100, x=101, y=300), result("b", wavec=404, x=100)])
    assert "1.01 (tie)" in text
    assert "geometric mean 0.50, worst 0.25 (b); 0 wins, 1 ties, 1 losses" in text


def test_the_ledger_has_every_kernel_and_allows_three_percent():
    recorded = ledger.read()
    assert list(recorded) == [name for name, _ in entries()]
    row = recorded["forward@gfx942"]
    assert not list(ledger.losses(row, row | {"microseconds": row["microseconds"] * 1.029}))
    assert list(ledger.losses(row, row | {"microseconds": row["microseconds"] * 1.031}))
