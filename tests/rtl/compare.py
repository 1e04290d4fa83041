"""Runs random instruction streams on the emulator and the RTL, and shows the first place where they differ.

python -m tests.rtl.compare                       every level, simplest first
python -m tests.rtl.compare pools --seeds 50 --hostile
python -m tests.rtl.compare pools --first 7 --seeds 1 --list --waveform pools.vcd
"""

import argparse
import dataclasses
import itertools
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from qcompile.compiler import isa
from qcompile.compiler.encoding import assemble
from qcompile.compiler.isa import WORD_BYTES, Region
from qcompile.compiler.registers import Counter, Register
from qcompile.compiler.targets import TARGETS
from qcompile.sim.device import SimulationError
from qcompile.sim.driver import Driver, OverlayFault, lay_out
from qcompile.sim.emulator import Emulator
from qcompile.sim.rtl import BenchOptions, Hostility, RtlDevice
from qcompile.sim.rtl_build import Build
from tests.rtl.streams import LEVELS, SMALL, random_stream

DDR_BASE = 0x0FFF_0000  # a stream's addresses soon carry into the upper bits
SEGMENT_OFFSET = 96
LIMIT_CYCLES = 5_000_000
TIMEOUT_CYCLES = 50_000


@dataclass(frozen=True, eq=False)
class Outcome:
    regions: dict[Region, np.ndarray]
    profile: np.ndarray
    cycles: int


def images(stream):
    """The bytes of every region."""
    code = assemble(stream.instructions, stream.target.lanes, SEGMENT_OFFSET)
    return {Region.PROGRAM: bytes(SEGMENT_OFFSET) + code, **stream.memory}


