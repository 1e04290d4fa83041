"""The cycle model: plays a segment's instructions against the queues, tokens and DDR, without any data.

Each engine is a coroutine that says what it waits for. DDR traffic is a fluid, shared evenly between the
engines that want it, each up to its own rate.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from qcompile.compiler.costs import (
    BLOCK_CYCLES,
    FETCH_BYTES,
    FINISH_CYCLES,
    TABLE_CYCLES,
    Machine,
    block_cost,
    drain_cycles,
    issue_cycles,
)
from qcompile.compiler.isa import (
    QUEUE_BYTES,
    ROW_BYTES,
    TABLE_BYTES,
    Conv,
    Engine,
    FinishMode,
    Instruction,
    LoadTable,
    Transfer,
    Weights,
)
from qcompile.compiler.operations import Operation
from qcompile.compiler.transfers import data_cycles, transfer_bytes

_EPSILON = 1e-6


@dataclass(frozen=True)
class Timeline:
    cycles: int
    layer_cycles: Counter[str]  # as the overlay's profile counts them: from the end of one `Conv` to the next


@dataclass(slots=True)
class _Flow:
    """Bytes on their way to or from DDR."""

    left: float
    most: Callable[[], float]  # bytes a cycle, as things stand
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
        self.ddr_rate, self.weight_rate = machine.ddr_rate, machine.weight_rate
        self.now = 0.0
        self.queues: dict[Engine, deque[Operation]] = {engine: deque() for engine in Engine}
        self.queued_bytes = dict.fromkeys(Engine, 0)
        self.finished = dict.fromkeys(Engine, 0)
        self.totals = Counter(operation.instruction.ENGINE for operation in operations)
        self.layer_cycles: Counter[str] = Counter()
        # Bytes of weights since the start.
        self.arrived, self.requested, self.freed = 0.0, 0, 0
        # The shares of time in which the running `Conv` lets others at the banks and the tables.
        self.banks_free = self.tables_free = 1.0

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
        weights = _Flow(room, lambda: self.weight_rate)
        flows = [wait for wait in (*waits, weights) if isinstance(wait, _Flow) and wait.left > _EPSILON]
        spare = self.ddr_rate
        for taken, flow in enumerate(sorted(flows, key=lambda flow: flow.most())):
            flow.rate = min(flow.most(), spare / (len(flows) - taken))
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
            yield _Flow(size, lambda: FETCH_BYTES)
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
            yield self.now + issue_cycles(Weights) + self.machine.transfer_cycles
            self.requested += instruction.rows * ROW_BYTES
            yield _Rows(self.requested)

    def transfers(self, engine: Engine) -> Iterator[_Wait]:
        for _ in range(self.totals[engine]):
            yield self.has_work(engine)
            instruction = self.take(engine).instruction
            yield self.now + issue_cycles(type(instruction))
            yield self.may_start(instruction)
            yield from self.transfer(instruction)
            self.finished[engine] += 1

    def transfer(self, instruction: Instruction) -> Iterator[_Wait]:
        machine = self.machine
        if not isinstance(instruction, Transfer):
            yield self.now + machine.transfer_cycles
            yield _Flow(TABLE_BYTES, lambda: TABLE_BYTES / TABLE_CYCLES * self.tables_free)
            return
        size, cycles = transfer_bytes(instruction), data_cycles(instruction, machine)
        words = instruction.rows * instruction.blocks * instruction.line_words
        if size:
            yield self.now + machine.overhead_cycles(type(instruction))
            yield _Flow(size, lambda: size / max(cycles, words / self.banks_free))
        else:
            yield self.now + cycles

    def compute(self) -> Iterator[_Wait]:
        last_end = 0
        for _ in range(self.totals[Engine.COMPUTE]):
            yield self.has_work(Engine.COMPUTE)
            operation = self.take(Engine.COMPUTE)
            conv = operation.instruction
            assert isinstance(conv, Conv) and operation.weights is not None
            yield self.now + issue_cycles(Conv)
            yield self.may_start(conv)
            yield from self.blocks(conv, operation.weights.rows // conv.blocks * ROW_BYTES)
            self.banks_free = self.tables_free = 1.0
            yield self.now + drain_cycles(self.machine.target, bool(conv.finish))
            self.freed += conv.weight_drop * ROW_BYTES
            self.finished[Engine.COMPUTE] += 1
            self.layer_cycles[operation.layer] += round(self.now) - last_end
            last_end = round(self.now)

    def blocks(self, conv: Conv, block_bytes: int) -> Iterator[_Wait]:
        """A block's first group waits for its rows, and its last group frees them."""
        cost = block_cost(conv, self.machine.target.lanes)
        groups, total = cost.groups, cost.cycles
        group = total / groups
        self.banks_free = 1 - cost.write_cycles / (total + BLOCK_CYCLES)
        if conv.finish == FinishMode.TABLE:
            self.tables_free = 1 - groups * FINISH_CYCLES / (total + BLOCK_CYCLES)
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
