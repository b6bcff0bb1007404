"""Python's objects and built-ins on run-time values give Python's result, or an error with the line."""

import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import itertools
import numbers
import operator
import random
from fractions import Fraction

import numpy as np
import pytest

import wavec
import wavec.lang as wl

PAIRS = list(itertools.product([-3, 0, 1, 2, 5], [0, 1, 2, 3]))
RIGHT, REFUSED = [], {}


def right(function):
    RIGHT.append(function)
    return function


def refused(cause):
    return lambda function: REFUSED.setdefault(function, cause) and function


@wl.kernel(waves=1)
def apply(pairs: wl.Tensor, out: wl.Tensor, FUNCTION: wl.Const):
    place = wl.workgroup(0)
    out[place] = FUNCTION(pairs[place, 0], pairs[place, 1])


def run(function, pairs=PAIRS):
    out = np.zeros(len(pairs), np.int64)
    wavec.compile(apply, FUNCTION=function).launch(np.int32(pairs), out, grid=len(pairs))
    return out.tolist()


class Box:
    everyones = [0]  # noqa: RUF012

    def __init__(self, value):
        if value > 0:
            self.value = value
        else:
            self.value = -1

    def add(self, amount):
        self.value += amount


class CappedBox(Box):
    def add(self, amount):
        if self.value < 4:
            super().add(amount)


class Tally(dict):
    calls = 0


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


@right
def swapped_lists(a, b):
    current, other = [1], [2]
    for i in range(b):
        current[0] = i + a
        current, other = other, current
    return current[0] * 100 + other[0]


@right
def rotated_objects(a, b):
    ring = [Box(a), Box(1), Box(3)]
    for i in range(b):
        ring[0].add(i + 1)
        if i != a:
            ring = ring[1:] + ring[:1]
    return ring[0].value * 10_000 + ring[1].value * 100 + ring[2].value


@right
def swapped_dicts_in_a_while_loop(a, b):
    front, back = {"x": [a]}, {"x": [0]}
    while b > 0:
        back["x"][0] += front["x"][0] + 1
        front, back, b = back, front, b - 1
    return front["x"][0] * 100 + back["x"][0]


@right
def two_names_chosen_together(a, b):
    if a > 0:
        first = second = [1]
    else:
        first = second = [2]
    first[0] += b
    return second[0]


@right
def chosen_and_changed_while_the_others_are_dead(a, b):
    first, second = [1], [1]
    chosen = first if a > 0 else second
    chosen.append(b)
    return sum(chosen)


@right
def a_second_name_after_an_early_return(a, b):
    def pick(items):
        if a > 1:
            return items
        items[0] += 1
        return items

    items = [b]
    pick(items)[0] *= 2
    return items[0]


@right
def held_only_by_a_loop_or_a_method(a, b):
    total, rows = 0, [[0]] * 3
    for row in rows:
        total += row[0]
        if a > 0:
            row[0] += 1
    put = (cell := [0]).__setitem__
    get = functools.partial(operator.getitem, cell, 0)
    for _ in range(b):
        put(0, get() + a)
    return total * 100 + get()


@right
def subclasses_and_cycles(a, b):
    tally, box, counts = Tally(x=0), CappedBox(a), collections.Counter(x=1)
    tally.calls, box.me = 0, box
    for i in range(b):
        tally.calls += 1
        counts["x"] += i
        box.me.add(2)
    return tally.calls * 10_000 + counts["x"] * 100 + box.value


@right
def lookups(a, b):
    found = {1: 10, 2: 20}.get(a, -1) + {(2, 2): [5], (0, 1): [7]}.get((a, b), [0])[0] * 100
    tests = [
        (a, b) in {(2, 2), (1, 3)},
        2 in {a, b},
        (a > 0) is True,
        (a > 0) is not (b > 1),
        [a, 1] == [b, 1],
        (a, b) != (1, 1),
        {"k": a} == {"k": 2},
        a in {1: 0},
        a in list(Level),
        3 in iter([a, b]),
        a in np.arange(2),
    ]
    return found + 1000 * sum(test << place for place, test in enumerate(tests)) + [a, b, 2].count(2) * 30


