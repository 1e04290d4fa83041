"""The emulator's arithmetic on cases worked by hand, and each rule that it enforces."""

from dataclasses import replace

import numpy as np
import pytest

from qcompile.compiler import isa
from qcompile.compiler.isa import Region
from qcompile.compiler.registers import Counter, Fault
from qcompile.sim.device import SimulationError
from qcompile.sim.driver import OverlayFault
from tests.rtl.compare import SEGMENT_OFFSET, emulate
from tests.rtl.kernels import pack_parameters
from tests.rtl.streams import SMALL, Stream

PIXELS = np.arange(-48, 48, dtype=np.int8).tobytes()  # six words
IDENTITY = np.eye(16, dtype=np.int8).tobytes()

LOAD = isa.Load(region=Region.INPUT, line_words=6)
WEIGHTS = isa.Weights(rows=2)
CONV = isa.Conv(after_load=1, width=6, in_height=1, in_width=6, src_x_step=1, dst_start=30, dst_x_step=1)
STORE = isa.Store(after_compute=1, region=Region.OUTPUT, line_words=6, start=30)
SPILL = isa.Store(after_load=1, region=Region.SCRATCH, line_words=6)


def run(*instructions, rows=IDENTITY, pixels=PIXELS, **parameters):
    weights = pack_parameters({"low": -128, "high": 127, **parameters}) * 16 + rows
    memory = {
        Region.WEIGHTS: weights.ljust(256 * 256, b"\0"),
        Region.INPUT: pixels,
        Region.SCRATCH: bytes(96),
        Region.OUTPUT: bytes(96),
    }
    return emulate(Stream("by hand", SMALL, instructions, memory))


def output(outcome):
    return outcome.regions[Region.OUTPUT].view(np.int8)


def test_a_shift_rounds_ties_to_even_and_then_clamps():
    outcome = run(LOAD, WEIGHTS, CONV, STORE, bias=2, shift=2, low=-9, high=10)
    assert output(outcome).tolist() == [min(max(round((x + 2) / 4), -9), 10) for x in range(-48, 48)]


def test_the_counters_hold_the_steps_and_the_checksum_of_what_was_written():
    outcome = run(LOAD, WEIGHTS, CONV, STORE)
    a, b, c, d = np.frombuffer(PIXELS, "<u4").reshape(6, 4).T
    assert outcome.profile[0, Counter.CHECKSUM] == (a ^ b ^ c ^ d).sum(dtype=np.uint32)
    assert outcome.profile[0, Counter.STEPS] == 6 // SMALL.lanes


def test_pixel_words_hold_the_latest_bytes_of_the_padded_line():
    load = isa.LoadPixels(
        region=Region.INPUT,
        offset=1,
        channels=2,
        pixels=3,
        lead=1,
        first=3,
        every=2,
        line_words=2,
        pad=0x0908,
    )
    store = isa.Store(after_load=1, region=Region.OUTPUT, line_words=2)
    first, second = output(run(load, store, pixels=bytes(range(32))))[:32].reshape(2, 16).tolist()
    assert first == [0] * 10 + [8, 9, 1, 2, 3, 4]
    assert second == [0] * 6 + [8, 9, 1, 2, 3, 4, 5, 6, 8, 9]


def test_tokens_are_transitive():
    """The second load waits only for the store, which waited for the convolution that read those words."""
    assert output(run(LOAD, WEIGHTS, CONV, STORE, replace(LOAD, after_store=1))).tobytes() == PIXELS


