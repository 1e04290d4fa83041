"""Cuts a segment into stages and decides which maps stay on chip, by a search over the cost of each choice.

The search walks through the layers in order. At each cut between two layers it keeps the cheapest few ways
of getting there, which differ in the maps that they leave on chip. With a batch, the early layers run frame
by frame and the rest run all frames at once; the search also picks that cut, where every map is in DDR.
"""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from qcompile.compiler.allocation import Request, allocate
from qcompile.compiler.costs import Machine
from qcompile.compiler.isa import ROW_BYTES
from qcompile.compiler.layers import Layer, Map
from qcompile.compiler.stripes import Lifetimes, Run, Runs, Use
from qcompile.compiler.tiles import Tiling, choose_tiling

_BEAM = 5
_TRAFFIC_PENALTY = 0.1  # transfers take bank cycles and bus time from other work, even when they are hidden
_FRAGMENTATION_STEP = 0.94


@dataclass(frozen=True)
class StripedStage:
    layers: Sequence[Layer]
    run: Run
    uses: Mapping[Map, Use]  # with the buffers, loads and stores of this plan


@dataclass(frozen=True)
class TiledStage:
    layers: Sequence[Layer]  # only one
    tiling: Tiling


Stage = StripedStage | TiledStage


@dataclass(frozen=True)
class Phase:
    """Stages that take `frames` frames at a time, and are repeated until the batch is done."""

    frames: int
    stages: tuple[Stage, ...]


@dataclass(frozen=True, slots=True)
class _Path:
    """A way to run the layers up to a cut."""

    cycles: float = 0
    resident: int = 0  # the maps on chip at the cut
    size: int = 0
    prefetched_cycles: float = 0  # the DDR time that the weight queue has in hand
    previous: _Path | None = None
    step: Run | int | None = None  # the last stage: a run, or the number of a tiled layer
    kept: int = 0  # the maps that the last stage brought on chip to stay
    frames: int = 1


def plan_segment(
    layers: Sequence[Layer], needed_after: Mapping[Map, int], batch: int, machine: Machine
) -> tuple[Phase, ...]:
    """`needed_after` has the blocks that must be in DDR when the segment ends."""
    lifetimes = Lifetimes(layers, needed_after)
    searches = {frames: _Search(layers, lifetimes, frames, machine) for frames in {1, batch}}
    capacity = float(machine.target.bank_words)
    while True:
        ends = searches[1].run({0: _Path()}, capacity)
        if batch > 1:
            starts = {cut: replace(path, cycles=batch * path.cycles) for cut, path in ends.items()}
            ends = searches[batch].run(starts, capacity)
        phases = [
            searches[frames].place(list(paths))
            for frames, paths in itertools.groupby(_steps(ends[len(layers)]), lambda path: path.frames)
        ]
        if all(phases):
            return tuple(filter(None, phases))
        capacity *= _FRAGMENTATION_STEP  # the sizes fitted, but not the gaps between them


def _steps(path: _Path) -> list[_Path]:
    steps = []
    while path.previous is not None:
        steps.append(path)
        path = path.previous
    return steps[::-1]