@right
def ranges_of_any_length(a, b):
    tests = [
        a in range(10**9),
        a not in range(-3, 10**12, 4),
        a in range(5, b, -3),
        2 in range(a),
        a / 2 in range(b),
    ]
    return sum(test << place for place, test in enumerate(tests))


@right
def iterators_used_once(a, b):
    pairs, scale = zip((a, b), (1, 10), strict=True), 1
    scaled = (x * scale for x in (a, b))
    if a < 0:
        return -1
    total, scale = sum(x * y for x, y in pairs), 3
    for _ in range(b):
        fresh = iter([1, 2])
        total += next(fresh) * next(fresh)
    for index, x in enumerate(scaled):
        if x > 5:
            break
        total += index + x
    return total + next(i for i in itertools.count() if i > 2)


@right
def functions_passed_to_python(a, b):
    def larger(x, y):
        return x if x > y else y

    copied = copy.deepcopy([[a], b])
    return (
        functools.reduce(larger, map(int, [a * 1.5, b, round(a / 2)])) + copied[0][0] + isinstance(a, tuple)
    )


class Scaled:
    def __init__(self, value):
        self.__value = value

    def __mul__(self, other):
        return self.__value * (other if isinstance(other, int | float) else other.value())

    def value(self):
        return self.__value


class Shifted(Scaled):
    def __init__(self, value):
        super().__init__(value)
        self.__value = 1


def shifted(x, count):
    assert isinstance(count, int) and not isinstance(x, tuple)
    yield from (x + each for each in range(count))


@right
def class_tests_and_private_names_in_code_that_python_runs(a, b):
    return Shifted(a) * 3 + Scaled(a) * Scaled(b) + sum(shifted(a, 3))


@right
def every_kind_of_parameter(a, b):
    def weigh(x, /, y=2, *rest, z=b, **named):
        return x + 10 * y + 100 * len(rest) + 1000 * z + named.get("x", 0)

    return weigh(a) + weigh(a, b, 0, z=1, x=7)


@right
def reversed_ranges_near_the_ends(a, b):
    digits = 0
    for i in reversed(range(a - 2 * 10**9, 2 * 10**9, 10**9)):
        digits = digits * 10 + i // 10**9 + 4
    for _ in reversed(range(b + 1, b - 2**31, 10**9)):
        digits = -1
    for i in reversed(range(b, a, -2)):
        digits = digits * 5 + i
    return digits


@right
def a_range_of_more_than_2_to_the_31_items(a, b):
    for i in reversed(range(b - 2**31, 2**31 - 1)):
        if i % 8 == b:
            return i
    return a


@refused("`first` is a list that may be")
def second_name_in_a_loop(a, b):
    first, holder = [1], [[0]]
    for _ in range(b):
        holder[0] = first
    holder[0][0] = 5
    return first[0]


@refused("`first` is a list that may be")
def a_name_shared_only_in_the_first_iteration(a, b):
    total, first = 0, [1]
    other = first
    for _ in range(b):
        total += first[0]
        other[0] += 1
        other = [0]
    return total


@refused("`first` is a list that may be")
def changed_by_a_method_with_equal_contents(a, b):
    first, second = [0, 1], [0, 1]
    (first if a else second).reverse()
    return first[0]


@refused("`chosen` is a Box that may be")
def the_original_changes(a, b):
    first, second = Box(1), Box(2)
    chosen = first if a else second
    first.add(1)
    return chosen.value


@refused("an operand is a list that may be")
def changed_while_it_waits_as_an_operand(a, b):
    first, second = [1], [2]

    def change():
        (first if a else second)[0] = 9
        return [0]

    return (first + change())[0]


