"""Random valid kernels with nested control flow, and their check against direct evaluation."""

import numpy as np

import wavec
from tests.random_mlir import arithmetic, effects
from tests.random_mlir.arithmetic import binary, compare, pick, random_type
from tests.random_mlir.kernel import (
    BOOL,
    FLOATS,
    I32,
    INDEX,
    WORKGROUPS,
    Kernel,
    Type,
    Value,
    listed,
    signed,
    types_of,
)
from wavec import pipeline
from wavec.options import Options
from wavec.targets import TARGET_NAMES

MAX_DEPTH = 3
BUDGETS = [(None, None), (64, 48), (32, 32), (24, 24), (16, 20), (14, 16)]  # VGPRs and SGPRs


def _statements(k, count):
    table = arithmetic.STATEMENTS | effects.STATEMENTS
    table |= {branch: 4, counted_loop: 3, while_loop: 1} if len(k.blocks) <= MAX_DEPTH else {}
    if k.block.converged:
        table |= effects.WORKGROUP_STATEMENTS | (effects.WAVE_STATEMENTS if k.block_size % 64 == 0 else {})
    for statement in k.random.choices(list(table), list(table.values()), k=count):
        k.budget -= 1
        if k.budget >= 0 and (result := statement(k)):
            k.keep(result)


def _carried_types(k):
    """Types repeat, so that values can swap."""
    choices = [random_type(k), random_type(k), I32, BOOL, effects.ACCUMULATOR]
    return k.random.choices(choices, [4, 2, 2, 1, 1], k=k.random.randint(0, 4))


def _yielded(k, kinds, own=()):
    return [
        k.random.choice([value for value in own if value.type == kind])
        if own and k.random.random() < 0.4
        else pick(k, kind, uniform=k.random.random() < 0.2)
        for kind in kinds
    ]


def _indented(block, terminator, values):
    return [
        f"  {line}"
        for line in [
            *block.lines,
            f"{terminator} {listed(values)} : {types_of(values)}" if values else terminator,
        ]
    ]


def _assign(state, targets, sources, where):
    new = [state[source.name] for source in sources]
    for target, array in zip(targets, new, strict=True):
        state[target.name] = np.where(where[:, None], array, state.get(target.name, array))


def _publish(k, results):
    k.block.values += results
    for result in results:
        if k.random.random() < 0.3:
            effects.store(k, result)


def _defining(results):
    return f"{listed(results)} = " if results else ""


def branch(k):
    condition, kinds, arms = pick(k, BOOL, uniform=k.random.random() < 0.4), _carried_types(k), []
    for _ in range(2 if kinds or k.random.random() < 0.5 else 1):
        with k.nested(condition.uniform) as block:
            _statements(k, k.random.randint(0, 5))
            arms.append((block, _yielded(k, kinds)))
    results = [k.fresh(kind, uniform=False) for kind in kinds]
    lines = [f"{_defining(results)}scf.if {condition} {f'-> ({listed(kinds)}) ' if kinds else ''}{{"]
    for (block, values), end in zip(arms, ["} else {", "}"][-len(arms) :], strict=True):
        lines += [*_indented(block, "scf.yield", values), end]
    lines[-1] += " {wavec.unlikely}" * (k.random.random() < 0.15)

    def step(state, active):
        taken = state[condition.name][:, 0]
        for (block, values), lanes in zip(arms, (taken, ~taken), strict=False):
            block.run(state, active & lanes)
            _assign(state, results, values, lanes)

    k.add(lines, step)
    _publish(k, results)


def _bound(k, kind, uniform, offset):
    if k.random.random() < 0.3:
        return k.constant(kind, offset + k.random.randrange(4))
    return binary(k, "addi", binary(k, "andi", pick(k, kind, uniform), 3), offset)


