"""Random memory accesses, and ops across lanes. No thread's result depends on the order of threads."""

import numpy as np

from tests.random_mlir.arithmetic import (
    assemble,
    binary,
    bitcast,
    cast,
    convert,
    disguised,
    pick,
    promised_sum,
    without_nans,
)
from tests.random_mlir.kernel import BOOL, FLOATS, I32, I64, INDEX, Type, signed

TABLE, SLOTS, TOTALS = 256, 40, 8
_ATOMICS = {
    "addi": np.add,
    "xori": np.bitwise_xor,
    "maxu": np.maximum,
    "andi": np.bitwise_and,
    "muli": np.multiply,
}
ATOMIC_TYPES = {"i32": np.uint32, "i64": np.uint64, "i16": np.uint16}
TOTALS_SHAPE = (len(_ATOMICS), TOTALS)
LDS = "memref<512xi32, #gpu.address_space<workgroup>>"
ACCUMULATOR = Type("f32", 4, exact=True)


def _type_of(k, name):
    return k.parameters[name][0]


def _index(k, size):
    """An index below `size`, often with a constant part."""
    offset, modulus = k.random.choice([0, k.random.randrange(size // 2)]), size // 2 - k.random.randrange(2)
    if k.random.random() < 0.6:
        return binary(k, "addi", binary(k, "remui", pick(k, INDEX), modulus), offset)
    start = disguised(k, binary(k, "remui", pick(k, I32), modulus))
    total = (
        promised_sum(k, start, offset, "nuw") if k.random.random() < 0.7 else binary(k, "addi", start, offset)
    )
    return convert(k, total, INDEX)


def _table(k):
    name = k.random.choice([name for name in k.parameters if name.startswith("%table")])
    return name, _type_of(k, name), k.parameters[name][1], _type_of(k, name)[:-1].partition("x")[2]


def load(k):
    name, memref, table, element = _table(k)
    kind, index = Type(element, k.random.choice([1, 1, 2, 3, 4])), _index(k, TABLE - 4)

    def read(indices):
        return table[indices.astype(np.int64) + np.arange(kind.count)]

    if kind.count == 1:
        return k.op(f"memref.load {name}[{index}] : {memref}", kind, read, index)
    if k.random.random() < 0.6:
        return k.op(f"vector.load {name}[{index}] : {memref}, {kind}", kind, read, index)
    mask, other = pick(k, kind.of("i1")), pick(k, kind)
    if k.random.random() < 0.5:
        mask = cast(k, "vector.broadcast", pick(k, BOOL), mask.type)
    text = f"vector.maskedload {name}[{index}], {mask}, {other} : {memref}, {mask.type}, {kind} into {kind}"
    return k.op(text, kind, lambda at, on, kept: np.where(on, read(at), kept), index, mask, other)


def buffer_load(k):
    """About half of the lanes are out of bounds, and read zero."""
    name, memref, table, element = _table(k)
    count = k.random.choice(
        [k.constant(I64, TABLE), binary(k, "andi", pick(k, I64, uniform=True), TABLE - 1)]
    )
    size, buffer = binary(k, "muli", count, table.itemsize), k.fresh(None, uniform=True)
    fat = f"{memref[:-1]}, #amdgpu.address_space<fat_raw_buffer>>"
    k.block.lines.append(
        f"{buffer} = amdgpu.fat_raw_buffer_cast {name} validBytes({size}) : {memref} to {fat}"
    )
    index = binary(
        k,
        "addi",
        _index(k, k.random.choice([TABLE // 2, 2 * TABLE])),
        binary(k, "andi", pick(k, INDEX, True), 63),
    )

    def read(indices, counts):
        return np.where(indices < counts, table[indices % TABLE], 0)

    return k.op(f"memref.load {buffer}[{index}] : {fat}", Type(element), read, index, count)


def as_integer(k, value):
    """All the bits of a value, folded into an i64."""
    if value.type.element in FLOATS:
        value = bitcast(k, without_nans(k, value), value.type.of(f"i{value.type.width}"))
    wide = convert(k, value, value.type.of("i64"))
    if wide.type.count == 1:
        return wide
    weighted = binary(k, "muli", wide, k.constant(wide.type, *range(1, 2 * wide.type.count, 2)))
    text = f"vector.reduction <add>, {weighted} : {wide.type} into i64"
    return k.op(text, I64, lambda array: array.sum(axis=1, keepdims=True), weighted)


def store(k, value=None, slot=None):
    """Into the thread's own row of the output."""
    value, slot = value or k.choose(k.visible()), k.random.randrange(SLOTS) if slot is None else slot
    value, name = (value, "%narrow") if value.type == I32 else (as_integer(k, value), "%wide")
    column = k.constant(INDEX, slot)

    def step(state, active):
        state[name][active, slot] = state[value.name][active, 0]

    k.add([f"memref.store {value}, {name}[%thread, {column}] : {_type_of(k, name)}"], step)


def own_update(k):
    """Reads the thread's own row, with or without changing it."""
    slot, name = k.random.randrange(SLOTS), k.random.choice(["%narrow", "%wide"])
    kind, operation = I32 if name == "%narrow" else I64, k.random.choice([None, None, *_ATOMICS])
    column, operand, result = k.constant(INDEX, slot), pick(k, kind), k.fresh(kind, uniform=False)
    text = f"memref.load {name}[%thread, {column}] : {_type_of(k, name)}"
    if operation:
        text = f"memref.atomic_rmw {operation} {operand}, {name}[%thread, {column}]"
        text += f" : ({kind}, {_type_of(k, name)}) -> {kind}"

    def step(state, active):
        state[result.name] = state[name][:, [slot]]
        if operation:
            state[name][active, slot] = _ATOMICS[operation](
                state[name][active, slot], state[operand.name][active, 0]
            )

    k.add([f"{result} = {text}"], step)
    return result


def shared_update(k):
    kind, (row, operation) = (
        Type(k.random.choice(list(ATOMIC_TYPES))),
        k.random.choice(list(enumerate(_ATOMICS))),
    )
    name, operand, index = f"%totals_{kind}", pick(k, kind), _index(k, TOTALS)
    text = f"memref.atomic_rmw {operation} {operand}, {name}[{k.constant(INDEX, row)}, {index}]"

    def step(state, active):
        _ATOMICS[operation].at(
            state[name][row], signed(state[index.name])[active, 0], state[operand.name][active, 0]
        )

    k.add([f"{k.fresh(kind, False)} = {text} : ({kind}, {_type_of(k, name)}) -> {kind}"], step)


def exchange(k):
    """Takes another thread's value through LDS."""
    kind = Type("i32", k.random.choice([2, 4]))
    value, other = pick(k, kind), _index(k, k.block_size)
    mine, theirs = binary(k, "muli", k.local, kind.count), binary(k, "muli", other, kind.count)
    barrier = k.random.choice(["gpu.barrier", "amdgpu.lds_barrier"])
    k.block.lines += [barrier, f"vector.store {value}, %lds[{mine}] : {LDS}, {kind}", barrier]
    first = np.arange(k.threads) // k.block_size * k.block_size
    text = f"vector.load %lds[{theirs}] : {LDS}, {kind}"
    return k.op(text, kind, lambda array, at: array[first + signed(at)[:, 0]], value, other, uniform=False)


def shuffle(k):
    value, mode = (
        pick(k, Type(k.random.choice(["i32", "f32", "i64", "i16"]))),
        k.random.choice(["xor", "xor", "idx"]),
    )
    offset = k.constant(I32, k.random.choice([1, 2, 4, 8, 16, 32, k.random.randrange(64)]))
    offset = binary(k, "andi", pick(k, I32), 63) if k.random.random() < 0.3 else offset
    threads = np.arange(k.threads)

    def moved(array, offsets):
        return array[(threads if mode == "xor" else threads & ~63) ^ offsets[:, 0]]

    width = k.constant(I32, 64)
    result = k.op("", value.type, moved, value, offset, uniform=False)
    k.block.lines[-1] = (
        f"{result}, {result}_valid = gpu.shuffle {mode} {value}, {offset}, {width} : {value.type}"
    )
    return result


def wave_sum(k):
    value, size = pick(k, I32), k.random.choice([4, 16, 32, 64])
    text = f"gpu.subgroup_reduce add {value} cluster(size = {size}) : (i32) -> i32"
    return k.op(
        text,
        I32,
        lambda array: array.reshape(-1, size).sum(axis=1).repeat(size)[:, None],
        value,
        uniform=False,
    )


def _multiply(a, b, c):
    """Lane l holds row l % 16 of A and of B's transpose, and column l % 16 of C, from 4 * (l // 16) on."""
    a, b = (
        x.astype(np.float32).reshape(-1, 4, 16, 4).transpose(0, 2, 1, 3).reshape(-1, 16, 16) for x in (a, b)
    )
    return c + (a @ b.transpose(0, 2, 1)).reshape(-1, 4, 4, 16).transpose(0, 1, 3, 2).reshape(-1, 4)


def mfma(k):
    halves = Type("f16", 4)
    factors = [assemble(k, [binary(k, "andi", pick(k, I32), 7) for _ in range(4)]) for _ in "ab"]
    a, b = (cast(k, "arith.uitofp", factor, halves) for factor in factors)
    total = pick(k, ACCUMULATOR)
    for _ in range(k.random.randint(1, 3)):
        text = f"amdgpu.mfma 16x16x16 {a} * {b} + {total} : {halves}, {halves}, {ACCUMULATOR}"
        total, a, b = k.op(text, ACCUMULATOR, _multiply, a, b, total, uniform=False), b, a
    return total


STATEMENTS = {load: 4, buffer_load: 2, store: 3, own_update: 2, shared_update: 1}
WORKGROUP_STATEMENTS = {exchange: 1}  # for where all threads are
WAVE_STATEMENTS = {shuffle: 2, wave_sum: 1, mfma: 2}  # and all waves are full