@refused("`items` is a list that cannot grow")
def growing(a, b):
    items = []
    push = items.append
    if a:
        push(1)
    return len(items)


@refused("change its keys")
def reordered_keys(a, b):
    table = {"x": 1, "y": 2}
    if a:
        table["x"] = table.pop("x")
    return next(iter(table.values()))


def counting():
    yield from itertools.count()


for make in (lambda: iter([1, 1, 2]), counting, lambda: itertools.cycle("ab"), lambda: (x for x in range(9))):

    @refused("`items` .* advanced")
    def advanced_in_a_loop(a, b, make=make):
        items = make()
        for _ in range(b):
            a += next(items) == 1
        return a


@refused("`items` .* advanced")
def advanced_in_a_branch(a, b):
    items = zip([1, 2], [3, 4], strict=True)
    if a:
        next(items)
    return next(items)[0]


@refused("`items` .* advanced")
def left_early(a, b):
    items = iter([1, 2, 3])
    for item in items:
        if item == a:
            break
    return sum(items)


@refused("side effects")
def short_circuit_with_effects(a, b):
    calls = [0]

    def exceeds(x):
        calls[0] += 1
        return x > 1

    return any(exceeds(x) for x in (a, b)) + calls[0]


@refused("`array` is .* changed")
def changed_array(a, b):
    array = np.zeros(1)
    for _ in range(b):
        array.fill(1)
    return array[0]


@refused("`array` is .* changed")
def changed_through_a_view(a, b):
    array = np.zeros(2)
    view = array[:1]
    if a:
        view[0] = 1
    return array[0]


CALLS = 0


def count_call():
    global CALLS
    CALLS += 1
    return CALLS


def remember(item, seen=[]):  # noqa: B006
    seen.append(item)
    return len(seen)


@functools.cache
def shared_list():
    return []


class Odd:
    def __init__(self, value):
        self.value = value

    def __neg__(self):
        return count_call()

    def __bool__(self):
        return self.value is True


for effect in (
    random.random,
    count_call,
    lambda: Box.everyones.append(1),
    lambda: remember(1),
    lambda: shared_list().append(1),
    lambda: globals().update(CALLS=CALLS + 1),
    lambda: -Odd(1),
):

    @refused("cannot change|Random that has been")
    def changes_a_global(a, b, effect=effect):
        for _ in range(b):
            a += effect() or 0
        return a


@functools.cache
def cached_place():
    return wl.workgroup(0) + 1


@refused("was kept")
def kept_in_a_cache(a, b):
    for _ in range(b):
        a += cached_place()
    return a + cached_place()


def forgiving(x):
    with contextlib.suppress(Exception):
        return 1 if x > 0 else 2
    return 0


def matching(x):
    match x:
        case True:
            return 1
    return 0


@dataclasses.dataclass
class Point:
    x: int


@dataclasses.dataclass
class Checked:
    x: int

    def __post_init__(self):
        self.is_whole = isinstance(self.x, numbers.Integral)


def exact_class(x):
    return type(x) is int


def asking(x):
    yield exact_class(x)


def matching_class(x):
    match x:
        case int():
            return 1


dispatched = functools.singledispatch(lambda x: 0)
dispatched.register(int, lambda x: 1)