def counted_loop(k):
    kind, uniform = Type(k.random.choice(["index", "index", "i32", "i64"])), k.random.random() < 0.6
    start = k.random.choice([0, 0, 0, -2, 2**31 - 12] + [2**31 - 2, 2**32 - 2] * (kind != I32))
    bounds = [_bound(k, kind, uniform or k.random.random() < 0.5, start), _bound(k, kind, uniform, start + 2)]
    bounds.append(k.constant(kind, 1) if k.random.random() < 0.6 else _bound(k, kind, uniform, 1))
    kinds, uniform = _carried_types(k), all(bound.uniform for bound in bounds)
    initial, counter = [*_yielded(k, kinds), k.constant(I32, 1)], k.fresh(kind, uniform)
    kinds.append(I32)  # the same in all lanes, until some leave
    carried, results = ([k.fresh(kind, uniform=False) for kind in kinds] for _ in range(2))
    with k.nested(uniform, [counter, *carried]) as body:
        _statements(k, k.random.randint(1, 6))
        values = [*_yielded(k, kinds[:-1], carried[:-1]), binary(k, "muli", carried[-1], 3)]
    pairs = listed(f"{inside} = {outside}" for inside, outside in zip(carried, initial, strict=True))
    header = f"scf.for {counter} = {bounds[0]} to {bounds[1]} step {bounds[2]}"
    header += f" iter_args({pairs}) -> ({listed(kinds)})" + f" : {kind}" * (kind != INDEX)

    def step(state, active):
        lower, upper, stride = (state[bound.name] for bound in bounds)
        _assign(state, [counter, *carried], [bounds[0], *initial], np.ones_like(active))
        while (active := active & (signed(lower) < signed(upper))[:, 0]).any():
            body.run(state, active)
            _assign(state, carried, values, active)
            lower = state[counter.name] = lower + stride
        _assign(state, results, carried, np.ones_like(active))

    k.add([f"{_defining(results)}{header} {{", *_indented(body, "scf.yield", values), "}"], step)
    _publish(k, results)


def while_loop(k):
    """Its first value counts down, so that it ends."""
    uniform, kinds, result_kinds = k.random.random() < 0.5, _carried_types(k), _carried_types(k)
    initial = [_bound(k, I32, uniform, 0), *_yielded(k, kinds)]
    carried = [k.fresh(I32, uniform), *(k.fresh(kind, uniform=False) for kind in kinds)]
    with k.nested(uniform, carried) as before:
        _statements(k, k.random.randint(0, 3))
        again = compare(k, "sgt", carried[0], 0)
        again = binary(k, "andi", again, pick(k, BOOL, uniform)) if k.random.random() < 0.4 else again
        forwarded = [carried[0], *_yielded(k, result_kinds)]
    received, results = (
        [k.fresh(value.type, uniform and value is forwarded[0]) for value in forwarded] for _ in range(2)
    )
    with k.nested(uniform, received) as after:
        _statements(k, k.random.randint(0, 3))
        values = [binary(k, "subi", received[0], 1), *_yielded(k, kinds)]
    pairs = listed(f"{inside} = {outside}" for inside, outside in zip(carried, initial, strict=True))

    def step(state, active):
        _assign(state, carried, initial, np.ones_like(active))
        while True:
            before.run(state, active)
            _assign(state, results + received, forwarded + forwarded, active)
            if not (active := active & state[again.name][:, 0]).any():
                return
            after.run(state, active)
            _assign(state, carried, values, active)

    lines = [f"{listed(results)} = scf.while ({pairs}) : ({types_of(initial)}) -> ({types_of(results)}) {{"]
    lines += _indented(before, f"scf.condition({again})", forwarded)
    lines += ["} do {", f"^body({listed(f'{value}: {value.type}' for value in received)}):"]
    k.add([*lines, *_indented(after, "scf.yield", values), "}"], step)
    _publish(k, results)


