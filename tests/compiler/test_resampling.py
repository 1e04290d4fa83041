from dataclasses import replace

import numpy as np
import pytest

from qcompile.compiler.isa import Conv, LoadPixels, LoadVideo
from qcompile.quantizer.graph import Window
from tests.compiler.compiling import ROOMY, SAME_3X3, SMALL, TINY, builder, checked, instructions

VALID_3X3 = Window((3, 3))


def selected(b, x, axis, index):
    x = b.resample(x, axis, len(index), 1, dtype=b.maps[x].dtype)
    node = b.nodes[-1]
    ones = np.ones((len(index), 1), np.int8)
    b.nodes[-1] = replace(node, start=np.asarray(index), weight=ones, bias=node.zero, shift=0)
    return x


def padded(b, x, mode, pads=((1, 1), (1, 1))):
    for axis, each in enumerate(pads):
        x = selected(b, x, axis, np.pad(np.arange(b.shape(x)[1 + axis]), each, mode))
    return x


@pytest.mark.parametrize(("target", "batch"), [(ROOMY, 1), (SMALL, 3), (TINY, 1)])
@pytest.mark.parametrize("pads", [((1, 1), (1, 1)), ((0, 3), (4, 0)), ((9, 40), (150, 2))])
def test_an_image_is_edge_padded_as_it_loads(target, batch, pads):
    b = builder()
    x = b.conv(padded(b, b.image((3, 12, 200)), "edge", pads), 8, Window((3, 3), (1, 2)))
    result = checked(b.finish(x), target, batch)
    assert result.program.layers == (x,)
    assert all(each.edge for each in instructions(result, LoadPixels))


@pytest.mark.parametrize("seed", range(6))
def test_a_video_frame_is_edge_padded_as_it_loads(seed):
    b = builder(seed)
    result = checked(b.finish(b.conv(padded(b, b.video(10, 14), "edge"), 8, VALID_3X3)))
    assert all(each.edge for each in instructions(result, LoadVideo))


def test_a_padded_image_with_another_kind_of_reader_is_made():
    b = builder()
    x = padded(b, b.image((3, 6, 7)), "edge")
    checked(b.finish(b.conv(x, 8, VALID_3X3), b.max_pool(x, VALID_3X3)))


@pytest.mark.parametrize("mode", ["edge", "reflect"])
@pytest.mark.parametrize(("target", "batch"), [(ROOMY, 2), (SMALL, 1), (TINY, 1)])
def test_a_convolution_and_its_pool_write_the_next_layers_padding(mode, target, batch):
    b = builder()
    first = b.conv(b.features((16, 121, 121)), 16, Window((2, 2)), dtype="uint8", weight_dtype="int8")
    pooled = b.max_pool(first, Window((2, 2), (2, 2)))
    last = b.conv(padded(b, pooled, mode), 5, VALID_3X3)
    assert checked(b.finish(last), target, batch).program.layers == (first, last)


def test_a_padded_convolution_leaves_the_padding_to_one_copy():
    b = builder()
    x = padded(b, b.conv(b.features((16, 30, 30)), 20, SAME_3X3), "reflect", ((3, 2), (2, 4)))
    assert len(checked(b.finish(x)).program.layers) == 2


@pytest.mark.parametrize(("ratio", "layers"), [(2, 1), (8, 2)])
def test_nearest_upsampling_is_one_copy_unless_it_has_too_many_phases(ratio, layers):
    b = builder()
    x = b.features((20, 9, 10), "int16")
    x = selected(b, selected(b, x, 0, np.arange(9 * ratio) // ratio), 1, np.arange(10 * ratio) // ratio)
    assert len(checked(b.finish(x)).program.layers) == layers


def test_a_subsampled_convolution_computes_only_what_is_kept():
    b = builder()
    x = selected(b, b.conv(b.features((16, 12, 12)), 16, VALID_3X3), 1, range(1, 10, 3))
    assert {each.width for each in instructions(checked(b.finish(x)), Conv)} == {3}


def test_constant_padding_after_edge_padding_stays_constant():
    b = builder()
    x = b.conv(padded(b, b.image((3, 4, 42)), "edge"), 16, Window((3, 11), (1, 3), pads=(0, 0, 0, 3)))
    checked(b.finish(x))


def test_circular_padding_of_a_map_larger_than_feature_memory():
    b = builder()
    checked(b.finish(padded(b, b.features((16, 40, 40)), "wrap")), TINY)
