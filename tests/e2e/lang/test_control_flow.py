"""Python functions give the same results on run-time values as they do in Python."""

import collections
import functools
import itertools
import operator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pytest

import wavec
import wavec.lang as wl

PAIRS = list(itertools.product([-7, -2, 0, 1, 3, 8, 13], [-5, -1, 0, 2, 3, 9]))
FUNCTIONS = []


def case(function):
    FUNCTIONS.append(function)
    return function


@wl.kernel(waves=1)
def apply(pairs: wl.Tensor, out: wl.Tensor, FUNCTION: wl.Const):
    place = wl.workgroup(0)
    out[place] = FUNCTION(pairs[place, 0], pairs[place, 1])


@case
def division(a, b):
    constants = a // 4 + a % 4 * 10 + a // 3 * 100 + a % -3 * 1000 + a // -2 * 10_000 + 17 % (b * b + 1)
    return constants if b == 0 else constants + sum(divmod(a, b)) * 100_000


@case
def short_circuits(a, b):
    guarded = b != 0 and a // b > 1
    return (a and b) + (a or b or 5) * 100 + guarded * 10_000 + (not a) * 20_000 + (-2 <= a < b <= 3) * 40_000


@case
def builtins(a, b):
    tests = any(x > 2 for x in (a, b)) + 2 * all([a, b]) + 4 * (a in (1, b)) + 8 * (b not in [0, 3])
    return (
        min(a, b, 2) + 10 * max([a, b]) + 100 * abs(a) + 1000 * tests + int(float(a) * 1.5) + a**3 + bool(b)
    )


@case
def branches(a, b):
    if a > b:
        a, b = b, a
    elif a == b:
        return -1
    else:
        if b > 5:
            return -2
        a += 100
    return a * 1000 + b


@case
def defined_only_where_control_goes_on(a, b):
    if a < 0:
        return 1
    elif b < 0:  # noqa: RET505
        c = a * b
    else:
        c = 7
    return c


@case
def ranges(a, b):
    total = 0
    for i in range(a):
        total += i
    for i in range(a, b, -2):
        total = total * 3 + i
    if b:
        for i in range(1, a, b):
            total = total * 2 + i
    for i in reversed(range(b, a, 3)):
        total = total * 2 - i
    return total


@case
def loop_variable_outlives_its_loop(a, b):
    i = 50
    for i in range(b, a):  # noqa: B007
        pass
    return i


@case
def break_and_continue(a, b):
    total = 0
    for i in range(10):
        if i == a:
            break
        if i % 3 == b:
            continue
        for j in range(i):
            if j == b:
                break
            total += j
        total += 100
    else:
        total += 100_000
    return total


@case
def return_from_nested_loops(a, b):
    for i in range(a):
        j = 0
        while j < b:
            if i * j == 6:
                return i * 100 + j
            j += 1
    return -1


@case
def endless_loop(a, b):
    steps, n = 0, abs(a * b) + 1
    while True:
        if n == 1:
            return steps
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1


@case
def leaving_an_unrolled_loop(a, b):
    total = 0
    for weight in (1, 10, 100, 1000):
        a -= 2
        if a == b:
            continue
        if a < b:
            break
        total += weight
    for i in wl.unroll(range(3)):
        if b == i:
            return total + 5
    return total


@case
def values_that_swap(a, b):
    x, y, z = a, 1, 2
    for _ in range(b):
        x, y, z = y, z, x + y
    return x * 10_000 + y * 100 + z


@case
def aliases_part_ways(a, b):
    x = y = start = a
    for i in range(b):
        x += 1
        y += start * i
    return x * 1000 + y


@case
def integer_becomes_float(a, b):
    total, count = 0, 0
    for i in range(b):
        total = total + 1 if count == 0 else total + a * 0.5 * i
        count += 2
    return int(total * 2)


@case
def changed_in_place(a, b):
    sums, table = [0, a], {"even": 0, "odd": [0]}
    alias = sums
    for i in range(b):
        sums[0] += alias[1]
        if i % 2:
            table["odd"][0] += i
        else:
            table["even"] -= 1
    return alias[0] + table["even"] * 1000 + table["odd"][0] * 100_000


@case
def rebuilt_lists(a, b):
    current, other = [a, 1], [2, 3]
    for i in range(b):
        current, other = [x + y * i for x, y in zip(other, current, strict=True)], current
    first, *rest = current + other
    return first + sum(rest) * 7


