"""Whatever goes wrong ends in a named error, and after a reset the next stream is exact.

The bench itself fails on any write outside the writable regions and on any breach of AXI, drains included.
"""

from dataclasses import replace

import numpy as np
import pytest

from qcompile.compiler import isa
from qcompile.compiler.isa import Region
from qcompile.compiler.registers import Control, Fault, Register, Status
from qcompile.compiler.targets import TARGETS
from qcompile.sim.driver import OverlayFault
from qcompile.sim.emulator import Emulator
from qcompile.sim.rtl import LOST, BenchOptions, Hostility, RtlDevice
from tests.draw import Draw
from tests.rtl import compare
from tests.rtl.streams import SMALL, random_stream

DDR_BYTES = 1 << 21
TIMEOUT_CYCLES = 3000
BUSY = random_stream("mixed", 3)  # keeps all four engines going
GOOD = random_stream("finishes", 0)
GOOD_OUTCOME = compare.emulate(GOOD)


def open_rtl(seed=0, target=SMALL):
    options = BenchOptions(seed=seed, hostility=Hostility() if seed % 2 else None)
    return RtlDevice(target, np.zeros(DDR_BYTES, np.uint8), compare.DDR_BASE, options=options)


def begin(device, contents):
    driver = compare.load(device, contents)
    device.write(Register.TIMEOUT_CYCLES, TIMEOUT_CYCLES)
    compare.start(driver, contents)
    return driver


def failure(driver):
    with pytest.raises(OverlayFault) as caught:
        driver.wait(compare.LIMIT_CYCLES)
    return caught.value


def assert_recovers(driver):
    driver.reset()
    assert [driver.device.read(register) for register in (Register.STATUS, Register.ERROR_CODE)] == [0, 0]
    assert compare.first_difference(GOOD, GOOD_OUTCOME, compare.run(GOOD, driver.device)) is None


@pytest.mark.parametrize("direction", ["read", "write"])
@pytest.mark.parametrize("seed", range(6))
def test_an_error_response(direction, seed):
    with open_rtl(seed) as device:
        device.sabotage(direction, after_bursts=seed**3)
        driver = begin(device, compare.images(BUSY))
        assert failure(driver).fault == Fault.BUS_ERROR
        assert_recovers(driver)


@pytest.mark.parametrize("direction", ["read", "write"])
def test_an_error_on_the_only_burst_is_not_overtaken_by_done(direction):
    load = isa.Load(region=Region.INPUT)
    store = isa.Store(after_load=1, region=Region.OUTPUT)
    stream = replace(GOOD, instructions=(load, store) if direction == "write" else (load,))
    with open_rtl() as device:
        device.sabotage(direction, after_bursts=int(direction == "read") * 2)  # the fetch takes two
        stream = replace(stream, instructions=(isa.Load(region=Region.INPUT), *stream.instructions))
        driver = begin(device, compare.images(stream))
        assert failure(driver).fault == Fault.BUS_ERROR
        device.advance(200)
        assert not device.read(Register.STATUS) & Status.DONE


@pytest.mark.parametrize("delay_cycles", [LOST, 10 * TIMEOUT_CYCLES], ids=["lost", "late"])
@pytest.mark.parametrize("direction", ["read", "write"])
@pytest.mark.parametrize("seed", range(4))
def test_a_response_that_does_not_come_in_time(direction, delay_cycles, seed):
    with open_rtl(seed) as device:
        device.sabotage(direction, 10 + 37 * seed, delay_cycles)
        driver = begin(device, compare.images(BUSY))
        # Later data takes the place of a lost read's, so a lost fetch may show as a bad instruction.
        named = set(Fault) - {Fault.NONE} if (direction, delay_cycles) == ("read", LOST) else {Fault.STALL}
        assert failure(driver).fault in named
        if direction == "write":  # nothing can call a write back, and this one would land on the next stream
            device.advance(max(delay_cycles, 0))
        assert_recovers(driver)