class _Search:
    def __init__(self, layers: Sequence[Layer], lifetimes: Lifetimes, frames: int, machine: Machine) -> None:
        self.layers, self.lifetimes, self.frames, self.machine = layers, lifetimes, frames, machine
        runs = Runs(layers, lifetimes, frames, machine)
        self.whole = runs.whole
        self.runs = {stop: list(runs.ending_at(stop)) for stop in range(1, len(layers) + 1)}
        self.tilings: dict[int, Tiling] = {}
        self.run_costs: dict[tuple[Run, int], tuple[float, float]] = {}  # by the maps that are moved
        self.row_cycles, self.ddr_rate = machine.row_cycles, machine.ddr_rate

    def run(self, starts: Mapping[int, _Path], capacity: float) -> dict[int, _Path]:
        """The best path to each cut that leaves nothing on chip. Paths may begin with any of `starts`."""
        beams = {0: [starts[0]]}
        empty = {0: starts[0]}
        for stop in range(1, len(self.layers) + 1):
            best: dict[int, _Path] = {0: starts[stop]} if stop in starts else {}
            for run in self.runs[stop]:
                for path in beams[run.start]:
                    self._extend(path, run, capacity, best)
            if 0 not in best:
                best[0] = self._tiled(empty[stop - 1], stop - 1)
            elif self.frames == 1 and self._rereads_weights(best[0]):
                best[0] = min(best[0], self._tiled(empty[stop - 1], stop - 1), key=lambda path: path.cycles)
            empty[stop] = best[0]
            beams[stop] = _prune(best)
        return empty

    def _extend(self, path: _Path, run: Run, capacity: float, best: dict[int, _Path]) -> None:
        """Enters in `best` each way of following `path` with `run` that beats what is there."""
        last, whole = self.lifetimes.last, self.whole
        size = path.size + run.inner_size
        resident, lasting = path.resident, path.size
        passing, optional = [], []
        for use in run.outer:
            if use.bit & path.resident:
                if last[use.map] < run.stop:
                    resident, lasting = resident & ~use.bit, lasting - whole[use.map].size
            elif last[use.map] >= run.stop:
                optional.append(use)
            else:
                passing.append(use)
                size += use.buffer.size
        if size > capacity:
            return

        for kept in _choices(optional):
            peak, after = size, lasting
            moved = list(passing)
            for use in optional:
                if use.bit & kept:
                    after += whole[use.map].size
                    peak += 0 if self._overwritten(run, use.map, path) else whole[use.map].size
                    if use.loaded:
                        moved.append(use)
                else:
                    peak += use.buffer.size
                    moved.append(use)
            if peak <= capacity:
                cycles, prefetched = self._cost(run, moved, path.prefetched_cycles)
                rival = best.get(resident | kept)
                if rival is None or path.cycles + cycles < rival.cycles:
                    best[resident | kept] = _Path(
                        path.cycles + cycles, resident | kept, after, prefetched, path, run, kept, self.frames
                    )

    def _overwritten(self, run: Run, map: Map, before: _Path) -> Map | None:
        old = run.overwrites.get(map)
        return old if old is not None and self.lifetimes.bit[old] & before.resident else None

    def _cost(self, run: Run, moved: list[Use], prefetched: float) -> tuple[float, float]:
        """The run's cycles, and the weight queue's lead after it."""
        key = run, sum(use.bit for use in moved)
        if key not in self.run_costs:
            self.run_costs[key] = run.cycles(moved), sum(use.ddr_bytes for use in moved) / self.ddr_rate
        cycles, traffic = self.run_costs[key]
        weights = run.weight_rows * self.row_cycles
        bus = max(weights, run.weight_rows * ROW_BYTES / self.ddr_rate + traffic)
        room = self.machine.target.weight_rows * self.row_cycles
        if run.holds_weights:  # all of them are needed in the first stripe
            cycles += max(0, weights - prefetched - run.compute_cycles[0])
            room -= weights
        cycles = max(cycles, bus - prefetched)
        return cycles + _TRAFFIC_PENALTY * bus, min(room, prefetched + cycles - bus)

    def _rereads_weights(self, path: _Path) -> bool:
        """Whether its last stage waits for its weights in each stripe. Tiles can cut channels instead."""
        run = path.step
        if not isinstance(run, Run) or run.stripes == 1:
            return False
        return bool(run.weight_rows * self.row_cycles > run.compute_cycles.sum())

    def _tiled(self, path: _Path, position: int) -> _Path:
        if position not in self.tilings:
            self.tilings[position] = choose_tiling(self.layers[position], self.machine)
        return _Path(path.cycles + self.tilings[position].cycles, previous=path, step=position)

    def place(self, steps: list[_Path]) -> Phase | None:
        """Gives the steps' buffers their addresses, if they fit."""
        requests: dict[Hashable, Request] = {}
        resident: dict[Map, Hashable] = {}  # the key of its request
        keyed_uses = [list(self._keyed_uses(path, time, resident)) for time, path in enumerate(steps)]
        for time, uses in enumerate(keyed_uses):
            for key, use in uses:
                wish = range(time - bool(use.loaded), time + 1 + bool(use.stored))
                request = Request(use.buffer.size, range(time, time + 1), wish)
                requests[key] = requests[key].until(request) if key in requests else request
        bases = allocate(requests, self.machine.target.bank_words)
        if bases is None:
            return None

        stages: list[Stage] = []
        for path, uses in zip(steps, keyed_uses, strict=True):
            if isinstance(run := path.step, Run):
                placed = {
                    use.map: replace(use, buffer=replace(use.buffer, base=bases[key])) for key, use in uses
                }
                stages.append(StripedStage(self.layers[run.start : run.stop], run, placed))
            elif run is not None:
                stages.append(TiledStage([self.layers[run]], self.tilings[run]))
        return Phase(self.frames, tuple(stages))

    def _keyed_uses(
        self, path: _Path, time: int, resident: dict[Map, Hashable]
    ) -> Iterator[tuple[Hashable, Use]]:
        """Uses that have the same key share a buffer. Enters in `resident` the maps that the step keeps."""
        if not isinstance(path.step, Run) or path.previous is None:
            return
        for use in path.step.uses:
            if use.bit & path.kept:
                old = self._overwritten(path.step, use.map, path.previous)
                resident[use.map] = use.map if old is None else resident[old]
            if use.map in resident:
                yield resident[use.map], self._as_planned(use, path)
            else:
                yield (use.map, time), use

    def _as_planned(self, use: Use, path: _Path) -> Use:
        """The use of a map that is on chip as a whole. It is loaded once, and stored only for others."""
        assert isinstance(path.step, Run)
        map, start = use.map, path.step.start
        loaded = 0
        if use.bit & path.kept:
            loaded = self.lifetimes.read_from(map, start) & ~self.lifetimes.written_from(map, start)
        front = use.front.copy()
        front[-1] = map.height
        stored = use.written & self.lifetimes.needed_after.get(map, 0)
        return replace(use, buffer=self.whole[map], loaded=loaded, stored=stored, front=front, back=0 * front)


def _choices(uses: list[Use]) -> Iterator[int]:
    """The sets of these maps that are worth trying to keep."""
    every = sum(use.bit for use in uses)
    yield from dict.fromkeys([every, 0, *(use.bit for use in uses), *(every - use.bit for use in uses)])


def _prune(best: Mapping[int, _Path]) -> list[_Path]:
    """The cheapest paths, and of the rest those that leave more room than any cheaper one."""
    paths = sorted(best.values(), key=lambda path: path.cycles)
    kept = paths[:2]
    for path in paths[2:]:
        if path.resident == 0 or (len(kept) < _BEAM and path.size < min(other.size for other in kept)):
            kept.append(path)
    return kept
