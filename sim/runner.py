"""Runs a compiled `Program` on a simulated overlay, with the host standing in for the ARM."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from qcompile.compiler.isa import Region
from qcompile.compiler.program import Program, Segment
from qcompile.compiler.registers import Counter, Register
from qcompile.compiler.targets import Board
from qcompile.quantizer import host
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.graph import Host, ToArray, ToMap
from qcompile.sim import placement
from qcompile.sim.device import Device
from qcompile.sim.driver import Driver, lay_out
from qcompile.sim.emulator import Emulator
from qcompile.sim.rtl import BenchOptions, RtlDevice
from qcompile.sim.timeline import write_timeline

Progress = Callable[[str, int, int], None]

# Writable regions start as this, so that reading what nobody wrote gives a wrong answer and not a lucky one.
UNWRITTEN_BYTE = 0xA7
# The overlay reports a stall itself. This bound is for one that runs on without end.
SLOWEST_RATIO = 100
SPARE_CYCLES = 1 << 24


@dataclass(frozen=True)
class LayerProfile:
    """One profile slot's counters, as means per frame. See `registers.Counter`."""

    name: str
    cycles: float
    steps: float
    token_wait_cycles: float
    weight_wait_cycles: float
    bank_wait_cycles: float
    checksum: int  # summed over the whole run, modulo 2**32


@dataclass(frozen=True, eq=False)
class Result:
    """Cycles run from each START to its interrupt. A last batch that is not full counts as a full one."""

    outputs: dict[str, np.ndarray]
    timed: bool  # false on the emulator, whose "cycles" are only the array's steps
    clock_mhz: int
    batch: int
    cycles_per_batch: float
    ddr_read_bytes_per_frame: float
    ddr_written_bytes_per_frame: float
    profile: tuple[LayerProfile, ...]

    @property
    def cycles_per_frame(self) -> float:
        return self.cycles_per_batch / self.batch

    @property
    def latency_ms(self) -> float:
        return self.cycles_per_batch / self.clock_mhz / 1e3

    @property
    def fps(self) -> float:
        return self.clock_mhz * 1e6 / max(self.cycles_per_frame, 1)

    @property
    def ddr_bytes_per_frame(self) -> float:
        return self.ddr_read_bytes_per_frame + self.ddr_written_bytes_per_frame


def region_sizes(program: Program) -> dict[Region, int]:
    return {
        Region.PROGRAM: len(program.code),
        Region.WEIGHTS: len(program.weights),
        Region.SCRATCH: program.scratch_bytes,
        Region.INPUT: program.input_bytes,
        Region.OUTPUT: program.output_bytes,
    }


def new_ddr(program: Program) -> np.ndarray:
    """A DDR buffer for a device that is to run this program."""
    return np.zeros(lay_out(region_sizes(program))[1], np.uint8)


def emulate(program: Program, inputs: Mapping[str, np.ndarray], progress: Progress | None = None) -> Result:
    with Emulator(program.target, new_ddr(program)) as device:
        return run(program, inputs, device, progress)


def simulate(
    program: Program,
    inputs: Mapping[str, np.ndarray],
    board: Board | None = None,
    options: BenchOptions | None = None,
    progress: Progress | None = None,
) -> Result:
    """Runs on the Verilog, against the DDR of `board` or of the target's default board."""
    with RtlDevice(
        program.target, new_ddr(program), board=board, options=options, progress=progress
    ) as device:
        result = run(program, inputs, device, progress)
        if options and options.timeline:
            write_timeline(options.timeline, program, device.activity)
        return result


def load(program: Program, device: Device) -> Driver:
    """Puts the program in the device's DDR and points the region registers at it."""
    if device.read(Register.GEOMETRY) != program.target.geometry:
        raise UserError(f"{program.name} was compiled for {program.target.name}, not {device.target.name}")
    driver = Driver(device, region_sizes(program))
    driver.regions[Region.PROGRAM][:] = np.frombuffer(program.code, np.uint8)
    driver.regions[Region.WEIGHTS][:] = np.frombuffer(program.weights, np.uint8)
    for region in (Region.SCRATCH, Region.INPUT, Region.OUTPUT):
        driver.regions[region][:] = UNWRITTEN_BYTE
    return driver