def region_sizes(contents):
    return {region: -(-len(content) // 32) * 32 for region, content in contents.items()}


def open_device(kind, stream, **options):
    ddr = np.zeros(lay_out(region_sizes(images(stream)))[1], np.uint8)
    return kind(stream.target, ddr, DDR_BASE, **options)


def load(device, contents):
    driver = Driver(device, region_sizes(contents))
    for region, content in contents.items():
        driver.regions[region][:] = 0
        driver.regions[region][: len(content)] = np.frombuffer(content, np.uint8)
    device.write(Register.TIMEOUT_CYCLES, TIMEOUT_CYCLES)
    return driver


def start(driver, contents):
    driver.start(SEGMENT_OFFSET, len(contents[Region.PROGRAM]) - SEGMENT_OFFSET)


def run(stream, device):
    contents = images(stream)
    driver = load(device, contents)
    slots = max((op.profile_slot + 1 for op in stream.instructions if isinstance(op, isa.Conv)), default=0)
    before = driver.read_profile(slots)
    start(driver, contents)
    cycles = driver.wait(LIMIT_CYCLES)
    regions = {region: view.copy() for region, view in driver.regions.items()}
    return Outcome(regions, driver.read_profile(slots) - before, cycles)


def emulate(stream):
    return run(stream, open_device(Emulator, stream))


def listing(stream):
    """Each instruction's text, by its address."""
    lines, address = {}, SEGMENT_OFFSET
    for op in stream.instructions:
        changed = [field.name for field in dataclasses.fields(op) if getattr(op, field.name) != field.default]
        text = " ".join(f"{name}={getattr(op, name):d}" for name in changed)
        lines[address] = f"{address:#06x} {type(op).__name__} {text}"
        address += op.BYTES
    return lines


def first_difference(stream, expected, got):
    """None, or a description of the earliest instruction whose effects differ."""
    lines = list(listing(stream).values())
    for position, op in enumerate(stream.instructions):
        if isinstance(op, isa.Store) and (words := _differing_words(op, expected, got)):
            return "\n".join(
                [
                    f"what this stores differs:\n{lines[position]}",
                    *words,
                    "before it:",
                    *lines[:position][-3:],
                ]
            )
    for position, op in enumerate(stream.instructions):
        for counter in (Counter.CHECKSUM, Counter.STEPS) if isinstance(op, isa.Conv) else ():
            wanted, found = (outcome.profile[op.profile_slot, counter] for outcome in (expected, got))
            if wanted != found:
                return f"{counter.name} is {found}, not {wanted}, for\n{lines[position]}"
    for region, wanted in expected.regions.items():
        if (stray := np.flatnonzero(wanted != got.regions[region])).size:
            return (
                f"{stray.size} bytes of {region.name} that no Store covers have changed, from {stray[0]} on"
            )
    return None


def _differing_words(op, expected, got):
    y, block, word = np.indices((op.rows, op.blocks, op.line_words)).reshape(3, -1)
    places = (op.offset + y * op.row_bytes + block * op.block_bytes) // WORD_BYTES + word
    wanted, found = (
        outcome.regions[op.region].reshape(-1, WORD_BYTES)[places] for outcome in (expected, got)
    )
    wrong = np.flatnonzero((wanted != found).any(axis=1))
    lines = [f"  {wrong.size} of {len(places)} words are wrong: {wrong[:24].tolist()}"] if wrong.size else []
    for index in wrong[:4]:
        lines.append(f"  row {y[index]} block {block[index]} word {word[index]}, channel 0 first:")
        lines += [
            f"    emulator {wanted[index].tobytes().hex(' ')}",
            f"    rtl      {found[index].tobytes().hex(' ')}",
        ]
    return lines


def check(stream, options=None, runs=1):
    """None if the RTL agrees with the emulator. A second run shows any state that the first leaves behind."""
    expected = emulate(stream)
    with open_device(RtlDevice, stream, options=options) as device:
        for attempt in range(runs):
            try:
                difference = first_difference(stream, expected, run(stream, device))
            except OverlayFault as error:
                difference = f"{error}\n{listing(stream).get(error.address, '(no instruction starts there)')}"
            except SimulationError as error:
                difference = str(error)
            if difference:
                return f"stream {stream.name} on {stream.target.name}, run {attempt + 1}: {difference}"
    return None


def sweep(target, levels, seeds, options, keep_going=False):
    """Prints each level's first difference, and says whether there was none at all."""
    agreed = True
    for level in levels:
        checks = (
            check(random_stream(level, seed, target), replace(options, seed=seed), 1 + seed % 2)
            for seed in seeds
        )
        difference = next(filter(None, checks), None)
        print(difference or f"{level}: {len(seeds)} streams agree", flush=True)
        agreed &= difference is None
        if not (agreed or keep_going):
            break
    return agreed


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("levels", nargs="*", metavar="LEVEL", help=f"of: {' '.join(LEVELS)}")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--target", choices=["small", *TARGETS], default="small")
    parser.add_argument("--bus-bytes", type=int, choices=[8, 16])
    parser.add_argument("--hostile", action="store_true", help="random stalls and latencies on the bus")
    parser.add_argument("--quick-build", action="store_true", help="compile the bench without optimising")
    parser.add_argument("--keep-going", action="store_true", help="after a failure, go on to the next level")
    parser.add_argument("--list", action="store_true", help="print each stream")
    parser.add_argument("--waveform", type=Path)
    arguments = parser.parse_args()
    target = TARGETS.get(arguments.target, SMALL)
    target = replace(target, bus_bytes=arguments.bus_bytes or target.bus_bytes)
    options = BenchOptions(
        hostility=Hostility() if arguments.hostile else None,
        waveform=arguments.waveform,
        build=Build(optimise=not arguments.quick_build, waveform_levels=99),
    )
    levels = arguments.levels or [level for level in LEVELS if level != "video" or target.video]
    seeds = range(arguments.first, arguments.first + arguments.seeds)
    for level, seed in itertools.product(levels, seeds) if arguments.list else ():
        print(f"{level} {seed}:", *listing(random_stream(level, seed, target)).values(), sep="\n")
    return int(not sweep(target, levels, seeds, options, arguments.keep_going))


if __name__ == "__main__":
    sys.exit(main())
