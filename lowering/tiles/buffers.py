"""Chooses the layout of each tile in LDS, and whether it gets there directly or through registers."""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Sequence

from wavec.dialect import ops, types
from wavec.dialect.build import attribute, before, blocks, children, error_at, users, walk
from wavec.dialect.layout import (
    LANE_BITS,
    Digit,
    Layout,
    SharedLayout,
    blocked,
    digits,
    layout_of,
    log2,
    lowest_bit,
    padded,
    row_major_digits,
)
from wavec.dialect.mlir import ir
from wavec.dialect.ops import WIDEST_ACCESS
from wavec.lowering.tiles.banks import Arrangement, Pattern, arrange
from wavec.lowering.tiles.conversions import is_odd_slice, isolate_odd_slices
from wavec.lowering.tiles.facts import Facts
from wavec.lowering.tiles.kernel import LOOPS, erase_dead_ops, lds_tiles, wave_count
from wavec.lowering.tiles.pipelining import rings_fit
from wavec.lowering.tiles.shared_access import Reader, SharedAccess, SharedView, plan_access, readers
from wavec.lowering.tiles.windows import CACHE_LINE, Window, whole_byte_run, widest_run
from wavec.machine.targets import Target
from wavec.targets import WAVE_SIZE

Run = tuple[Digit, ...]  # the digits that lie densely at the start of a buffer
_DIRECT_LOAD_BYTES = (16, 4)
_TRANSPOSING_COST = 4  # instructions for each register that is loaded along one axis, written along another
_LANE_BITS_ALONG = 3  # eight runs fill a row of banks
_WRITE_COST = 2  # reads
_WORTH_A_SECOND_BUFFER = 2  # times fewer instructions


def plan_buffers(kernel: ir.Operation, target: Target) -> None:
    waves = wave_count(kernel)
    isolate_odd_slices(kernel, waves)
    facts = Facts()
    for op in walk(kernel):
        if ops.Stage.matches(op):
            stage = ops.Stage.of(op)
            _Planner(op, target).plan_stage(stage, Window(stage.window, facts), waves)
        elif ops.Share.matches(op):
            _Planner(op, target).plan_share(ops.Share.of(op))
    erase_dead_ops(kernel)


def _is_fetched(tile: ir.Operation) -> bool:
    load = ops.Load.defining(tile.operands[0])
    return ops.Stage.matches(tile) or bool(load and load.prefetch)