@case
def rotating_queue(a, b):
    queue, part = collections.deque([a, 0, 1]), slice(0, 1)
    for i in range(b):
        queue.append(queue.popleft() + i)
        part = slice(part.stop, part.stop + i)
    return queue[0] * 100 + queue[2] + part.start * 10_000


@case
def set_by_a_closure_and_read_later(a, b):
    latest = -1

    def note(value):
        nonlocal latest
        latest = value

    for i in range(b):
        if i < a:
            note(i)
    return latest


class Span(NamedTuple):
    low: int
    high: int

    def including(self, x):
        if x < self.low:
            return Span(x, self.high)
        return self._replace(high=max(x, self.high))


@dataclass(frozen=True, slots=True)
class Frozen:
    count: int
    label: str


class Counter:
    def __init__(self, start):
        self.total = start if start > 0 else 0

    def __call__(self, *amounts, scale=1):
        for amount in amounts:
            if amount > 0:
                self.total += amount * scale

    @property
    def capped(self):
        return 50 if self.total > 50 else self.total


@case
def objects(a, b):
    span, frozen, counter = Span(0, 0), Frozen(0, "abc"), Counter(a)
    for i in range(b):
        span = span.including(a * (i - 2))
        frozen = replace(frozen, count=frozen.count + len(frozen.label))
        counter(i, a, scale=2)
    return span.low + span.high * 100 + frozen.count * 10_000 + counter.capped * 1_000_000


@case
def closures(a, b):
    calls = 0

    def bump(by=a):
        nonlocal calls
        if by > 0:
            calls += by
        return calls

    for i in range(b):
        bump(i - 1)
    scaled = map(lambda x: x * b if x > 0 else calls, [a, bump()])  # noqa: C417
    return functools.reduce(operator.sub, scaled) + functools.partial(max, 3)(a)


def next_power_of_two(n):
    power = 1
    while power < n:
        power *= 2
    return power


@case
def plain_loops_run_at_compile_time(a, b):
    items = []
    for i in range(next_power_of_two(3)):
        items.append(i)
    return a * len(items) if (c := b + 1) > 2 else c


@case
def wide_counters(a, b):
    total = 0
    for i in range(a + 2**40, b + 2**40):
        total += i % 1000
    return total


def test_a_pipeline_takes_bounds_of_64_bits():
    @wl.kernel(waves=1)
    def kernel(x: wl.Tensor, bounds: wl.Tensor, out: wl.Tensor):
        total = wl.zeros((64,), wl.i32)
        for start in wl.pipeline(bounds[0], bounds[1], 64):
            total += wl.stage(x.tile(start - 2**40, (64,)))
        out[0] = total.sum()

    x, out = np.arange(512, dtype=np.int32), np.zeros(1, np.int32)
    wavec.compile(kernel).launch(x, np.int64([64, 200]) + 2**40, out, grid=1)
    assert out[0] == x[64:256].sum()


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_same_as_python(function):
    out = np.zeros(len(PAIRS), np.int64)
    wavec.compile(apply, FUNCTION=function).launch(np.array(PAIRS, np.int32), out, grid=len(PAIRS))
    assert out.tolist() == [function(*pair) for pair in PAIRS]


def far_ranges(a, b):
    total = wl.cdiv(a, 48) + wl.cdiv(b, 64)
    stride = 1 << 29 if max(a, b) // 2 - min(a, b) // 2 > 200 else 7
    for i in range(a, b, 1 << 29):
        total = total % 999 * 3 + i % 11
    for i in range(b, a, -(1 << 29)):
        total = total % 999 * 3 + i % 11
    for i in range(a, b, stride):
        total = total % 999 * 3 + i % 11
    for i in range(a, b, -stride):
        total = total % 999 * 3 + i % 11
    for i in range(a, b, 3 << 28):
        total = total % 999 * 3 + i % 11
        if total < -(1 << 30):
            break
    for i in range(b, a, -1):
        return total + i % 5 + 1
    return total


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32])
def test_ranges_and_cdiv_do_not_overflow_their_type(dtype):
    limits = np.iinfo(dtype)
    pairs = list(itertools.product([limits.min, 0, 9, limits.max - 2, limits.max], repeat=2))
    out = np.zeros(len(pairs), np.int64)
    wavec.compile(apply, FUNCTION=far_ranges).launch(np.array(pairs, dtype), out, grid=len(pairs))
    assert out.tolist() == [far_ranges(*pair) for pair in pairs]
