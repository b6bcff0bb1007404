import struct

import ml_dtypes
import numpy as np
import pytest

import wavec
from tests.unit.runtime.handwritten import add_program, pointer, program, slot
from wavec.runtime.arrays import Array

X = np.zeros(64, np.int32)


def one(type_name, size):
    return program([slot("n", 0, size, **({"type_name": type_name} if type_name else {}))])


@pytest.mark.parametrize(
    ("type_name", "value", "expected"),
    [
        ("i1", True, "01"),
        ("i8", -2, "fe"),
        ("i32", np.int64(-2), "feffffff"),
        ("u32", 2**32 - 1, "ffffffff"),
        ("u64", 2**63, "0000000000000080"),
        ("index", 3, "0300000000000000"),
        ("f16", 1, "003c"),
        ("bf16", 1.00390625 + 2**-9, "813f"),
        ("f32", 2, "00000040"),
        ("f32", ml_dtypes.bfloat16(2), "00000040"),
        ("", -1, "ffffffff"),
        ("", 2**32 - 1, "ffffffff"),
        ("", 2.0, "00000040"),
        ("", np.float64(2), "00000040"),
        ("", b"abc", "616263"),
    ],
)
def test_numbers_take_their_slots_type(type_name, value, expected):
    assert one(type_name, len(expected) // 2).bind(value, grid=1).kernarg().hex() == expected


@pytest.mark.parametrize(
    ("type_name", "size", "value"),
    [("i1", 1, 2), ("i32", 4, 2**31), ("i32", 4, 1.0), ("u32", 4, -1), ("f32", 4, 1e39), ("", 4, 2**32)],
)
def test_a_number_that_does_not_fit_is_refused(type_name, size, value):
    with pytest.raises(wavec.LaunchError, match=r"argument n of sample: .* does not fit"):
        one(type_name, size).launch(value, grid=1)


def test_padding_is_skipped_and_hidden_arguments_are_filled():
    hidden = [("block_count_y", 4), ("group_size_x", 2), ("grid_dims", 2), ("dynamic_lds_size", 4)]
    slots = [pointer("a", 0), slot("pad", 8, 8), slot("", 16, 8), pointer("", 24)]
    slots += [slot("", 32 + 4 * index, size, f"hidden_{kind}") for index, (kind, size) in enumerate(hidden)]
    loaded = program(slots)
    assert loaded.parameters == ("a", "arg1", "arg2")
    block = loaded.bind(X, X[1:], None, grid=(5, 3), lds_bytes=512).kernarg()
    assert struct.unpack("<4Q4I", block) == (X.ctypes.data, 0, X.ctypes.data + 4, 0, 3, 64, 2, 512)


def tensor_program(type_name="float32[ru]@16"):
    derived = [slot("a.shape0", 8, 4), slot("a.shape1", 12, 4), slot("a.stride0", 16, 8)]
    return program([pointer("a", 0, type_name=type_name), *derived])


def test_sizes_and_strides_come_from_the_array():
    block = tensor_program().bind(Array(4096, "float32", (3, 8), (64, 4)), grid=1).kernarg()
    assert struct.unpack("<Qiiq", block) == (4096, 3, 8, 64)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (Array(0, "float16", (3, 8), (16, 2)), "expected an array of float32, not float16"),
        (Array(0, "float32", (8,), (4,)), "expected 2 axes"),
        (Array(4, "float32", (3, 8), (32, 4)), r"for float32\[ru\]@16, but the array is float32\[ru\]@4"),
        (Array(0, "float32", (4, 8), (4, 16)), r"the array is float32\[ur\]@16"),
        (Array(0, "float32", (2**31, 8), (32, 4)), r"the array is float32\[ru\]@16L"),
        (Array(0, "float32", (3, 8), (32, 4), writable=False), "read-only"),
        (None, "expected an array, not None"),
        ([1.0], "expected an array, not list"),
    ],
)
def test_an_array_that_the_code_would_get_wrong_is_refused(array, message):
    with pytest.raises(wavec.LaunchError, match=f"argument a of sample: .*{message}"):
        tensor_program().bind(array, grid=1)


