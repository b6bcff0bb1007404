"""The examples, on ragged problems, with NaN around every array."""

import numpy as np
import pytest

import wavec
from examples import moe
from examples.gemm import gemm
from examples.int4_gemm import int4_gemm
from examples.moe_gemm import moe_gemm
from examples.paged_decode import paged_decode
from examples.softmax import softmax
from examples.swiglu import swiglu
from examples.vector_add import vector_add
from wavec.runtime.arrays import describe
from wavec.selftest.fuzzing.embedding import embed, surroundings

SMALL_TILES = {"BM": 64, "BN": 64}


def check(kernel, target, arguments, layout, tolerance, **constants):
    arguments = {name: embed(array, layout) for name, array in arguments.items()}
    ((name, expected),) = kernel.call(kernel.reference, kernel.bind(constants) | arguments).items()
    before = [surroundings(array) for array in arguments.values()]
    wavec.compile(kernel, target=target, **constants).launch(**arguments)
    error = np.abs(arguments[name].astype(np.float64) - expected).max()
    assert error <= tolerance * np.abs(expected).max()
    assert before == [surroundings(array) for array in arguments.values()]


@pytest.mark.parametrize("layout", ["dense", "misaligned", "strided", "reversed"])
def test_vector_add(target, layout):
    for length in (1, 1023, 1024, 2051):
        check(vector_add, target, vector_add.inputs(length), layout, 0, BLOCK=1024)


@pytest.mark.parametrize("layout", ["padded", "misaligned", "strided", "transposed"])
def test_softmax(target, layout):
    for columns in (3, 511, 1301):
        check(softmax, target, softmax.inputs(3, columns), layout, 2**-19, BLOCK=512)


@pytest.mark.parametrize("layout", ["padded", "misaligned", "strided", "transposed"])
def test_gemm(target, layout):
    check(gemm, target, gemm.inputs(70, 65, 75), layout, 2**-8, **SMALL_TILES)


def test_gemm_with_its_default_tiles(target):
    check(gemm, target, gemm.inputs(300, 136, 104), "padded", 2**-8)


def test_moe_gemm(target):
    """Blocks of both heights, and unused ones after them."""
    arguments = moe_gemm.inputs(TOKENS=50, EXPERTS=5, TOP=3, N=72, K=104, BM=32)
    arguments |= {"slots": np.pad(arguments["slots"], (0, 64)), "owners": np.pad(arguments["owners"], (0, 2))}
    arguments["slots"][-64:] = 150
    check(moe_gemm, target, arguments, "padded", 2**-7, BM=32, BN=32, WAVES=2)


def test_int4_gemm(target):
    arguments = int4_gemm.inputs(20, 136, 400, SPLITS=3, BM=16, BN=128, GROUP=128)
    wavec.compile(int4_gemm, target=target).launch(**arguments)
    expected = int4_gemm.call(int4_gemm.reference, arguments | {"GROUP": 128})["out"]
    assert np.abs(arguments["out"] - expected).max() <= 2**-11 * np.abs(expected).max()


def test_mixture_of_experts():
    with wavec.use("emulator", "gfx942"):
        assert moe.error() < 2**-7


def test_swiglu(target):
    check(swiglu, target, swiglu.inputs(70, 72, 104), "padded", 2**-8, **SMALL_TILES)


def test_paged_decode_ignores_what_lies_past_a_sequence(target):
    arguments = paged_decode.inputs(B=4, H=40, HKV=2, S=150, D=128, PAGE=64)
    arguments["lengths"][:] = 150, 0, 64, 1
    for pages, length in zip(arguments["page_table"], arguments["lengths"], strict=True):
        page, slot = np.divmod(np.arange(length, 192), 64)
        arguments["k_cache"][pages[page], slot] = arguments["v_cache"][pages[page], slot] = np.nan
    check(paged_decode, target, arguments, "padded", 2**-7)


@pytest.mark.parametrize(
    ("dim", "page", "constants"), [(64, 16, {}), (40, 24, {}), (128, 1, {}), (136, 256, {"D": 136})]
)
def test_paged_decode_takes_any_page_and_head_size(dim, page, constants):
    arguments = paged_decode.inputs(B=2, H=4, HKV=2, S=70, D=dim, PAGE=page)
    arguments["lengths"][0] = 48
    check(paged_decode, "gfx942", arguments, "padded", 2**-7, **constants)


@pytest.mark.parametrize(
    ("kernel", "sizes"),
    [
        (vector_add, [8]),
        (softmax, [4, 8]),
        (gemm, [8] * 3),
        (swiglu, [8] * 3),
        (paged_decode, [2, 4, 2, 8, 16, 8]),
    ],
)
def test_shapes_that_disagree_are_refused(kernel, sizes):
    arguments = kernel.inputs(*sizes)
    for name, array in arguments.items():
        shorter = array[:1] if name == "page_table" else array[..., :-1]
        with pytest.raises(wavec.Error, match="must"):
            kernel_grid(kernel, arguments | {name: shorter})


def test_paged_decode_refuses_heads_larger_than_it_was_compiled_for():
    with pytest.raises(wavec.Error, match="compile with D=256"):
        wavec.compile(paged_decode).launch(**paged_decode.inputs(1, 2, 1, 8, 256, 8))


def kernel_grid(kernel, arguments):
    return wavec.compile(kernel).declared_grid({name: describe(array) for name, array in arguments.items()})
