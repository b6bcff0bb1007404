"""A list of tensors, which a kernel can index at run time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from wavec.errors import CompileError
from wavec.lang import dtypes
from wavec.lang.active import tracer
from wavec.lang.arithmetic import where
from wavec.lang.dtypes import DType
from wavec.lang.tile import RunTime, Tile, as_tile, describe, operand
from wavec.lang.views import View
from wavec.signature import list_of


@dataclass(frozen=True, eq=False, repr=False)
class TensorList(RunTime):
    """Its tensors have one class and are seen through the first's pointer, so they differ only in place."""

    name: str
    first: View
    numbers: range  # of the arguments `name[0]`, `name[1]`… that it holds

    def __repr__(self) -> str:
        return f"a list of {len(self)} tensors"

    def __len__(self) -> int:
        return len(self.numbers)

    def __bool__(self) -> bool:
        return bool(self.numbers)

    def __iter__(self) -> Iterator[View]:
        return map(self._tensor, self.numbers)

    def __getitem__(self, index: Any) -> Any:
        """An index that is known only at run time, and is out of range, gives an empty tensor."""
        if isinstance(index, slice):
            return replace(self, numbers=self.numbers[index])
        if not isinstance(index := operand(index), Tile):
            return self._tensor(self.numbers[index])  # type: ignore[index]
        if index.shape or index.dtype.kind not in ("signed", "unsigned"):
            raise CompileError(f"the index of {self} must be an integer scalar, not {describe(index)}")
        if not self.first.ndim:
            raise CompileError("only tensors with at least one axis can be chosen at run time")
        inside = (index >= 0) & (index < len(self))
        number = self.numbers.start + index.to(dtypes.i32) * self.numbers.step
        return self._tensor(where(inside, number, 0)).emptied_unless(inside)

    def _tensor(self, number: Any) -> View:
        def read(like: Any, dtype: DType, part: str = "", number: Any = number) -> Any:
            operands, names = [like, as_tile(number, dtypes.i32).value], {"list": self.name, "part": part}
            return tracer().op("wavec.listed", operands, dtype, (), **names)

        first = self.first
        return replace(
            first,
            offset=read(first.pointer, dtypes.i64) - read(first.pointer, dtypes.i64, number=0),
            shape=tuple(
                read(size.value, size.dtype, f".shape{axis}") for axis, size in enumerate(first.shape)
            ),
            byte_strides=tuple(
                read(stride.value, stride.dtype, f".stride{axis}")
                for axis, stride in enumerate(first.byte_strides)
            ),
        )


def tensor_list(**members: View) -> TensorList:
    name, first = next(iter(members.items()))
    return TensorList(list_of(name), first, range(len(members)))
