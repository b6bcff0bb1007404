"""A quick part of the sweep in tests/sweeps/mlir_kernels.py."""

import pytest

from tests.e2e.mlir.harness import build
from tests.e2e.mlir.test_sample_files import instructions
from tests.random_mlir import generator
from wavec import pipeline


@pytest.mark.parametrize("seed", range(90))
def test_agrees_with_direct_evaluation(seed):
    generator.check(seed)


@pytest.mark.parametrize("seed", range(8))
def test_emitted_mlir_compiles_to_the_same_instructions(seed):
    text = generator.text_of(generator.generate(seed))
    emitted = pipeline.emit_text(pipeline.parse_mlir(text, "random.mlir"), "mlir", None, "gfx942")
    assert instructions(build(emitted, "gfx942")) == instructions(build(text, "gfx942"))
