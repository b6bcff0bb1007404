"""Runs a random kernel on the emulator and in NumPy, and shrinks it if they differ."""

import ast
import linecache
import random
import textwrap
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np

import wavec
import wavec.lang as wl
from tests.e2e.lang import numpy_lang
from tests.e2e.lang.embedding import LAYOUTS, embed
from tests.e2e.lang.random_kernels import RESULTS, Writer
from tests.e2e.lang.random_memory import BoundsWriter, OverlapWriter
from tests.e2e.lang.random_objects import ObjectWriter
from tests.e2e.lang.random_pipelines import PipelineWriter
from wavec.lowering.tiles import banks
from wavec.targets import TARGET_NAMES

GROUPS = 2
WRITERS = (Writer, PipelineWriter, OverlapWriter, ObjectWriter, BoundsWriter)  # seeds take them in turn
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
    writer: type
    target: str
    waves: int
    n: int  # the kernel's scalar argument
    options: dict
    tensors: dict  # the type, shape and layout of each
    body: str

    @classmethod
    def draw(cls, seed):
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
        waves, target = choose(writer.waves_choices), choose(TARGET_NAMES)
        options = {"max_vgprs": choose([None, None, 64, 96]), "max_sgprs": choose([None, None, 48])}
        longest = choose(writer.longest)
        while len(body := "\n".join(writer(generator, dtypes, waves, target).body())) > longest:
            pass
        return cls(seed, writer, target, waves, generator.randrange(5), options, tensors, body)

    def arrays(self):
        generator = np.random.default_rng(self.seed)
        return {
            name: embed(generator.integers(-8, 8, shape, np.int8).astype(getattr(numpy_lang, dtype)), layout)
            for name, (dtype, shape, layout) in self.tensors.items()
        }

    def function(self, language, parameters, prologue=""):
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

    def expected(self):
        arrays, function = self.arrays(), self.function(numpy_lang, [*TENSORS, "n", "group"])
        for group in range(GROUPS):
            with np.errstate(over="ignore"):
                function(*map(numpy_lang.Tensor, arrays.values()), self.n, group)
        return arrays

    def program(self):
        parameters = [*(f"{name}: wl.Tensor" for name in TENSORS), "n: wl.i32"]
        kernel = wl.kernel(self.function(wl, parameters, "group = wl.workgroup(0)\n"), waves=self.waves)
        return wavec.compile(kernel, target=self.target, check_allocation=True, verify=True, **self.options)

    def check(self):
        expected, arrays = self.expected(), self.arrays()
        try:
            with (
                wavec.use(
                    "emulator",
                    seed=self.seed,
                    strict=True,
                    buffer_bounds=("silicon", "manual")[self.seed % 2],
                ),
                mock.patch(
                    "wavec.lowering.tiles.buffers.arrange", banks.arrange if self.seed % 3 else _unpadded
                ),
            ):
                self.program().launch(*arrays.values(), self.n, grid=GROUPS)
        except wavec.CompileError as error:
            if "bytes of LDS" in error.message:
                raise Refused("too much LDS") from error
            if self.writer.may_be_refused and error.location and "random kernel" in error.location.file:
                raise Refused("its objects") from error
            raise
        for name, array in arrays.items():
            assert np.array_equal(array, expected[name]), f"{name} differs"
            outside = [
                np.count_nonzero(np.isnan(each.base) | (each.base == 77)) for each in (array, expected[name])
            ]
            assert outside[0] == outside[1], f"memory around {name} was written"

    def failure(self):
        """The kind of error that the trial ends in, if any."""
        try:
            self.check()
        except Refused:
            return None
        except Exception as error:
            return type(error).__name__, "".join(filter(str.isalpha, getattr(error, "message", str(error))))[
                :20
            ]
        return None

    def shrunk(self):
        """A trial that fails in the same way, with fewer statements and smaller expressions."""
        trial, failure, position = self, self.failure(), 0
        while position < len(bodies := list(_simpler(trial.body))):
            candidate = replace(trial, body=bodies[position])
            if candidate.failure() == failure:
                trial = candidate
            else:
                position += 1
        return trial

    def __str__(self):
        header = f"seed {self.seed}, {self.target}, waves={self.waves}, n={self.n}, {self.options}"
        return f"{header}\n{self.tensors}\n{self.body}"


def _unpadded(shape, bits, first, patterns, bank_count, *loaded_directly):
    """The layouts of a kernel that fills LDS, which small kernels would otherwise never get."""
    found = banks.arrange(shape, bits, first, patterns, bank_count, *loaded_directly)
    return found if loaded_directly else found._replace(padded=found.swizzled)


def _simpler(body):
    """The code with one statement dropped or replaced by its body, or one expression by an operand."""
    tree = ast.parse(body)
    for node in list(ast.walk(tree)):
        for block in (getattr(node, name, None) for name in ("body", "orelse")):
            for place, statement in reversed(list(enumerate(block))) if isinstance(block, list) else ():
                original = block[:]
                for substitute in ([], getattr(statement, "body", None)):
                    if substitute is not None and not isinstance(statement, ast.AugAssign):
                        block[place : place + 1] = substitute
                        yield ast.unparse(tree)
                        block[:] = original
    text = ast.unparse(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.BinOp | ast.Call) and "wl." in (whole := ast.unparse(node)):
            for part in (node.left, node.right) if isinstance(node, ast.BinOp) else node.args[:3]:
                if "wl." in (shorter := ast.unparse(part)) or isinstance(part, ast.Name):
                    yield text.replace(whole, f"({shorter})", 1)
