"""What a segment works on, with the bookkeeping that finds unordered and undefined accesses.

Instructions run here one at a time, in program order. The chip gives the same result under every timing only
if the tokens order each pair of accesses that conflict, and that is what `Ledger` checks.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qcompile.compiler import isa
from qcompile.compiler.isa import WORD_BYTES, Engine, Region
from qcompile.compiler.registers import Fault
from qcompile.compiler.targets import Target
from qcompile.sim.device import SimulationError

WRITABLE = (Region.SCRATCH, Region.OUTPUT)


class ChipFault(Exception):
    """Something that the chip itself detects, and reports in its error registers."""

    def __init__(self, fault: Fault, reason: str) -> None:
        super().__init__(reason)
        self.fault = fault


@dataclass(frozen=True)
class Turn:
    """Instruction `number` (from 1) of an engine, and how many of each engine's must finish before it."""

    engine: Engine
    number: int
    finished: tuple[int, ...]


class Ledger:
    """For each cell of one memory, the last instruction of each engine to write it and to use it."""

    def __init__(self, cells: int, describe: Callable[[int], str], starts_defined: bool) -> None:
        self._written = np.zeros((len(Engine), cells), np.int32)
        self._used = np.zeros((len(Engine), cells), np.int32)
        self._defined = None if starts_defined else np.zeros(cells, bool)
        self._engines: set[Engine] = set()
        self._describe = describe

    def read(self, turn: Turn, cells: np.ndarray) -> None:
        if self._defined is not None and not (defined := self._defined[cells]).all():
            cell = self._describe(int(cells[defined.argmin()]))
            raise SimulationError(f"reads {cell}, which this segment has not written")
        self._claim(turn, cells, self._written, "reads", "written")

    def write(self, turn: Turn, cells: np.ndarray) -> None:
        self._claim(turn, cells, self._used, "writes", "used")
        self._written[turn.engine][cells] = turn.number
        if self._defined is not None:
            self._defined[cells] = True

    def _claim(self, turn: Turn, cells: np.ndarray, history: np.ndarray, action: str, past: str) -> None:
        for engine in sorted(self._engines - {turn.engine}):
            numbers = history[engine][cells]
            if numbers.max(initial=0) > turn.finished[engine]:
                name, needed = engine.name.lower(), int(numbers.max())
                raise SimulationError(
                    f"{action} {self._describe(int(cells[numbers.argmax()]))}, {past} by the {name} engine, "
                    f"and the tokens do not order the two: it needs after_{name} >= {needed}, "
                    f"but only {turn.finished[engine]} is certain"
                )
        self._engines.add(turn.engine)
        self._used[turn.engine][cells] = turn.number


class FeatureMemory:
    """Word `index * lanes + bank` is a *cell*. One more cell, past the last, stands in for padding."""

    def __init__(self, target: Target) -> None:
        self._lanes = target.lanes
        self.padding_cell = target.feature_words
        self.words = np.zeros((target.feature_words + 1, WORD_BYTES), np.uint8)
        self.ledger = Ledger(target.feature_words, self.describe, starts_defined=False)

    def describe(self, cell: int) -> str:
        index, bank = divmod(cell, self._lanes)
        return f"feature word {cell} (index {index} of bank {bank})"

    def cells(
        self, base: int, ring: int, addresses: np.ndarray, used: np.ndarray | None = None
    ) -> np.ndarray:
        """Where words of a buffer lie. Those that are not `used` become the padding cell."""
        if ring > isa.NO_RING:
            raise SimulationError(f"has a ring of {ring}, and the largest is {isa.NO_RING}")
        cells = addresses % (self._lanes << ring)
        cells += base * self._lanes
        if (highest := int(cells.max(initial=0, where=True if used is None else used))) >= self.padding_cell:
            raise SimulationError(f"addresses {self.describe(highest)}, which is past the end of the bank")
        return cells if used is None else np.where(used, cells, self.padding_cell)


