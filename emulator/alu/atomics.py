"""What each atomic leaves in memory, from the old value, the data and the second data."""

from collections.abc import Iterator

from wavec.emulator.alu.floats import flush
from wavec.emulator.alu.lanes import Lanes, maximum, minimum, where
from wavec.emulator.alu.op import Op, uniform


def _integer(size: int) -> Iterator[tuple[str, Op]]:
    u, i = f"u{size}", f"i{size}"
    yield f"swap_{u}", uniform(u, lambda old, a: a)
    yield f"add_{u}", uniform(u, lambda old, a: old + a)
    yield f"sub_{u}", uniform(u, lambda old, a: old - a)
    yield f"rsub_{u}", uniform(u, lambda old, a: a - old)
    yield f"and_{u}", uniform(u, lambda old, a: old & a)
    yield f"or_{u}", uniform(u, lambda old, a: old | a)
    yield f"xor_{u}", uniform(u, lambda old, a: old ^ a)
    yield f"inc_{u}", uniform(u, lambda old, limit: where(old >= limit, 0, old + 1))
    yield f"dec_{u}", uniform(u, lambda old, limit: where((old == 0) | (old > limit), limit, old - 1))
    yield f"mskor_{u}", uniform(u, lambda old, mask, a: old & ~mask | a)
    yield f"cmpswap_{u}", uniform(u, lambda old, a, expected: where(old == expected, a, old))
    for kind in u, i, f"f{size}":
        yield f"min_{kind}", uniform(kind, minimum)
        yield f"max_{kind}", uniform(kind, maximum)
        yield f"cmpst_{kind}", uniform(kind, lambda old, expected, a: where(old == expected, a, old))


def _add_pairs(old: list[Lanes], data: list[Lanes]) -> list[Lanes]:
    return [x + y for x, y in zip(old, data, strict=True)]


_OPS = {
    **dict(_integer(32)),
    **dict(_integer(64)),
    "add_f32": uniform("f32", lambda old, a: old + a),
    "add_f32.flush": uniform("u32", lambda old, a: (flush(old.view("f32")) + flush(a.view("f32"))).bits),
    "add_f32.exact": uniform("u32", lambda old, a: (old.view("f32") + a.view("f32")).bits),
    "add_f64": uniform("u64", lambda old, a: (old.view("f64") + a.view("f64")).bits),
    "pk_add_f16": uniform("f16x2", _add_pairs),
    "pk_add_bf16": uniform("bf16x2", _add_pairs),
}
ATOMIC_OPS = {f"atomic_{name}": op for name, op in _OPS.items()}
