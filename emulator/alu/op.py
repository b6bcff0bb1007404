"""The form of an entry in the tables of opcodes."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple


class Slot(NamedTuple):
    """A result or a source, written `kind`, `kind*count` or `kind@origin` in a signature.

    Kinds are those of `Lanes`, and: bf16; f16x2 and bf16x2, which are pairs; mask, a bit for each lane in
    an SGPR pair; and lane, the lane's number. Functions see 16-bit kinds widened to 32 bits.
    """

    kind: str
    repeat: int  # above 1: a list, in consecutive registers
    origin: str  # of an operand that the assembly does not name: scc, exec, vcc, mode, dst or a modifier

    @property
    def dwords(self) -> int:
        return self.repeat * (2 if self.kind.endswith("64") or self.kind == "mask" else 1)


class Op(NamedTuple):
    signature: str  # "results <- sources"
    function: Callable[..., Any]  # from a value for each source to a result, or a tuple of them

    @property
    def results(self) -> tuple[Slot, ...]:
        return _slots(self.signature.partition("<-")[0])

    @property
    def sources(self) -> tuple[Slot, ...]:
        return _slots(self.signature.partition("<-")[2])


def uniform(kind: str, function: Callable[..., Any]) -> Op:
    """An op whose result and sources all have one kind."""
    arity = function.__code__.co_argcount - len(function.__defaults__ or ())
    return Op(f"{kind} <- " + f"{kind} " * arity, function)


@cache
def _slots(text: str) -> tuple[Slot, ...]:
    slots = []
    for word in text.split():
        shape, _, origin = word.partition("@")
        kind, _, repeat = shape.partition("*")
        slots.append(Slot(kind, int(repeat or 1), origin))
    return tuple(slots)
