"""Random ops without effects. Operands are first brought into the range in which an op is defined."""

import numpy as np

from tests.random_mlir.kernel import FLOATS, I32, INTEGERS, Type, Value, listed, signed


def _truncated_division(x, y):
    return x // y + ((x % y != 0) & ((x < 0) != (y < 0)))


def _on_signed(function):
    return lambda *operands: function(*map(signed, operands))


INTEGER_OPS = {
    "addi": np.add,
    "subi": np.subtract,
    "muli": np.multiply,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "minui": np.minimum,
    "maxui": np.maximum,
    "minsi": _on_signed(np.minimum),
    "maxsi": _on_signed(np.maximum),
}
SHIFTS = {"shli": np.left_shift, "shrui": np.right_shift, "shrsi": _on_signed(np.right_shift)}
DIVISIONS = {
    "divui": np.floor_divide,
    "remui": np.remainder,
    "ceildivui": lambda x, y: x // y + (x % y != 0),
    "divsi": _on_signed(_truncated_division),
    "remsi": _on_signed(np.fmod),
    "floordivsi": _on_signed(np.floor_divide),
    "ceildivsi": _on_signed(lambda x, y: x // y + (x % y != 0)),
}
BIT_COUNTS = {
    "math.ctpop": np.bitwise_count,
    "math.cttz": lambda x: np.bitwise_count(~x & x - 1),
    "math.ctlz": lambda x: 8 * x.itemsize - np.vectorize(lambda number: int(number).bit_length())(x),
    "math.absi": _on_signed(np.abs),
}
FLOAT_OPS = {
    "addf": np.add,
    "subf": np.subtract,
    "mulf": np.multiply,
    "divf": np.divide,
    "maxnumf": np.fmax,
    "minnumf": np.fmin,
    "maximumf": np.maximum,
    "minimumf": np.minimum,
}
FLOAT_FUNCTIONS = {
    "arith.negf": np.negative,
    "math.absf": np.abs,
    "math.floor": np.floor,
    "math.roundeven": np.rint,
    "math.sqrt": np.sqrt,
}
RELATIONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_ALL = INTEGER_OPS | SHIFTS | DIVISIONS | FLOAT_OPS


def random_type(
    k, elements=("i32", "i32", "i32", "i64", "index", "index", "i8", "i16", "f32", "f32", *FLOATS)
):
    return Type(k.random.choice(elements), k.random.choice([1] * 8 + [2, 4, 3]))


def _integer_type(k):
    return random_type(k, ("i32", "i32", "i32", "i64", "index", "index", "i8", "i16"))


def _number(k, kind):
    if kind.element in FLOATS:
        return k.random.choice([0.0, 1.0, -0.5, 4.0, np.inf, k.random.uniform(-100, 100)])
    power = 1 << k.random.randrange(kind.width)
    return k.random.choice(
        [k.random.randint(-4, 70), power, power - 1, -power, k.random.getrandbits(kind.width)]
    )


def pick(k, kind, uniform=False):
    """A value of this type: an earlier one, perhaps converted, or a constant."""
    pool = [value for value in k.visible() if value.uniform or not uniform]
    same = [value for value in pool if value.type == kind]
    if same and (kind.exact or k.random.random() < 0.7):
        return k.choose(same)
    if kind.exact:
        return k.constant(kind, 0)
    if k.random.random() < 0.35:
        return k.constant(kind, *(_number(k, kind) for _ in range(k.random.choice([1, kind.count]))))
    return comparison(k, kind.count, uniform) if kind.width == 1 else convert(k, k.choose(pool), kind)


def binary(k, name, x, y):
    y = k.constant(x.type, y) if isinstance(y, int | float) else y
    return k.op(f"arith.{name} {x}, {y} : {x.type}", x.type, _ALL[name], x, y)


def compare(k, predicate, x, y):
    y = k.constant(x.type, y) if isinstance(y, int | float) else y
    relation = RELATIONS[predicate[-2:]]
    if x.type.element in INTEGERS:
        meaning = _on_signed(relation) if predicate[0] == "s" else relation
        return k.op(f"arith.cmpi {predicate}, {x}, {y} : {x.type}", x.type.of("i1"), meaning, x, y)

    def meaning(left, right):
        return np.where((left != left) | (right != right), predicate[0] == "u", relation(left, right))

    return k.op(f"arith.cmpf {predicate}, {x}, {y} : {x.type}", x.type.of("i1"), meaning, x, y)


def select(k, condition, x, y):
    types = x.type if condition.type.count == 1 else f"{condition.type}, {x.type}"
    return k.op(f"arith.select {condition}, {x}, {y} : {types}", x.type, np.where, condition, x, y)


def cast(k, name, x, kind, meaning=lambda x: x):
    return k.op(f"{name} {x} : {x.type} to {kind}", kind, meaning, x)


def bitcast(k, x, kind):
    name = "arith.bitcast" if x.type.count == kind.count else "vector.bitcast"
    return cast(k, name, x, kind, lambda array: array.view(kind.dtype))


def extract(k, x, index):
    kind = Type(x.type.element)
    return k.op(
        f"vector.extract {x}[{index}] : {kind} from {x.type}", kind, lambda array: array[:, [index]], x
    )


def assemble(k, parts):
    kind = Type(parts[0].type.element, len(parts))
    return k.op(
        f"vector.from_elements {listed(parts)} : {kind}", kind, lambda *arrays: np.hstack(arrays), *parts
    )


def convert(k, x, kind, is_signed=None):
    if x.type.count != kind.count:
        if x.type.count > 1:
            return convert(k, extract(k, x, k.random.randrange(x.type.count)), kind)
        others = [
            k.choose([value for value in k.visible() if value.uniform or not x.uniform])
            for _ in range(kind.count - 1)
        ]
        return assemble(k, [convert(k, part, Type(kind.element)) for part in (x, *others)])
    source, target = x.type.element, kind.element
    is_signed = k.random.random() < 0.5 if is_signed is None else is_signed
    read = (lambda array: -array.astype(np.int8)) if source == "i1" else signed
    meaning = read if is_signed else lambda array: array
    if source == target:
        return x._replace(type=kind)
    if source in FLOATS:
        return _from_float(k, x, kind)
    if target in FLOATS:
        if source == "index" or kind.width < 32:
            return convert(k, convert(k, x, kind.of("i64" if source == "index" else "f32")), kind)
        return cast(k, "arith.sitofp" if is_signed else "arith.uitofp", x, kind, meaning)
    if "index" in (source, target):
        if 1 in (x.type.width, kind.width):
            return convert(k, convert(k, x, kind.of("i32")), kind)
        return cast(k, "arith.index_cast" if is_signed else "arith.index_castui", x, kind, meaning)
    if kind.width < x.type.width:
        return cast(k, "arith.trunci", x, kind, lambda array: array & 1 if kind.width == 1 else array)
    return cast(k, "arith.extsi" if is_signed else "arith.extui", x, kind, meaning)


def without_nans(k, x):
    """A NaN's bits are not specified."""
    return select(k, compare(k, "oeq", x, x), x, k.constant(x.type, 7.0))


def _from_float(k, x, kind):
    if kind.element in FLOATS:
        if "f32" not in (x.type.element, kind.element):
            return convert(k, convert(k, x, kind.of("f32")), kind)
        return cast(k, "arith.extf" if kind.width > x.type.width else "arith.truncf", x, kind)
    if kind.element in ("index", "i1") or k.random.random() < 0.5:
        return convert(k, bitcast(k, without_nans(k, x), kind.of(f"i{x.type.width}")), kind)
    bound = 2.0 ** min(kind.width - 2, 15 if x.type.element == "f16" else 62)
    clamped = binary(k, "minnumf", binary(k, "maxnumf", x, -bound), bound)
    return cast(k, "arith.fptosi", clamped, kind, lambda array: array.astype(np.float64).astype(np.int64))


def comparison(k, count=1, uniform=False):
    kind = Type(random_type(k).element, count)
    relation = k.random.choice(list(RELATIONS))
    prefix = k.random.choice("ou" if kind.element in FLOATS else [""] if relation in ("eq", "ne") else "su")
    return compare(k, prefix + relation, pick(k, kind, uniform), pick(k, kind, uniform))


def integer_op(k):
    kind = _integer_type(k)
    return binary(k, k.random.choice(list(INTEGER_OPS)), pick(k, kind), pick(k, kind))


def index_arithmetic(k):
    """Small numbers, scaled and added as in addresses, where the compiler reasons about ranges."""
    kind = Type(k.random.choice(["i32", "index", "i64", "i16"]))
    total = binary(k, "andi", pick(k, kind), (1 << k.random.randint(1, kind.width - 1)) - 1)
    for _ in range(k.random.randint(1, 4)):
        name = k.random.choice([*INTEGER_OPS, "addi", "addi", "muli", "subi", *SHIFTS, *DIVISIONS])
        operand = k.random.choice([1, 2, 3, 4, 7, 8, 12] + [16, 24, 63, 64, 4096] * (name not in SHIFTS))
        if name in INTEGER_OPS and k.random.random() < 0.5:
            operand = binary(
                k, "muli", binary(k, "andi", pick(k, kind), k.random.choice([1, 15, 1023])), operand
            )
        total = k.keep(binary(k, name, total, operand))
    return total


def edge_mask(k):
    """A lane's position against a uniform bound, as at the edge of a tile."""
    kind, masks = Type(k.random.choice(["i32", "index"])), [7, 63, 2**31 - 1]
    start, bound = (binary(k, "andi", pick(k, kind, uniform=True), k.random.choice(masks)) for _ in range(2))
    position = binary(k, "addi", start, binary(k, "andi", convert(k, k.local, kind), 31))
    sides = [binary(k, "addi", position, k.random.choice([-3, 1, 9, 70])), bound]
    return compare(
        k, k.random.choice("su") + k.random.choice(["lt", "le", "gt", "ge"]), *k.random.sample(sides, 2)
    )


def disguised(k, x):
    """The same i32, but with a range that the compiler cannot see."""
    how = k.random.choice(["addi", "subi", "xori", None])
    return binary(k, how, x, Value("%scalar_zero", I32, uniform=True)) if how else x


def promised_sum(k, x, y, flag):
    """The caller makes sure that it does not wrap."""
    y = k.constant(I32, y) if isinstance(y, int) else y
    return k.op(f"arith.addi {x}, {y} overflow<{flag}> : i32", I32, np.add, x, y)


def sum_without_wrapping(k):
    flag = k.random.choice(["nuw", "nsw"])
    total = disguised(
        k, binary(k, "shrui" if flag == "nuw" else "shrsi", pick(k, I32), k.random.choice([2, 20]))
    )
    for _ in range(k.random.randint(1, 3)):
        other = disguised(k, binary(k, "andi", pick(k, I32), 2**28 - 1))
        total = k.keep(
            promised_sum(k, total, k.random.choice([other, 5, 4100, -9 if flag == "nsw" else 2**29]), flag)
        )
    return convert(k, total, Type("index"))


def shift(k):
    kind = _integer_type(k)
    return binary(
        k, k.random.choice(list(SHIFTS)), pick(k, kind), binary(k, "andi", pick(k, kind), kind.width - 1)
    )


def division(k):
    kind = Type(_integer_type(k).element)
    divisor = pick(k, kind)
    undefined = compare(k, "ule", binary(k, "addi", divisor, 1), 1)  # 0, or -1, which can overflow
    return binary(
        k, k.random.choice(list(DIVISIONS)), pick(k, kind), select(k, undefined, k.constant(kind, 5), divisor)
    )


def bit_count(k):
    name, x = k.random.choice(list(BIT_COUNTS)), pick(k, random_type(k, ("i8", "i16", "i32", "i64")))
    return k.op(f"{name} {x} : {x.type}", x.type, BIT_COUNTS[name], x)


def extended_product(k):
    kind, is_signed = Type(k.random.choice(["i16", "i32", "i32", "i64"])), k.random.random() < 0.5
    x, y = pick(k, kind), pick(k, kind)

    def high(*arrays):
        left, right = ((signed(array) if is_signed else array).astype(object) for array in arrays)
        return (left * right >> kind.width) % (1 << kind.width)

    low = k.keep(binary(k, "muli", x, y))
    result = k.op("", kind, high, x, y)
    k.block.lines[-2:] = [f"{low}, {result} = arith.mul{'us'[is_signed]}i_extended {x}, {y} : {kind}"]
    return result


def float_op(k):
    kind, name = random_type(k, ("f32", "f32", *FLOATS)), k.random.choice([*FLOAT_OPS, *FLOAT_FUNCTIONS])
    x = pick(k, kind)
    if name in FLOAT_FUNCTIONS:
        return k.op(f"{name} {x} : {kind}", kind, FLOAT_FUNCTIONS[name], x)
    result = binary(k, name, x, pick(k, kind))
    return (
        binary(k, "addf", result, 0.0) if name.startswith(("min", "max")) else result
    )  # zeros of either sign


def logic(k):
    kind = random_type(k, ["i1"])
    return binary(k, k.random.choice(["andi", "ori", "xori"]), pick(k, kind), pick(k, kind))


def selection(k):
    kind = random_type(k) if k.random.random() < 0.9 else Type("i1")
    return select(k, pick(k, Type("i1", k.random.choice([1, kind.count]))), pick(k, kind), pick(k, kind))


def conversion(k):
    return convert(k, k.choose(k.visible()), random_type(k))


def rearrangement(k):
    kind = Type(k.random.choice(["i8", "i16", "i32", "i64", "f16"]), k.random.choice([2, 4]))
    x, y = pick(k, kind), pick(k, kind)
    picks = [k.random.randrange(2 * kind.count) for _ in range(k.random.choice([2, 4, 4, 8]))]
    text = f"vector.shuffle {x}, {y} {picks} : {kind}, {kind}"
    result = k.keep(
        k.op(text, Type(kind.element, len(picks)), lambda *arrays: np.hstack(arrays)[:, picks], x, y)
    )
    if kind.element in FLOATS or kind.width * len(picks) < 64:
        return result
    return bitcast(k, result, Type("i32", kind.width * len(picks) // 32))


def reduction(k):
    x = pick(k, Type(k.random.choice(["i8", "i32", "i64"]), 4))
    name, function = k.random.choice([("add", np.add), ("xor", np.bitwise_xor), ("maxui", np.maximum)])
    kind = Type(x.type.element)
    text = f"vector.reduction <{name}>, {x} : {x.type} into {kind}"
    return k.op(text, kind, lambda array: function.reduce(array, axis=1, keepdims=True), x)


# Each adds ops and returns their result. The number is how often it is chosen.
STATEMENTS = {
    integer_op: 8,
    index_arithmetic: 5,
    sum_without_wrapping: 1,
    edge_mask: 2,
    shift: 2,
    division: 1,
    bit_count: 1,
    extended_product: 1,
    float_op: 4,
    comparison: 2,
    logic: 1,
    selection: 2,
    conversion: 2,
    rearrangement: 1,
    reduction: 1,
}
