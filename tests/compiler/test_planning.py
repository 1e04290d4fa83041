from dataclasses import replace

import pytest

from qcompile.compiler.isa import NO_RING, ROW_BYTES, Conv, Load, LoadTable, LoadVideo, Store, Weights
from qcompile.compiler.targets import TARGETS
from qcompile.compiler.transfers import transfer_bytes
from qcompile.quantizer.graph import Window
from qcompile.quantizer.int_graph import Table
from tests.compiler.compiling import SAME_3X3, SMALL, TINY, builder, checked, instructions


def fetched_bytes(result):
    return sum(each.rows for each in instructions(result, Weights)) * ROW_BYTES


def test_maps_larger_than_memory_stream_through_rings_and_weights_come_once():
    b = builder()
    x = b.image((3, 150, 40))
    for _ in range(3):
        x = b.conv(x, 16, SAME_3X3)
    result = checked(b.finish(x), SMALL)
    assert result.program.scratch_bytes == 0
    assert all(each.src_ring < NO_RING for each in instructions(result, Conv))
    assert fetched_bytes(result) == len(result.program.weights)


def test_a_residual_overwrites_its_operand_when_only_one_of_them_fits():
    b = builder()
    x = b.conv(b.features((16, 20, 24)), 64, dtype="int8")
    for _ in range(3):
        gate = b.conv(b.conv(x, 64, Window((20, 1)), groups=64), 64)  # needs every row, so nothing can stream
        x = b.conv(b.conv(x, 16, operand=b.conv(gate, 16)), 64, operand=x, dtype="int8")
    result = checked(b.finish(b.conv(x, 16)), SMALL)
    assert result.program.scratch_bytes == 0
    sums = [each for each in instructions(result, Conv) if each.operand_use and each.blocks == 4]
    assert sums[0].dst_base == sums[0].operand_base


def test_a_long_skip_goes_to_ddr_and_back():
    b = builder()
    skip = b.conv(b.image((1, 48, 48)), 32, SAME_3X3, dtype="uint8")
    summary = b.conv(b.conv(skip, 32, Window((48, 1)), groups=32), 32)
    result = checked(b.finish(b.conv(skip, 32, operand=summary)), SMALL, batch=2)
    assert result.program.scratch_bytes >= 48 * 48 * 32


@pytest.mark.parametrize("batch", [1, 2])
def test_rows_wider_than_memory_are_cut_into_columns(batch):
    b = builder()
    x = b.conv(b.image((3, 5, 700)), 40, Window((3, 5), pads=(1, 2, 1, 2)), dtype="int16")
    result = checked(b.finish(b.conv(x, 40, SAME_3X3, groups=40, operand=x)), TINY, batch)
    assert max(each.width for each in instructions(result, Conv)) < 700


@pytest.mark.parametrize("seed", range(4))
def test_video_in_columns(seed):
    b = builder(seed)
    result = checked(b.finish(b.conv(b.video(7, 500), 48, SAME_3X3)), TINY)
    assert max(each.line_words for each in instructions(result, LoadVideo)) < 500


def test_a_batch_shares_one_pass_of_heavy_weights():
    b = builder()
    x = b.conv(b.features((64, 6, 6)), 256, replace(SAME_3X3, stride=(2, 2)))
    result = checked(b.finish(b.conv(x, 100, Window((3, 3)))), TARGETS["zynq7045"], batch=4)
    assert fetched_bytes(result) == len(result.program.weights)


def test_an_input_with_two_readers_is_loaded_once():
    b = builder()
    x = b.features((16, 10, 10), "int8")
    y = b.conv(b.conv(x, 16, Window((10, 10))), 16)
    result = checked(b.finish(b.conv(x, 16, operand=y, dtype="int8")))
    for kind in (Load, Store):
        assert sum(map(transfer_bytes, instructions(result, kind))) == 1600


def test_more_tables_than_slots():
    b = builder()
    x = b.features((16, 4, 4))
    for _ in range(5):
        x = b.conv(x, 16, finish=Table)
    assert [each.slot for each in instructions(checked(b.finish(x)), LoadTable)] == [0, 1, 0, 1, 0]


@pytest.mark.parametrize("side", [7, 14, 19])
def test_the_pitch_lets_groups_cross_row_ends_without_conflict(side):
    b = builder()
    target = TARGETS["zynq7045"]
    result = checked(b.finish(b.conv(b.features((48, side, side)), 32, SAME_3X3)), target)
    assert all(each.src_row_jump % target.lanes == 0 for each in instructions(result, Conv))


def test_each_stripe_of_a_video_frame_counts_its_rows_from_nearby():
    b = builder()
    loads = instructions(checked(b.finish(b.conv(b.video(60, 40), 32, SAME_3X3)), SMALL), LoadVideo)
    starts = [each.y_start >> 16 for each in loads if each.picture_pixels]
    assert len(starts) > 2 and max(starts) < 2
