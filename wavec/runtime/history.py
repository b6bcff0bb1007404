"""Which back end was chosen while each of torch's autograd nodes was recorded.

A backward pass runs after its forward's `wavec.use` block has ended. A checkpoint's recomputation and a
compiled graph's backward carry nothing of ours, but the node that runs them has a number, which says when
it was recorded.
"""

import sys
import threading
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

from wavec.runtime import torch_internals

Choice = Any  # a `Selection`, or None outside every `wavec.use` block

_MOST_CHANGES = 2**16  # the older half is then forgotten


class _Thread(threading.local):
    def __init__(self) -> None:
        self.changes: list[tuple[int, Choice]] = [(0, None)]  # each choice, after its first node's number
        self.records_ops = False
        self.chosen_in: int | None = None  # the node whose backward made the innermost choice


_thread = _Thread()
_latest_changes = _thread.changes  # serves a thread that runs the backward of another's forward


@contextmanager
def recording(choice: Choice, outer: Choice) -> Iterator[None]:
    """Around a block in which `choice` replaces `outer`."""
    has_torch, chosen_before = sys.modules.get("torch"), _thread.chosen_in
    _thread.chosen_in = torch_internals.running_node() if has_torch else None
    # A recomputation starts from the choice outside its function, and enters this block again by itself.
    is_recomputed = has_torch and torch_internals.in_checkpoint()
    if not is_recomputed:
        _change(choice)
    try:
        yield
    finally:
        _thread.chosen_in = chosen_before
        if not is_recomputed:
            _change(outer)


def note_op() -> None:
    """Says that autograd may record an op in this thread."""
    global _latest_changes
    if torch_internals.running_node() is None:
        _thread.records_ops, _latest_changes = True, _thread.changes


def of_forward(choice: Choice) -> Choice:
    """The forward's choice in a backward pass that has made none of its own, and else `choice`."""
    node = torch_internals.running_node() if sys.modules.get("torch") else None
    if node is None or node == _thread.chosen_in:
        return choice
    changes = _thread.changes if _thread.records_ops else _latest_changes
    found = changes[max(bisect_right(changes, node, key=itemgetter(0)) - 1, 0)][1]
    if torch_internals.in_function_forward():  # a recomputation has just recorded that function's node
        _change(found, nodes_back=1)
        _change(choice)
    return found


def _change(choice: Choice, nodes_back: int = 0) -> None:
    changes = _thread.changes
    first = torch_internals.next_node() - nodes_back if sys.modules.get("torch") else 0
    while changes and changes[-1][0] >= first:
        changes.pop()
    if not changes or changes[-1][1] != choice:
        changes.append((first, choice))
    if len(changes) > _MOST_CHANGES:
        del changes[: _MOST_CHANGES // 2]
