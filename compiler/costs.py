"""What the overlay's work costs in cycles. The planner's quick estimates and the timeline share these."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from qcompile.compiler.isa import ROW_BYTES, WORD_BYTES
from qcompile.compiler.targets import Board, Target

BLOCK_CYCLES = 4  # to take a block's parameters
PASS_CYCLES = 4  # the least that a pass takes
FINISH_CYCLES = 16  # the least that a group with a finish takes
_CONV_CYCLES = 75
_TRANSFER_CYCLES = 20
_DDR_LATENCY_SECONDS = 250e-9


@dataclass(frozen=True)
class Machine:
    """A target on a board. Rates are in bytes a cycle."""

    target: Target
    board: Board

    @property
    def ddr_rate(self) -> float:
        return self.board.ddr_bytes_per_second / (self.target.clock_mhz * 1e6)

    @property
    def weight_rate(self) -> float:
        return min(2 * self.target.bus_bytes, self.ddr_rate)

    @property
    def load_rate(self) -> float:
        return min(self.target.bus_bytes, self.ddr_rate)

    @property
    def store_rate(self) -> float:
        return min(WORD_BYTES, self.ddr_rate)

    @property
    def row_cycles(self) -> float:
        """For a row of weights to arrive."""
        return ROW_BYTES / self.weight_rate

    @property
    def conv_cycles(self) -> int:
        """To start a `Conv` and to drain its pipeline."""
        return _CONV_CYCLES + self.target.lanes

    @property
    def transfer_cycles(self) -> float:
        """From the start of a load or store to its first data."""
        return _TRANSFER_CYCLES + _DDR_LATENCY_SECONDS * self.target.clock_mhz * 1e6


@dataclass(frozen=True)
class Work:
    """What one group of pixels asks of the array for one block."""

    steps: int  # in a pass
    passes: int  # those of every place in the pool together
    operand_planes: int
    dst_planes: int
    finish: bool

    def cycles(self, src_turns: int = 1, operand_turns: int = 1, dst_turns: int = 1) -> int:
        """Turns are how many lanes meet in one bank."""
        reading = self.passes * max(PASS_CYCLES, self.steps * src_turns) + self.operand_planes * operand_turns
        return max(reading, self.dst_planes * dst_turns, FINISH_CYCLES if self.finish else 0)


def bank_turns(rows: int, width: int, y_step: int, x_step: int, lanes: int) -> np.ndarray:
    """For each group of pixels, the most lanes that share a bank."""
    return _bank_turns(rows, width, y_step % lanes, x_step % lanes, lanes)


@lru_cache(maxsize=4096)
def _bank_turns(rows: int, width: int, y_step: int, x_step: int, lanes: int) -> np.ndarray:
    banks = (np.arange(rows)[:, None] * y_step + np.arange(width) * x_step).ravel() % lanes
    group = np.arange(len(banks)) // lanes
    counts = np.bincount(group * lanes + banks, minlength=(group[-1] + 1) * lanes)
    return counts.reshape(-1, lanes).max(axis=1).astype(np.int8)
