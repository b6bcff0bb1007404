"""Raw memory access for numba, and the decorators that mark the core's functions."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from wavec.emulator import layout

Record = Any
Function = TypeVar("Function", bound=Callable[..., Any])

# With no runtime, exceptions or wrappers, the machine code stands alone and loads without numba.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_INT, _POINTER = ir.IntType(32), ir.IntType(8).as_pointer()

_FINDING_BYTES = layout.FINDING.itemsize

EXPORTS: dict[str, tuple[Any, tuple[Any, ...]]] = {}


def native(function: Function) -> Function:
    compiled: Function = numba.njit(**_OPTIONS)(function)
    return compiled


def inlined(function: Function) -> Function:
    compiled: Function = numba.njit(forceinline=True, **_OPTIONS)(function)
    return compiled


def specialised(function: Function) -> Function:
    """Compiles a function of a wave and integers once, and lets LLVM copy it into each caller."""
    signature = (numba.from_dtype(layout.WAVE), *[types.int64] * (function.__code__.co_argcount - 1))
    compiled: Function = numba.njit(signature, forceinline=True, **_OPTIONS)(function)
    return compiled


def helper(*parameters: np.dtype[Any] | type[int]) -> Callable[[Function], Function]:
    """Compiles a function once, where numba would compile it for each constant that it is passed."""
    signature = tuple(types.int64 if kind is int else numba.from_dtype(kind) for kind in parameters)

    def compile_now(function: Function) -> Function:
        compiled: Function = numba.njit(signature, **_OPTIONS)(function)
        return compiled

    return compile_now


def export(function: Function, *records: np.dtype[Any]) -> Function:
    compiled = native(function)
    EXPORTS[function.__name__] = compiled, tuple(map(numba.from_dtype, records))
    return compiled


def routine(arguments: str = "") -> Callable[[Function], Function]:
    """Exports a function of a wave and a step. `arguments` names the step's fields, in order."""
    step = np.dtype([("routine", "i8"), *((name, "i4") for name in arguments.split())])
    return lambda function: export(function, layout.WAVE, step)


def _view(result: Any) -> Any:
    def at(typing_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(result))

        return result(types.int64), generate

    return intrinsic(at)


def _slots(element: Any) -> Any:
    result = types.CPointer(element)

    def at(typing_context: Any, wave: Any, slot: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = builder.gep(builder.bitcast(arguments[0], _POINTER), [arguments[1]])
            return builder.bitcast(pointer, context.get_value_type(result))

        return result(wave, types.int64), generate

    return intrinsic(at)


# Each takes a host address.
bytes_at, words_at, dwords_at, qwords_at = (
    _view(types.CPointer(element)) for element in (types.uint8, types.uint16, types.uint32, types.int64)
)
wave_at, worker_at, instruction_at, use_at, region_at = (
    _view(numba.from_dtype(record))
    for record in (layout.WAVE, layout.WORKER, layout.INSTRUCTION, layout.USE, layout.REGION)
)
finding_at, line_use_at, logged_read_at = (
    _view(numba.from_dtype(record)) for record in (layout.FINDING, layout.LINE_USE, layout.LOGGED_READ)
)
# Each takes a wave and a slot.
dwords, qwords = _slots(types.uint32), _slots(types.int64)


def _address_of(typing_context: Any, record: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(arguments[0], ir.IntType(64))

    return types.int64(record), generate


def _call_step(typing_context: Any, wave: Any, step: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        callee = ir.FunctionType(_INT, [_POINTER] * 4).as_pointer()
        function = builder.load(builder.inttoptr(arguments[1], callee.as_pointer()))
        outputs = [builder.bitcast(cgutils.alloca_once(builder, _POINTER), _POINTER) for _ in range(2)]
        inputs = [builder.bitcast(arguments[0], _POINTER), builder.inttoptr(arguments[1], _POINTER)]
        builder.call(function, outputs + inputs)

    return types.void(wave, types.int64), generate


def _copy_bytes(typing_context: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = (builder.inttoptr(address, _POINTER) for address in arguments[:2])
        cgutils.raw_memcpy(builder, *pointers, arguments[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


def _exchange(bits: int) -> Any:
    def compare_and_swap(typing_context: Any, address: Any, expected: Any, new: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            kind = ir.IntType(bits)
            pointer = builder.inttoptr(arguments[0], kind.as_pointer())
            values = [builder.trunc(value, kind) for value in arguments[1:]]
            return builder.extract_value(builder.cmpxchg(pointer, *values, "seq_cst"), 1)

        return types.boolean(types.int64, types.int64, types.int64), generate

    return intrinsic(compare_and_swap)


address_of, call_step, copy_bytes = map(intrinsic, (_address_of, _call_step, _copy_bytes))
swap_dword, swap_qword = _exchange(32), _exchange(64)
set_host_rounding = types.ExternalFunction("fesetround", types.int32(types.int32))


@helper(layout.FINDING, layout.WAVE, int, int, int, int, int)
def describe(
    finding: Record, wave: Record, fault: int, lane: int, first: int, second: int, third: int
) -> None:
    finding.fault, finding.instruction, finding.wave, finding.lane = fault, wave.current, wave.number, lane
    finding.workgroup, details = worker_at(wave.worker).workgroup, finding.details
    details[0], details[1], details[2] = first, second, third


@helper(layout.WAVE, int, int, int, int, int)
def fail(wave: Record, fault: int, lane: int, first: int, second: int, third: int) -> None:
    """Stops the wave."""
    if wave.state != layout.State.FAULTED:
        wave.state = layout.State.FAULTED
        describe(worker_at(wave.worker).failure, wave, fault, lane, first, second, third)


@helper(layout.WAVE, int, int, int, int, int, int)
def warn(wave: Record, pattern: int, fault: int, lane: int, first: int, second: int, third: int) -> None:
    """Keeps the first warning of each instruction."""
    worker = worker_at(wave.worker)
    finding = finding_at(worker.warnings + _FINDING_BYTES * wave.current)
    if not finding.fault:
        describe(finding, wave, fault, lane, first, second, third)
        finding.pattern = pattern
        worker.warning_count += 1


@helper(layout.WAVE, int, int, int, int, int, int)
def tolerate(wave: Record, pattern: int, fault: int, lane: int, first: int, second: int, third: int) -> None:
    if worker_at(wave.worker).strict:
        fail(wave, fault, lane, first, second, third)
    else:
        warn(wave, pattern, fault, lane, first, second, third)
