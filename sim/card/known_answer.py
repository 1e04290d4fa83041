"""What the firmware's check mode should find, from the emulator. `firmware/lib/check.c` is the other side."""

import zlib
from dataclasses import replace

import numpy as np

from qcompile.compiler.isa import Region
from qcompile.compiler.program import KnownAnswer, Program, Segment
from qcompile.compiler.registers import Counter
from qcompile.sim import runner
from qcompile.sim.emulator import Emulator


def _pattern(region: Region, size_bytes: int) -> np.ndarray:
    mixed = (np.arange(-(-size_bytes // 4), dtype=np.uint32) + np.uint32(region << 28)) * 0x9E3779B1
    mixed = (mixed ^ mixed >> 15) * 0x85EBCA6B
    return (mixed ^ mixed >> 13).astype("<u4").view(np.uint8)[:size_bytes]


def with_known_answer(program: Program) -> Program:
    with Emulator(program.target, runner.new_ddr(program)) as device:
        driver = runner.load(program, device)
        for region in (Region.SCRATCH, Region.INPUT, Region.OUTPUT):
            driver.regions[region][:] = _pattern(region, len(driver.regions[region]))
        for step in program.steps:
            if isinstance(step, Segment):
                driver.start(step.offset, step.size_bytes)
                driver.wait(runner.SPARE_CYCLES)
        checksums = driver.read_profile(len(program.layers))[:, Counter.CHECKSUM]
        answer = KnownAnswer(tuple(checksums.tolist()), zlib.crc32(driver.regions[Region.OUTPUT].tobytes()))
    return replace(program, known_answer=answer)
