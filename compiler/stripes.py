"""Runs of layers that advance together, a stripe of rows at a time, and what each such run would cost.

The last layer sets the pace. Every layer before it computes just the rows that its readers need next, so a
map between them needs only a ring of a few rows, and no row is computed twice.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from qcompile.compiler.buffers import (
    Buffer,
    buffer_for,
    can_overwrite_operand,
    choose_residues,
    takes_frames_as_rows,
    work_of,
)
from qcompile.compiler.costs import BLOCK_CYCLES, Machine, conv_cycles
from qcompile.compiler.isa import TABLE_SLOTS, WORD_BYTES
from qcompile.compiler.layers import Layer, Map, ceil_div
from qcompile.compiler.transfers import pixel_costs

_LONGEST_RUN = 10
_LONGEST_FIRST_RUN = 24  # light networks need many layers to hide the loading of their image behind
_STRIPE_ROWS = (1, 2, 3, 4, 7, 14, 28, 56, 112, 224)


class Lifetimes:
    """Which blocks of each map a segment's layers touch, and when. Sets of blocks or maps are bit masks."""

    def __init__(self, layers: Sequence[Layer], needed_after: Mapping[Map, int]) -> None:
        self.needed_after = needed_after
        self._reads: dict[Map, list[tuple[int, int]]] = defaultdict(list)
        self._writes: dict[Map, list[tuple[int, int]]] = defaultdict(list)
        self.first: dict[Map, int] = {}
        self.last: dict[Map, int] = {}
        for n, layer in enumerate(layers):
            for span in layer.reads:
                self._reads[span.map].append((n, span.mask))
            self._writes[layer.dst.map].append((n, layer.dst.mask))
            for span in (*layer.reads, layer.dst):
                self.first.setdefault(span.map, n)
                self.last[span.map] = n
        self.bit = {map: 1 << n for n, map in enumerate(self.first)}

    def read_from(self, map: Map, position: int) -> int:
        return _union_from(self._reads[map], position)

    def written_from(self, map: Map, position: int) -> int:
        return _union_from(self._writes[map], position)


def _union_from(uses: list[tuple[int, int]], position: int) -> int:
    mask = 0
    for n, blocks in reversed(uses):
        if n < position:
            break
        mask |= blocks
    return mask


@dataclass(frozen=True, slots=True)
class Use:
    """A run's use of one map, and its cost if the map's place between runs is DDR."""

    map: Map
    bit: int
    front: np.ndarray  # by stripe: the rows that have been touched by its end
    back: np.ndarray  # by stripe: the first row that is touched from its start on
    read: int
    written: int
    loaded: int
    stored: int
    buffer: Buffer
    load_cycles: float
    store_cycles: float
    ddr_bytes: int


@dataclass(frozen=True, slots=True, eq=False)
class Run:
    start: int
    stop: int
    done: tuple[np.ndarray, ...]  # by layer and stripe: the rows that it has made
    uses: tuple[Use, ...]
    outer: tuple[Use, ...]  # of the maps that matter outside the run
    inner_size: int  # of the other maps' rings
    overwrites: Mapping[Map, Map]  # results that may take the place of their operand
    compute_cycles: np.ndarray  # by stripe
    weight_rows: float  # as they come from DDR
    holds_weights: bool  # they stay in the queue from the first stripe to the last

    @property
    def stripes(self) -> int:
        return len(self.done[0])

    def cycles(self, moved: Sequence[Use]) -> float:
        """While a stripe is computed, the next one is loaded and the one before it stored."""
        if self.stripes == 1:
            return self.compute_cycles[0] + sum(use.load_cycles + use.store_cycles for use in moved)
        busy = np.zeros((3, self.stripes + 2))
        busy[1, 1:-1] = self.compute_cycles
        for use in moved:
            shares = _steps(use.front) / max(1, use.front[-1])
            busy[0, :-2] += shares * use.load_cycles
            busy[2, 2:] += shares * use.store_cycles
        return float(busy.max(axis=0).sum())


def _steps(rising: np.ndarray) -> np.ndarray:
    steps = rising.copy()
    steps[1:] -= rising[:-1]
    return steps


