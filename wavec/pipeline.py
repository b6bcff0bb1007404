"""The compiler as one list of named passes, from the tile dialect to a code object."""

import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from wavec.dialect.mlir import ir, without_op_classes
from wavec.emitters.assembly import emit_assembly
from wavec.emitters.expand import expand_instructions
from wavec.emitters.layout import lay_out_blocks
from wavec.emitters.link import assemble
from wavec.emitters.wait_states import insert_wait_states
from wavec.emitters.waits import insert_waits
from wavec.errors import CompileError
from wavec.lowering import pass_runner
from wavec.lowering.schedule.interleave import schedule_instructions
from wavec.lowering.schedule.order import order_instructions
from wavec.lowering.schedule.phases import separate_phases
from wavec.lowering.schedule.priorities import set_priorities
from wavec.lowering.schedule.recompute import recompute_thread_bits
from wavec.lowering.schedule.sink import sink_invariants
from wavec.lowering.schedule.starts import write_starts_early
from wavec.lowering.select import GIVEN_BLOCK, select_instructions
from wavec.lowering.select.prepare import THREAD_PASSES, keep_spin_loops
from wavec.lowering.select.spellings import explained, upgrade_syntax
from wavec.lowering.tiles import TILE_PASSES
from wavec.lowering.tiles.listing import list_layouts
from wavec.machine.budget import Budget
from wavec.machine.dead_code import remove_dead_code
from wavec.machine.ir import Bank, Function
from wavec.machine.printer import print_function
from wavec.machine.registers import registers_used
from wavec.machine.snapshot import Snapshot
from wavec.machine.targets import TARGETS
from wavec.machine.verify import verify_function
from wavec.options import Options
from wavec.regalloc.allocate import allocate_registers
from wavec.regalloc.banks import choose_banks
from wavec.regalloc.occupancy import choose_occupancy, spills_too_much
from wavec.regalloc.remedies import REMEDIES, Shortage, widen_gaps
from wavec.regalloc.report import BANK_NAMES, spill_remarks
from wavec.remarks import collecting
from wavec.usage import CompileUsageError

MachinePass = Callable[[Function, Budget, Options], Shortage | None]

MLIR_PASSES: dict[str, pass_runner.Pass] = dict((*TILE_PASSES, *THREAD_PASSES))
SELECT = "select"
MACHINE_PASSES: dict[str, MachinePass] = {
    "dead-code": lambda function, *_: remove_dead_code(function),
    "sink": lambda function, *_: sink_invariants(function),
    "recompute": lambda function, *_: recompute_thread_bits(function),
    "order": lambda function, budget, _: order_instructions(function, budget),
    "occupancy": lambda function, budget, _: choose_occupancy(function, budget),
    "phases": lambda function, budget, _: separate_phases(function, budget),
    "banks": lambda function, budget, _: choose_banks(function, budget),
    "starts": lambda function, *_: write_starts_early(function),
    "schedule": lambda function, budget, _: schedule_instructions(function, budget),
    "allocate": allocate_registers,
    "priorities": lambda function, *_: set_priorities(function),
    "expand": lambda function, *_: expand_instructions(function),
    "waits": lambda function, _, options: insert_waits(function, options),
    "layout": lambda function, *_: lay_out_blocks(function),
    "wait-states": lambda function, *_: insert_wait_states(function),
}
_DEFAULTS = Options()


class Compiled(NamedTuple):
    name: str
    asm: str
    hsaco: bytes
    stats: dict[str, Any]


def parse_mlir(text: str, filename: str, block: tuple[int, int, int] | None = None) -> ir.Module:
    """`block` is the size of a kernel that states none."""
    try:
        module = pass_runner.parse(upgrade_syntax(text), filename)
    except CompileError as error:
        raise explained(error, text) from None
    with module.context, without_op_classes():
        if block:
            module.operation.attributes[GIVEN_BLOCK] = ir.StringAttr.get(" ".join(map(str, block)))
        if "scf.while" in text:
            keep_spin_loops(module.operation)
    return module