def _declare(k, rng):
    """From 8 to 32 arguments, in any order."""

    def bits(dtype, *shape):
        words = rng.integers(0, 2**64, shape, np.uint64) >> rng.choice([0, 0, 40, 60], shape).astype(
            np.uint64
        )
        return words.astype(dtype)

    parameters = {
        "%narrow": (f"memref<{k.threads}x{effects.SLOTS}xi32>", bits(np.uint32, k.threads, effects.SLOTS)),
        "%wide": (f"memref<?x{effects.SLOTS}xi64>", bits(np.uint64, k.threads, effects.SLOTS)),
    }
    for name, dtype in effects.ATOMIC_TYPES.items():
        rows, columns = effects.TOTALS_SHAPE
        parameters[f"%totals_{name}"] = f"memref<{rows}x{columns}x{name}>", bits(dtype, rows, columns)
    parameters["%scalar_zero"] = "i32", 0
    extra = k.random.choice([2, 4, 6, k.random.randint(2, 26)])
    tables = k.random.randint(1, extra - 1)
    for index in range(tables):
        kind = Type(k.random.choice(["i32", "i32", "i8", "i16", "i64"]))
        parameters[f"%table{index}"] = f"memref<{effects.TABLE}x{kind}>", bits(kind.dtype, effects.TABLE)
    for index in range(extra - tables):
        kind = Type(k.random.choice(["i32", "i32", "i64", "index", "i8", "i16", "f32", "f64"]))
        number = (
            kind.dtype.type(rng.normal() * 10) if kind.element in FLOATS else signed(bits(kind.dtype, 1))[0]
        )
        parameters[f"%scalar{index}"] = str(kind), number.item()
        k.keep(Value(f"%scalar{index}", kind, uniform=True))
    k.parameters = dict(k.random.sample(list(parameters.items()), len(parameters)))


def generate(seed):
    k = Kernel(seed)
    _declare(k, np.random.default_rng(seed))
    threads = np.arange(k.threads)[:, None]
    k.keep(k.op("gpu.block_id x", INDEX, lambda: threads // k.block_size))
    k.local = k.keep(k.op("gpu.thread_id x", INDEX, lambda: threads % k.block_size, uniform=False))
    k.block.lines.append("%thread = gpu.global_id x")
    k.keep(effects.load(k))
    while k.budget > 0:
        _statements(k, k.budget)
    for slot, value in enumerate(
        k.random.sample(k.block.values, min(len(k.block.values), k.random.randint(4, 16)))
    ):
        effects.store(k, value, slot)
    return k


def text_of(k):
    unaliased = " {llvm.noalias, llvm.readonly}"
    arguments = listed(
        f"{name}: {kind}{unaliased * (name.startswith('%table') and name[-1] in '02468')}"
        for name, (kind, _) in k.parameters.items()
    )
    header = f"gpu.func @random({arguments}) workgroup(%lds: {effects.LDS}) kernel"
    header += f" attributes {{known_block_size = array<i32: {k.block_size}, 1, 1>}} {{"
    return "\n".join(["gpu.module @kernels {", header, *_indented(k.block, "gpu.return", []), "}", "}", ""])


def evaluate(k):
    state = {name: np.copy(argument) for name, (_, argument) in k.parameters.items()}
    for name, (kind, argument) in k.parameters.items():
        if name.startswith("%scalar"):
            state[name] = np.full((k.threads, 1), argument).astype(Type(kind).dtype)
    with np.errstate(all="ignore"):
        k.block.run(state, np.ones(k.threads, bool))
    return state


def configuration(seed):
    vgprs, sgprs = BUDGETS[seed // len(TARGET_NAMES) % len(BUDGETS)]
    return TARGET_NAMES[seed % len(TARGET_NAMES)], Options(
        verify=True, max_vgprs=vgprs, max_sgprs=sgprs, check_allocation=True
    )


def check(seed):
    """Compiles and runs one kernel with every check on, and returns its statistics."""
    k, (target, options) = generate(seed), configuration(seed)
    compiled = pipeline.compile_module(pipeline.parse_mlir(text_of(k), f"{seed}.mlir"), None, target, options)
    expected = evaluate(k)
    bounds = ("silicon", "manual")[seed % 2]
    with wavec.use("emulator", seed=seed, strict=True, global_races=True, threads=1, buffer_bounds=bounds):
        wavec.load(compiled.hsaco).launch(
            *(argument for _, argument in k.parameters.values()), grid=(WORKGROUPS, 1, 1)
        )
    for name, (_, found) in k.parameters.items():
        if isinstance(found, np.ndarray):
            np.testing.assert_array_equal(found, expected[name], err_msg=f"{name} of seed {seed}")
    return compiled.stats
