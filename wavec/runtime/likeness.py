"""Recognises torch tensors like earlier ones in one call, where reading each one's layout takes six."""

import sys
from collections.abc import Sequence
from itertools import compress
from typing import Any

from wavec.runtime.arrays import is_torch_tensor
from wavec.signature import WIDE_ALIGNMENT

_PLAIN_TYPES = (int, float, bool, type(None))


class Likeness:
    """It only ever spares work: whatever it does not recognise gets the caller's own checks."""

    def __init__(self, args: Sequence[Any]) -> None:
        self._types = list(map(type, args))
        self._is_tensor = list(map(is_torch_tensor, args))
        self._is_given = [arg is not None for arg in args]
        tensors = list(compress(args, self._is_tensor))
        # What torch.compile guards its graphs with. It compares types, devices, shapes, strides and flags.
        guards = sys.modules["torch"]._C._dynamo.guards.TensorGuards
        self._check = guards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
        self._slots = list(compress(range(len(args)), compress(self._is_tensor, self._is_given)))

    @staticmethod
    def of(args: Sequence[Any]) -> "Likeness | None":
        """None unless the arguments are aligned torch tensors, with perhaps plain numbers and None."""
        others = [arg for arg in args if not is_torch_tensor(arg)]
        if len(others) == len(args) or not all(type(arg) in _PLAIN_TYPES for arg in others):
            return None
        try:
            likeness = Likeness(args)
        except (AttributeError, TypeError):  # the guards are private to torch, and may change
            return None
        return likeness if likeness.values(args) else None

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
