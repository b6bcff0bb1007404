"""Kernel arguments as a command line gives them, and arrays in `.npy` files."""

import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavec.driver.specializing import KernelProgram
from wavec.errors import Location
from wavec.files import make_folder, write_atomically
from wavec.lazy import itemsize, numpy_dtype
from wavec.literals import parse_literal
from wavec.runtime.program import Program
from wavec.usage import LaunchUsageError

_RAW_DTYPES = {1: "uint8", 2: "bfloat16"}  # by size, for raw bytes whose parameter names no type


def read_arguments(program: Program, texts: Sequence[str]) -> tuple[list[Any], dict[str, Any]]:
    """Those given by position, and those given as `NAME=VALUE`."""
    positional: list[Any] = []
    named: dict[str, Any] = {}
    dtypes = _declared_dtypes(program)
    declared = program.kernel.arguments if isinstance(program, KernelProgram) else ()
    lists = {each.name for each in declared if each.kind == "list"}

    def read(name: str, text: str) -> object:
        if name in lists:
            return [_value(each, dtypes.get(name)) for each in text.split(",")]
        return _value(text, dtypes.get(name))

    for text in texts:
        name, is_named, value = text.partition("=")
        if is_named and name.isidentifier() and not Path(text).is_file():
            if name in named:
                raise LaunchUsageError(f"the argument {name} is given twice")
            named[name] = read(name, value)
        else:
            name = "".join(program.parameters[len(positional) :][:1])
            positional.append(read(name, text))
    return positional, named


def save_arrays(folder: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """NumPy's format has no names for the narrow floats, so they are saved as raw bytes."""
    make_folder(folder)
    for name, array in arrays.items():
        file = io.BytesIO()
        np.save(file, array if array.dtype.type.__module__ == "numpy" else array.view(f"V{array.itemsize}"))
        stem = re.sub(r"[^\w\[\]-]", lambda match: f"%{ord(match[0]):02X}", name)
        write_atomically(folder / f"{stem}.npy", file.getvalue())


def _declared_dtypes(program: Program) -> dict[str, str]:
    if isinstance(program, KernelProgram):
        return {each.name: each.dtype.numpy for each in program.kernel.arguments if each.dtype}
    return {each.name: each.type.dtype for each in program.binary.parameters if each.type}


def _value(text: str, dtype: str | None) -> object:
    if text.lower().endswith(".npy"):
        return _load(text, dtype)
    value = parse_literal(text)
    if isinstance(value, str | tuple):
        raise LaunchUsageError(f"an argument must be a number, `none` or a .npy file, not {text!r}")
    return value


def _load(path: str, dtype: str | None) -> NDArray[Any]:
    try:
        array = np.array(np.lib.format.open_memmap(path, "r"))  # checks the size before allocating
    except OSError as error:
        raise LaunchUsageError(f"cannot read the file: {error.strerror}", Location(path, 1)) from None
    except (ValueError, EOFError, OverflowError) as error:
        raise LaunchUsageError(f"not a whole .npy file of numbers: {error}", Location(path, 1)) from None
    if array.dtype.kind != "V" or array.dtype.names:
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    name = dtype if dtype and itemsize(dtype) == array.itemsize else _RAW_DTYPES.get(array.itemsize)
    return array.view(numpy_dtype(name)) if name else array
