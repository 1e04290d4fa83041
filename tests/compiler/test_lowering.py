from dataclasses import replace

import numpy as np
import pytest

from qcompile.compiler.isa import Conv, LoadPixels, WeightMode
from qcompile.compiler.targets import TARGETS
from qcompile.quantizer.graph import Window
from qcompile.quantizer.int_graph import Product, Slope
from tests.compiler.compiling import ROOMY, SAME_3X3, SMALL, TINY, builder, checked, instructions

HALVING = Window((2, 2), (2, 2))


def replace_last(b, **changes):
    b.nodes[-1] = replace(b.nodes[-1], **changes)


@pytest.mark.parametrize(("slope", "convs"), [(400, 1), (-400, 2)])
def test_a_pool_fuses_only_behind_a_rising_activation(slope, convs):
    b = builder()
    x = b.conv(b.features((16, 9, 8)), 16, SAME_3X3, finish=Slope)
    replace_last(b, finish=replace(b.nodes[-1].finish, slope=np.full(16, slope, np.int16)))
    assert len(instructions(checked(b.finish(b.max_pool(x, HALVING))), Conv)) == convs


@pytest.mark.parametrize(("channels", "pool", "convs"), [(16, 2, 1), (208, 4, 2)])
def test_a_pool_fuses_only_if_its_whole_field_fits_in_memory(channels, pool, convs):
    b = builder()
    x = b.conv(b.features((channels, 12, 12), "int8"), 16, SAME_3X3)
    result = checked(
        b.finish(b.max_pool(x, Window((pool, pool), (pool, pool)))), replace(TINY, weight_rows=256)
    )
    assert len(result.program.layers) == convs


def test_a_pool_does_not_fuse_when_its_input_has_another_reader():
    b = builder()
    x = b.conv(b.features((16, 8, 8)), 16)
    assert len(instructions(checked(b.finish(b.max_pool(x, HALVING), x)), Conv)) == 2


def test_a_wide_pool_runs_along_each_axis_in_turn():
    b = builder()
    result = checked(b.finish(b.max_pool(b.features((5, 9, 9), "int16"), Window((5, 5), pads=(2, 2, 2, 2)))))
    assert {(each.pool_height, each.pool_width) for each in instructions(result, Conv)} == {(1, 5), (5, 1)}


def test_growing_concats_and_a_shuffle_move_no_data():
    b = builder()
    features = [b.conv(b.features((8, 4, 4)), 10, dtype="int8")]
    for count in (1, 2, 3):
        order = np.random.default_rng(count).permutation(10 * count)
        features.append(b.conv(b.channels(features, order), 10, SAME_3X3, dtype="int8"))
    assert checked(b.finish(features[-1])).program.layers == tuple(features)


def test_one_tensor_in_two_concats():
    b = builder()
    x = b.features((8, 3, 3))
    shared, left, right = (b.conv(x, 16, dtype="uint8") for _ in range(3))
    checked(b.finish(b.channels([shared, left], range(32)), b.channels([right, shared], range(32))))


def test_repeated_and_blank_channels():
    b = builder()
    x = b.channels([b.features((5, 3, 3))], [-1, 4, 4, -1, 0, -1])
    repeated = b.channels([x], [1, 1, 2])
    checked(b.finish(x, b.conv(repeated, 3), b.channels([x], [-1, -1])))


def test_groups_read_only_their_own_blocks():
    b = builder()
    (conv,) = instructions(checked(b.finish(b.conv(b.features((64, 4, 4)), 64, SAME_3X3, groups=16))), Conv)
    assert (conv.blocks, conv.in_blocks, conv.weight_mode) == (4, 1, WeightMode.DENSE)


@pytest.mark.parametrize(
    ("channels", "kernel", "stride", "steps"), [(3, 3, 1, 3), (3, 7, 2, 14), (1, 5, 1, 5), (3, 16, 16, 64)]
)
def test_a_first_layer_covers_a_kernel_row_in_few_steps(channels, kernel, stride, steps):
    b = builder()
    window = Window((kernel, kernel), (stride, stride), pads=(1, 2, 3, 1))
    result = checked(b.finish(b.conv(b.image((channels, 33, 35)), 8, window)))
    assert {each.kernel_height * each.kernel_width for each in instructions(result, Conv)} == {steps}
    assert sum(each.rows for each in instructions(result, LoadPixels) if each.pixels) <= 33