TABLE = replace(CONV, finish=isa.FinishMode.TABLE)
HELD = replace(CONV, stream=0)
ADDED = replace(CONV, operand_use=isa.OperandUse.ADD, operand_x_step=1)
BROKEN_RULES = {
    "needs after_load >= 1": [LOAD, WEIGHTS, replace(CONV, after_load=0)],
    "needs after_compute >= 1": [LOAD, WEIGHTS, CONV, replace(STORE, after_compute=0)],
    "writes feature word 0 .* used by the compute": [LOAD, WEIGHTS, CONV, LOAD],
    "writes feature word 0 .* used by the store": [LOAD, SPILL, LOAD],
    "reads byte 0 of the SCRATCH region": [LOAD, SPILL, replace(LOAD, region=Region.SCRATCH, start=60)],
    "writes byte 0 of the SCRATCH region": [LOAD, replace(LOAD, region=Region.SCRATCH, start=60), SPILL],
    "reads table 0, written by the load": [LOAD, isa.LoadTable(), WEIGHTS, TABLE],
    "writes table 0, used by the compute": [
        isa.LoadTable(),
        LOAD,
        WEIGHTS,
        replace(TABLE, after_load=2),
        isa.LoadTable(),
    ],
    "table 0, which this segment has not written": [LOAD, WEIGHTS, TABLE],
    "feature word 5 .* has not written": [replace(LOAD, line_words=5), WEIGHTS, CONV],
    "past the end of the bank": [replace(LOAD, base=SMALL.bank_words - 1)],
    "not a multiple of 16": [replace(LOAD, offset=8)],
    "overlap in DDR": [LOAD, replace(SPILL, rows=2, line_words=2, row_bytes=16)],
    "which it also reads": [LOAD, WEIGHTS, replace(CONV, dst_start=5)],
    "twice": [LOAD, WEIGHTS, replace(CONV, dst_x_step=0)],
    "another pixel's operand": [
        LOAD,
        replace(LOAD, start=31),
        WEIGHTS,
        replace(ADDED, after_load=2, operand_start=31),
    ],
    "an added operand and a pool": [LOAD, WEIGHTS, replace(ADDED, pool_width=2)],
    "pool_first without one depthwise pass": [LOAD, WEIGHTS, replace(CONV, pool_first=1)],
    "earlier Weights left 1": [LOAD, isa.Weights(rows=1), CONV, isa.Weights(rows=1)],
    "drops 3 weight rows, of which 2 were read": [LOAD, isa.Weights(rows=3), replace(HELD, weight_drop=3)],
    "2 rows in the weight queue": [LOAD, WEIGHTS, HELD],
    "pixels of each line unused": [isa.LoadPixels(region=Region.INPUT, pixels=5, line_words=4)],
}


@pytest.mark.parametrize("message", BROKEN_RULES)
def test_what_the_chip_would_get_wrong_is_reported(message):
    with pytest.raises(SimulationError, match=message):
        run(*BROKEN_RULES[message])


def test_pooling_first_needs_weights_that_keep_the_order():
    pooled = replace(CONV, pool_first=1, weight_mode=isa.WeightMode.DEPTHWISE)
    with pytest.raises(SimulationError, match="negative weight"):
        run(LOAD, WEIGHTS, pooled, rows=b"\xff" * 256)


def test_sums_that_overflow_are_reported():
    with pytest.raises(SimulationError, match="overflows 48 bits"):
        run(LOAD, WEIGHTS, CONV, bias=(1 << 47) - 1)
    deep = replace(CONV, weight_mode=isa.WeightMode.UNIFORM, kernel_height=4096, in_blocks=33, y_dilation=0)
    with pytest.raises(SimulationError, match="overflows 32 bits"):
        run(LOAD, WEIGHTS, deep, rows=b"\x7f" * 256, pixels=b"\x80" * 96)


@pytest.mark.parametrize(
    ("fault", "instructions"),
    [
        (Fault.OUT_OF_REGION, [replace(LOAD, offset=16)]),
        (Fault.OUT_OF_REGION, [LOAD, replace(SPILL, region=Region.INPUT)]),
        (Fault.STALL, [LOAD, replace(SPILL, after_load=2)]),
        (Fault.STALL, [LOAD, isa.Weights(rows=66), replace(CONV, in_blocks=65)]),
        (
            Fault.STALL,
            [isa.Weights(rows=64), *[WEIGHTS] * (isa.QUEUE_BYTES[isa.Engine.WEIGHTS] // WEIGHTS.BYTES + 1)],
        ),
    ],
)
def test_what_the_chip_detects_names_its_instruction(fault, instructions):
    with pytest.raises(OverlayFault) as caught:
        run(*instructions)
    assert caught.value.fault == fault
    assert caught.value.address == SEGMENT_OFFSET + sum(op.BYTES for op in instructions[:-1])


def test_rows_that_are_read_once_need_not_fit_in_the_queue():
    outcome = run(
        LOAD, isa.Weights(rows=201), replace(CONV, width=3, in_blocks=200), replace(STORE, line_words=3)
    )
    assert output(outcome)[:48].tobytes() == PIXELS[:48]
