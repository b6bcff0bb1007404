"""Runs a random kernel on the emulator and in NumPy, and shrinks it if they differ."""

import ast
from dataclasses import replace
from unittest import mock

import numpy as np

import wavec
from tests.e2e.lang import numpy_lang
from wavec.lowering.tiles import banks
from wavec.selftest.fuzzing.trials import GROUPS, TENSORS, Refused, Trial


class CheckedTrial(Trial):
    def expected(self):
        arrays = self.arrays()
        lists = list(map(numpy_lang.TensorList, self.lists(arrays)))
        function = self.function(numpy_lang, [*TENSORS, "n", "group", *["parts"] * len(lists)])
        for group in range(GROUPS):
            with np.errstate(over="ignore"):
                function(*map(numpy_lang.Tensor, arrays.values()), self.n, group, *lists)
        return arrays

    def check(self):
        expected, arrays = self.expected(), self.arrays()
        with (
            wavec.use(
                "emulator", seed=self.seed, strict=True, buffer_bounds=("silicon", "manual")[self.seed % 2]
            ),
            mock.patch("wavec.lowering.tiles.buffers.arrange", banks.arrange if self.seed % 3 else _unpadded),
        ):
            self.bind(arrays, check_allocation=True, verify=True).run()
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
