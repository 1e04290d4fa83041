"""Convolutions that read an image. Its words hold runs of pixels, so a step covers much of a kernel row."""

from dataclasses import replace

import numpy as np

from qcompile.compiler.layers import BLOCK, Map, PixelRuns, ceil_div
from qcompile.quantizer.graph import Input, MapShape, Window
from qcompile.quantizer.int_graph import Conv

_LARGEST_EVERY = 256


def over_pixel_runs(node: Conv, image: Input, shape: MapShape, edge: bool) -> tuple[Conv, Map]:
    """The same sums as an unpadded convolution of 16 channels, and the map of words that it reads."""
    channels, height, width = shape
    window = node.window
    rows, columns = window.output_size(height, width)
    stride, left = window.stride[1] if columns > 1 else None, window.pads[1]
    first, every, tap_words, taps = _choose_runs(window.extent(1), stride, left, channels)
    tap_pixels = tap_words * every
    early = int(channels == 3 and every % 2 == 0 and first % 2 == left % 2 == 1)  # a pixel that makes pairs

    dense = _ungrouped(node)
    weight = np.zeros((len(dense), BLOCK, window.kernel[0], taps), dense.dtype)
    for kx in range(window.kernel[1]):
        pixel = kx * window.dilation[1]
        tap = max(0, ceil_div(pixel - first + 1, tap_pixels))
        byte = BLOCK - (first - pixel + tap * tap_pixels) * channels
        weight[:, byte : byte + channels, :, tap] = dense[..., kx]

    packed = Window(
        kernel=(window.kernel[0], taps),
        stride=(window.stride[0], (stride or every) // every),
        dilation=(window.dilation[0], tap_words),
    )
    pad = int.from_bytes(node.pad_value.astype(np.uint8).tobytes(), "little")
    words = Map(
        name=image.name,
        blocks=1,
        height=(rows - 1) * packed.stride[0] + packed.extent(0),
        width=(columns - 1) * packed.stride[1] + packed.extent(1),
        dtype="uint8",
        pixels=PixelRuns(
            image, channels, height, width, window.pads[0], left + early, first + early, every, pad, edge
        ),
    )
    return replace(node, weight=weight, window=packed, groups=1, pad_value=np.zeros(BLOCK, np.int64)), words


def _choose_runs(extent: int, stride: int | None, left: int, channels: int) -> tuple[int, int, int, int]:
    """The pixels in a word, those between words, the words between taps, and the taps in a kernel row.

    The fewest taps win. Next come RGB words that end with an even number of pixels, which load faster.
    """
    room, options = BLOCK // channels, []
    for first in dict.fromkeys([min(room, extent), min(room, extent + 1), min(room - 1, extent)]):
        widest = _LARGEST_EVERY if first >= extent else first  # several taps must leave no pixel out
        every = max(step for step in range(1, widest + 1) if (stride or first) % step == 0)
        tap_words = max(1, first // every)
        taps = ceil_div(max(0, extent - first), tap_words * every) + 1
        in_pairs = channels == 3 and every % 2 == (first - left) % 2 == 0
        options.append(((taps, -every, not in_pairs), (first, every, tap_words, taps)))
    return min(options, key=lambda option: option[0])[1]


def _ungrouped(node: Conv) -> np.ndarray:
    outputs, inputs, height, width = node.weight.shape
    weight = np.zeros((outputs, node.groups, inputs, height, width), node.weight.dtype)
    weight[np.arange(outputs), np.arange(outputs) // (outputs // node.groups)] = node.weight
    return weight.reshape(outputs, -1, height, width)
