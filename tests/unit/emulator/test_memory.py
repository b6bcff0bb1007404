"""Loads, stores and atomics in every space, against values worked from the manuals."""

from functools import cache
from itertools import product

import ml_dtypes
import numpy as np
import pytest

import wavec
from tests.unit.emulator.machine import MEMORY_BYTES, SETTLE, build, opcodes_in, run

LANE = np.arange(64)
SIZES = {"byte": 1, "short": 2, "dword": 4, "dwordx2": 8, "dwordx3": 12, "dwordx4": 16}
FLAT_ADDRESS = "v_mad_u64_u32 v[74:75], vcc, v8, 1, s[20:21]"
FORMS = {  # of a load, and of a store, at byte v8 + 16
    "buffer": ("{data}, v8, s[24:27], 0 offen offset:16",) * 2,
    "global": ("{data}, v8, s[20:21] offset:16", "v8, {data}, s[20:21] offset:16"),
    "flat": ("{data}, v[74:75] offset:16", "v[74:75], {data} offset:16"),
    "ds": ("{data}, v8 offset:16", "v8, {data} offset:16"),
}
_QUARTERS = range(0, MEMORY_BYTES, 1024)
_COPY = "v_lshlrev_b32 v76, 4, v70"
TO_LDS = f"{_COPY};" + ";".join(
    f"global_load_dwordx4 v[60:63], v76, s[20:21] offset:{at}; {SETTLE}"
    f"; ds_write_b128 v76, v[60:63] offset:{at}"
    for at in _QUARTERS
)
FROM_LDS = ";".join(
    f"ds_read_b128 v[60:63], v76 offset:{at}; {SETTLE}"
    f"; global_store_dwordx4 v76, v[60:63], s[20:21] offset:{at}"
    for at in _QUARTERS
)


def in_lds(body):
    """Runs `body` on a copy of the memory in LDS, and copies that back."""
    return f"{TO_LDS}; {SETTLE}; {body}; {SETTLE}; {FROM_LDS}"


def in_space(space, body):
    return in_lds(body) if space == "ds" else f"{FLAT_ADDRESS}; {body}"


def random_memory():
    return np.random.default_rng(0).integers(0, 256, MEMORY_BYTES, np.uint8)


def span(first, size):
    return f"v[{first}:{first + (size - 1) // 4}]"


def bytes_of(registers):
    return np.ascontiguousarray(registers.T).view(np.uint8)


def transfer(space, name, stores):
    size = SIZES[name]
    if space == "ds":
        opcode = f"ds_write_b{8 * size}" if stores else f"ds_read_{'u' if size < 4 else 'b'}{8 * size}"
    else:
        opcode = f"{space}_store_{name}" if stores else f"{space}_load_{'u' * (size < 4)}{name}"
    return in_space(space, f"{opcode} {FORMS[space][stores].format(data=span(0, size))}")


TRANSFERS = {transfer(*case): (SIZES[case[1]], case[2]) for case in product(FORMS, SIZES, (False, True))}

# The type, then the old value, the data, any second data, and the new value.
ATOMICS = {
    "add": ("u", -1, 2, 1),
    "sub": ("u", 1, 2, -1),
    "and": ("b", 12, 10, 8),
    "or": ("b", 12, 10, 14),
    "xor": ("b", 12, 10, 6),
    "smin": ("i", 1, -1, -1),
    "smax": ("i", -1, 1, 1),
    "umin": ("u", -1, 1, 1),
    "umax": ("u", 1, -1, -1),
    "inc": ("u", 5, 5, 0),
    "dec": ("u", 0, 5, 5),
    "swap": ("b", 1, -2, -2),
    "cmpswap": ("b", 1, 7, 1, 7),
}
FLOAT_ATOMICS = {"add_f32": np.float32, "add_f64": np.float64, "pk_add_f16": np.float16}
FLOAT_ATOMICS["pk_add_bf16"] = ml_dtypes.bfloat16


