"""`LoadVideo`, written from the description in `quantizer/video.py` and not from its code."""

import numpy as np

from qcompile.compiler import isa
from qcompile.sim.device import SimulationError
from qcompile.sim.emulator.state import State, Turn
from qcompile.sim.emulator.transfers import write_pixels

RED_AND_BLUE_IN_LUMA = ((0.299, 0.114), (0.2126, 0.0722))  # BT.601 and BT.709


def load_video(state: State, turn: Turn, op: isa.LoadVideo) -> None:
    if op.channels != 3 or op.blocks != 1:
        raise SimulationError("must have 3 channels and 1 block")
    if op.picture_pixels and op.inset + op.picture_pixels > op.pixels:
        raise SimulationError("has a picture that runs past the end of the line")
    pixels = np.full((op.rows, op.pixels, 3), op.border, np.uint8)
    if op.picture_pixels:
        centred = _sample(state, turn, op) - (0 if op.full_range else 64, 512, 512)
        rgb = (centred @ _colour_matrix(op).T + 512) >> 10
        pixels[:, op.inset : op.inset + op.picture_pixels] = rgb.clip(0, 255)
    write_pixels(state, turn, op, pixels)


def _colour_matrix(op: isa.LoadVideo) -> np.ndarray:
    """From Y, U and V to R, G and B, in 1/256, as the standards' own constants give it."""
    red, blue = RED_AND_BLUE_IN_LUMA[op.bt709]
    green = 1 - red - blue
    v_to_red, u_to_blue = 2 * (1 - red), 2 * (1 - blue)
    matrix = [[1, 0, v_to_red], [1, -u_to_blue * blue / green, -v_to_red * red / green], [1, u_to_blue, 0]]
    ranges = (255, 255, 255) if op.full_range else (219, 224, 224)
    return np.rint(256 * 255 * np.array(matrix) / ranges).astype(np.int64)


def _neighbours(start: int, step: int, count: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """For each position, two source pixels and their weights, which sum to 256. Both are (2, count)."""
    whole, fraction = np.divmod((start + step * np.arange(count)).clip(0, (size - 1) * 65536) // 256, 256)
    return np.stack([whole, (whole + 1).clip(max=size - 1)]), np.stack([256 - fraction, fraction])


def _sample(state: State, turn: Turn, op: isa.LoadVideo) -> np.ndarray:
    """Y, U and V with two bits of fraction, shaped (rows, picture pixels, 3)."""
    rows, row_weights = _neighbours(op.y_start, op.y_step, op.rows, op.source_height)
    columns, column_weights = _neighbours(op.x_start, op.x_step, op.picture_pixels, op.source_width)

    def read(offset: int, row_bytes: int, wanted: np.ndarray, line_bytes: int) -> np.ndarray:
        distinct, order = np.unique(wanted, return_inverse=True)
        return state.ddr.read_lines(turn, op.region, offset + distinct * row_bytes, line_bytes)[order]

    chroma_width = (op.source_width + 1) // 2
    if op.interleaved:
        pairs = read(op.u_offset, op.chroma_row_bytes, rows // 2, 2 * chroma_width)
        chroma = [pairs[..., 0::2], pairs[..., 1::2]]
    else:
        chroma = [read(at, op.chroma_row_bytes, rows // 2, chroma_width) for at in (op.u_offset, op.v_offset)]
    luma = read(op.offset, op.row_bytes, rows, op.source_width)
    corners = np.stack([luma[..., columns], *(plane[..., columns // 2] for plane in chroma)], axis=-1)
    blended = (np.einsum("vy,vyhxc->yhxc", row_weights, corners) + 32) // 64
    return (np.einsum("hx,yhxc->yxc", column_weights, blended) + 128) // 256
