"""However the forward is divided among workgroups, each query is computed once and whole."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import wavec
from wavec import samples
from wavec.plans.plan import Plan
from wavec.plans.records.attention.registries import ATTENTION_FORWARD
from wavec.targets import Topology
from wavec.workloads.cases import Case


def on_a_small_gpu(inputs, compute_units, **options):
    """Gives the plan, once its results agree with the reference's."""
    graph = wavec.Graph()
    out, lse = graph.attention(**{n: graph.tensor(n, x.shape, x.dtype) for n, x in inputs.items()}, **options)
    graph.output(out=out, lse=lse)
    usual = graph.build("emulator", "gfx950")
    plan = Plan(usual.dataflow, usual.selection, {}, Topology(compute_units, 2))
    found, expected = plan.run(**inputs), graph.build("reference").run(**inputs)
    for name, right in expected.items():
        right = right.astype(np.float32)
        np.testing.assert_allclose(found[name].astype(np.float32), right, atol=2**-7 * abs(right).max())
    return plan


def tensors(queries, keys, heads, kv_heads):
    shapes = {"q": (*queries, heads, 32), "k": (*keys, kv_heads, 32), "v": (*keys, kv_heads, 32)}
    return {name: samples.normal(shape, bfloat16, seed) for seed, (name, shape) in enumerate(shapes.items())}


def test_only_the_last_round_is_split():
    inputs = tensors((1, 150), (1, 4000), 7, 1)
    plan = on_a_small_gpu(inputs, 2, causal=True)
    arguments = plan.stages[0].arguments
    assert arguments["pack"] == 7
    assert 0 < arguments["split_tiles"] < arguments["tiles"]


@pytest.mark.parametrize("window", [-1, 20])
def test_a_ragged_batch_gets_only_the_tiles_that_it_needs(window):
    starts = np.cumsum([70, 1, 0, 200, 64, 3, 0], dtype=np.int32)  # the first 70 tokens are no one's
    inputs = tensors((350,), (350,), 6, 3) | {"cu_seqlens_q": starts, "cu_seqlens_k": starts}
    options = {"layout": "shd", "max_seqlen_q": 200, "max_seqlen_k": 200, "window_left": window}
    arguments = on_a_small_gpu(inputs, 4, causal=True, **options).stages[0].arguments
    assert arguments["token_tiles"] == 350 // arguments["tile_tokens"] + 6


def test_large_tiles_serve_only_problems_that_fill_the_gpu():
    inputs = tensors((1, 760), (1, 512), 1, 1)
    assert on_a_small_gpu(inputs, 3).stages[0].row.registry.name == "attention_fwd"
    inputs = tensors((1, 1000), (1, 512), 1, 1)
    assert on_a_small_gpu(inputs, 2).stages[0].row.registry.name == "attention_large"


def test_a_users_own_row_applies_to_large_problems_too(tmp_path, monkeypatch):
    key = {"dtype": "bf16", "hdim_q": 64, "hdim_v": 64}
    row = ATTENTION_FORWARD.find(
        "gfx942", dict.fromkeys([each.name for each in ATTENTION_FORWARD.key], 0) | key
    )

    def chosen():
        return (
            Case("attention_fwd", {"b": 8, "h": 64, "s": 8192, "d": 64}).plan("emulator", "gfx942").stages[0]
        )

    assert chosen().constants["BLOCK_Q"] == 256
    ATTENTION_FORWARD.write(ATTENTION_FORWARD.path("gfx942", tmp_path), [{**row.values, "ts_qo": 64}])
    monkeypatch.setenv("WAVEC_REGISTRIES", str(tmp_path))
    assert chosen().constants["BLOCK_Q"] == 64
