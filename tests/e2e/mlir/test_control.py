"""Control flow that the random kernels do not make."""

import numpy as np
import pytest

import wavec
from tests.e2e.mlir.harness import LDS, build, kernel, launch, run


@pytest.mark.parametrize("chooser", ["gpu.thread_id x", "gpu.block_id x"])
def test_switch(target, chooser):
    out = np.zeros(6 * 64, np.int32)
    cases = "".join(
        f"case {case} {{ %v = arith.constant {10 * case} : i32 scf.yield %v : i32 }}\n"
        for case in (4, 1, 2, 40)
    )
    body = f"""
        %key = {chooser}
        %r = scf.index_switch %key -> i32
        {cases}default {{ %v = arith.constant -1 : i32 scf.yield %v : i32 }}
        memref.store %r, %out[%g] : !out"""
    run(target, body, grid=(6, 1, 1), out=out)
    keys = np.arange(len(out)) % 64 if "thread" in chooser else np.arange(len(out)) // 64
    np.testing.assert_array_equal(out, np.where(np.isin(keys, (4, 1, 2, 40)), 10 * keys, -1))


def test_affine_loops_conditions_and_accesses():
    x, out = np.arange(80, dtype=np.float32), np.zeros(64, np.float32)
    body = """
        %zero = arith.constant 0.0 : f32
        %first = affine.max affine_map<()[t] -> ((t - 9) floordiv 4 + 3, 1)>()[%t]
        %sum = affine.for %i = %first to min affine_map<()[t] -> (t ceildiv 3, 17)>()[%t] step 2
            iter_args(%total = %zero) -> f32 {
          %v = affine.if affine_set<(i) : (i mod 3 - 1 >= 0)>(%i) -> f32 {
            %loaded = affine.load %x[%i + symbol(%t)] : !x
            affine.yield %loaded : f32
          } else {
            affine.yield %zero : f32
          }
          %next = arith.addf %total, %v : f32
          affine.yield %next : f32
        }
        affine.store %sum, %out[symbol(%t)] : !out"""
    run("gfx942", body, x=x, out=out)
    iterations = [range(max((t - 9) // 4 + 3, 1), min(-(-t // 3), 17), 2) for t in range(64)]
    assert list(out) == [sum(i + t for i in iterations[t] if i % 3) for t in range(64)]


@pytest.mark.parametrize(
    ("kind", "first", "end", "step", "iterations"),
    [
        ("i32", 2**31 - 10, 2**31 - 1, 3, 3),
        ("i32", 2**31 - 10, 2**31 - 1, 4, 3),
        ("i32", -(2**31), 2**31 - 1, 2**30 + 1, 4),
        ("i32", -5, 3, 2, 4),
        ("i8", -100, 100, 7, 29),
        ("index", 2**32 - 3, 2**32 + 3, 1, 6),
        ("i64", -(2**40), 2**40, 2**39, 4),
        ("i64", 5, -5, 1, 0),
    ],
)
def test_counters_near_the_ends_of_their_range(kind, first, end, step, iterations):
    body = f"""
        %count = scf.for %i = %first to %end step %step iter_args(%n = %t) -> index : {kind} {{
          %next = arith.addi %n, %c1 : index
          scf.yield %next : index
        }}
        memref.store %count, %out[%t] : memref<64xindex>"""
    out, arguments = (
        np.zeros(64, np.int64),
        f"%first: {kind}, %end: {kind}, %step: {kind}, %out: memref<64xindex>",
    )
    launch(build(kernel(arguments, body), "gfx90a"), first, end, step, out)
    np.testing.assert_array_equal(out, np.arange(64) + iterations)


def test_memrefs_swap_in_a_loop_and_are_selected(target):
    x, y, staged = np.arange(64, dtype=np.int32), np.zeros(64, np.int32), f"memref<64xi32, {LDS}>"
    body = f"""
        %first = memref.load %x[%t] : !x
        memref.store %first, %p[%t] : {staged}
        %mirror = affine.apply affine_map<(t) -> (63 - t)>(%t)
        %count = arith.constant 21 : index
        %r:2 = scf.for %i = %c0 to %count step %c1 iter_args(%from = %p, %to = %q) -> ({staged}, {staged}) {{
          gpu.barrier
          %v = memref.load %from[%mirror] : {staged}
          %w = arith.addi %v, %first : i32
          memref.store %w, %to[%t] : {staged}
          scf.yield %to, %from : {staged}, {staged}
        }}
        %last = memref.load %r#0[%t] : {staged}
        %low = arith.cmpi ult, %t, %c4 : index
        %either = arith.select %low, %x, %y : !x
        memref.store %last, %either[%t] : !x"""
    expected = x.copy()
    for _ in range(21):
        expected = expected[::-1] + x
    run(target, body, attributions=f"workgroup(%p: {staged}, %q: {staged})", x=x, y=y)
    assert (list(x), list(y)) == ([*expected[:4], *range(4, 64)], [0] * 4 + list(expected[4:]))


def test_functions_are_inlined():
    body = "%v = func.call @square(%t) : (index) -> index\nmemref.store %v, %out[%t] : memref<64xindex>"
    helper = (
        "func.func @square(%x: index) -> index { %y = arith.muli %x, %x : index return %y : index }\ngpu.func"
    )
    out = np.zeros(64, np.int64)
    launch(build(kernel("%out: memref<64xindex>", body).replace("gpu.func", helper), "gfx950"), out)
    assert list(out) == [t * t for t in range(64)]


def test_a_failed_assertion_stops_the_kernel():
    compiled = build(
        kernel("%n: index", '%ok = arith.cmpi ult, %t, %n : index\ncf.assert %ok, "too few"'), "gfx942"
    )
    launch(compiled, 64)
    with pytest.raises(wavec.KernelFault, match=r"test\.mlir:11"):
        launch(compiled, 63, seed=0)


def test_the_deepest_nesting_allowed():
    out, body = (
        np.zeros(64, np.int64),
        "%v = arith.index_cast %t : index to i64\nmemref.store %v, %out[%t] : !out",
    )
    for depth in range(31):
        body = f"""
            %end{depth} = affine.apply affine_map<(t) -> (t + 1)>(%t)
            scf.for %i{depth} = %t to %end{depth} step %c2 {{
              %limit{depth} = arith.constant {2 * depth} : index
              %on{depth} = arith.cmpi ne, %i{depth}, %limit{depth} : index
              scf.if %on{depth} {{ {body} }}
            }}"""
    run("gfx942", body, out=out)
    assert list(out) == [t if t % 2 or t > 60 else 0 for t in range(64)]


def test_a_uniform_counter_outlives_the_first_lane_in_a_divergent_loop(target):
    body = """
        %group = gpu.block_id x
        %first = arith.cmpi eq, %group, %c0 : index
        %mask = vector.broadcast %first : i1 to vector<1xi1>
        %ones = arith.constant dense<1> : vector<1xi32>
        %loaded = vector.maskedload %x[%c0], %mask, %ones : !x, vector<1xi1>, vector<1xi32> into vector<1xi32>
        %in_a_vgpr = vector.extract %loaded[0] : i32 from vector<1xi32>
        %step = arith.index_cast %in_a_vgpr : i32 to index
        %sum = scf.for %i = %c0 to %t step %step iter_args(%n = %c0) -> index {
          %next = arith.addi %n, %i : index
          scf.yield %next : index
        }
        %narrow = arith.index_cast %sum : index to i32
        memref.store %narrow, %out[%t] : !out"""
    out = np.zeros(64, np.int32)
    run(target, body, x=np.int32([3]), out=out)
    assert out.tolist() == [sum(range(0, lane, 3)) for lane in range(64)]
