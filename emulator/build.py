"""Compiles one part of the emulator to an object file: `python -m wavec.emulator.build PART FILE`."""

import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from llvmlite import binding, ir

from wavec.emulator.native import SYMBOL_PREFIX, host_machine


def _alu() -> Any:
    from wavec.emulator.alu import codegen, fp4, helpers, matrix, tables, transfers
    from wavec.emulator.mfma import FP4_SHAPES, SHAPES

    source, features = ir.Module(), binding.get_host_cpu_features()
    for name, op in tables.ONE_LANE_OPS.items():
        codegen.define_one_lane(source, SYMBOL_PREFIX + name, op)
    for name, op in tables.VECTOR_OPS.items():
        codegen.define_vector(source, SYMBOL_PREFIX + name, op)
    for shape in SHAPES:
        matrix.define_mfma(source, SYMBOL_PREFIX + shape.routine, shape, features.get("avx512f", False))
    for shape in FP4_SHAPES:
        fp4.define_fp4_mfma(
            source, f"{SYMBOL_PREFIX}{shape.routine}_fp4", shape, features.get("avx512vnni", False)
        )
    for name, op in helpers.UNPACKING_OPS.items():
        codegen.define_unpacking(source, SYMBOL_PREFIX + name, op)
    for size in transfers.READ_SIZES:
        transfers.define_read(source, f"{SYMBOL_PREFIX}read_lds_{size}", size)
    transfers.define_transposing_read(source, SYMBOL_PREFIX + "read_lds_transposed")
    codegen.define_splat(source, SYMBOL_PREFIX + "splat")
    module = binding.parse_assembly(str(source))
    module.verify()
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.run(module, binding.create_pass_builder(host_machine(), binding.create_pipeline_tuning_options()))
    return module


def _core() -> Any:
    from wavec.emulator.core.jit import EXPORTS

    for name in "addresses", "control", "global_races", "lanes", "lds", "scheduler", "transfers":
        import_module(f"wavec.emulator.core.{name}")
    linked = binding.parse_assembly("")
    for name, (function, signature) in EXPORTS.items():
        function.compile(signature)
        compiled = function.overloads[signature]
        module = binding.parse_assembly(compiled.library.get_llvm_str())
        module.get_function(compiled.fndesc.llvm_func_name).name = SYMBOL_PREFIX + name
        linked.link_in(module)
    return linked


if __name__ == "__main__":
    part, path = sys.argv[1:]
    machine = host_machine()
    Path(path).write_bytes(machine.emit_object({"alu": _alu, "core": _core}[part]()))
