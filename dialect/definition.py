"""How a tile op is defined, and what passes can ask of any op.

An op is a subclass of `Op`. Its fields are its operands and attributes, and an instance is a plain record of
them: `Load(window).emit()` creates the op, and `Load.of(op)` reads one.
"""

import dataclasses
import enum
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, NoReturn, Self, dataclass_transform, get_args

from wavec.dialect import types
from wavec.dialect.build import attribute, create, definition, set_attributes
from wavec.dialect.layout import Layout, tile_type
from wavec.dialect.mlir import ir, source_location
from wavec.errors import CompileError

PREFIX = "tile."


class Effect(enum.Flag):
    """What an op does besides giving results. It touches only memory that is among its operands."""

    NONE = 0
    READS_GLOBAL = enum.auto()
    WRITES_GLOBAL = enum.auto()
    READS_LDS = enum.auto()
    WRITES_LDS = enum.auto()
    ALLOCATES = enum.auto()  # its result is new memory in LDS
    ORDERS = enum.auto()  # it waits, or keeps other ops in their places
    ANY = READS_GLOBAL | WRITES_GLOBAL | READS_LDS | WRITES_LDS | ALLOCATES | ORDERS


class Operand(NamedTuple):
    """Marks a field as an operand. The groups of `*` operands of one op are equally long."""

    roles: str  # letters of `types.role_of`
    arity: str = ""  # `?` if optional, `*` for any number


OF_RESULT = "of the result"  # marks a field that is the shape or the element of the result's type


def refuse(message: str) -> NoReturn:
    raise CompileError(message, source_location(ir.Location.current))


@dataclass_transform(eq_default=False)
class Op:
    """The defaults are the cautious ones: such an op is never removed, repeated or moved."""

    name: ClassVar[str]
    effects: ClassVar[Effect] = Effect.ANY
    # Whether it costs so little that it is computed again in each layout (rematerialised), not converted.
    cheap: ClassVar[bool] = False
    # Whether it needs no change when its tiles are padded: no element of padding reaches a real one.
    ignores_padding: ClassVar[bool] = False

    operand_fields: ClassVar[dict[str, Operand]]
    attribute_fields: ClassVar[dict[str, Any]]  # with their types
    result_fields: ClassVar[list[str]]
    checks: ClassVar[list[tuple[str, Callable[[Any], None]]]]  # the functions that annotate fields
    op: ir.Operation

    def __init_subclass__(cls, name: str | None = None) -> None:
        cls.operand_fields, cls.attribute_fields, cls.result_fields, cls.checks = {}, {}, [], []
        for field in dataclasses.fields(dataclasses.dataclass(eq=False, repr=False)(cls)):  # type: ignore[arg-type]
            marks = getattr(field.type, "__metadata__", ())
            cls.checks += [(field.name, mark) for mark in marks if callable(mark)]
            if marks and isinstance(marks[0], Operand):
                cls.operand_fields[field.name] = marks[0]
            elif OF_RESULT in marks:
                cls.result_fields.append(field.name)
            else:
                cls.attribute_fields[field.name] = get_args(field.type)[0] if marks else field.type
        if name:
            cls.name = PREFIX + name
            _DEFINED[cls.name] = cls

    def result_type(self) -> ir.Type | None:
        """The verifier: it refuses wrong operands and attributes, and gives the result's type, if any."""
        return None

    def result_types(self) -> list[ir.Type]:
        """The same, for an op that may have several results."""
        return [] if (result := self.result_type()) is None else [result]

    def verified_types(self) -> list[ir.Type]:
        for name, check in self.checks:
            check(getattr(self, name))
        return self.result_types()

    def tied(self) -> Sequence[ir.Value]:
        """The values whose tiles all have one layout."""
        return [*self.op.results, *self.op.operands]

    def result_layout(self, operand: Layout) -> Layout | None:
        """The layout that an operand's gives the result with no traffic between waves, if it is not tied."""
        return None

    def operand_layout(self, operand: ir.Value, result: Layout) -> Layout | None:
        """The reverse."""
        return None

    def emit(self, layout: Layout | None = None) -> ir.Value:
        """Verifies and creates the op, at the ambient insertion point. Gives its result, if any."""
        return next(iter(self.emit_all(layout)), None)

    def emit_all(self, layout: Layout | None = None) -> list[ir.Value]:
        results = self.verified_types()
        if layout is not None:
            results = [tile_type(layout, result.element_type) for result in results]
        attributes = {name: getattr(self, name) for name in self.attribute_fields}
        self.op = create(self.name, self._operands(), results, attributes)
        return list(self.op.results)

    def update(self, **fields: Any) -> None:
        """Changes operands and attributes of the op in place. The number of operands must stay."""
        vars(self).update(fields)
        set_attributes(self.op, **{name: fields[name] for name in fields if name in self.attribute_fields})
        for position, operand in enumerate(self._operands()):
            self.op.operands[position] = operand

    @property
    def result(self) -> ir.Value:
        return self.op.result

    def _operands(self) -> list[ir.Value]:
        found: list[ir.Value] = []
        for name, operand in self.operand_fields.items():
            if (given := getattr(self, name)) is not None:
                found += given if operand.arity == "*" else [given]
        return found

    @classmethod
    def matches(cls, op: ir.Operation) -> bool:
        return issubclass(_kind_named(op.name), cls)

    @classmethod
    def of(cls, op: ir.Operation) -> Self:
        """The record of an op of this class, or of a subclass. `Op.of` takes any op."""
        kind = _kind_named(op_name := op.name)
        assert issubclass(kind, cls)
        record, operands = object.__new__(kind), [*op.operands] if kind.operand_fields else []
        fields = record.__dict__ = {"op": op}
        for name, at in _places(op_name, len(operands)).items():
            fields[name] = operands[at]
        for name in op.attributes if kind.attribute_fields else ():
            if name in kind.attribute_fields:
                fields[name] = attribute(op, name)
        for name in kind.result_fields:
            fields[name] = (types.shape_of if name == "shape" else types.element_of)(op.result)
        return record

    @classmethod
    def among(cls, ops: Iterable[ir.Operation]) -> list[Self]:
        return [cls.of(op) for op in ops if issubclass(_kind_named(op.name), cls)]

    @classmethod
    def defining(cls, value: ir.Value) -> Self | None:
        """The op that computes a value, if it is of this class."""
        op = definition(value)
        return cls.of(op) if op is not None and cls.matches(op) else None


