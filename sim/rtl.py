"""The Verilog overlay under Verilator, behind the fixed memory model of `bench/memory.h`."""

import ctypes
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from qcompile.compiler.targets import Board, Target, find_board
from qcompile.quantizer.errors import UserError
from qcompile.sim.device import Device, SimulationError
from qcompile.sim.rtl_build import Build, build_bench

LATENCY_NS = 250
CONTROLLER_BYTES_PER_SECOND = {"zynq7000": 2.84e9, "zynqmp": math.inf}
LOST = -1


@dataclass(frozen=True)
class Hostility:
    """Takes the place of the memory model's timing, to test the overlay and never to measure it."""

    stall_chance: float = 0.7  # the most that any channel has, in each cycle
    latency_cycles: int = 1
    jitter_cycles: int = 200  # added to the latency at random; answers with different IDs then interleave


@dataclass(frozen=True)
class BenchOptions:
    seed: int = 0  # of the power-up state, and of any hostility
    hostility: Hostility | None = None
    waveform: Path | None = None  # a VCD file
    waveform_cycles: int = 20_000
    timeline: Path | None = None  # a JSON trace, which `runner.simulate` writes
    coverage: Path | None = None  # a file for verilator_coverage, written on closing
    build: Build = field(default_factory=Build)


class _Settings(ctypes.Structure):
    _fields_ = (
        ("ddr", ctypes.c_void_p),
        ("ddr_base", ctypes.c_uint64),
        ("ddr_bytes", ctypes.c_uint64),
        ("ddr_bytes_per_cycle", ctypes.c_double),
        ("controller_bytes_per_cycle", ctypes.c_double),
        ("stall_chance", ctypes.c_double),
        ("latency_cycles", ctypes.c_uint32),
        ("jitter_cycles", ctypes.c_uint32),
        ("seed", ctypes.c_uint32),
    )


class RtlDevice(Device):
    """Register accesses take cycles too. Any AXI violation or stray access raises `SimulationError`."""

    TIMED = True

    def __init__(
        self,
        target: Target,
        ddr: Any,
        ddr_base: int = 0,
        *,
        board: Board | None = None,
        options: BenchOptions | None = None,
        progress: Callable[[str, int, int], None] | None = None,
    ) -> None:
        super().__init__(target, ddr, ddr_base)
        self._options = options = options or BenchOptions()
        build = replace(options.build, waveform=bool(options.waveform), coverage=bool(options.coverage))
        self._library = ctypes.CDLL(str(build_bench(target, build, progress)))
        self._library.bench_open.restype = ctypes.c_void_p
        self._library.bench_failure.restype = ctypes.c_char_p
        settings = self._settings(board or find_board(target))
        self._bench = ctypes.c_void_p(self._library.bench_open(ctypes.byref(settings)))
        if options.timeline:
            self._call("record_activity")
        if options.waveform and not self._call("record_waveform", options.waveform, options.waveform_cycles):
            raise UserError(f"cannot write the waveform to {options.waveform}")

    def read(self, address: int) -> int:
        return self._call("read", address)

    def write(self, address: int, value: int) -> None:
        self._call("write", address, value)

    def advance(self, cycles: int) -> int:
        return self._call("advance", cycles)

    @property
    def interrupt(self) -> bool:
        return bool(self._call("interrupt"))

    @property
    def traffic_bytes(self) -> tuple[int, int]:
        return self._call("traffic", 0), self._call("traffic", 1)

    @property
    def activity(self) -> np.ndarray:
        """With a timeline asked for: rows of a cycle, and a bit for each engine that runs from then on."""
        changes = np.empty(self._call("copy_activity", 0), np.int64)
        self._call("copy_activity", changes.ctypes.data)
        return changes.reshape(-1, 2)

    def sabotage(self, direction: Literal["read", "write"], after_bursts: int, delay_cycles: int = 0) -> None:
        """Answers one coming burst with SLVERR or, given a delay, that much later. `LOST` means never."""
        self._call("sabotage", direction == "write", after_bursts, delay_cycles)

    def close(self) -> None:
        if self._bench:
            if self._options.coverage:
                self._library.bench_write_coverage(self._bench, os.fsencode(self._options.coverage))
            self._library.bench_close(self._bench)
            self._bench = ctypes.c_void_p()
        super().close()

    def _settings(self, board: Board) -> _Settings:
        clock_hz = self.target.clock_mhz * 1e6
        settings = _Settings(
            ddr=self.ddr.ctypes.data,
            ddr_base=self.ddr_base,
            ddr_bytes=len(self.ddr),
            ddr_bytes_per_cycle=board.ddr_bytes_per_second / clock_hz,
            controller_bytes_per_cycle=CONTROLLER_BYTES_PER_SECOND[self.target.family] / clock_hz,
            latency_cycles=math.ceil(LATENCY_NS * self.target.clock_mhz / 1000),
            seed=self._options.seed,
        )
        if hostility := self._options.hostility:
            settings.ddr_bytes_per_cycle = settings.controller_bytes_per_cycle = math.inf
            settings.stall_chance = hostility.stall_chance
            settings.latency_cycles, settings.jitter_cycles = (
                hostility.latency_cycles,
                hostility.jitter_cycles,
            )
        return settings

    def _call(self, name: str, *arguments: int | Path) -> int:
        if not self._bench:
            raise ValueError("the device is closed")
        function = getattr(self._library, f"bench_{name}")
        function.restype = ctypes.c_uint64
        values = [
            os.fsencode(item) if isinstance(item, Path) else ctypes.c_int64(int(item)) for item in arguments
        ]
        result: int = function(self._bench, *values)
        if failure := self._library.bench_failure(self._bench):
            raise SimulationError(failure.decode())
        return result
