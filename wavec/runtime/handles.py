"""Names for live programs, by which a graph that torch has compiled refers to them."""

from collections import defaultdict
from functools import cache
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

_numbers: defaultdict[str, "count[int]"] = defaultdict(count)
_programs: WeakValueDictionary[str, Any] = WeakValueDictionary()


def new_handle(program: Any) -> str:
    """Each run of a script gives the same ones, so torch's cache of compiled graphs still hits."""
    _programs[handle := f"{program.name}#{next(_numbers[program.name])}"] = program
    return handle


@cache  # keeps the program alive, since a graph may outlive its other users
def program_of(handle: str) -> Any:
    return _programs[handle]