class _Planner:
    def __init__(self, op: ir.Operation, target: Target) -> None:
        self.op = op
        self.target = target
        self.shape = types.shape_of(op.result)
        self.bits = types.stored_bits(op.result)
        self.whole = SharedView(op.result)
        self.readers = list(readers(op.result))
        self.row_major = any(is_odd_slice(view) for reader in self.readers for view in reader.view.views)
        self._access = functools.cache(self._plan_access)

    def plan_share(self, share: ops.Share) -> None:
        writer = layout_of(share.tile)
        runs = [] if self.row_major else [self._run_of(writer, self.whole), *self._runs_wanted(self.readers)]

        def cost(run: Run) -> int:
            return self._read_cost(self.readers, run) + self._cost(writer, self.whole, run, reading=False)

        self._arrange(share, min(runs, key=cost, default=()), self.readers, writer)

    def plan_stage(self, stage: ops.Stage, window: Window, waves: int) -> None:
        inner = len(self.shape) - 1 if window.unit is None else window.unit
        natural = digits(self.shape, inner)[: log2(widest_run(self.bits))]
        groups = {natural: self.readers} if self.row_major else self._group_readers(natural, waves)
        # Loads return in order, so one small tile in registers would cut a deep pipeline to two stages.
        takes_one_load = types.bytes_of(stage.result) <= waves * WAVE_SIZE * WIDEST_ACCESS
        small = takes_one_load and attribute(self.op.parent, ops.STAGES, 0) > 2
        direct = (small or list(groups) == [natural]) and not self.row_major
        if direct and self._plan_direct(stage, window, natural, waves, replicas=small):
            return
        writer = self._staging_layout(window, inner, list(groups), waves)
        with before(self.op):
            loaded = ops.Load(stage.window, stage.cache, prefetch=True).emit(writer)
            for run, members in groups.items():
                shared = (share := ops.Share(loaded)).emit()
                self._arrange(share, run, members, writer)
                for reader in members:
                    view = shared
                    for step in reversed(reader.view.views):
                        view = dataclasses.replace(step, tile=view).emit()
                    reader.op.operands[reader.position] = view

    def _group_readers(self, natural: Run, waves: int) -> dict[Run, list[Reader]]:
        """The buffers to fill: one, unless its readers run along different axes and cannot transpose."""
        words_per_thread = math.prod(self.shape) * self.bits / (32 * waves * WAVE_SIZE)

        def best(members: Sequence[Reader]) -> Run:
            other = min(self._runs_wanted(members), key=lambda run: self._read_cost(members, run))
            saved = self._read_cost(members, natural) - self._read_cost(members, other)
            cost = 1 if set(other) == set(natural) else _TRANSPOSING_COST
            return other if saved > cost * words_per_thread else natural

        groups = defaultdict(list)
        for reader in self.readers:
            groups[best([reader])].append(reader)
        together = best(self.readers)
        apart = sum(self._read_cost(members, run) for run, members in groups.items())
        split = apart * _WORTH_A_SECOND_BUFFER <= self._read_cost(self.readers, together)
        return dict(groups) if split and self._has_room(len(groups)) else {together: self.readers}

    def _has_room(self, copies: int) -> bool:
        """Whether the copies fit beside their loop's other staged tiles and its largest conversion."""
        loop = self.op.parent if self.op.parent.name in LOOPS else self.op
        # A stage that copies have replaced is not yet erased.
        slots = {op: int(bool(users(op.result))) for op in lds_tiles(loop) if _is_fetched(op)}
        return rings_fit(loop, slots | {self.op: copies}, self.target)

    def _plan_direct(
        self, stage: ops.Stage, window: Window, natural: Run, waves: int, *, replicas: bool
    ) -> bool:
        """Plans a load straight into LDS, which lays the lanes' data side by side, where it can."""
        if self.target.generation < 4 or not window.fits_buffer or self.bits == 6 or not self._has_ring():
            return False
        digit_count = len(row_major_digits(self.shape))
        for piece in _DIRECT_LOAD_BYTES:
            length = log2(widest_run(self.bits, piece))
            whole = piece * 8 >= self.bits and 1 << length <= window.unbroken_run and window.alignment >= 4
            loading = 1 if replicas and piece == _DIRECT_LOAD_BYTES[-1] else waves
            if whole and window.unit is not None and length + LANE_BITS + log2(loading) <= digit_count:
                line = digits(self.shape, window.unit)[: log2(CACHE_LINE * 8 // self.bits)]
                patterns = self._patterns(self.readers, natural)
                buffer = self._search(line, patterns, piece * WAVE_SIZE).padded
                order, moved = tuple(buffer.order), length + LANE_BITS  # what one instruction moves
                # A thread's indexed rows are best neighbours, which may share a page and so its look-up.
                rest = sorted(order[moved:], reverse=window.picks is not None)
                rest.sort(key=lambda digit: digit.axis == window.unit)
                loader = Layout(self.shape, order[:length], order[length:moved], padded(rest, log2(waves)))
                stage.update(layout=str(buffer), loader=str(loader))
                return True
        return False

    def _has_ring(self) -> bool:
        """Whether LDS can hold every stage of the pipeline, if there is one. Otherwise registers hold one."""
        loop = self.op.parent
        if (stages := attribute(loop, ops.STAGES)) is None:
            return True
        staged = filter(ops.Stage.matches, children(blocks(loop)[0]))
        return stages > 1 and rings_fit(loop, dict.fromkeys(staged, stages), self.target)

    def _staging_layout(self, window: Window, inner: int, runs: Sequence[Run], waves: int) -> Layout:
        """Each thread loads a small block, so that it can write runs along another axis than it read."""
        crossing = (digit for run in runs if run and run[0].axis != inner for digit in run)
        across = [digit for digit in dict.fromkeys(crossing) if digit.axis != inner]
        if not across:
            return window.coalesced(waves, widest_run(self.bits))
        room = log2(max(math.prod(map(lowest_bit, self.shape)) // (waves * WAVE_SIZE), 1))
        along = digits(self.shape, inner)[: log2(window.aligned_run)]
        written = min(
            len(across),
            log2(widest_run(self.bits, WIDEST_ACCESS // 2)),
            max(room - log2(widest_run(self.bits, 4 * len(runs))), 0),
        )
        loaded = along[: room - written]
        # Padding cannot part the pieces of one run, so neighbouring lanes must write all of them.
        first = [*digits(self.shape, inner)[len(loaded) :][:_LANE_BITS_ALONG], *across[written:]]
        return blocked(self.shape, inner, [*loaded, *across[:written]], waves, first).with_vector(loaded)

    def _run_of(self, layout: Layout, view: SharedView) -> Run:
        """The run that would give an access its widest instructions, and leave its chunks whole."""
        longest = log2(widest_run(self.bits))
        vector = [view.buffer_digit(digit) for digit in layout.vector]
        if self.bits < 8 and vector:  # packed elements stay in their bytes
            return digits(self.shape, vector[0].axis)[:longest]
        local = [view.buffer_digit(digit) for digit in layout.local_digits()]
        local.sort(key=lambda digit: bool(vector) and digit.axis != vector[0].axis)
        return tuple(dict.fromkeys([*vector, *local]))[:longest]

    def _runs_wanted(self, members: Sequence[Reader]) -> list[Run]:
        return list(dict.fromkeys(self._run_of(reader.layout, reader.view) for reader in members))

    def _plan_access(self, layout: Layout, view: SharedView, run: Run, reading: bool) -> SharedAccess:
        order = list(dict.fromkeys([*run, *row_major_digits(self.shape)]))
        buffer = SharedLayout.dense(self.shape, self.bits, order)
        return plan_access(layout, view, buffer, self.target, reading=reading)

    def _cost(self, layout: Layout, view: SharedView, run: Run, *, reading: bool) -> int:
        """Instructions, with those that repack narrow elements into other registers."""
        access = self._access(layout, view, run, reading)
        within = log2(max(32 // self.bits, 1))
        repacked = access.layout.vector[:within] != layout.vector[:within] and bool(layout.vector)
        repacking = repacked * layout.elements_per_thread * self.bits // 32
        return access.instructions * (1 if reading else _WRITE_COST) + repacking

    def _read_cost(self, members: Sequence[Reader], run: Run) -> int:
        return sum(self._cost(reader.layout, reader.view, run, reading=True) for reader in members)

    def _patterns(
        self, members: Sequence[Reader], run: Run, writer: Layout | None = None
    ) -> tuple[Pattern, ...]:
        accesses = [(reader.layout, reader.view, True) for reader in members]
        patterns = []
        for layout, view, reading in accesses + ([(writer, self.whole, False)] if writer else []):
            access = self._access(layout, view, run, reading)
            if 1 << len(access.layout.vector) < whole_byte_run(self.bits):
                raise error_at(
                    self.op, f"{types.describe(self.op.result)} must be used along the axis it is packed on"
                )
            lanes = tuple(digit and view.buffer_digit(digit) for digit in access.addressed[:LANE_BITS])
            patterns.append(Pattern(lanes, access.piece_bytes, reading, access.instructions))
        return tuple(dict.fromkeys(patterns))

    def _arrange(self, share: ops.Share, run: Run, members: Sequence[Reader], writer: Layout) -> None:
        if self.row_major:
            share.update(layout=str(SharedLayout.row_major(self.shape, self.bits)))
            return
        found = self._search(run, self._patterns(members, run, writer))
        share.update(layout=str(found.padded))
        if self.bits == lowest_bit(self.bits):  # FP6 has no swizzle to take the place of its padding
            share.update(swizzled=str(found.swizzled))

    def _search(self, first: Run, patterns: tuple[Pattern, ...], *unpadded_bytes: int) -> Arrangement:
        return arrange(self.shape, self.bits, first, patterns, self.target.lds_banks, *unpadded_bytes)
