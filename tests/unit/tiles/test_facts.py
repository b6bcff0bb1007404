"""Every fact holds for what random integer arithmetic really gives, wrapping included."""

import operator
import random

import pytest

from wavec.dialect import types
from wavec.dialect.build import constant, value, walk
from wavec.dialect.mlir import ir, new_context
from wavec.lowering.tiles.facts import Facts

LOOP = """
func.func @loop(%start: i8, %stop: i8, %other: i8) {
  %step = arith.constant 4 : i8
  scf.for %i = %start to %stop step %step : i8 {}
  return
}
"""
ON_SIGNED = {"addi": operator.add, "subi": operator.sub, "muli": operator.mul, "minsi": min, "maxsi": max}
ON_SIGNED |= {"andi": operator.and_, "ori": operator.or_, "xori": operator.xor, "shli": operator.lshift}
ON_SIGNED |= {"shrsi": operator.rshift, "floordivsi": operator.floordiv}
ON_UNSIGNED = {"minui": min, "maxui": max, "shrui": operator.rshift, "divui": operator.floordiv}
ON_UNSIGNED |= {"remui": operator.mod}


def wrapped(number, bits):
    return (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def grow(rng, known):
    """A new value, with the number that it has in each iteration."""
    first = rng.choice(list(known)[-6:])
    bits, name = first.type.width, rng.choice([*ON_SIGNED, *ON_UNSIGNED, "cast"])
    if name == "cast":
        name, result = (rng.choice(["extsi", "extui"]), 16) if bits == 8 else ("trunci", 8)
        numbers = [number % 256 if name == "extui" else wrapped(number, 8) for number in known[first]]
        return value(f"arith.{name}", [first], types.integer(result)), numbers
    second = rng.choice([other for other in known if other.type == first.type])
    if (restricted := name[:2] == "sh" or "div" in name or "rem" in name) or rng.random() < 0.5:
        number = rng.randrange(1, 8) if restricted else rng.choice([0, 1, 3, 8, 48, 127, -1, -16, -128])
        known[second := constant(number, first.type)] = [number] * len(known[first])
    pairs = zip(known[first], known[second], strict=True)
    if name in ON_UNSIGNED:
        pairs = ((left % (1 << bits), right % (1 << bits)) for left, right in pairs)
    numbers = [wrapped((ON_SIGNED | ON_UNSIGNED)[name](*pair), bits) for pair in pairs]
    return value(f"arith.{name}", [first, second], first.type), numbers


@pytest.mark.parametrize("seed", range(5))
def test_facts_hold(seed):
    rng = random.Random(seed)
    with new_context(), ir.Location.unknown():
        for _ in range(40):
            module = ir.Module.parse(LOOP)
            function, _, loop, end, _ = walk(module.operation)
            counts, facts = range(rng.randrange(-128, 100), 127, 4), Facts()
            other, counter = (
                function.regions[0].blocks[0].arguments[2],
                loop.regions[0].blocks[0].arguments[0],
            )
            known = {other: [rng.randrange(-128, 128)] * len(counts), counter: list(counts)}
            with ir.InsertionPoint(end):
                for _ in range(25):
                    result, numbers = grow(rng, known)
                    known[result], fact = numbers, facts[result]
                    assert fact.signed[0] <= min(numbers) and max(numbers) <= fact.signed[1]
                    for number in numbers:
                        assert number % fact.divisor == 0 and not fact.avoids(number, number)
                        drift = number - numbers[0]
                        assert drift % fact.drift == 0 if fact.drift else drift == 0
