"""The cycle model: plays a segment's instructions against the queues, tokens and DDR, without any data.

Each engine is a coroutine that says what it waits for. DDR traffic is a fluid, shared evenly between the
engines that want it, each up to its own rate.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from qcompile.compiler.costs import BLOCK_CYCLES, Machine, Work, bank_turns
from qcompile.compiler.isa import (
    QUEUE_BYTES,
    ROW_BYTES,
    TABLE_BYTES,
    Conv,
    Element,
    Engine,
    Instruction,
    LoadPixels,
    LoadTable,
    OperandUse,
    Store,
    Transfer,
    Weights,
)
from qcompile.compiler.operations import Operation
from qcompile.compiler.transfers import line_cycles, transfer_bytes

_EPSILON = 1e-6


@dataclass(frozen=True)
class Timeline:
    cycles: int
    layer_cycles: Counter[str]  # as the overlay's profile counts them: from the end of one `Conv` to the next


@dataclass(slots=True)
class _Flow:
    """Bytes on their way to or from DDR."""

    left: float
    most: float  # bytes a cycle
    rate: float = 0


@dataclass(frozen=True, slots=True)
class _Rows:
    """The wait until so many bytes of weights have come since the start."""

    total_bytes: int


_Wait = float | _Flow | _Rows | Callable[[], bool]  # a number is a time


def ddr_bytes(instruction: Instruction) -> int:
    """The traffic that an instruction causes, its own fetch included."""
    if isinstance(instruction, Transfer):
        return instruction.BYTES + transfer_bytes(instruction)
    if isinstance(instruction, Weights):
        return instruction.BYTES + instruction.rows * ROW_BYTES
    return instruction.BYTES + (TABLE_BYTES if isinstance(instruction, LoadTable) else 0)


def play(operations: Sequence[Operation], machine: Machine) -> Timeline:
    return _Player(operations, machine).run()


class _Player:
    def __init__(self, operations: Sequence[Operation], machine: Machine) -> None:
        self.operations, self.machine = operations, machine
        self.now = 0.0
        self.queues: dict[Engine, deque[Operation]] = {engine: deque() for engine in Engine}
        self.queued_bytes = dict.fromkeys(Engine, 0)
        self.finished = dict.fromkeys(Engine, 0)
        self.totals = Counter(operation.instruction.ENGINE for operation in operations)
        self.layer_cycles: Counter[str] = Counter()
        # Bytes of weights since the start.
        self.arrived, self.requested, self.freed = 0.0, 0, 0

    def run(self) -> Timeline:
        engines = [self.fetch(), self.weights(), self.transfers(Engine.LOAD), self.compute()]
        waits: dict[Iterator[_Wait], _Wait] = dict.fromkeys([*engines, self.transfers(Engine.STORE)], 0.0)
        while True:
            self.resume(waits)
            if not waits:
                return Timeline(round(self.now), self.layer_cycles)
            self.advance(list(waits.values()))

    def resume(self, waits: dict[Iterator[_Wait], _Wait]) -> None:
        moved = True
        while moved:
            moved = False
            for engine, wait in list(waits.items()):
                while self.is_over(wait):
                    moved = True
                    following = next(engine, None)
                    if following is None:
                        del waits[engine]
                        break
                    wait = waits[engine] = following

    def is_over(self, wait: _Wait) -> bool:
        if isinstance(wait, float):
            return wait <= self.now + _EPSILON
        if isinstance(wait, _Flow):
            return wait.left <= _EPSILON
        if isinstance(wait, _Rows):
            return wait.total_bytes <= self.arrived + _EPSILON
        return wait()

    def advance(self, waits: list[_Wait]) -> None:
        """Moves time on to the next moment at which a wait may end or a rate may change."""
        room = min(self.requested, self.freed + self.machine.target.weight_rows * ROW_BYTES) - self.arrived
        weights = _Flow(room, self.machine.weight_rate)
        flows = [wait for wait in (*waits, weights) if isinstance(wait, _Flow) and wait.left > _EPSILON]
        spare = self.machine.ddr_rate
        for taken, flow in enumerate(sorted(flows, key=lambda flow: flow.most)):
            flow.rate = min(flow.most, spare / (len(flows) - taken))
            spare -= flow.rate
        delays = [flow.left / flow.rate for flow in flows]
        for wait in waits:
            if isinstance(wait, float):
                delays.append(wait - self.now)
            elif isinstance(wait, _Rows) and weights.rate:
                delays.append((wait.total_bytes - self.arrived) / weights.rate)
        assert delays, "the program would stall"
        delay = min(delays)
        self.now += delay
        self.arrived += delay * weights.rate
        for flow in flows:
            flow.left -= delay * flow.rate

    def fetch(self) -> Iterator[_Wait]:
        yield self.now + self.machine.transfer_cycles
        for operation in self.operations:
            engine, size = operation.instruction.ENGINE, operation.instruction.BYTES
            yield lambda: self.queued_bytes[engine] + size <= QUEUE_BYTES[engine]  # noqa: B023
            yield self.now + size / self.machine.target.bus_bytes
            self.queues[engine].append(operation)
            self.queued_bytes[engine] += size

    def take(self, engine: Engine) -> Operation:
        operation = self.queues[engine].popleft()
        self.queued_bytes[engine] -= operation.instruction.BYTES
        return operation

    def has_work(self, engine: Engine) -> Callable[[], bool]:
        return lambda: bool(self.queues[engine])

    def may_start(self, instruction: Instruction) -> Callable[[], bool]:
        finished = self.finished
        return lambda: (
            finished[Engine.LOAD] >= instruction.after_load
            and finished[Engine.COMPUTE] >= instruction.after_compute
            and finished[Engine.STORE] >= instruction.after_store
        )

    def weights(self) -> Iterator[_Wait]:
        for _ in range(self.totals[Engine.WEIGHTS]):
            yield self.has_work(Engine.WEIGHTS)
            instruction = self.take(Engine.WEIGHTS).instruction
            assert isinstance(instruction, Weights)
            yield self.now + self.machine.transfer_cycles
            self.requested += instruction.rows * ROW_BYTES
            yield _Rows(self.requested)

    def transfers(self, engine: Engine) -> Iterator[_Wait]:
        machine = self.machine
        for _ in range(self.totals[engine]):
            yield self.has_work(engine)
            instruction = self.take(engine).instruction
            yield self.may_start(instruction)
            yield self.now + machine.transfer_cycles
            size = ddr_bytes(instruction) - instruction.BYTES
            if isinstance(instruction, LoadPixels):
                cycles = instruction.rows * line_cycles(instruction)
                yield _Flow(size, min(size / cycles, machine.load_rate)) if size else self.now + cycles
            else:
                yield _Flow(size, machine.store_rate if isinstance(instruction, Store) else machine.load_rate)
            self.finished[engine] += 1

    def compute(self) -> Iterator[_Wait]:
        last_end = 0
        for _ in range(self.totals[Engine.COMPUTE]):
            yield self.has_work(Engine.COMPUTE)
            operation = self.take(Engine.COMPUTE)
            conv = operation.instruction
            assert isinstance(conv, Conv) and operation.weights is not None
            yield self.may_start(conv)
            yield from self.blocks(conv, operation.weights.rows // conv.blocks * ROW_BYTES)
            yield self.now + self.machine.conv_cycles
            self.freed += conv.weight_drop * ROW_BYTES
            self.finished[Engine.COMPUTE] += 1
            self.layer_cycles[operation.layer] += round(self.now) - last_end
            last_end = round(self.now)

    def blocks(self, conv: Conv, block_bytes: int) -> Iterator[_Wait]:
        """A block's first group waits for its rows, and its last group frees them."""
        groups, total = _block_cycles(conv, self.machine.target.lanes)
        group = total / groups
        needed = self.freed + conv.weight_skip * ROW_BYTES
        for _ in range(conv.blocks):
            needed += block_bytes
            freed = block_bytes * conv.stream
            if groups == 1:
                self.freed, freed = self.freed + freed, 0
            first_end = self.now + BLOCK_CYCLES + group
            yield _Rows(needed)
            end = max(self.now, first_end) + total - group
            if freed:
                yield end - group
                self.freed += freed
            yield end


