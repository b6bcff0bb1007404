"""A random kernel with its arguments, all of which follow from one seed."""

import linecache
import random
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

import wavec
import wavec.lang as wl
from wavec.lazy import numpy_dtype
from wavec.runtime.launch import Launch
from wavec.selftest.fuzzing.axes import AxisWriter
from wavec.selftest.fuzzing.embedding import LAYOUTS, embed
from wavec.selftest.fuzzing.indices import IndexWriter
from wavec.selftest.fuzzing.kernels import RESULTS, Shape, Writer
from wavec.selftest.fuzzing.memory import BoundsWriter, OverlapWriter
from wavec.selftest.fuzzing.objects import ObjectWriter
from wavec.selftest.fuzzing.pipelines import PipelineWriter
from wavec.selftest.fuzzing.quantization import QuantizationWriter
from wavec.targets import TARGET_NAMES

GROUPS = 2
# Seeds take them in turn.
WRITERS = (
    Writer,
    PipelineWriter,
    OverlapWriter,
    ObjectWriter,
    BoundsWriter,
    AxisWriter,
    IndexWriter,
    QuantizationWriter,
)
TENSORS = ("a", "b", "c", "p", "q", "results")


class Refused(Exception):
    """An error that the docs allow: too much LDS, or objects that differ between run-time paths."""


@dataclass
class Record:
    x: object
    y: object


@dataclass(frozen=True)
class Trial:
    seed: int
    writer: type[Writer]
    target: str
    waves: int
    n: int  # the kernel's scalar argument
    options: dict[str, int | None]
    tensors: dict[str, tuple[str, Shape, str]]  # the type, shape and layout of each
    body: str

    @classmethod
    def draw(cls, seed: int, targets: Sequence[str] = TARGET_NAMES) -> Self:
        generator, writer = random.Random(seed), WRITERS[seed % len(WRITERS)]
        choose, dtypes = generator.choice, writer.choose_dtypes(generator)
        tensors = {}
        for name, dtype in dtypes.items():
            sizes = [choose([16 * generator.randint(1, 12), generator.randint(1, 150)]) for _ in range(2)]
            shape = (GROUPS, RESULTS, 256, 256) if name == "results" else (GROUPS, *sizes)
            tensors[name] = (
                dtype,
                shape,
                "dense" if name == "results" else choose([*LAYOUTS, *["padded"] * 4]),
            )
        waves, target = choose(writer.waves_choices), choose(targets)
        options = {"max_vgprs": choose([None, None, 64, 96]), "max_sgprs": choose([None, None, 48])}
        longest = choose(writer.longest)
        while len(body := "\n".join(writer(generator, dtypes, waves, target).body())) > longest:
            pass
        return cls(seed, writer, target, waves, generator.randrange(5), options, tensors, body)

    def arrays(self) -> dict[str, NDArray[Any]]:
        draw = np.random.default_rng(self.seed).integers
        return {
            name: embed(draw(-8, 8, shape, np.int8).astype(numpy_dtype(getattr(wl, dtype).numpy)), layout)
            for name, (dtype, shape, layout) in self.tensors.items()
        }

    def lists(self, arrays: Mapping[str, NDArray[Any]]) -> list[list[NDArray[Any]]]:
        a = arrays["a"]
        return [[a[0], a[1, 1:], a[0, :, : 16 if self.seed % 2 else 5]]] * self.writer.takes_list

    def function(self, language: ModuleType, parameters: Sequence[str], prologue: str = "") -> Any:
        text = (
            f"def kernel({', '.join(parameters)}):\n" + textwrap.indent(prologue + self.body, "    ") + "\n"
        )
        name = f"<random kernel {self.seed}>"
        linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
        exec(
            compile(text, name, "exec"),
            namespace := {"wl": language, "Record": Record, "__name__": "random_kernel"},
        )
        return namespace["kernel"]

    def bind(self, arrays: Mapping[str, NDArray[Any]], **options: Any) -> Launch:
        """Compiles the kernel for these arrays."""
        parameters = [*(f"{name}: wl.Tensor" for name in TENSORS), "n: wl.i32"]
        parameters += ["parts: list[wl.Tensor]"] * self.writer.takes_list
        kernel = wl.kernel(self.function(wl, parameters, "group = wl.workgroup(0)\n"), waves=self.waves)
        try:
            program = wavec.compile(kernel, target=self.target, **options, **self.options)
            return program.bind(*arrays.values(), self.n, *self.lists(arrays), grid=GROUPS)
        except wavec.CompileError as error:
            if "bytes of LDS" in error.message:
                raise Refused("too much LDS") from error
            if self.writer.may_be_refused and error.location and "random kernel" in error.location.file:
                raise Refused("its objects") from error
            raise

    def __str__(self) -> str:
        header = f"seed {self.seed}, {self.target}, waves={self.waves}, n={self.n}, {self.options}"
        return f"{header}\n{self.tensors}\n{self.body}"