@pytest.mark.parametrize(
    ("type_name", "array", "message"),
    [
        ("memref<4x8xf32>", np.zeros((4, 8), np.float32), None),
        ("memref<4x8xf32>", np.zeros(32, np.float32), None),
        ("memref<4x8xf32>", np.zeros((4, 8)), "needs an array of float32, not float64"),
        ("memref<4x8xf32>", np.zeros((8, 4), np.float32), r"does not match an array of shape \(8, 4\)"),
        ("memref<4x8xf32>", np.zeros((8, 4), np.float32).T, r"needs strides of \(32, 4\) bytes"),
        ("memref<f32>", np.zeros((), np.float32), None),
        ("memref<4xvector<2xi8>, 1>", np.zeros((4, 2), np.uint8), None),
        ("memref<4x8xf4E2M1FN>", np.zeros((4, 4), np.uint8), None),
        ("memref<4x8xf4E2M1FN>", np.zeros((4, 8), np.uint8), "does not match"),
        ("memref<4x2xf32, strided<[8, 1], offset: ?>>", np.zeros((4, 8), np.float32)[:, :2], None),
        ("memref<4x2xf32, strided<[8, 1]>>", np.zeros((4, 2), np.float32), "needs strides"),
        ("memref<?x2xf32>", np.zeros((4, 8), np.float32)[:, :2], "needs strides"),
    ],
)
def test_memrefs_take_only_their_own_type_shape_and_layout(type_name, array, message):
    loaded = program([pointer("a", 0, type_name=type_name)])
    if message is None:
        assert loaded.bind(array, grid=1).values == (array.ctypes.data,)
    else:
        with pytest.raises(wavec.LaunchError, match=message):
            loaded.bind(array, grid=1)


def test_a_dynamic_memref_is_followed_by_its_sizes_and_strides():
    type_name = "memref<?x2xf32, strided<[?, 1]>>"
    loaded = program(
        [pointer("a", 0, type_name=type_name), slot("a.shape0", 8, 4), slot("a.element_stride0", 16, 8)]
    )
    block = loaded.bind(np.zeros((5, 8), np.float32)[:, :2], grid=1).kernarg()
    assert struct.unpack("<8xi4xq", block) == (5, 8)


@pytest.mark.parametrize(
    ("args", "named", "message"),
    [
        ((X, X), {}, r"takes 3 arguments \(out, x, n\), but got no n"),
        ((X, X, 1, 2), {}, "but got 4"),
        ((X, X, 1), {"m": 1}, "has no argument m"),
        ((X, X, 1), {"n": 1}, "got n twice"),
        ((X, 4096, 1), {}, "argument x of sample: expected an array, not int"),
        ((X, X, X), {}, "argument n of sample: expected a number, not an array"),
        ((X, X.astype(">i4"), 1), {}, "argument x of sample: the array is big-endian"),
        ((X, X.astype(object), 1), {}, "does not hold plain numbers"),
        ((X, X, 1), {"grid": None}, "declares no grid"),
        ((X, X, 1), {"grid": (1, 1, 1, 1)}, "one to three whole numbers"),
        ((X, X, 1), {"grid": -1}, "none negative"),
        ((X, X, 1), {"grid": 1.5}, "whole numbers"),
        ((X, X, 1), {"grid": 2**26}, "67108864 workgroups on x"),
        ((X, X, 1), {"grid": (1, 1, 65536)}, "65536 workgroups on z"),
        ((X, X, 1), {"block": 0}, "1 to 256 threads"),
        ((X, X, 1), {"block": 128}, r"compiled for the block \(64, 1, 1\)"),
        ((X, X, 1), {"lds_bytes": 65537}, "gfx942 has 65536"),
    ],
)
def test_a_wrong_call_is_refused(args, named, message):
    with pytest.raises(wavec.LaunchError, match=message):
        add_program().launch(*args, **{"grid": 1} | named)


def test_only_true_overlap_is_refused():
    loaded, memory = add_program(restrict=True), np.zeros((8, 2, 4), np.int32)
    loaded.bind(memory[:, 0], memory[:, 1], 1, grid=1)
    with pytest.raises(wavec.LaunchError, match="out and x share memory"):
        loaded.bind(memory[:, 0], memory[::-1, :, 3], 1, grid=1)
