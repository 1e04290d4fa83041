"""The ARM's side of a map in DDR: the layouts of `Placement`, and the step between floats and integers."""

import numpy as np

from qcompile.compiler.isa import WORD_BYTES
from qcompile.compiler.program import Placement
from qcompile.quantizer.graph import Order
from qcompile.quantizer.int_graph import Tensor


def write_input(region: np.ndarray, placement: Placement, frames: np.ndarray) -> None:
    """Copies in uint8 images (frames, height, width, channels), or video frames (frames, bytes)."""
    if placement.layout == "video":
        _view(region, placement, frames.shape, (1,))[:] = frames
    else:
        _pixels(region, placement, len(frames))[:] = frames


def write_map(region: np.ndarray, placement: Placement, values: np.ndarray) -> None:
    """`values` are integers shaped (frames, channels, height, width)."""
    frames, channels, height, width = values.shape
    padded = np.pad(values, ((0, 0), (0, -channels % WORD_BYTES), (0, 0), (0, 0)))
    blocks = padded.reshape(frames, -1, WORD_BYTES, height, width)
    for index, plane in enumerate(_planes(region, placement, frames)):
        plane[:] = (blocks >> (8 * index)).astype(np.uint8)


def read_map(region: np.ndarray, placement: Placement, frames: int) -> np.ndarray:
    """The inverse of `write_map`, which also reads an image input."""
    tensor = placement.tensor
    if placement.layout == "pixels":
        return _pixels(region, placement, frames).transpose(0, 3, 1, 2).astype(np.int32)
    planes = _planes(region, placement, frames)
    values = planes[-1].view(np.uint8 if tensor.dtype == "uint8" else np.int8).astype(np.int32)
    if tensor.dtype == "int16":
        values = values * 256 + planes[0]
    return values.reshape(frames, -1, *tensor.shape[1:])[:, : tensor.shape[0]]


def to_floats(values: np.ndarray, tensor: Tensor, order: Order, shape: tuple[int, ...]) -> np.ndarray:
    floats = (values - tensor.zero_point[:, None, None]).astype(np.float32)
    floats *= tensor.scale.astype(np.float32)[:, None, None]
    return (floats.transpose(0, 2, 3, 1) if order == "hwc" else floats).reshape(len(values), *shape)


def to_integers(floats: np.ndarray, tensor: Tensor, order: Order) -> np.ndarray:
    channels, height, width = tensor.shape
    if order == "hwc":
        floats = floats.reshape(-1, height, width, channels).transpose(0, 3, 1, 2)
    with np.errstate(over="ignore"):
        steps = np.rint(floats.reshape(-1, *tensor.shape) / tensor.scale.astype(np.float32)[:, None, None])
    limits = np.iinfo(tensor.dtype)
    values = np.nan_to_num(steps).astype(np.float64) + tensor.zero_point[:, None, None]
    return values.clip(limits.min, limits.max).astype(np.int32)


def _pixels(region: np.ndarray, placement: Placement, frames: int) -> np.ndarray:
    channels, height, width = placement.tensor.shape
    return _view(region, placement, (frames, height, width, channels), (placement.row_bytes, channels, 1))


def _planes(region: np.ndarray, placement: Placement, frames: int) -> list[np.ndarray]:
    """The low bytes and any high bytes, each shaped (frames, blocks, 16, height, width)."""
    channels, height, width = placement.tensor.shape
    shape = (frames, -(-channels // WORD_BYTES), WORD_BYTES, height, width)
    strides = (placement.block_bytes, 1, placement.row_bytes, WORD_BYTES)
    starts = (0, placement.plane_bytes) if placement.tensor.dtype == "int16" else (0,)
    return [_view(region[start:], placement, shape, strides) for start in starts]


def _view(
    region: np.ndarray, placement: Placement, shape: tuple[int, ...], strides: tuple[int, ...]
) -> np.ndarray:
    """Numpy refuses a view that would leave the region."""
    return np.ndarray(shape, np.uint8, region.data, placement.offset, (placement.frame_bytes, *strides))
