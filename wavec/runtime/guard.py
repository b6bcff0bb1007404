"""Recognises torch tensors like earlier ones in one call, where reading each one's layout takes six."""

from collections.abc import Sequence
from math import gcd
from operator import itemgetter, methodcaller
from typing import Any

from wavec.runtime.arrays import is_torch_tensor
from wavec.runtime.torch_internals import tensor_guard
from wavec.signature import WIDE_ALIGNMENT

NUMBER_TYPES = frozenset((int, float, bool))
_address = methodcaller("data_ptr")


class Guard:
    """It only ever spares work: whatever it does not recognise gets the caller's own checks."""

    def __init__(self, args: Sequence[Any]) -> None:
        self._types = list(map(type, args))
        places = [index for index, arg in enumerate(args) if is_torch_tensor(arg)]
        # One index would give no sequence.
        self._tensors = itemgetter(*places) if places[1:] else itemgetter(slice(places[0], places[0] + 1))
        self._check = tensor_guard(self._tensors(args))
        given = [index for index, arg in enumerate(args) if arg is not None]
        self._numbers = [(slot, index) for slot, index in enumerate(given) if index not in places]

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
        if [*map(type, args)] != self._types or not self._check(*(tensors := self._tensors(args))):
            return None
        addresses = [*map(_address, tensors)]
        if gcd(*addresses) % WIDE_ALIGNMENT or 0 in addresses:
            return None
        for slot, index in self._numbers:
            addresses.insert(slot, args[index])
        return addresses
