"""What the overlay's work costs in cycles. The planner's quick estimates and the timeline share these."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from qcompile.compiler.isa import (
    ROW_BYTES,
    TABLE_BYTES,
    WORD_BYTES,
    Conv,
    Element,
    Instruction,
    OperandUse,
    Store,
)
from qcompile.compiler.targets import Board, Target

BLOCK_CYCLES = 4  # to take a block's parameters
PASS_CYCLES = 4  # the least that a pass takes
FINISH_CYCLES = 8  # the least that a group with a finish takes
TABLE_CYCLES = TABLE_BYTES // 4  # to fill a table
BURST_BYTES = 128
FETCH_BYTES = 8  # of instructions, in a cycle
_OUTSTANDING_BURSTS = 8
_DRAIN_CYCLES = 46
_FINISH_DRAIN_CYCLES = 13
_REQUEST_CYCLES = 13  # of a transfer, besides the DDR's latency
_GATHER_CYCLES = 19  # more for a store, which gathers each burst before it sends it
_DDR_LATENCY_SECONDS = 250e-9


def has_shortcuts(target: Target) -> bool:
    """Whether it pools before it multiplies, and loads pixels in pairs. Neither changes a result."""
    return target.lanes > 1


def issue_cycles(kind: type[Instruction]) -> int:
    """From the end of an engine's instruction until its next one can start."""
    return kind.BYTES // FETCH_BYTES + 3


def drain_cycles(target: Target, finish: bool) -> int:
    """To fill and empty the pipeline of a `Conv`."""
    return _DRAIN_CYCLES + target.lanes + _FINISH_DRAIN_CYCLES * finish


def conv_cycles(target: Target) -> int:
    """What one more `Conv` costs, besides its steps."""
    return issue_cycles(Conv) + drain_cycles(target, finish=False)


@dataclass(frozen=True)
class Machine:
    """A target on a board. Rates are in bytes a cycle."""

    target: Target
    board: Board

    @property
    def ddr_rate(self) -> float:
        return self.board.ddr_bytes_per_second / (self.target.clock_mhz * 1e6)

    @property
    def latency_cycles(self) -> float:
        return _DDR_LATENCY_SECONDS * self.target.clock_mhz * 1e6

    def burst_cycles(self, size_bytes: float) -> float:
        """For a port to read one burst of many. Only so many can be on their way."""
        beats = size_bytes / self.target.bus_bytes
        return max(beats, (self.latency_cycles + beats) / _OUTSTANDING_BURSTS)

    @property
    def port_rate(self) -> float:
        return BURST_BYTES / self.burst_cycles(BURST_BYTES)

    @property
    def weight_rate(self) -> float:
        return min(2 * self.port_rate, self.ddr_rate)

    @property
    def load_rate(self) -> float:
        return min(self.port_rate, self.ddr_rate)

    @property
    def store_rate(self) -> float:
        return min(WORD_BYTES, self.ddr_rate)

    @property
    def row_cycles(self) -> float:
        """For a row of weights to arrive."""
        return ROW_BYTES / self.weight_rate

    @property
    def transfer_cycles(self) -> float:
        """From the start of a load to its first data."""
        return _REQUEST_CYCLES + self.latency_cycles

    def overhead_cycles(self, kind: type[Instruction]) -> float:
        """What a load or store takes besides its data."""
        return self.transfer_cycles + _GATHER_CYCLES * (kind is Store)


@dataclass(frozen=True)
class Work:
    """What one group of pixels asks of the array for one block."""

    steps: int  # in a pass
    passes: int  # those of every place in the pool together
    operand_planes: int
    dst_planes: int
    finish: bool
    pool_first: bool = False  # then the places of the pool are the steps of one pass

    def cycles(self, src_turns: int = 1, operand_turns: int = 1, dst_turns: int = 1) -> int:
        """Turns are how many lanes meet in one bank."""
        steps, passes = (self.passes, 1) if self.pool_first else (self.steps, self.passes)
        paced = max(PASS_CYCLES, steps + self.operand_planes) + (passes - 1) * max(PASS_CYCLES, steps)
        frozen = steps * passes * (src_turns - 1) + self.operand_planes * (operand_turns - 1)
        return max(max(paced, FINISH_CYCLES * self.finish) + frozen, self.dst_planes * dst_turns)


@dataclass(frozen=True)
class BlockCost:
    """One block of a `Conv`, without its parameters."""

    groups: int
    cycles: int
    write_cycles: int  # in which its results keep loads and stores out of the banks


def block_cost(conv: Conv, lanes: int) -> BlockCost:
    work = Work(
        steps=conv.kernel_height * conv.kernel_width * conv.in_blocks,
        passes=conv.passes * conv.pool_height * conv.pool_width,
        operand_planes=0 if conv.operand_use == OperandUse.NONE else 1 + (conv.operand_type == Element.INT16),
        dst_planes=1 + conv.dst_wide,
        finish=bool(conv.finish),
        pool_first=bool(conv.pool_first),
    )
    operand = conv.operand_y_step, conv.operand_x_step
    steps = (
        (conv.src_y_step, conv.src_x_step),
        operand if any(operand) else (conv.width, 1),
        (conv.dst_y_step, conv.dst_x_step),
    )
    return _block_cost(work, conv.rows, conv.width, steps, lanes)


@lru_cache(maxsize=4096)
def _block_cost(
    work: Work, rows: int, width: int, steps: tuple[tuple[int, int], ...], lanes: int
) -> BlockCost:
    turns = np.stack([bank_turns(rows, width, y_step, x_step, lanes) for y_step, x_step in steps], axis=1)
    kinds = Counter(map(tuple, turns.tolist())).items()
    reading = sum(groups * work.cycles(src, operand) for (src, operand, _), groups in kinds)
    writing = work.dst_planes * int(turns[:, 2].sum())  # results wait in a queue, which evens them out
    return BlockCost(len(turns), max(reading, writing), writing)


def bank_turns(rows: int, width: int, y_step: int, x_step: int, lanes: int) -> np.ndarray:
    """For each group of pixels, the most lanes that share a bank."""
    return _bank_turns(rows, width, y_step % lanes, x_step % lanes, lanes)


@lru_cache(maxsize=4096)
def _bank_turns(rows: int, width: int, y_step: int, x_step: int, lanes: int) -> np.ndarray:
    banks = (np.arange(rows)[:, None] * y_step + np.arange(width) * x_step).ravel() % lanes
    group = np.arange(len(banks)) // lanes
    counts = np.bincount(group * lanes + banks, minlength=(group[-1] + 1) * lanes)
    return counts.reshape(-1, lanes).max(axis=1).astype(np.int8)
