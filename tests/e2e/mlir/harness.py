"""Wraps lines of MLIR in a kernel, and runs it on NumPy arrays."""

import ml_dtypes
import numpy as np

import wavec
from wavec import pipeline
from wavec.options import Options

DTYPES = {
    "i1": np.bool_,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "f8E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "f8E8M0FNU": ml_dtypes.float8_e8m0fnu,
}
LDS = "#gpu.address_space<workgroup>"
BUFFER = "#amdgpu.address_space<fat_raw_buffer>"
_NAMES = {np.dtype(dtype): name for name, dtype in DTYPES.items()}


def name_of(array):
    return _NAMES[array.dtype]


def memref_of(array):
    return f"memref<{'x'.join([*map(str, array.shape), name_of(array)])}>"


def kernel(arguments, body, block=(64, 1, 1), attributions=""):
    """`%t` is the thread, `%g` its number in the grid, and `%c0` to `%c4` are indices."""
    constants = "\n".join(f"%c{number} = arith.constant {number} : index" for number in range(5))
    size = f"known_block_size = array<i32: {str(block)[1:-1]}>"
    return f"""gpu.module @kernels {{
gpu.func @test({arguments}) {attributions} kernel attributes {{{size}}} {{
%t = gpu.thread_id x
%g = gpu.global_id x
{constants}
{body}
gpu.return
}}
}}"""


def build(text, target, **options):
    module = pipeline.parse_mlir(text, "test.mlir")
    return pipeline.compile_module(
        module, None, target, Options(check_allocation=True, verify=True, **options)
    )


def launch(compiled, *arguments, grid=(1, 1, 1), lds_bytes=0, **settings):
    with wavec.use("emulator", **settings) if settings else wavec.use():
        return wavec.load(compiled.hsaco).launch(*arguments, grid=grid, lds_bytes=lds_bytes)


def run(target, body, *, block=(64, 1, 1), grid=(1, 1, 1), attributions="", **arrays):
    """The array `x` is the argument `%x`, and `!x` is its type. Those named `in_…` are only read."""
    aliases = "".join(f"!{name} = {memref_of(array)}\n" for name, array in arrays.items())
    constant = " {llvm.noalias, llvm.readonly}"
    arguments = ", ".join(f"%{name}: !{name}{constant * name.startswith('in_')}" for name in arrays)
    compiled = build(aliases + kernel(arguments, body, block, attributions), target)
    launch(compiled, *arrays.values(), grid=grid)


def elementwise(target, ops, *operands, uniform=False, width=1):
    """Applies each op to `%a`, `%b`, `%c`. `ops` maps its text to its result's type; `T` is `%a`'s type.

    With `uniform`, each wave works on one element, as the scalar unit does.
    """

    def typed(name):
        return name if width == 1 else f"vector<{width}x{name}>"

    def access(name, element):
        place = f"%{name}[%i] : !{name}"
        return ("memref", place) if width == 1 else ("vector", f"{place}, {typed(element)}")

    size = len(operands[0])
    padded = size if uniform else -(-size // (64 * width)) * 64 * width
    arrays = {
        f"in_{name}": np.resize(operand, padded) for name, operand in zip("abc", operands, strict=False)
    }
    lines = ["%workgroup = gpu.block_id x", f"%width = arith.constant {width} : index"]
    lines.append(f"%i = arith.muli {'%workgroup' if uniform else '%g'}, %width : index")
    lines += [
        "%{} = {}.load {}".format(name[-1], *access(name, name_of(array))) for name, array in arrays.items()
    ]
    for index, (text, result) in enumerate(ops.items()):
        arrays[f"out{index}"] = np.zeros(padded, DTYPES[result])
        text = text.replace(": T", f": {typed(name_of(operands[0]))}").replace(" R", f" {typed(result)}")
        lines.append(text.replace("%r", f"%r{index}") if "%r" in text else f"%r{index} = {text}")
        lines.append("{0}.store %r{2}, {1}".format(*access(f"out{index}", result), index))
    run(target, "\n".join(lines), grid=(padded // width // (1 if uniform else 64), 1, 1), **arrays)
    return [arrays[f"out{index}"][:size] for index in range(len(ops))]


def assert_same_floats(found, expected, message=""):
    """Bit for bit, but for the payloads of NaNs."""
    found, expected = found.astype(np.float64), expected.astype(found.dtype).astype(np.float64)
    np.testing.assert_array_equal(found, expected, message)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(expected[numbers]), message)


def random_floats(dtype, count, seed=0):
    """The special values, then any bit patterns but NaNs, then numbers of ordinary size."""
    rng, info, size = np.random.default_rng(seed), ml_dtypes.finfo(dtype), np.dtype(dtype).itemsize
    special = [
        0.0,
        1.0,
        0.5,
        2.0,
        2.5,
        3.0,
        np.inf,
        float(info.max),
        float(info.tiny),
        float(info.smallest_subnormal),
    ]
    patterns = rng.integers(0, 256, count // 2 * size, np.uint8).view(dtype)
    ordinary = rng.normal(size=count // 2) * rng.choice([0.1, 1, 10], count // 2)
    parts = [special, np.negative(special), [np.nan], patterns[patterns == patterns], ordinary]
    return np.concatenate([np.asarray(part).astype(dtype) for part in parts])