def test_whole_ratio_upsampling_takes_an_instruction_a_phase():
    b = builder()
    x = b.resample(b.features((16, 4, 6)), 1, 12, 1)
    replace_last(b, start=np.arange(12) // 2, weight=np.ones((12, 1), np.int8))
    assert [each.width for each in instructions(checked(b.finish(x)), Conv)] == [6, 6]


@pytest.mark.parametrize(("dtype", "height", "width"), [("uint8", 60, 61), ("int8", 6, 517)])
def test_a_global_average_may_be_larger_than_feature_memory(dtype, height, width):
    b = builder()
    x = b.conv(b.features((17, height, width), dtype), 17, Window((height, width)), groups=17, dtype="int16")
    weight = np.arange(1, 18, dtype=np.int8)[:, None, None, None].repeat(height, 2).repeat(width, 3)
    replace_last(b, weight=weight, bias=np.zeros(17, np.int64), shift=np.full(17, 9))
    checked(b.finish(x), SMALL, batch=2)


def test_a_strided_projection_beside_another_reader():
    b = builder()
    x = b.features((16, 7, 7))
    result = checked(b.finish(b.conv(x, 128, Window(stride=(2, 2))), b.conv(x, 16)), batch=3)
    assert {each.src_x_step for each in instructions(result, Conv) if each.blocks > 1} == {1}


@pytest.mark.parametrize("channels", [48, 100])
def test_dilated_taps_may_span_more_than_feature_memory(channels):
    b = builder()
    window = Window((3, 3), (1, 2), (12, 11), (12, 9, 10, 11))
    checked(b.finish(b.conv(b.features((channels, 26, 25), "int8"), 5, window)), TINY)


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
@pytest.mark.parametrize("weight_dtype", ["int8", "int16"])
@pytest.mark.parametrize("channels", [48, 80])
def test_a_filter_larger_than_the_weight_queue(dtype, weight_dtype, channels):
    b = builder()
    x = b.features((channels, 3, 7), dtype)
    checked(b.finish(b.conv(x, 18, SAME_3X3, weight_dtype=weight_dtype)), TINY, batch=2)


@pytest.mark.parametrize("shape", [(20, 1, 1), (20, 5, 1), (20, 1, 6)])
def test_an_operand_repeats_within_each_frame_of_a_batch(shape):
    b = builder()
    x = b.conv(b.features((300, 5, 6)), 20, operand=b.features(shape), finish=Product)
    checked(b.finish(x), batch=4)


@pytest.mark.parametrize(("channels", "stride"), [(2, 2), (16, 4)])
def test_a_line_longer_than_one_instruction(channels, stride):
    b, window = builder(), Window((1, 9), (1, stride), pads=(0, 4, 0, 4))
    checked(b.finish(b.conv(b.features((channels, 1, 32_768), "int8"), 2, window)), TARGETS["zynq7045"])


@pytest.mark.parametrize(
    ("channels", "window", "steps"),
    [
        (1, Window((10, 4), (2, 2), pads=(4, 1, 5, 1)), 10),
        (3, Window((7, 7), dilation=(1, 2), pads=(3, 6, 3, 6)), 14),
        (1, Window((1, 80), (1, 16), pads=(0, 3, 0, 0)), 5),
    ],
)
@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_a_narrow_map_has_its_neighbours_gathered_into_words(channels, window, steps, dtype):
    b = builder()
    result = checked(b.finish(b.conv(b.features((channels, 11, 150), dtype), 40, window)), batch=2)
    last = instructions(result, Conv)[-1]
    assert last.kernel_height * last.kernel_width == steps


@pytest.mark.parametrize(("dtype", "lanes", "first"), [("int8", 3, 1), ("int16", 3, 0), ("uint8", 1, 0)])
def test_a_pool_of_bytes_comes_before_the_multipliers(dtype, lanes, first):
    b = builder()
    graph = b.finish(b.max_pool(b.features((20, 9, 9), dtype), Window((3, 3), (2, 2), pads=(1, 1, 1, 1))))
    assert {each.pool_first for each in instructions(checked(graph, replace(ROOMY, lanes=lanes)), Conv)} == {
        first
    }


@pytest.mark.parametrize(
    ("kernel", "stride", "pad"), [(3, 2, 1), (3, 2, 0), (7, 2, 3), (6, 2, 2), (11, 4, 2)]
)
def test_a_strided_first_layer_loads_its_pixels_in_pairs(kernel, stride, pad):
    b = builder()
    window = Window((kernel, kernel), (stride, stride), pads=(pad,) * 4)
    for each in instructions(checked(b.finish(b.conv(b.image((3, 16, 32)), 8, window))), LoadPixels):
        assert not any(count % 2 for count in (each.pixels, each.lead, each.first, each.every))