REFUSED |= {
    lambda a, b: Scaled(1) * a: "no Python number",
    lambda a, b: Checked(a): "no Python number",
    lambda a, b: hasattr(a, "bit_length"): "no Python number",
    lambda a, b: matching_class(a): "no Python number",
    lambda a, b: dispatched(a): "no Python number",
    lambda a, b: isinstance(Level.LOW if a else Level.HIGH, Level): "no Python number",
    lambda a, b: (Level.LOW if a else Level.HIGH).value: "no attribute 'value'",
    lambda a, b: next(asking(a)): r"`type\(x\) is int` cannot test",
    lambda a, b: 1 if Odd(a > 0) else 0: "`is True` cannot test",
    lambda a, b, x=Box(1), y=Box(1): id(x if a else y) == id(x): "identity",  # noqa: B008
    lambda a, b, x=Box(1), y=Box(1): [x if a else y, x].index(x): "one object",  # noqa: B008
    lambda a, b, x=Box(1), y=Box(1): len({x if a else y, x}): "has a key",  # noqa: B008
    lambda a, b: len({a, b}): "cannot be a key",
    lambda a, b: {1: 2}[a]: "cannot be a key",
    lambda a, b: collections.Counter([a, b])[1]: "cannot be a key",
    lambda a, b: id(a) == id(b): "identity",
    lambda a, b: (a if b else 0) is a: "one object",
    lambda a, b: a is Level.LOW: "one object",
    lambda a, b, x=Box(1), y=Box(1): (x if a else y) in [x]: "one object",  # noqa: B008
    lambda a, b: [1, a].index(b): "cannot test",
    lambda a, b: [1, 2].remove(a): "cannot test",
    lambda a, b: min((a, 0), (b, 1))[1]: "cannot test",
    lambda a, b: Point(a) == Point(b): "cannot test",
    lambda a, b: isinstance(a, int): "no Python number",
    lambda a, b: a.__class__ is int: "no Python number",
    lambda a, b: 1 if range(a) else 0: "run-time range",
    lambda a, b: type(a) is int: "no Python number",
    lambda a, b: len(str(a)): "cannot format",
    lambda a, b: "%s" % [a] == "[1]": "cannot format",
    lambda a, b: f"{a!r}" == "1": "cannot format",
    lambda a, b: "".join(map(str, [a])) == "1": "cannot format",
    lambda a, b: a == Fraction(1): "not a Fraction",
    lambda a, b: (a == np.arange(2)).any(): "ndarray",
    lambda a, b: np.array([a, b]).argmax(): "NumPy cannot take",
    lambda a, b: forgiving(a): "cannot test",
    lambda a, b: matching(a > 0): "`case True` cannot test",
}


@pytest.mark.parametrize("function", RIGHT, ids=lambda function: function.__name__)
def test_same_as_python(function):
    assert run(function) == [function(*pair) for pair in PAIRS]


@pytest.mark.parametrize("function", REFUSED, ids=lambda function: str(function.__code__.co_firstlineno))
def test_refused(function):
    with pytest.raises(wavec.CompileError, match=REFUSED[function]) as caught:
        run(function)
    assert caught.value.location.file == __file__


LINKS = range(1, 60)
CHAINS = {
    "elif": "if a == 0: r = 7\n"
    + "".join(f"elif (c := a + b) == {k}: r = c * {k}\n" for k in LINKS)
    + "else: r = b\nreturn r",
    "static": "if a == 0: return 7\n"
    + "".join(f"elif {k % 3} and a == {k} or {k} == 50: return {k}\n" for k in LINKS),
    "return": "".join(f"b += 1\nif a == {k}: return b\n" for k in LINKS) + "return -b",
    "continue": "r = 0\nfor i in range(b):\n"
    + "".join(f" r += 1\n if a + i == {k}: continue\n" for k in LINKS)
    + "return r",
    "expression": "return " + "".join(f"b + {k} if a == {k} else " for k in LINKS) + "-1",
    "or": "return " + " or ".join(f"(a == {k}) * {k}" for k in LINKS) + " or b",
    "sum": "return a" + " + b" * 600,
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_flat_chain_is_not_nesting(tmp_path, name):
    text = "def chain(a, b):\n " + CHAINS[name].replace("\n", "\n ")
    (path := tmp_path / "chain.py").write_text(text)
    exec(compile(text, str(path), "exec"), namespace := {"__name__": "chain"})
    pairs = list(itertools.product([-1, 0, 1, 8, 9, 10, 31, 58, 59, 70], [0, 2]))
    assert run(namespace["chain"], pairs) == [namespace["chain"](*pair) for pair in pairs]
