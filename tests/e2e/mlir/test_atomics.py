"""Atomic updates in each memory space, native or by compare-and-swap."""

import numpy as np
import pytest

from tests.e2e.mlir.harness import BUFFER, DTYPES, LDS, build, kernel, run

INTEGER = {
    "addi": np.add,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "maxs": np.maximum,
    "mins": np.minimum,
    "maxu": np.maximum,
    "minu": np.minimum,
    "muli": np.multiply,
}
FLOAT = {"addf": np.add, "maximumf": np.maximum, "minnumf": np.fmin}


def in_space(space, shape, updates):
    """Lines that apply `updates(memref, type)` to the contents of `%totals`."""
    if space == "global":
        return updates("%totals", "!totals")
    kind = f"memref<{shape}, {BUFFER if space == 'buffer' else LDS}>"
    if space == "buffer":
        return f"%view = amdgpu.fat_raw_buffer_cast %totals : !totals to {kind}\n{updates('%view', kind)}"
    return f"""
        %lds = memref.alloc() : {kind}
        %first = arith.cmpi eq, %t, %c0 : index
        scf.if %first {{
          %all = vector.load %totals[%c0, %c0] : !totals, vector<{shape}>
          vector.store %all, %lds[%c0, %c0] : {kind}, vector<{shape}>
        }}
        gpu.barrier
        {updates("%lds", kind)}
        gpu.barrier
        scf.if %first {{
          %all = vector.load %lds[%c0, %c0] : {kind}, vector<{shape}>
          vector.store %all, %totals[%c0, %c0] : !totals, vector<{shape}>
        }}"""


@pytest.mark.parametrize(("target", "space"), [("gfx90a", "global"), ("gfx942", "buffer"), ("gfx950", "lds")])
@pytest.mark.parametrize("kind", ["i8", "i32", "i64", "bf16", "f32", "f64"])
def test_many_threads_update_few_places(target, space, kind):
    operations = INTEGER if kind[0] == "i" else FLOAT
    x = np.random.default_rng(0).choice([-3, -1, 1, 5], 128).astype(DTYPES[kind])
    totals = np.full((len(operations), 4), 3, x.dtype)
    expected = totals.copy()
    for row, (name, operation) in enumerate(operations.items()):
        dtype = f"u{x.itemsize}" if name.endswith("u") else x.dtype
        operation.at(expected[row].view(dtype), np.arange(128) % 3, x.view(dtype))

    def updates(memref, memref_type):
        return "%v = memref.load %x[%t] : !x\n%column = arith.remui %t, %c3 : index\n" + "".join(
            f"%row{row} = arith.constant {row} : index\n"
            f"memref.atomic_rmw {name} %v, {memref}[%row{row}, %column] : ({kind}, {memref_type}) -> {kind}\n"
            for row, name in enumerate(operations)
        )

    run(
        target, in_space(space, f"{len(operations)}x4x{kind}", updates), block=(128, 1, 1), x=x, totals=totals
    )
    np.testing.assert_array_equal(totals, expected)


@pytest.mark.parametrize(("attributes", "opcode"), [("", "cmpswap"), ("{wavec.may_flush}", "add_f32")])
def test_gfx90a_adds_floats_natively_only_if_it_may_flush_denormals(attributes, opcode):
    body = f"memref.atomic_rmw addf %v, %sums[%t] {attributes} : (f32, memref<64xf32>) -> f32"
    text = kernel("%sums: memref<64xf32>, %v: f32", body, (64, 1, 1), "")
    assert f"global_atomic_{opcode}" in build(text, "gfx90a").asm


@pytest.mark.parametrize("space", ["global", "buffer", "lds"])
@pytest.mark.parametrize("kind", ["i16", "i32", "i64"])
def test_old_values_come_back(space, kind):
    totals, tickets = np.zeros((1, 4), DTYPES[kind]), np.zeros((3, 64), DTYPES[kind])

    def updates(memref, memref_type):
        return f"""
            %one = arith.constant 1 : {kind}
            %added = memref.atomic_rmw addi %one, {memref}[%c0, %c0] : ({kind}, {memref_type}) -> {kind}
            %next = arith.addi %added, %one : {kind}
            %swapped = memref.atomic_rmw assign %next, {memref}[%c0, %c1] : ({kind}, {memref_type}) -> {kind}
            %counted = memref.generic_atomic_rmw {memref}[%c0, %c2] : {memref_type} {{
            ^body(%old: {kind}):
              %new = arith.subi %old, %one : {kind}
              memref.atomic_yield %new : {kind}
            }}
            memref.store %added, %tickets[%c0, %t] : !tickets
            memref.store %swapped, %tickets[%c1, %t] : !tickets
            memref.store %counted, %tickets[%c2, %t] : !tickets"""

    run("gfx942", in_space(space, f"1x4x{kind}", updates), totals=totals, tickets=tickets)
    assert sorted(tickets[0]) == sorted(-tickets[2]) == list(range(64))
    assert sorted([*tickets[1], totals[0, 1]]) == list(range(65))
    assert (totals[0, 0], totals[0, 2], totals[0, 3]) == (64, -64, 0)


@pytest.mark.parametrize("kind", ["f16", "bf16"])
def test_packed_additions_stop_at_the_end_of_the_buffer(target, kind):
    totals = np.ones(4, DTYPES[kind])
    body = f"""
        %i = affine.apply affine_map<(t) -> (t mod 4 * 2)>(%t)
        %at = arith.index_cast %i : index to i32
        %v = arith.constant dense<[1.0, -2.0]> : vector<2x{kind}>
        amdgpu.raw_buffer_atomic_fadd boundsCheck(true) %v -> %totals[%at]
            : vector<2x{kind}> -> !totals, i32"""
    run(target, body, totals=totals)
    assert list(totals) == [17, -31, 17, -31]


def test_compare_and_swap_has_one_winner(target):
    lock, seen = np.array([-1], np.int32), np.zeros(64, np.int32)
    body = """
        %zero = arith.constant 0 : i32
        %free = arith.constant -1 : i32
        %me = arith.index_cast %t : index to i32
        %old = amdgpu.raw_buffer_atomic_cmpswap boundsCheck(true) %me, %free -> %lock[%zero]
            : i32 -> !lock, i32
        memref.store %old, %seen[%t] : !seen"""
    run(target, body, lock=lock, seen=seen)
    assert list(np.flatnonzero(seen != lock[0])) == [lock[0]]


@pytest.mark.parametrize("space", ["global", "buffer", "lds"])
@pytest.mark.parametrize("kind", ["i32", "i64", "f32", "f64"])
def test_every_kind_returns_what_it_found(space, kind):
    operations = INTEGER if kind[0] == "i" else FLOAT
    totals = np.arange(3, 3 + len(operations)).astype(DTYPES[kind]).reshape(1, -1)
    x, before, found = np.array([-6], totals.dtype), totals[0].copy(), np.zeros_like(totals[0])

    def updates(memref, memref_type):
        return "%v = memref.load %x[%t] : !x\n" + "".join(
            f"""%at{at} = arith.constant {at} : index
            %old{at} = memref.atomic_rmw {name} %v, {memref}[%c0, %at{at}] : ({kind}, {memref_type}) -> {kind}
            memref.store %old{at}, %found[%at{at}] : !found
            """
            for at, name in enumerate(operations)
        )

    body = in_space(space, f"1x{len(operations)}x{kind}", updates)
    run("gfx950", body, block=(1, 1, 1), x=x, totals=totals, found=found)
    np.testing.assert_array_equal(found, before)
    assert totals[0, 0] == -3
