"""Builds the MLIR module of a kernel: its arguments, its attributes and its body."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from wavec import debug
from wavec.dialect import build, types
from wavec.dialect.mlir import ir, new_context
from wavec.errors import CompileError, users_code
from wavec.lang import dtypes
from wavec.lang.active import ACTIVE, tracer
from wavec.lang.dtypes import DType
from wavec.lang.interpreter import Interpreter
from wavec.lang.kernel import Kernel
from wavec.lang.parameters import Parameter
from wavec.lang.reshaping import ArgumentAxis
from wavec.lang.tile import Tile, static_integer
from wavec.lang.tracer import Tracer
from wavec.lang.views import View
from wavec.options import Options
from wavec.signature import FAR, TensorClass
from wavec.targets import WAVE_SIZE, Topology

_WAVE_COUNTS = (1, 2, 4, 8, 16)
_DIALECTS = ("amdgpu", "arith", "func", "gpu", "math", "memref", "rocdl", "scf", "vector")
_SKELETON = """module attributes {gpu.container_module} {
  gpu.module @kernels { gpu.func @unnamed() kernel { gpu.return } }
}"""


def build_module(
    kernel: Kernel,
    constants: Mapping[str, Any],
    classes: Mapping[str, TensorClass | None],
    overlap: bool,
    target: str,
    options: Options,
) -> ir.Module:
    """A module in the tile dialect, in a context of its own. `constants` are those of `Kernel.bind`.

    `classes` has an entry for each tensor. One whose class is None is not an argument of the result.
    """
    with new_context(_DIALECTS), ir.Location.file(*kernel.location) as location:
        module = ir.Module.parse(_SKELETON)
        _, function, end = build.walk(module.operation)
        function.location = end.location = location
        arguments = _Arguments(build.blocks(function)[0], overlap)
        is_long = any(found.long for found in classes.values() if found)
        token = ACTIVE.set(active := Tracer(arguments.block, target, dtypes.i64 if is_long else dtypes.i32))
        active.chiplets = options.chiplets or Topology.of(target).chiplets
        try:
            with ir.InsertionPoint(end):
                values = {each.name: arguments.add(each, classes) for each in kernel.arguments}
                if options.debug:
                    active.debug_pointer = arguments.add_pointer("", TensorClass.common("uint32", 1))
                with users_code(kernel.location):
                    values = kernel.signature.gather({**values, **constants})
                if Interpreter().run_kernel(kernel.function, values) is not None:
                    raise CompileError("a kernel cannot return a value: store it in a tensor")
            if options.debug:
                arguments.attributes[-1]["wavec.name"] = debug.argument_name(active.debug_sites)
            attributes = _attributes(kernel, constants) | {"wavec.chiplets": active.chiplets}
            for name, value in (arguments.signature() | attributes).items():
                function.attributes[name] = build.to_attribute(value)
            _verify(module)
        except CompileError as error:
            error.location = error.location or kernel.location
            raise
        finally:
            active.region.is_open = False
            ACTIVE.reset(token)
    return module


def _verify(module: ir.Module) -> None:
    try:
        module.operation.verify()
    except ir.MLIRError as error:
        raise CompileError(
            "a run-time value has been kept, in a global or a cache, past its branch"
        ) from error


def _attributes(kernel: Kernel, constants: Mapping[str, Any]) -> dict[str, Any]:
    if not (kernel.name.isascii() and kernel.name.isidentifier()):
        raise CompileError(
            f"a kernel's name must be ASCII letters, digits and underscores, not {kernel.name!r}"
        )
    occupancy = kernel.call(kernel.waves_per_simd, constants)
    if occupancy is not None and not 1 <= (occupancy := static_integer(occupancy, "`waves_per_simd`")) <= 8:
        raise CompileError(f"a SIMD holds 1 to 8 waves, not {occupancy}")
    if (waves := static_integer(kernel.call(kernel.waves, constants), "`waves`")) not in _WAVE_COUNTS:
        raise CompileError(f"waves must be one of {_WAVE_COUNTS}, not {waves!r}")
    attributes = {
        "sym_name": kernel.name,
        "known_block_size": ir.DenseI32ArrayAttr.get([waves * WAVE_SIZE, 1, 1]),
        "wavec.waves_per_simd": occupancy,
        "wavec.no_spills": bool(kernel.call(kernel.no_spills, constants)),
    }
    return {name: value for name, value in attributes.items() if value is not None and value is not False}


class _Arguments:
    def __init__(self, block: ir.Block, overlap: bool) -> None:
        self.block = block
        self.overlap = overlap
        self.attributes: list[dict[str, Any]] = []

    def add(self, parameter: Parameter, classes: Mapping[str, TensorClass | None]) -> Tile | View | None:
        name = parameter.name
        if parameter.kind == "scalar" and parameter.dtype:
            return self._add_scalar(name, parameter.dtype)
        if (found := classes[name]) is None:
            return None
        dtype, rank = dtypes.named(found.dtype), len(found.axes)
        if parameter.dtype not in (None, dtype) or parameter.rank not in (None, rank):
            wanted = ", ".join(str(part) for part in (parameter.dtype, parameter.rank) if part is not None)
            raise CompileError(f"{name!r} is declared as Tensor[{wanted}], but is Tensor[{dtype}, {rank}]")
        if dtype.is_packed:
            raise CompileError(f"pass {name!r} as packed bytes, and use {name}.packed(wl.{dtype})")
        number, pointer = len(self.attributes), self.add_pointer(name, found)
        index = dtypes.i64 if found.long else dtypes.i32
        shape = tuple(self._add_scalar(f"{name}.shape{axis}", index) for axis in range(rank))
        strides = tuple(self._add_scalar(f"{name}.stride{axis}", dtypes.i64) for axis in range(rank))
        for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
            tracer().argument_axes[stride.value] = ArgumentAxis(number, axis, size)
        return View(pointer, dtype, 0, shape, strides, found.axes, index, found.reach != FAR)

    def add_pointer(self, name: str, tensor_class: TensorClass) -> ir.Value:
        aliasing = {} if self.overlap else {"llvm.noalias": True}
        self.attributes.append({"wavec.name": name, "wavec.type": str(tensor_class), **aliasing})
        return self.block.add_argument(types.pointer(), ir.Location.current)

    def _add_scalar(self, name: str, dtype: DType) -> Tile:
        self.attributes.append({"wavec.name": name, "wavec.type": "i1" if dtype.bits == 1 else dtype.name})
        return Tile(self.block.add_argument(ir.Type.parse(dtype.mlir), ir.Location.current), dtype)

    def signature(self) -> dict[str, ir.Attribute]:
        for number, merged in tracer().merged_axes.items():
            known = TensorClass.parse(self.attributes[number]["wavec.type"])
            assert known
            self.attributes[number]["wavec.type"] = str(replace(known, merged=tuple(sorted(merged))))
        dictionaries = [
            ir.DictAttr.get({name: build.to_attribute(value) for name, value in attributes.items()})
            for attributes in self.attributes
        ]
        function_type = ir.FunctionType.get([argument.type for argument in self.block.arguments], [])
        return {"function_type": ir.TypeAttr.get(function_type), "arg_attrs": ir.ArrayAttr.get(dictionaries)}
