"""Reads one of transformers' mask functions, by calling it on symbols for the indices of query and key."""

from collections.abc import Callable
from typing import Any, Self

from torch import Tensor
from torch.overrides import TorchFunctionMode

UNBOUNDED = -1


class Conditions:
    """A conjunction: how far a key may lie to each side of its query, and sequences that they must share."""

    device = None

    def __init__(
        self,
        lefts: tuple[int, ...] = (),
        rights: tuple[int, ...] = (),
        sequence_ids: tuple[Tensor, ...] = (),
        by_position_ids: bool = False,  # the bounds are on those, which rise by one only within a sequence
    ) -> None:
        self.lefts, self.rights, self.sequence_ids = lefts, rights, sequence_ids
        self.by_position_ids = by_position_ids

    @property
    def window(self) -> tuple[int, int]:
        return min(self.lefts) if self.lefts else UNBOUNDED, min(self.rights) if self.rights else UNBOUNDED

    def __and__(self, other: "Conditions") -> "Conditions":
        return Conditions(
            self.lefts + other.lefts,
            self.rights + other.rights,
            self.sequence_ids + other.sequence_ids,
            self.by_position_ids or other.by_position_ids,
        )

    def __bool__(self) -> bool:
        raise TypeError("not a conjunction")

    def to(self, _device: Any) -> Self:
        return self


class _Index:
    """`query * q + key * k + constant`. With a `table`, q and k stand for its entries at those indices."""

    def __init__(self, query: int, key: int, constant: int = 0, table: Tensor | None = None) -> None:
        self.query, self.key, self.constant, self.table = query, key, constant, table

    def is_plain(self) -> bool:
        return (self.query, self.key, self.constant) in ((1, 0, 0), (0, 1, 0))

    def new_ones(self, _shape: Any, dtype: Any) -> Conditions:
        return Conditions()

    def __add__(self, other: Any) -> "_Index":
        return self._plus(1, other)

    def __sub__(self, other: Any) -> "_Index":
        return self._plus(-1, other)

    def __abs__(self) -> "_Magnitude":
        return _Magnitude(self)

    def __ge__(self, other: Any) -> Conditions:
        return self._plus(-1, other).at_least(0)

    def __gt__(self, other: Any) -> Conditions:
        return self._plus(-1, other).at_least(1)

    def __le__(self, other: Any) -> Conditions:
        return self._plus(-1, other).negated().at_least(0)

    def __lt__(self, other: Any) -> Conditions:
        return self._plus(-1, other).negated().at_least(1)

    def __eq__(self, other: Any) -> Any:
        difference = self - other
        if self.table is None or difference.constant or not difference.is_distance():
            raise TypeError("not a test for one sequence")
        return Conditions(sequence_ids=(self.table,))

    def __bool__(self) -> bool:
        raise TypeError("not a bound")

    def is_distance(self) -> bool:
        return (self.query, self.key) in ((1, -1), (-1, 1))

    def negated(self) -> "_Index":
        return _Index(-self.query, -self.key, -self.constant, self.table)

    def at_least(self, least: int) -> Conditions:
        reach, by_table = self.constant - least, self.table is not None
        if reach >= 0 and self.is_distance():
            lefts, rights = ((), (reach,)) if self.query == 1 else ((reach,), ())
            return Conditions(lefts, rights, (), by_table)
        if reach >= 0 and self.is_plain() and not by_table:
            return Conditions()
        raise TypeError("not a window")

    def _plus(self, sign: int, other: Any) -> "_Index":
        if isinstance(other, int):
            other = _Index(0, 0, other, self.table)
        if not isinstance(other, _Index) or other.table is not self.table:
            raise TypeError("not a bound")
        query, key = self.query + sign * other.query, self.key + sign * other.key
        return _Index(query, key, self.constant + sign * other.constant, self.table)


class _Magnitude:
    def __init__(self, of: _Index) -> None:
        self.of = of

    def __le__(self, bound: int) -> Conditions:
        return (self.of <= bound) & (self.of.negated() <= bound)


class _Tables(TorchFunctionMode):  # type: ignore[misc]
    """Lets a tensor be indexed by the batch and a symbol. torch.compile asks only a mode about an index."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is Tensor.__getitem__ and isinstance(args[1], tuple):
            table, (batch, index) = args
            if batch is ... and isinstance(index, _Index) and index.table is None and index.is_plain():
                return _Index(index.query, index.key, 0, table)
        raise TypeError("not a bound")


def conditions_of(function: Callable[..., Any]) -> Conditions | None:
    """None for a function that does anything else, and so needs a dense mask."""
    try:
        with _Tables():
            found = function(..., None, _Index(1, 0), _Index(0, 1))
    except (TypeError, AttributeError, ValueError):
        return None
    is_understood = isinstance(found, Conditions) and len(found.sequence_ids) <= 1
    return found if is_understood and (found.sequence_ids or not found.by_position_ids) else None
