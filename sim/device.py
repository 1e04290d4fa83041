"""The overlay as a driver sees it: registers, an interrupt line and shared DDR."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from qcompile.compiler.targets import Target


class SimulationError(Exception):
    """A program or the overlay broke a rule that no register reports. That is a fault in qcompile."""


class Device(ABC):
    """A simulated overlay. `ddr` is any writable buffer, such as an mmap; its first byte is at `ddr_base`.

    A segment makes progress only inside `advance`. An address outside `ddr` answers with a bus error.
    """

    TIMED: ClassVar[bool]  # whether the cycle counts are those of the chip

    def __init__(self, target: Target, ddr: Any, ddr_base: int = 0) -> None:
        self.target = target
        self.ddr = np.frombuffer(ddr, np.uint8)
        self.ddr_base = ddr_base
        self.diagnosis = ""  # what the simulator knows about the last fault, beyond the error registers

    @abstractmethod
    def read(self, address: int) -> int:
        """Reads the register at this byte offset."""

    @abstractmethod
    def write(self, address: int, value: int) -> None:
        """Writes the register at this byte offset."""

    @abstractmethod
    def advance(self, cycles: int) -> int:
        """Lets up to `cycles` pass, and says how many did. It returns early when the interrupt line rises."""

    @property
    @abstractmethod
    def interrupt(self) -> bool: ...

    @property
    @abstractmethod
    def traffic_bytes(self) -> tuple[int, int]:
        """Bytes read from DDR and written to it, since the device was made."""

    def close(self) -> None:
        """Lets go of the DDR buffer, so that an mmap can be closed."""
        self.ddr = np.empty(0, np.uint8)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