@contextmanager
def compiling() -> Iterator[None]:
    """A compile makes many objects and little garbage. Python's collector would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        with without_op_classes():
            yield
    finally:
        if was_enabled:
            gc.enable()


@compiling()
def compile_module(
    module: ir.Module, kernel_name: str | None, target_name: str, options: Options = _DEFAULTS
) -> Compiled:
    """Lowers `module` in place. With no name, it must hold just one kernel."""
    with collecting() as remarks:
        _lower(module, target_name, options)
        function = _select(module, kernel_name, target_name, options)
    function.remarks += remarks
    compiled = compile_function(function, options)
    for block in function.blocks:  # without its cycles it is freed at once, and the collector has less to do
        block.edges = []
    return compiled


def compile_function(function: Function, options: Options = _DEFAULTS) -> Compiled:
    """The back end alone, from machine IR as selection makes it."""
    _run_machine_passes(function, list(MACHINE_PASSES), options)
    function.remarks += spill_remarks(function)
    used = registers_used(function)
    asm, instructions = emit_assembly(function, used)
    hsaco = assemble(asm, function.target.name)
    stats = {
        "vgprs": used[Bank.V],
        "agprs": used[Bank.A],
        "sgprs": used[Bank.S],
        "lds_bytes": function.lds_bytes,
        "scratch_bytes": function.scratch_bytes,
        "spills": len(function.spills),
        "spill_sites": [
            {"location": str(location or ""), "from": BANK_NAMES[source], "to": BANK_NAMES[home]}
            for location, source, home in function.spills
        ],
        "instructions": instructions,
    }
    return Compiled(function.name, asm, hsaco, stats)


def emit_text(
    module: ir.Module, form: str, kernel_name: str | None, target_name: str, options: Options = _DEFAULTS
) -> str:
    """The text of one stage: "tile", "layouts", "mlir" (per thread) or "machine" (as selected)."""
    if form == "layouts":
        return list_layouts(module.operation, TARGETS[target_name])
    if form != "tile":
        _lower(module, target_name, options)
    if form == "machine":
        return print_function(_select(module, kernel_name, target_name, options))
    return pass_runner.print_module(module, locations=False)


def run_passes(
    text: str, filename: str, names: Sequence[str], target_name: str, options: Options = _DEFAULTS
) -> str:
    """Runs passes on MLIR or machine IR, which names its own target, and returns the result as text."""
    from wavec.machine.parser import is_machine_ir, parse_function  # a compile has no need of lark

    known = [*MLIR_PASSES, SELECT, *MACHINE_PASSES]
    if unknown := [name for name in names if name not in known]:
        raise CompileUsageError(f"there is no pass {unknown[0]!r}; the passes are {', '.join(known)}")
    from_machine = is_machine_ir(text)
    split = 0 if from_machine else names.index(SELECT) + 1 if SELECT in names else len(names)
    for position, name in enumerate(names):
        if (name in MACHINE_PASSES) != (position >= split):
            wanted = f"machine IR: put {SELECT!r} before it" if position < split else "MLIR, not machine IR"
            raise CompileError(f"the pass {name!r} takes {wanted}")
    if from_machine:
        function = parse_function(text, filename)
    else:
        module = parse_mlir(text, filename)
        passes = [(name, MLIR_PASSES[name]) for name in names[:split] if name != SELECT]
        _run_mlir_passes(module, passes, target_name, options)
        if SELECT not in names:
            return pass_runner.print_module(module, locations=False)
        function = _select(module, None, target_name, options)
    _run_machine_passes(function, names[split:], options)
    return print_function(function)


def _show(name: str, text: str) -> None:
    print(f"// ----- after {name} -----\n{text}", file=sys.stderr)


def _lower(module: ir.Module, target_name: str, options: Options) -> None:
    _run_mlir_passes(module, (*TILE_PASSES, *THREAD_PASSES), target_name, options)


def _run_mlir_passes(
    module: ir.Module, passes: Sequence[tuple[str, pass_runner.Pass]], target_name: str, options: Options
) -> None:
    for batch in [[each] for each in passes] if options.print_after_all else [list(passes)]:
        pass_runner.run(module, batch, TARGETS[target_name], options.verify)
        if options.print_after_all:
            _show(batch[0][0], pass_runner.print_module(module, locations=True))


def _select(module: ir.Module, kernel_name: str | None, target_name: str, options: Options) -> Function:
    with module.context, module.operation.location:
        kernel = pass_runner.find_kernel(module, kernel_name)
        function = select_instructions(kernel, TARGETS[target_name])
    _inspect(function, SELECT, options)
    return function


def _run_machine_passes(function: Function, names: Sequence[str], options: Options) -> None:
    """The passes from `occupancy` to `allocate` run again, for fewer waves, if the registers are too few."""
    budget = Budget(function, options)
    if "occupancy" in names and "allocate" in names[(first := names.index("occupancy")) :]:
        stop = names.index("allocate", first) + 1
        _run_in_budget(function, names[:first], budget, options)
        ordered = Snapshot(function)
        while not _fits_occupancy(function, names[first:stop], budget, options):
            ordered.restore()
            budget = Budget(function, options, most_waves=budget.trial - 1)
        names = names[stop:]
    _run_in_budget(function, names, budget, options)


def _fits_occupancy(function: Function, names: Sequence[str], budget: Budget, options: Options) -> bool:
    try:
        _run_in_budget(function, names, budget, options)
    except CompileError:  # such as that of `no_spills`
        if budget.trial:
            return False
        raise
    return not (budget.trial and spills_too_much(function))


def _run_in_budget(function: Function, names: Sequence[str], budget: Budget, options: Options) -> None:
    unscheduled = None

    def run(name: str) -> Shortage | None:
        shortage = MACHINE_PASSES[name](function, budget, options)
        if not shortage:
            _inspect(function, name, options)
        return shortage

    for name in names:
        if name == "schedule":
            unscheduled = Snapshot(function)
        while shortage := run(name):  # only `allocate` reports one, and is tried again on a humbler budget
            remedy = next(remedy for remedy in REMEDIES if remedy(budget, shortage))
            if remedy is widen_gaps and unscheduled:
                unscheduled.restore()
                run("schedule")


def _inspect(function: Function, after: str, options: Options) -> None:
    if options.print_after_all:
        _show(after, print_function(function))
    if options.verify:
        verify_function(function, after)