_DEFINED: dict[str, type[Op]] = {}


def group_length(operands: Iterable[Operand], total: int) -> int:
    """Of each group of `*` operands, in an op that has `total` operands."""
    arities = [operand.arity for operand in operands]
    return max(total - arities.count(""), 0) // max(arities.count("*"), 1)


@functools.cache
def _places(op_name: str, total: int) -> dict[str, int | slice]:
    """Where each field lies among so many operands. An optional one that is absent is left out."""
    kind = _kind_named(op_name)
    length = group_length(kind.operand_fields.values(), total)
    places: dict[str, int | slice] = {}
    position = 0
    for name, (_, arity) in kind.operand_fields.items():
        if arity == "*" or position < total:
            places[name] = slice(position, position + length) if arity == "*" else position
        position += length if arity == "*" else 1
    return places


class Foreign(Op):
    """An op of another dialect, of which nothing is known."""


class Control(Foreign):
    """A loop, a branch or the end of a block. The ops inside speak for themselves."""

    effects = Effect.ORDERS
    ignores_padding = True

    def tied(self) -> Sequence[ir.Value]:
        return ()


class Elementwise(Foreign):
    """Arithmetic on scalars, or on tiles of one shape."""

    effects = Effect.NONE
    cheap = True
    ignores_padding = True


_FOREIGN = {
    "arith": Elementwise,
    "math": Elementwise,
    "gpu.block_id": Elementwise,
    "gpu.grid_dim": Elementwise,
    "wavec.listed": Elementwise,  # see `lowering/select/arguments.py`
    "scf": Control,
}


def kind_of(op: ir.Operation) -> type[Op]:
    return _kind_named(op.name)


@functools.cache
def _kind_named(name: str) -> type[Op]:
    return _DEFINED.get(name) or _FOREIGN.get(name) or _FOREIGN.get(name.partition(".")[0], Foreign)


def has_effect(op: ir.Operation, effects: Effect = Effect.ANY) -> bool:
    """Whether an op may have any of these. One with none is pure: it can be repeated, moved or removed."""
    return bool(_kind_named(op.name).effects._value_ & effects._value_)  # `&` on flags is ten times slower


def is_tile_op(op: ir.Operation) -> bool:
    return bool(op.name.startswith(PREFIX))
