"""Thread numbers, and ops across the lanes of a wave."""

import numpy as np
import pytest

from tests.e2e.mlir.harness import elementwise, run

LANE = np.arange(64)
X = np.random.default_rng(0).permutation(64).astype(np.float32) - 20


def shuffle(mode, offset, width=64, result="%r, %r_valid"):
    return f"""%r_offset = arith.constant {offset} : i32
        %r_width = arith.constant {width} : i32
        {result} = gpu.shuffle {mode} %a, %r_offset, %r_width : T"""


def check(target, expected, kind="f32", x=X):
    for (text, meaning), found in zip(
        expected.items(), elementwise(target, dict.fromkeys(expected, kind), x), strict=True
    ):
        np.testing.assert_array_equal(found, meaning, text)


def test_every_exchange(target):
    check(target, {shuffle("xor", distance): X[LANE ^ distance] for distance in range(64)})


def test_lanes_without_a_source_keep_their_value(target):
    expected = {
        shuffle("up", 3): X[np.where(LANE >= 3, LANE - 3, LANE)],
        shuffle("down", 5): X[np.where(LANE < 59, LANE + 5, LANE)],
        shuffle("down", 5, 16): X[np.where(LANE % 16 < 11, LANE + 5, LANE)],
        shuffle("xor", 2, 16): X[LANE ^ 2],
        shuffle("idx", 41): X[41],
    }
    check(target, expected)
    check(target, {shuffle("down", 5, result="%r_moved, %r"): LANE < 59}, "i1")


@pytest.mark.parametrize(("kind", "dtype"), [("f32", np.float32), ("f64", np.float64), ("i16", np.int16)])
def test_reductions(target, kind, dtype):
    x, largest = X.astype(dtype), "maxnumf" if kind[0] == "f" else "maxsi"
    signature = f": ({kind}) -> {kind}"
    expected = {
        f"gpu.subgroup_reduce add %a {signature}": x.sum(),
        f"gpu.subgroup_reduce {largest} %a cluster(size = 32) {signature}": x.reshape(2, 32)
        .max(axis=1)
        .repeat(32),
        f"gpu.subgroup_reduce add %a cluster(size = 8, stride = 4) {signature}": (
            x.reshape(2, 8, 4).sum(axis=1, keepdims=True).repeat(8, axis=1).ravel()
        ),
    }
    check(target, expected, kind, x)


def test_broadcasts_rotations_and_hardware_permutations():
    expected = {
        "gpu.subgroup_broadcast %a, first_active_lane : T": X[0],
        "%r_lane = arith.constant 9 : i32\n%r = gpu.subgroup_broadcast %a, specific_lane %r_lane : T": X[9],
        "%r, %r_valid = gpu.rotate %a, 5, 64 : T": np.roll(X, -5),
        "amdgpu.swizzle_bitmode %a 28 1 4 : T": X[(LANE & 60 | 1) ^ 4],
        "amdgpu.permlane_swap %a 16 : T": X[LANE ^ 16],
        "amdgpu.dpp %a %a quad_perm([3, 3, 0, 1]) : T": X[LANE & 60 | np.tile([3, 3, 0, 1], 16)],
        "%r_old = arith.negf %a : T\n%r = amdgpu.dpp %r_old %a row_shr(2 : i32) : T": (
            np.where(LANE % 16 >= 2, X[LANE - 2], -X)
        ),
    }
    check("gfx950", expected)


def test_ballot_counts_only_the_lanes_that_are_on(target):
    out = np.zeros(64, np.int64)
    body = """
        %rest = arith.remui %t, %c3 : index
        %third = arith.cmpi eq, %rest, %c0 : index
        %past = arith.cmpi uge, %t, %c4 : index
        scf.if %past {
          %lanes = gpu.ballot %third : i64
          memref.store %lanes, %out[%t] : !out
        }"""
    run(target, body, out=out)
    assert list(out.view(np.uint64)) == [0] * 4 + [sum(1 << lane for lane in range(6, 64, 3))] * 60


@pytest.mark.parametrize("block", [(128, 2, 1), (12, 5, 3), (1, 64, 2), (1, 1, 1)])
def test_where_a_thread_stands(target, block):
    names = [f"{op} {axis}" for op in ("thread_id", "block_id", "block_dim", "grid_dim") for axis in "xyz"]
    names += ["lane_id", "subgroup_id : index", "num_subgroups : index", "subgroup_size : index"]
    out = np.zeros((2, 3, *block[::-1], len(names)), np.int64)
    body = "".join(f"%n{at} = gpu.{name}\n" for at, name in enumerate(names))
    body += f"""
        %all = vector.from_elements {", ".join(f"%n{at}" for at in range(len(names)))} : vector<16xindex>
        %wide = arith.index_cast %all : vector<16xindex> to vector<16xi64>
        vector.store %wide, %out[%n5, %n4, %n2, %n1, %n0, %c0] : !out, vector<16xi64>"""
    run(target, body, block=block, grid=(1, 3, 2), out=out)
    group_z, group_y, z, y, x = np.indices(out.shape[:-1])
    flat, waves = x + block[0] * (y + block[1] * z), -(-np.prod(block) // 64)
    expected = [x, y, z, 0, group_y, group_z, *block, 1, 3, 2, flat % 64, flat // 64, waves, 64]
    np.testing.assert_array_equal(out, np.stack(np.broadcast_arrays(*expected), axis=-1))


@pytest.mark.parametrize("threads", [64, 50])
def test_reductions_leave_out_lanes_that_are_off(target, threads):
    x, out = -1 - abs(X), np.zeros((2, 64), np.float32)
    body = """
        %rest = arith.remui %t, %c3 : index
        %on = arith.cmpi ne, %rest, %c0 : index
        scf.if %on {
          %v = memref.load %x[%t] : !x
          %largest = gpu.subgroup_reduce maxnumf %v : (f32) -> f32
          %sum = gpu.subgroup_reduce add %v cluster(size = 8, stride = 2) : (f32) -> f32
          memref.store %largest, %out[%c0, %t] : !out
          memref.store %sum, %out[%c1, %t] : !out
        }"""
    run(target, body, block=(threads, 1, 1), x=x, out=out)
    on, cluster = (LANE % 3 != 0) & (threads > LANE), LANE & 0b110001
    sums = [x[on & (cluster == own)].sum() for own in cluster]
    np.testing.assert_array_equal(out, [on * x[on].max(), on * sums])