def atomic_body(space, opcode, size, sources, returns):
    data = span(0, size * sources)
    if space == "ds":
        operands = [span(4, size)] * returns + [
            "v8",
            *(span(n * size // 4, size) for n in reversed(range(sources))),
        ]
        return in_lds(f"{opcode} {', '.join(operands)} offset:16")
    result = f"{span(4, size)}, " * (returns and space != "buffer")
    body = f"{opcode} {result}{FORMS[space][1].format(data=data)}{' sc0' * returns}"
    return in_space(space, body + f"; {SETTLE}; v_mov_b64 v[4:5], v[0:1]" * (space == "buffer"))


def atomics():
    for space, returns in product(FORMS, (False, True)):
        for (name, (kind, *values)), size in product(ATOMICS.items(), (4, 8)):
            opcode = f"{space}_atomic_{name}{'_x2' * (size == 8)}"
            if space == "ds":
                stem = {"swap": "wrxchg", "cmpswap": "cmpst"}.get(name, name[-3:])
                opcode = f"ds_{stem}{'_rtn' * returns}_{kind}{8 * size}"
            if returns or name != "swap":
                packed = np.array(values, f"i{size}").view(np.uint8).reshape(-1, size)
                yield atomic_body(space, opcode, size, len(values) - 2, returns), (packed, returns)
        for name, dtype in FLOAT_ATOMICS.items():
            stem, kind = name.rsplit("_", 1)
            opcode = f"ds_{stem}{'_rtn' * returns}_{kind}" if space == "ds" else f"{space}_atomic_{name}"
            values = np.array([[1.5, 3], [2, -4], [3.5, -1]], dtype)[:, : 2 if "pk" in name else 1]
            values = values.copy().view(np.uint8)
            yield atomic_body(space, opcode, values.shape[1], 1, returns), (values, returns)


ATOMIC_CASES = dict(atomics())
DIRECT = {
    in_lds(f"s_mov_b32 m0, 2048; s_nop 0; {form.format(name)} offset:16{' lds' * (space == 'buffer')}"): size
    for space, form in (
        ("buffer", "buffer_load_{} v8, s[24:27], 0 offen"),
        ("global", "global_load_lds_{} v8, s[20:21]"),
    )
    for name, size in {"ubyte": 1, "ushort": 2, "dword": 4, "dwordx3": 12, "dwordx4": 16}.items()
}
TRANSPOSING = {
    in_lds(f"ds_read_b{8 * size}_tr_b{bits} {span(0, size)}, v8"): (size, bits)
    for size, bits in ((8, 16), (8, 8), (8, 4), (12, 6))
}
SCALAR_LOADS = {
    f"s_{space}load_dword{f'x{count}' * (count > 1)} s[0:{count - 1}], {base}, s8 offset:16": count
    for space, base in (("", "s[20:21]"), ("buffer_", "s[24:27]"))
    for count in (1, 2, 4, 8)
}
# The memory starts with the dwords 0x8281, 0x44332211 and 2, 3, 4 and so on. Each body leaves a value in v0.
ODD_ONES = {
    "global_load_sbyte v0, v8, s[20:21]": 0xFFFFFF81,
    "buffer_load_sshort v0, off, s[24:27], 0": 0xFFFF8281,
    "global_load_short_d16_hi v0, v8, s[20:21] offset:4": 0x22110000,
    "global_load_dword v0, v8, s[20:21] offset:1": 0x11000082,
    "v_mov_b32 v8, 12; global_load_dword v0, v8, s[20:21] offset:-4": 2,
    "s_or_b32 s25, s25, 12 << 16; v_mov_b32 v8, 2; buffer_load_dword v0, v8, s[24:27], 4 idxen offset:4": 8,
    "s_or_b32 s25, s25, 12 << 16; s_mov_b32 s26, 2; v_mov_b32 v8, 2"
    "; buffer_load_dword v0, v8, s[24:27], 0 idxen": 0,
    in_lds("ds_read_i8 v0, v8 offset:1"): 0xFFFFFF82,
    in_lds(f"ds_read2_b32 v[0:1], v8 offset0:2 offset1:5; {SETTLE}; v_mul_u32_u24 v0, v0, v1"): 10,
    in_lds(f"ds_read2st64_b64 v[0:3], v8 offset1:1; {SETTLE}; v_mov_b32 v0, v3"): 129,
    in_lds("ds_write2_b32 v8, v8, v9 offset0:9 offset1:7; ds_read_b32 v0, v8 offset:28"): 0x12345678,
    in_lds("ds_write_b8_d16_hi v8, v9 offset:5; ds_read_b32 v0, v8 offset:4"): 0x44333411,
    in_lds(
        "s_mov_b64 s[0:1], src_shared_base; v_mov_b32 v75, s1; v_mov_b32 v74, 12"
        "; flat_load_dword v0, v[74:75]"
    ): 3,
}
SCRATCH = (
    "s_mov_b32 s0, 8; scratch_store_dword off, v70, s0 offset:4"
    "; v_mov_b32 v1, 12; scratch_load_dword v0, v1, off"
)
BODIES = [*TRANSFERS, *ATOMIC_CASES, *DIRECT, *TRANSPOSING, *SCALAR_LOADS, *ODD_ONES]


def cases(table):
    def name(body):
        own = body.removeprefix(f"{TO_LDS}; {SETTLE}").removeprefix(FLAT_ADDRESS).removesuffix(FROM_LDS)
        return own.replace(SETTLE, "").strip("; ")

    return pytest.mark.parametrize("body", table, ids=name)


@cache
def kernels():
    return dict(zip(BODIES, build(BODIES), strict=True))


@cases(TRANSFERS)
def test_transfer(body):
    (size, stores), memory, addresses = TRANSFERS[body], random_memory(), 32 * (63 - LANE)
    data, before = np.random.default_rng(1).integers(0, 2**32, (4, 64), np.uint32), random_memory()
    outcome = run(kernels()[body], v={**dict(enumerate(data)), 8: addresses}, memory=memory)
    places = addresses[:, None] + 16 + np.arange(size)
    if stores:
        before[places] = bytes_of(data)[:, :size]
    else:
        expected = np.pad(before[places], ((0, 0), (0, -size % 4)))
        np.testing.assert_array_equal(bytes_of(outcome.v[: -(-size // 4)]), expected)
    np.testing.assert_array_equal(memory, before)


@cases(ATOMIC_CASES)
def test_atomic(body):
    (old, *sources, new), returns = ATOMIC_CASES[body]
    memory, expected, size = random_memory(), random_memory(), len(old)
    places = 16 * LANE[:, None] + 16 + np.arange(size)
    memory[places], expected[places] = old, new
    registers = dict(enumerate(np.concatenate(sources).view(np.uint32))) | {8: 16 * LANE}
    outcome = run(kernels()[body], v=registers, memory=memory)
    np.testing.assert_array_equal(memory, expected)
    assert not returns or (bytes_of(outcome.v[4:6])[:, :size] == old).all()


def test_atomics_of_all_threads_add_up():
    (kernel,) = build(["v_mov_b32 v0, 0; v_mov_b32 v1, 1; global_atomic_add v0, v1, s[20:21]"])
    memory = np.zeros(1, np.uint32)
    run(kernel, memory=memory, grid=(8000, 1, 1), threads=4)
    assert memory[0] == 64 * 8000


@cases(DIRECT)
def test_load_straight_into_lds(body):
    size, memory, expected, addresses = DIRECT[body], random_memory(), random_memory(), 16 * (63 - LANE)
    run(kernels()[body], v={8: addresses}, memory=memory)
    loaded = np.pad(expected[addresses[:, None] + 16 + np.arange(size)], ((0, 0), (0, -size % 4)))
    expected[2048 + 16 + (16 if size > 4 else 4) * LANE[:, None] + np.arange(max(size, 4))] = loaded
    np.testing.assert_array_equal(memory, expected)


def test_lanes_out_of_range_put_zeros_in_lds():
    body = in_lds("s_mov_b32 m0, 0; s_mov_b32 s26, 8; buffer_load_dword v71, s[24:27], 0 offen lds")
    memory, expected = random_memory(), random_memory()
    run(*build([body], "gfx90a"), memory=memory)
    expected[8:256] = 0
    np.testing.assert_array_equal(memory, expected)


@cases(TRANSPOSING)
def test_transposing_read(body):
    """The 16 lanes of a group read the rows of a matrix 16 wide, and each receives one of its columns."""
    (size, bits), memory = TRANSPOSING[body], random_memory()
    outcome = run(kernels()[body], v={8: 16 * LANE}, memory=memory)
    read = np.unpackbits(memory[:1024].reshape(64, 16)[:, :size], bitorder="little").reshape(4, -1, 16, bits)
    found = np.unpackbits(bytes_of(outcome.v[: size // 4]), bitorder="little").reshape(4, 16, -1, bits)
    np.testing.assert_array_equal(found, read.swapaxes(1, 2))


@cases(SCALAR_LOADS)
def test_scalar_load(body):
    count, memory = SCALAR_LOADS[body], random_memory()
    outcome = run(kernels()[body], s={8: 35}, memory=memory)  # the two low bits are ignored
    np.testing.assert_array_equal(outcome.s[:count], memory.view(np.uint32)[12 : 12 + count])


@cases(ODD_ONES)
def test_other_forms(body):
    memory = np.array([0x8281, 0x44332211, *range(2, 1024)], np.uint32)
    assert (run(kernels()[body], v={0: -1, 9: 0x12345678}, memory=memory).v[0] == ODD_ONES[body]).all()


@pytest.mark.parametrize(("rule", "in_range"), [("silicon", 5), ("manual", 7)])
def test_buffer_bounds_go_by_dword(rule, in_range):
    load = "s_mov_b32 s26, 28; buffer_load_dwordx4 v[0:3], v8, s[24:27], 8 offen"
    store = "buffer_store_dwordx4 v[4:7], v8, s[24:27], 8 offen"
    memory, offsets = np.arange(1024, dtype=np.uint32), np.where(LANE < 2, 16 * LANE, 2**31)
    outcome = run(*build([f"{load}; {store}"]), v={8: offsets}, memory=memory, buffer_bounds=rule)
    assert outcome.v[:4].T.ravel().tolist() == [*range(2, 2 + in_range)] + [0] * (256 - in_range)
    assert memory[:12].tolist() == [0, 1] + [0] * in_range + [*range(2 + in_range, 12)]


def test_each_thread_has_its_own_scratch():
    (kernel,) = build([SCRATCH], private_segment_fixed_size=16, enable_private_segment=1)
    np.testing.assert_array_equal(run(kernel, block=(128, 1, 1)).v[0], np.arange(128))


def worked_opcodes():
    return opcodes_in([*BODIES, SCRATCH])


def test_scalar_stores_and_atomics():
    body = (
        "s_store_dwordx2 s[0:1], s[20:21], 8; s_atomic_inc s2, s[20:21], 0 glc; s_atomic_dec s3, s[20:21], 4"
    )
    body += "; s_atomic_cmpswap s[4:5], s[20:21], 16 glc; s_buffer_store_dword s0, s[24:27], 4096"
    memory = np.zeros(MEMORY_BYTES // 4, np.uint32)
    memory[:5] = 6, 0, 0, 0, 50
    outcome = run(*build([body]), s={0: 11, 1: 12, 2: 9, 3: 9, 4: 51, 5: 50}, memory=memory)
    assert memory[:6].tolist() == [7, 9, 11, 12, 51, 0]
    assert outcome.s[2:6].tolist() == [6, 9, 50, 50]


def test_vskip_passes_over_vector_instructions_alone():
    skipped = "v_mov_b32 v0, 1; global_store_dword v71, v70, s[20:21]; s_mov_b32 s1, 5"
    memory = np.zeros(MEMORY_BYTES, np.uint8)
    body = f"s_setvskip s0, 2; {skipped}; s_setvskip s0, 1; v_mov_b32 v1, 1"
    outcome = run(*build([body]), s={0: 4}, memory=memory)
    assert (outcome.v[0, 0], outcome.v[1, 0], outcome.s[1], memory.any()) == (0, 1, 5, False)


def test_m0_beyond_any_lds_masks_a_load_into_lds():
    fill = "s_mov_b32 m0, 0x7fffffff; s_mov_b32 s26, -1; buffer_load_dword v1, s[24:27], 0 offen lds"
    body = f"ds_write_b32 v71, v70; {SETTLE}; {fill}; ds_read_b32 v0, v71"
    assert run(*build([body]), v={1: 1 << 30}).v[0].tolist() == list(range(64))


def test_the_word_of_a_narrow_atomic_may_overhang_but_not_change_what_is_outside():
    load = f"s_mov_b64 exec, 1; global_load_dword v2, v0, s[20:21]; {SETTLE}"
    update = "v_add_u32 v3, v1, v2; v_swap_b32 v2, v3; global_atomic_cmpswap v0, v[2:3], s[20:21]"
    loop, load_alone = build([f"{load}; {update}", load])
    halves = np.array([1, 2, 3, 4], np.uint16)
    run(loop, v={0: 4, 1: 10}, memory=halves[:3])
    assert halves.tolist() == [1, 2, 13, 4]
    for kernel in loop, load_alone:
        with pytest.raises(wavec.KernelFault, match="outside every argument"):
            run(kernel, v={0: 4, 1: 1 << 16}, memory=halves[:3])
    assert halves[3] == 4
