"""Barriers, waits, and hints to the scheduler."""

from wavec.errors import CompileError
from wavec.lowering.select.kernel_ir import OpNode
from wavec.lowering.select.selector import Selector, lowers

_EXPLICIT_WAITS = ("rocdl.s.waitcnt", "amdgpu.memory_counter_wait")
_MARKS = {
    "amdgpu.lds_barrier": "lds_barrier",
    "rocdl.asyncmark": "async_mark",
    **dict.fromkeys(("amdgpu.sched_barrier", "rocdl.sched.barrier", "rocdl.wave.barrier"), "fence"),
}


@lowers(*_MARKS)
def _mark(b: Selector, node: OpNode) -> None:
    b.emit(_MARKS[node.name])


@lowers("rocdl.s.barrier")
def _bare_barrier(b: Selector, node: OpNode) -> None:
    """Global loads stay in flight across it, as ping-pong schedules need, unless the kernel waits by hand."""
    waits = any(b.kernel_ir.nodes_named[name] for name in _EXPLICIT_WAITS)
    for name in ["barrier"] if waits else ["fence", "lds_barrier", "fence"]:
        b.emit(name)


@lowers("gpu.barrier", "rocdl.barrier")
def _barrier(b: Selector, node: OpNode) -> None:
    scope, spaces = node.keyword("scope") or "workgroup", node.attribute("address_spaces")
    if node.operands or scope not in ("workgroup", "subgroup"):
        raise CompileError("only barriers for a whole workgroup or subgroup are supported")
    if scope == "subgroup":  # a wave's accesses are in order already
        b.emit("fence")
    else:
        b.emit("barrier" if spaces is None or "global" in str(spaces) else "lds_barrier")


@lowers("rocdl.wait.asyncmark")
def _wait_for_mark(b: Selector, node: OpNode) -> None:
    b.emit("async_wait", uses=[node.number("count")])


@lowers(*_EXPLICIT_WAITS)
def _wait(b: Selector, node: OpNode) -> None:
    """Counts made for another compiler's schedule mean nothing here; the back end finds every wait itself.

    It does not track asynchronous loads, so a wait drains those.
    """
    if any(load.attribute("async") is not None for load in b.kernel_ir.nodes_named["amdgpu.gather_to_lds"]):
        b.emit("async_mark")
        b.emit("async_wait", uses=[0])


@lowers("rocdl.sched.group.barrier", "rocdl.iglp.opt")
def _llvm_hint(b: Selector, node: OpNode) -> None:
    """These only steer LLVM's scheduler."""


@lowers("rocdl.s.setprio")
def _priority(b: Selector, node: OpNode) -> None:
    if not 0 <= node.number("priority") <= 3:
        raise CompileError("a priority lies from 0 to 3")
    b.emit("s_setprio", uses=[node.number("priority")])
