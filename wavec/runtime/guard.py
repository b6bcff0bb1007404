"""Recognises torch tensors like earlier ones in one call, where reading each one's layout takes six."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

from wavec.runtime.arrays import is_torch_tensor
from wavec.runtime.torch_internals import tensor_guard
from wavec.signature import WIDE_ALIGNMENT

NUMBER_TYPES = frozenset((int, float, bool))


class Guard:
    """It only ever spares work: whatever it does not recognise gets the caller's own checks."""

    def __init__(self, args: Sequence[Any]) -> None:
        self._types = list(map(type, args))
        self._is_tensor = list(map(is_torch_tensor, args))
        self._is_given = [arg is not None for arg in args]
        self._check = tensor_guard(list(compress(args, self._is_tensor)))
        self._slots = list(compress(range(len(args)), compress(self._is_tensor, self._is_given)))

    @staticmethod
    def of(args: Sequence[Any]) -> "Guard | None":
        """None unless the arguments are aligned torch tensors, with perhaps plain numbers and None."""
        others = [arg for arg in args if not is_torch_tensor(arg)]
        if len(others) == len(args) or not all(arg is None or type(arg) in NUMBER_TYPES for arg in others):
            return None
        guard = Guard(args)
        return guard if guard.values(args) else None

    def values(self, args: Sequence[Any]) -> list[Any] | None:
        """If the arguments are alike, the address or the number of each that is not None."""
        if [*map(type, args)] != self._types or not self._check(*compress(args, self._is_tensor)):
            return None
        values = [*compress(args, self._is_given)]
        for slot in self._slots:
            address = values[slot] = values[slot].data_ptr()
            if address % WIDE_ALIGNMENT or not address:
                return None
        return values