def run(
    program: Program, inputs: Mapping[str, np.ndarray], device: Device, progress: Progress | None = None
) -> Result:
    """Inputs and outputs have a leading frame axis, of any length. Progress is in estimated cycles."""
    frames = _count_frames(program, inputs)
    batches = -(-frames // program.batch)
    driver = load(program, device)
    total_cycles = batches * sum(step.estimated_cycles for step in program.steps if isinstance(step, Segment))
    cycles = done_cycles = 0

    def run_segment(segment: Segment) -> None:
        nonlocal cycles, done_cycles

        def report(elapsed_cycles: int) -> None:
            if progress:
                progress(
                    "Simulating", done_cycles + min(elapsed_cycles, segment.estimated_cycles), total_cycles
                )

        driver.start(segment.offset, segment.size_bytes)
        cycles += driver.wait(SLOWEST_RATIO * segment.estimated_cycles + SPARE_CYCLES, report)
        report(segment.estimated_cycles)
        done_cycles += segment.estimated_cycles

    read_before, written_before = device.traffic_bytes
    before = driver.read_profile(len(program.layers))
    counters = np.zeros(before.shape, np.int64)
    outputs = {name: np.empty((frames, *program.arrays[name]), np.float32) for name in program.outputs}
    for first in range(0, frames, program.batch):
        chosen = np.minimum(np.arange(first, first + program.batch), frames - 1)
        batch = {item.name: np.asarray(inputs[item.name])[chosen] for item in program.inputs}
        arrays = _run_batch(program, driver.regions, batch, run_segment)
        for name, output in outputs.items():
            output[first : first + program.batch] = arrays[name][: frames - first]
        after = driver.read_profile(len(program.layers))
        counters += after - before
        before = after

    slots = batches * program.batch
    read_bytes, written_bytes = device.traffic_bytes
    return Result(
        outputs=outputs,
        timed=device.TIMED,
        clock_mhz=program.target.clock_mhz,
        batch=program.batch,
        cycles_per_batch=cycles / batches,
        ddr_read_bytes_per_frame=(read_bytes - read_before) / slots,
        ddr_written_bytes_per_frame=(written_bytes - written_before) / slots,
        profile=tuple(_layer_profile(*layer, slots) for layer in zip(program.layers, counters, strict=True)),
    )


def _layer_profile(name: str, counters: np.ndarray, frames: int) -> LayerProfile:
    mean = (counters / frames).tolist()
    return LayerProfile(
        name=name,
        cycles=mean[Counter.CYCLES],
        steps=mean[Counter.STEPS],
        token_wait_cycles=mean[Counter.TOKEN_WAIT],
        weight_wait_cycles=mean[Counter.WEIGHT_WAIT],
        bank_wait_cycles=mean[Counter.BANK_WAIT],
        checksum=int(counters[Counter.CHECKSUM]) % (1 << 32),
    )


def _count_frames(program: Program, inputs: Mapping[str, np.ndarray]) -> int:
    if missing := [item.name for item in program.inputs if item.name not in inputs]:
        raise UserError(f"{program.name} needs the input {', '.join(missing)}")
    lengths = {len(inputs[item.name]) for item in program.inputs}
    if len(lengths) != 1 or 0 in lengths:
        raise UserError(
            f"every input needs the same number of frames, and at least one; got {sorted(lengths)}"
        )
    return lengths.pop()


def _run_batch(
    program: Program,
    regions: Mapping[Region, np.ndarray],
    inputs: Mapping[str, np.ndarray],
    run_segment: Callable[[Segment], None],
) -> dict[str, np.ndarray]:
    arrays: dict[str, Any] = {
        name: np.broadcast_to(value, (program.batch, *value.shape))
        for name, value in program.constants.items()
    }
    for item in program.inputs:
        if item.pixels is None:
            arrays[item.name] = inputs[item.name].astype(np.float32)
        elif where := program.placements.get(item.name):
            placement.write_input(regions[where.region], where, inputs[item.name])
    for step in program.steps:
        match step:
            case Segment():
                run_segment(step)
            case ToMap():
                where = program.placements[step.output]
                values = placement.to_integers(arrays[step.inputs[0]], where.tensor, step.order)
                placement.write_map(regions[where.region], where, values)
            case ToArray():
                where = program.placements[step.inputs[0]]
                values = placement.read_map(regions[where.region], where, program.batch)
                shape = program.arrays[step.output]
                arrays[step.output] = placement.to_floats(values, where.tensor, step.order, shape)
            case Host():
                arrays[step.output] = host.run(step, arrays)
    return arrays
