"""What the float graph and the integer graph have in common.

A graph describes one frame. Its values have names and are of two kinds:

* a *map* has the shape (channels, height, width) and lives on the overlay;
* an *array* is float32, has the shape it has in the source model at batch 1, and lives on the ARM.

Executors put a frame axis before either shape. The nodes here only move or compare values, so they mean
the same in both graphs. Each node has one output, and a `name` that the user knows from their model.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

MapShape = tuple[int, int, int]
Pair = tuple[int, int]
Order = Literal["chw", "hwc"]


@dataclass(frozen=True)
class Window:
    """A sliding window. Pairs are (vertical, horizontal); pads are (top, left, bottom, right)."""

    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)

    def extent(self, axis: int) -> int:
        """Input pixels between the first and last tap, both included."""
        return (self.kernel[axis] - 1) * self.dilation[axis] + 1

    def output_size(self, height: int, width: int) -> Pair:
        rows, columns = (
            (size + self.pads[axis] + self.pads[axis + 2] - self.extent(axis)) // self.stride[axis] + 1
            for axis, size in enumerate((height, width))
        )
        return rows, columns


@dataclass(frozen=True)
class Pixels:
    """Says that an input is an image: a map of raw 0..255 pixels, RGB when it has three channels.

    The graph has the preprocessing folded in. These fields record what the *source* model took:
    `(pixel / 255 - mean) / std`, after reversing the channels if `bgr`, in the order `order`.
    """

    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool = False
    order: Order = "chw"
    fit: Literal["crop", "stretch", "letterbox"] = "crop"
    resize: int | None = None  # with "crop": the shorter side before the centre crop
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"


@dataclass(frozen=True)
class Video:
    """Says that the overlay makes an image input from a YUV420 frame in DDR."""

    width: int
    height: int
    layout: Literal["nv12", "i420"]
    stride_bytes: int  # of the luma plane; the planes follow one another without a gap
    matrix: Literal["bt601", "bt709"]
    full_range: bool
    crop: tuple[int, int, int, int]  # top, left, height, width of the part of the frame that is used
    picture: tuple[int, int, int, int]  # where it lands in the model's input, in the same form
    border: int = 114  # the grey level outside `picture`


@dataclass(frozen=True)
class Input:
    """A model input: a map if `pixels` is set, otherwise an array."""

    name: str
    source_shape: tuple[int, ...]
    pixels: Pixels | None = None
    video: Video | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    name: str
    inputs: tuple[str, ...]
    output: str


@dataclass(frozen=True, eq=False, kw_only=True)
class MaxPool(Node):
    """The largest value under the window. Padding never wins; `ceil_mode` is spelled as more padding."""

    window: Window


@dataclass(frozen=True, eq=False, kw_only=True)
class Channels(Node):
    """Concat, split, slice and shuffle along channels.

    Output channel `c` is channel `index[c]` of the inputs laid end to end. An index of -1 gives a channel
    of zeros (in the integer graph, of the output's zero point). Integer inputs all have the output's type.
    """

    index: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class DepthToSpace(Node):
    """`out[c, y * bh + i, x * bw + j] = in[(i * bw + j) * out_channels + c, y, x]`, `block = (bh, bw)`.

    After a convolution this is a transposed convolution; after `Channels`, a pixel shuffle.
    """

    block: Pair


@dataclass(frozen=True, eq=False, kw_only=True)
class ToArray(Node):
    """Reads a map in `order` and reshapes it to an array.

    An integer `q` becomes `float32(q - zero_point) * float32(scale)`.
    """

    order: Order = "chw"


@dataclass(frozen=True, eq=False, kw_only=True)
class ToMap(Node):
    """The inverse of `ToArray`.

    A float becomes `round_half_even(x / float32(scale)) + zero_point`, saturated to the tensor's type.
    """

    order: Order = "chw"


@dataclass(frozen=True, eq=False, kw_only=True)
class Host(Node):
    """A float32 operator on arrays, run by the ARM. `quantizer/host.py` defines the kinds."""

    kind: str
    attributes: Mapping[str, Any] = field(default_factory=dict)