@dataclass
class _Draft:
    """A run that grows towards the front of the network."""

    pace: np.ndarray  # the rows of the last layer
    done: tuple[np.ndarray, ...] = ()
    uses: dict[Map, Use] = field(default_factory=dict)
    demands: dict[Map, list[tuple[int, np.ndarray]]] = field(default_factory=lambda: defaultdict(list))
    overwrites: dict[Map, tuple[Map, np.ndarray]] = field(default_factory=dict)  # by operand
    compute_cycles: np.ndarray = field(default_factory=lambda: np.zeros(1))
    streamed_rows: float = 0
    distinct_rows: int = 0


class Runs:
    """Lists the runs that are worth weighing, for a segment at a number of frames."""

    def __init__(self, layers: Sequence[Layer], lifetimes: Lifetimes, frames: int, machine: Machine) -> None:
        self.layers, self.lifetimes, self.frames, self.machine = layers, lifetimes, frames, machine
        self.target = machine.target
        self.residues = choose_residues(layers, frames, self.target)
        self.whole = {map: self._buffer(map, range(map.blocks), map.height) for map in lifetimes.first}
        self._costs = [_LayerCost(layer, frames, machine) for layer in layers]

    def ending_at(self, stop: int) -> Iterator[Run]:
        height = self.layers[stop - 1].dst.map.height
        yield from self._grow(stop, height, longest=1)
        longest = self._longest_useful(stop)
        if longest:
            for rows in self._stripe_heights(stop - 1):
                yield from self._grow(stop, rows, longest)

    def _longest_useful(self, stop: int) -> int:
        """Stripes gain nothing unless a map is large, or has to pass through DDR."""
        tables: set[bytes] = set()
        useful = False
        length = 0
        for layer in reversed(self.layers[0 if stop <= _LONGEST_FIRST_RUN else stop - _LONGEST_RUN : stop]):
            tables |= {layer.table} if layer.table else set()
            if len(tables) > TABLE_SLOTS:
                break
            length += 1
            if length == 1 or layer.src.map.pixels:
                useful |= any(self._is_awkward(span.map) for span in (*layer.reads, layer.dst))
            elif not useful and self._is_awkward(layer.src.map):
                useful = length <= 3
        return length if useful else 0

    def _is_awkward(self, map: Map) -> bool:
        large = self.whole[map].size > self.target.bank_words // 6
        return large or map in self.lifetimes.needed_after or not self.lifetimes.written_from(map, 0)

    def _stripe_heights(self, position: int) -> list[int]:
        """A ladder of heights, each moved to a neighbour that fills its last group of pixels better."""
        cycles = self._costs[position].cycles
        height = len(cycles) - 1
        chosen = set()
        for rung in (rows for rows in _STRIPE_ROWS if rows < height):
            near = range(rung - rung // 4, min(rung + rung // 8 + 1, height))
            chosen.add(min(near, key=lambda rows: height // rows * cycles[rows] + cycles[height % rows]))
        return sorted(chosen)

    def _grow(self, stop: int, rows: int, longest: int) -> Iterator[Run]:
        height = self.layers[stop - 1].dst.map.height
        draft = _Draft(np.minimum(np.arange(1, ceil_div(height, rows) + 1) * rows, height))
        for start in range(stop - 1, stop - 1 - longest, -1):
            self._prepend(draft, start, stop)
            run = self._finish(draft, start, stop)
            if run.inner_size > self.target.bank_words:
                return
            yield run

    def _prepend(self, draft: _Draft, position: int, stop: int) -> None:
        layer, cost = self.layers[position], self._costs[position]
        dst = layer.dst
        wanted = [rows for blocks, rows in draft.demands[dst.map] if blocks & dst.mask]
        if wanted:
            done = np.maximum.reduce(wanted)
            done[-1] = dst.map.height
        else:
            done = -(-draft.pace * dst.map.height // draft.pace[-1])
        rows = _steps(done)
        before = done - rows
        draft.done = (done, *draft.done)
        draft.compute_cycles = draft.compute_cycles + cost.cycles[rows]
        draft.streamed_rows += cost.weight_rows[rows].sum()
        draft.distinct_rows += cost.distinct_rows

        self._touch(draft, dst.map, done, before, 0, dst.mask, stop)
        for span, needs in zip(layer.reads, layer.row_needs, strict=True):
            front, back = needs.stop[done], needs.start[before]
            draft.demands[span.map].append((span.mask, front))
            self._touch(draft, span.map, front, back, span.mask, 0, stop)
            if span.map in draft.overwrites and np.any(needs.start[done] < draft.overwrites[span.map][1]):
                del draft.overwrites[span.map]
        if (
            layer.operand
            and self.lifetimes.last[layer.operand.map] == position
            and can_overwrite_operand(layer)
            and self.residues[layer.operand.map] == self.residues[dst.map]
        ):
            draft.overwrites[layer.operand.map] = dst.map, done

    def _touch(
        self, draft: _Draft, map: Map, front: np.ndarray, back: np.ndarray, read: int, written: int, stop: int
    ) -> None:
        if earlier := draft.uses.get(map):
            front, back = np.maximum(front, earlier.front), np.minimum(back, earlier.back)
            read, written = read | earlier.read, written | earlier.written
        loaded = read & ~written
        stored = written and written & (
            self.lifetimes.read_from(map, stop) | self.lifetimes.needed_after.get(map, 0)
        )
        # With room for two stripes, one can move to or from DDR while the other is in use.
        doubled = (loaded or stored) and len(front) > 1
        rows = int((front[1:] - back[:-1] if doubled else front - back).max())
        touched = read | written
        ring = self._buffer(map, range((touched & -touched).bit_length() - 1, touched.bit_length()), rows)

        block_bytes = map.height * self.frames * map.planes * map.width * WORD_BYTES
        load_bytes, store_bytes = loaded.bit_count() * block_bytes, stored.bit_count() * block_bytes
        load_cycles = load_bytes / self.machine.load_rate
        if map.pixels:
            frame_cycles, frame_bytes = pixel_costs(map, self.target)
            load_cycles, load_bytes = frame_cycles * self.frames, frame_bytes * self.frames
        overhead = len(front) * self.frames * self.machine.transfer_cycles
        draft.uses[map] = Use(
            map,
            self.lifetimes.bit[map],
            front,
            back,
            read,
            written,
            loaded,
            stored,
            ring,
            load_cycles=loaded and load_cycles + overhead,
            store_cycles=stored and store_bytes / self.machine.store_rate + overhead,
            ddr_bytes=load_bytes + store_bytes,
        )

    def _finish(self, draft: _Draft, start: int, stop: int) -> Run:
        first, last = self.lifetimes.first, self.lifetimes.last
        outer, inner_size = [], 0
        for map, use in draft.uses.items():
            if use.loaded or use.stored or first[map] < start or last[map] >= stop:
                outer.append(use)
            else:
                inner_size += use.buffer.size
        holds = len(draft.pace) > 1 and draft.distinct_rows <= self.target.weight_rows
        return Run(
            start,
            stop,
            draft.done,
            tuple(draft.uses.values()),
            tuple(outer),
            inner_size,
            {new: old for old, (new, _) in draft.overwrites.items() if not draft.uses[old].written},
            draft.compute_cycles,
            draft.distinct_rows if holds else float(draft.streamed_rows),
            holds,
        )

    def _buffer(self, map: Map, blocks: range, rows: int) -> Buffer:
        return buffer_for(map, blocks, rows, self.frames, self.residues[map], self.target.lanes)


class _LayerCost:
    """A layer's cycles and weight rows for a stripe, by the stripe's height. Bank conflicts are left out."""

    def __init__(self, layer: Layer, frames: int, machine: Machine) -> None:
        target, height = machine.target, layer.dst.map.height
        self.cycles, self.weight_rows = np.zeros(height + 1), np.zeros(height + 1)
        self.distinct_rows = sum(
            each.blocks * each.block_rows for each in {part.filters for part in layer.parts}
        )
        shapes = Counter(
            (
                part.y.count,
                part.x.count,
                takes_frames_as_rows(layer, part.y),
                work_of(layer, part).cycles(),
                part.filters.blocks,
                part.filters.block_rows,
            )
            for part in layer.parts
        )
        for (count, width, together, group_cycles, blocks, block_rows), parts in shapes.items():
            rows = np.arange(height + 1) * count / height
            active = parts * np.minimum(rows, 1)  # a part with few rows misses some stripes
            repeats = 1 if together else frames
            groups = np.ceil(np.maximum(rows, 1) * width * (frames // repeats) / target.lanes)
            block_cycles = BLOCK_CYCLES + groups * group_cycles
            self.cycles += active * repeats * (conv_cycles(target) + blocks * block_cycles)
            rereads = repeats * groups if block_rows > target.weight_rows else 1
            self.weight_rows += active * blocks * block_rows * rereads