@pytest.mark.parametrize("seed", range(24))
def test_a_reset_in_mid_segment(seed):
    with open_rtl(seed) as device:
        driver = begin(device, compare.images(random_stream("video" if seed % 4 == 2 else "mixed", seed)))
        device.advance(Draw(seed).between(0, 1 << 3 + seed // 2))
        assert_recovers(driver)


BAD_INSTRUCTIONS = {
    "load past the end": isa.Load(
        region=Region.INPUT, offset=len(GOOD.memory[Region.INPUT]) & -16, line_words=3
    ),
    "load that wraps": isa.Load(region=Region.INPUT, offset=2**32 - 16, line_words=2),
    "later row past the end": isa.Load(region=Region.INPUT, rows=2, row_bytes=1 << 27),
    "no such region": isa.Load(region=6),
    "pixels past the end": isa.LoadPixels(region=Region.INPUT, offset=1 << 20, pixels=1),
    "chroma past the end": isa.LoadVideo(
        region=Region.INPUT, u_offset=1 << 20, channels=3, pixels=1, picture_pixels=1
    ),
    "table past the end": isa.LoadTable(offset=1 << 20),
    "weights past the end": isa.Weights(offset=1 << 20),
    "store past the end": isa.Store(region=Region.OUTPUT, offset=1 << 20),
    **{
        f"store to {region.name}": isa.Store(region=region)
        for region in (Region.PROGRAM, Region.WEIGHTS, Region.INPUT)
    },
}


@pytest.mark.parametrize("name", BAD_INSTRUCTIONS)
def test_an_address_outside_its_region_names_the_instruction(name):
    stream = replace(GOOD, instructions=(*GOOD.instructions, BAD_INSTRUCTIONS[name]))
    with open_rtl() as device:
        driver = begin(device, compare.images(stream))
        error = failure(driver)
        assert (error.fault, error.address) == (Fault.OUT_OF_REGION, max(compare.listing(stream)))
        assert_recovers(driver)


@pytest.mark.parametrize("kind", [Emulator, RtlDevice])
@pytest.mark.parametrize("damage", ["opcode 0", "opcode 255", "cut short", "unit left out"])
def test_a_bad_opcode_names_the_instruction(kind, damage):
    stream = random_stream("copy", 0, TARGETS["zynq7010"])
    stream = replace(
        stream, instructions=(*stream.instructions, isa.LoadVideo() if "unit" in damage else isa.Load())
    )
    contents, address = compare.images(stream), max(compare.listing(stream))
    code = contents[Region.PROGRAM] = bytearray(contents[Region.PROGRAM])
    if damage == "cut short":
        del code[-32:]
    elif damage.startswith("opcode"):
        code[address] = int(damage.split()[1])
    with compare.open_device(kind, stream) as device:
        error = failure(begin(device, contents))
    assert (error.fault, error.address) == (Fault.BAD_OPCODE, address)


def test_a_token_that_never_comes_is_a_stall_and_the_error_is_sticky():
    stream = replace(GOOD, instructions=(isa.Load(region=Region.INPUT, after_compute=1),))
    with open_rtl() as device:
        driver = begin(device, compare.images(stream))
        assert failure(driver).fault == Fault.STALL
        assert TIMEOUT_CYCLES <= device.read(Register.CYCLES) < TIMEOUT_CYCLES + 300
        device.write(Register.CONTROL, Control.ACKNOWLEDGE | Control.START)
        device.advance(200)
        assert device.interrupt and device.read(Register.ERROR_CODE) == Fault.STALL
        assert_recovers(driver)


def test_a_stall_names_the_instruction_that_is_running():
    load, store = isa.Load(region=Region.INPUT), isa.Store(after_load=1, region=Region.OUTPUT)
    stream = replace(GOOD, instructions=(load, store, replace(load, after_store=1)))
    with open_rtl() as device:
        device.sabotage("write", 0, LOST)
        error = failure(begin(device, compare.images(stream)))
        assert (error.fault, error.address) == (Fault.STALL, sorted(compare.listing(stream))[1])


def test_done_and_the_interrupt_stay_until_they_are_acknowledged():
    with open_rtl() as device:
        begin(device, compare.images(GOOD))
        device.advance(compare.LIMIT_CYCLES)
        for _ in range(2):
            assert device.read(Register.STATUS) == Status.DONE and device.interrupt
        device.write(Register.CONTROL, Control.ACKNOWLEDGE)
        assert device.read(Register.STATUS) == 0 and not device.interrupt


def test_the_clock_register_counts_every_cycle():
    with open_rtl() as device:
        before = device.read(Register.CLOCK)
        device.advance(1000)
        assert 1000 <= device.read(Register.CLOCK) - before < 1020


@pytest.mark.parametrize("seed", range(40))
def test_a_corrupt_stream_stays_in_its_regions(seed):
    """A flipped bit may make another legal stream, even a very long one, which only a reset then ends."""
    draw, stream = Draw(seed), random_stream(("mixed", "queue", "video", "transfers")[seed % 4], seed)
    contents = compare.images(stream)
    code = contents[Region.PROGRAM] = bytearray(contents[Region.PROGRAM])
    for _ in range(draw.pick(3, 10, 40, 200)):
        code[draw.between(compare.SEGMENT_OFFSET, min(len(code), 1500) - 1)] ^= 1 << draw.between(0, 7)
    with open_rtl(seed) as device:
        driver = begin(device, contents)
        device.advance(3 * TIMEOUT_CYCLES)
        if device.read(Register.STATUS) & Status.ERROR:
            assert Fault(device.read(Register.ERROR_CODE)) != Fault.NONE
        assert_recovers(driver)


def test_the_registers_read_as_the_emulators_do():
    rng, timed = np.random.default_rng(0), (Register.CLOCK, Register.PROFILE_DATA, Register.PROFILE_INDEX)
    addresses = [address for address in [*range(0, 0x100, 4), 0x410, 0xFFC] if address not in timed]
    with open_rtl() as rtl, Emulator(SMALL, bytearray(1)) as emulator:
        for address in (
            Register.ID,
            Register.ISA_VERSION,
            Register.TARGET,
            Register.GEOMETRY,
            Register.TIMEOUT_CYCLES,
        ):
            assert rtl.read(address) == emulator.read(address) != 0
        for address in set(addresses) - {Register.CONTROL}:
            value = int(rng.integers(1 << 32)) & -32 | (address == Register.INTERRUPT_ENABLE)
            rtl.write(address, value), emulator.write(address, value)
        addresses.remove(Register.CYCLES)
        assert [rtl.read(address) for address in addresses] == [
            emulator.read(address) for address in addresses
        ]
