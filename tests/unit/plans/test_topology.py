import pytest

import wavec
from wavec.plans.plan import Plan
from wavec.targets import Topology


@pytest.mark.parametrize(
    ("target", "units", "chiplets"),
    [
        ("gfx942", 304, 8),
        ("gfx942", 228, 6),
        ("gfx942", 80, 4),
        ("gfx942", 38, 1),
        ("gfx950", 64, 2),
        ("gfx90a", 110, 1),
    ],
)
def test_chiplets_follow_from_compute_units(target, units, chiplets):
    assert Topology.of(target, units) == (units, chiplets)


def test_a_smaller_gpu_gets_fewer_splits_and_its_own_order_of_workgroups():
    graph = wavec.Graph()
    q, k, v = (graph.tensor(name, (1, 1 if name == "q" else 65536, 16, 128), "bfloat16") for name in "qkv")
    graph.output(out=graph.attention(q, k, v)[0])
    usual = graph.build("emulator", "gfx942")
    small = Plan(usual.dataflow, usual.selection, {}, Topology.of("gfx942", 76))
    first, second = (next(stage for stage in plan.stages if stage.main) for plan in (usual, small))
    assert "chiplets" not in first.constants
    assert second.constants["chiplets"] == 2
    assert second.grid[0] * second.grid[1] <= first.grid[0] * first.grid[1] / 3
