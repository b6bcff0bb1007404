"""The examples, on ragged problems, with NaN around every array."""

import numpy as np
import pytest

import wavec
from examples.gemm import gemm
from examples.paged_decode import paged_decode
from examples.softmax import softmax
from examples.swiglu import swiglu
from examples.vector_add import vector_add
from tests.e2e.lang.embedding import embed, surroundings

SMALL_TILES = {"BM": 64, "BN": 64}


def check(kernel, target, arguments, layout, tolerance, **constants):
    arguments = {name: embed(array, layout) for name, array in arguments.items()}
    ((name, expected),) = kernel.call(kernel.reference, arguments).items()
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


def test_swiglu(target):
    check(swiglu, target, swiglu.inputs(70, 72, 104), "padded", 2**-8, **SMALL_TILES)


def test_paged_decode_ignores_what_lies_past_a_sequence(target):
    arguments = paged_decode.inputs(B=4, H=40, HKV=2, S=150, D=128, PAGE=64)
    arguments["lengths"][:] = 150, 0, 64, 1
    for pages, length in zip(arguments["page_table"], arguments["lengths"], strict=True):
        page, slot = np.divmod(np.arange(length, 192), 64)
        arguments["k_cache"][pages[page], slot] = arguments["v_cache"][pages[page], slot] = np.nan
    check(paged_decode, target, arguments, "padded", 2**-7)