def _block_cycles(conv: Conv, lanes: int) -> tuple[int, int]:
    """The groups of one block, and the cycles that they take."""
    work = Work(
        steps=conv.kernel_height * conv.kernel_width * conv.in_blocks,
        passes=conv.passes * conv.pool_height * conv.pool_width,
        operand_planes=0 if conv.operand_use == OperandUse.NONE else 1 + (conv.operand_type == Element.INT16),
        dst_planes=1 + conv.dst_wide,
        finish=bool(conv.finish),
    )
    operand = conv.operand_y_step, conv.operand_x_step
    steps = (
        (conv.src_y_step, conv.src_x_step),
        operand if any(operand) else (conv.width, 1),
        (conv.dst_y_step, conv.dst_x_step),
    )
    return _group_cycles(work, conv.rows, conv.width, steps, lanes)


@lru_cache(maxsize=4096)
def _group_cycles(
    work: Work, rows: int, width: int, steps: tuple[tuple[int, int], ...], lanes: int
) -> tuple[int, int]:
    turns = np.stack([bank_turns(rows, width, y_step, x_step, lanes) for y_step, x_step in steps], axis=1)
    kinds = Counter(map(tuple, turns.tolist()))
    return len(turns), sum(groups * work.cycles(*kind) for kind, groups in kinds.items())