class WeightQueue:
    """Rows wait here as soon as they are asked for; the checks say whether the real queue has the room."""

    def __init__(self, target: Target) -> None:
        self._capacity = target.weight_rows
        self._chunks: deque[np.ndarray] = deque()
        self._requests: deque[tuple[int, tuple[int, ...]]] = deque()  # first row, and what it waited for
        self._unfinished: deque[int] = deque()  # the end row of each `Weights` that may still lack room
        self._head = self._tail = self._read_end = 0
        self.waited_for = (0,) * len(Engine)  # by every `Weights` whose rows have been read

    def __len__(self) -> int:
        return self._tail - self._head

    def append(self, rows: np.ndarray, turn: Turn) -> None:
        while self._unfinished and self._unfinished[0] <= self._head + self._capacity:
            self._unfinished.popleft()
        if (len(self._unfinished) + 1) * isa.Weights.BYTES > isa.QUEUE_BYTES[Engine.WEIGHTS]:
            raise ChipFault(
                Fault.STALL, "deadlocks: earlier Weights fill their queue and wait for a later Conv"
            )
        self._chunks.append(rows)
        self._requests.append((self._tail, turn.finished))
        self._tail += len(rows)
        self._unfinished.append(self._tail)

    def require_room(self, rows: int) -> None:
        if rows > self._capacity:
            raise ChipFault(
                Fault.STALL, f"needs {rows} weight rows at once; the queue holds {self._capacity}"
            )

    def peek(self, skip: int, rows: int) -> np.ndarray:
        end = skip + rows
        if end > len(self):
            raise SimulationError(f"reads {end} rows of the weight queue; earlier Weights left {len(self)}")
        self._read_end = max(self._read_end, self._head + end)
        while self._requests and self._requests[0][0] < self._read_end:
            self.waited_for = self._requests.popleft()[1]
        parts, position = [], 0
        for chunk in self._chunks:
            parts.append(chunk[max(skip - position, 0) : end - position])
            position += len(chunk)
            if position >= end:
                break
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def drop(self, rows: int) -> None:
        if self._head + rows > self._read_end:
            raise SimulationError(
                f"drops {rows} weight rows, of which {self._read_end - self._head} were read"
            )
        self._head += rows
        while rows:
            chunk = self._chunks.popleft()
            if len(chunk) > rows:
                self._chunks.appendleft(chunk[rows:])
                break
            rows -= len(chunk)


class Ddr:
    """The five regions, as the registers gave them at START."""

    def __init__(self, memory: np.ndarray, regions: list[tuple[int, int]]) -> None:
        self._memory = memory
        self._regions = regions  # the position in `memory`, and the size in bytes
        self._ledgers: dict[int, Ledger] = {}
        self.read_bytes = self.written_bytes = 0

    def span(self, region: int, offset: int, size_bytes: int) -> np.ndarray:
        """Bytes of a region that the overlay cannot write."""
        self.read_bytes += size_bytes
        return self._window(region, offset, offset + size_bytes)[offset:]

    def read_lines(self, turn: Turn, region: int, offsets: np.ndarray, line_bytes: int) -> np.ndarray:
        lines = self._lines(region, offsets, line_bytes)
        if region in WRITABLE:
            self._ledger(region).read(turn, _words_under(offsets, line_bytes))
        self.read_bytes += offsets.size * line_bytes
        return lines[offsets]

    def write_lines(self, turn: Turn, region: int, offsets: np.ndarray, data: np.ndarray) -> None:
        line_bytes = data.shape[-1]
        if region not in WRITABLE:
            raise ChipFault(Fault.OUT_OF_REGION, f"stores to region {region}, which cannot be written")
        lines = self._lines(region, offsets, line_bytes)
        if np.diff(np.sort(offsets, axis=None)).min(initial=line_bytes) < line_bytes:
            raise SimulationError("stores lines that overlap in DDR, where writes have no order")
        self._ledger(region).write(turn, _words_under(offsets, line_bytes))
        self.written_bytes += data.size
        lines[offsets] = data

    def _lines(self, region: int, offsets: np.ndarray, line_bytes: int) -> np.ndarray:
        """A view whose row `i` is the line that starts at offset `i`."""
        window = self._window(region, int(offsets.min()), int(offsets.max()) + line_bytes)
        return np.lib.stride_tricks.sliding_window_view(window, line_bytes, writeable=region in WRITABLE)

    def _window(self, region: int, start: int, end: int) -> np.ndarray:
        if region >= len(Region):
            raise ChipFault(Fault.OUT_OF_REGION, f"names region {region}, and there is none")
        position, size_bytes = self._regions[region]
        place = f"bytes {start}..{end - 1} of the {Region(region).name} region"
        if end > size_bytes:
            raise ChipFault(Fault.OUT_OF_REGION, f"addresses {place}, which has {size_bytes}")
        if position < 0 or position + end > len(self._memory):
            raise ChipFault(Fault.BUS_ERROR, f"addresses {place}, where there is no DDR")
        return self._memory[position : position + end]

    def _ledger(self, region: int) -> Ledger:
        if region not in self._ledgers:
            self._ledgers[region] = Ledger(
                -(-self._regions[region][1] // WORD_BYTES),
                lambda cell: f"byte {cell * WORD_BYTES} of the {Region(region).name} region",
                starts_defined=True,  # the ARM may have written anywhere
            )
        return self._ledgers[region]


def _words_under(offsets: np.ndarray, line_bytes: int) -> np.ndarray:
    first, last = (
        offsets.reshape(-1, 1) // WORD_BYTES,
        (offsets.reshape(-1, 1) + line_bytes - 1) // WORD_BYTES,
    )
    return np.minimum(first + np.arange(int((last - first).max()) + 1), last).ravel()


class State:
    """Everything that a segment starts afresh."""

    def __init__(self, target: Target, ddr: Ddr) -> None:
        self.target = target
        self.ddr = ddr
        self.features = FeatureMemory(target)
        self.weights = WeightQueue(target)
        self.tables = np.zeros((isa.TABLE_SLOTS, isa.TABLE_BYTES // 4, 2), np.int64)
        self.table_ledger = Ledger(isa.TABLE_SLOTS, lambda slot: f"table {slot}", starts_defined=False)
