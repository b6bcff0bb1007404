"""Keeps a kernel from reading a Python object whose contents at run time are not known."""

import contextlib
import gc
import io
import operator
import pickle
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from types import FunctionType, GeneratorType
from typing import Any

from wavec.errors import CompileError
from wavec.lang.fingerprint import fingerprint
from wavec.lang.merging import Leaf, Merge
from wavec.lang.state import (
    WRAPPERS,
    Closure,
    Parts,
    Scope,
    Snapshot,
    fill,
    kind_of,
    parts_of,
    reach,
    same_parts,
)
from wavec.lang.tile import Region, RunTime, describe

_CHANGED_ALIAS = "that may be, by a run-time choice, one that has since changed: change a copy"
_CHANGED = "that has changed on some run-time paths only"
_ADVANCED = (
    "that has been advanced or changed under run-time control flow, which Python cannot undo or repeat"
)


class Heap:
    """An object is stale if it could not be merged, or if one that may be the same object has changed."""

    def __init__(self) -> None:
        self.scopes: list[Scope] = []  # of every call in progress
        self._aliases: dict[int, set[int]] = {}  # the objects that each may be at run time
        self._last_seen: dict[int, tuple[Any, Parts]] = {}  # the contents of those objects
        self._stale: dict[int, tuple[Any, str]] = {}  # on this path, with the reason
        self._spent: dict[int, tuple[Any, str]] = {}  # opaque objects, which are stale on every path
        self._watches: list[dict[Any, Callable[[], None]]] = []  # what to check as each open region ends

    def snapshot(self) -> Snapshot:
        self._find_stale()
        snapshot = Snapshot(self.scopes)
        snapshot.stale = self._stale | self._spent
        return snapshot

    def restore(self, snapshot: Snapshot) -> list[Any]:
        """Gives the objects that had changed."""
        for item in (changed := snapshot.changed()):
            fill(item, snapshot.parts(item) or {})
        self._reset(dict(snapshot.stale))
        return changed

    def merge(
        self,
        first: Snapshot,
        second: Snapshot,
        leaf: Leaf,
        region: Region | None = None,
        changed: Iterable[Any] = (),
        reusable: Collection[int] = (),
    ) -> bool:
        """See `Merge`. Says whether any object of `first` has become stale, or an alias of another."""
        merge = Merge(self.scopes, first, second, leaf, region, reusable)
        stale = {id(item): (item, _CHANGED) for item in changed} | first.stale | second.stale
        for mine, theirs, result in merge.pairs.values() if stale else ():
            stale.pop(id(result), None)
            for snapshot, source in (first, mine), (second, theirs):
                if id(source) in snapshot.stale and id(source) in snapshot.objects:
                    stale[id(result)] = result, snapshot.stale[id(source)][1]
        has_new_aliases = self._relate(list(merge.pairs.values()), first, reusable)
        self._reset(stale | merge.broken)
        return has_new_aliases or any(key in first.objects for key in self._stale.keys() - first.stale.keys())

    def _relate(self, pairs: list[tuple[Any, Any, Any]], first: Snapshot, reusable: Collection[int]) -> bool:
        """Two merged objects may be one if they may be on either path."""
        found = []
        for mine, theirs, result in pairs:
            if mine is not theirs or mine is not result:
                mines, theirses = ({id(side), *self._aliases.get(id(side), ())} for side in (mine, theirs))
                others = {id(other) for one, two, other in pairs if id(one) in mines or id(two) in theirses}
                found.append((id(result), (others | (mines | theirses).difference(reusable)) - {id(result)}))
        known = {id(item): item for pair in pairs for item in pair}
        has_new = False
        for key, others in found:
            has_new |= any(other in first.objects for other in others - self._aliases.get(key, set()))
            self._aliases.setdefault(key, set()).update(others)
            for other in (key, *others):
                self._aliases.setdefault(other, set()).update({key} - {other})
                self._last_seen.setdefault(other, (known.get(other), {}))
        return has_new

    def _reset(self, stale: dict[int, tuple[Any, str]]) -> None:
        self._stale = stale
        # Objects that only these tables hold are dropped, or a chain of choices would take quadratic time.
        unheld = _holders((object(), {}))
        for key in [
            key for key, entry in self._last_seen.items() if _holders(entry) <= unheld + (key in stale)
        ]:
            del self._last_seen[key]
            stale.pop(key, None)
            for other in self._aliases.pop(key):
                self._aliases[other].discard(key)
        self._last_seen = {key: (item, parts_of(item)) for key, (item, _) in self._last_seen.items()}

    def _find_stale(self) -> None:
        for key, (item, parts) in self._last_seen.items():
            if not same_parts(item, parts, now := parts_of(item)):
                self._last_seen[key] = item, now
                self._stale |= {
                    other: (self._last_seen[other][0], _CHANGED_ALIAS) for other in self._aliases[key]
                }

    def may_alias(self, first: Any, second: Any) -> bool:
        return id(second) in self._aliases.get(id(first), ())

    def is_chosen(self, item: Any) -> bool:
        """Whether a run-time choice decides which other objects this one, or one in this tuple, is."""
        return any(map(self.is_chosen, item)) if type(item) is tuple else bool(self._aliases.get(id(item)))

    def is_uncertain(self, *values: Any) -> bool:
        """Whether values hold one that is known only at run time, or an object that is chosen then."""
        items = [item for item, _ in reach(values, scopes=False).values()]
        parts = [
            part for item in items if kind_of(type(item)) != "opaque" for part in parts_of(item).values()
        ]
        return any(isinstance(each, RunTime) or id(each) in self._aliases for each in (*values, *parts))

    def check(self, name: str, value: Any) -> None:
        """Refuses a value that holds a stale object."""
        if not (self._aliases or self._stale or self._spent):
            return
        objects = reach([value], scopes=False)
        if not self._aliases.keys().isdisjoint(objects):
            self._find_stale()
        for key, (item, _) in objects.items():
            if stale := self._spent.get(key) or self._stale.get(key):
                raise CompileError(f"{name} {'is' if item is value else 'holds'} {describe(item)} {stale[1]}")
            if isinstance(item, dict | set | frozenset) and any(map(self.is_chosen, item)):
                raise CompileError(f"{name} has a key that may be, by a run-time choice, another object")

    def read(self, name: str, value: Any, is_global: bool = False) -> None:
        """Checks a value, and notes how it stands. No snapshot has a global, so that must stay as it is."""
        self.check(f"`{name}`", value)
        if self._watches and (id(value), is_global) not in self._watches[-1]:
            before = Snapshot([value], scopes=False)
            states = [(item, _state(item)) for item, parts in before.objects.values() if parts is None]

            def check() -> None:
                spent = {id(item): (item, _ADVANCED) for item, state in states if _state(item) != state}
                self._spent |= spent
                if is_global and (spent or before.changed()):
                    raise CompileError(f"the global `{name}` cannot change under run-time control flow")

            self._watches[-1][id(value), is_global] = check

    def watch_helper(self, function: FunctionType) -> None:
        """Python itself is about to run a helper, which may change any global that it names."""
        if self._watches and function not in self._watches[-1]:
            before = fingerprint(function)

            def check() -> None:
                if fingerprint(function) != before:
                    raise CompileError(
                        f"{function.__name__} cannot change a global under run-time control flow"
                    )

            self._watches[-1][function] = check

    def check_changeable(self, item: Any) -> None:
        """Refuses an assignment into an object whose changes would go unseen."""
        kind = kind_of(type(item))
        if (
            self._watches
            and kind != "mutable"
            and not isinstance(item, RunTime | tuple)
            and _state(item) is None
        ):
            raise CompileError(f"{describe(item)} cannot change under run-time control flow")

    @contextlib.contextmanager
    def watching(self, *roots: Any) -> Iterator[None]:
        """For code that runs once at compile time, but any number of times at run time."""
        self._watches.append({})
        try:
            for root in roots:
                self.read("the iterator", root)
            yield
            for check in self._watches[-1].values():
                check()
        finally:
            self._watches.pop()


def _holders(entry: tuple[Any, Parts]) -> int:
    return sys.getrefcount(entry[0])


def _state(item: Any) -> Any:
    """A value that changes when an opaque object does, not counting the objects in it. Else None."""
    if kind_of(type(item)) != "opaque" or isinstance(item, (*WRAPPERS, zip, map, filter, enumerate)):
        return None
    if isinstance(item, GeneratorType):
        held = [each if type(each) in (int, str) else id(each) for each in gc.get_referents(item)]
        return item.gi_frame and item.gi_frame.f_lasti, held
    if hasattr(item, "__length_hint__"):
        return operator.length_hint(item)
    try:
        _Pickler(stream := io.BytesIO()).dump(item)
    except Exception:  # a file, say: assume the worst
        return object() if isinstance(item, Iterator) else None
    return stream.getvalue()


class _Pickler(pickle.Pickler):
    def persistent_id(self, item: Any) -> int | None:
        return id(item) if isinstance(item, RunTime | FunctionType | GeneratorType | Closure) else None
