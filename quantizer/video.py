"""The pixels that the overlay makes from a YUV420 frame, to the bit.

1. A pixel's position is `start + index * step` on each axis, in 1/65536 of a source pixel, clamped to the
   crop. Its whole part picks a source pixel and the next one; the top 8 bits of its fraction weigh them.
2. Y, U and V are interpolated alike, the chroma of source pixel `(y, x)` being sample `(y // 2, x // 2)`.
   Rows are blended first, keeping two bits of fraction, then columns:

       column = (top * 256 + (bottom - top) * fy + 32) >> 6
       value = (left * 256 + (right - left) * fx + 128) >> 8

3. With `y = (Y - 64) * 298` (in full range, `Y * 256`), `u = U - 512` and `v = V - 512`:

       R, G, B = clamp((y + rv * v + 512, y - gu * u - gv * v + 512, y + bu * u + 512) >> 10, 0, 255)
"""

import numpy as np

from qcompile.quantizer.graph import Pair, Video

POSITION_FRACTION_BITS = 16

# (rv, gu, gv, bu) in 1/256, by matrix and whether the range is full.
CHROMA_GAINS = {
    ("bt601", False): (409, 100, 208, 516),
    ("bt601", True): (359, 88, 183, 454),
    ("bt709", False): (459, 55, 136, 541),
    ("bt709", True): (403, 48, 120, 475),
}


def chroma_stride_bytes(video: Video) -> int:
    return video.stride_bytes if video.layout == "nv12" else video.stride_bytes // 2


def chroma_offsets(video: Video) -> Pair:
    """Where the first U and the first V sample lie in a frame."""
    u_offset = video.stride_bytes * video.height
    gap = 1 if video.layout == "nv12" else chroma_stride_bytes(video) * (video.height // 2)
    return u_offset, u_offset + gap


def frame_bytes(video: Video) -> int:
    chroma_rows = video.height // 2 if video.layout == "nv12" else video.height
    return video.stride_bytes * video.height + chroma_stride_bytes(video) * chroma_rows


def sampling(video: Video) -> tuple[int, int, int, int]:
    """`(x_start, x_step, y_start, y_step)` from the crop's corner, with pixel centres aligned."""
    one = 1 << POSITION_FRACTION_BITS
    y_step, x_step = (round(video.crop[axis] * one / video.picture[axis]) for axis in (2, 3))
    return (x_step - one) // 2, x_step, (y_step - one) // 2, y_step


def _taps(start: int, step: int, count: int, first: int, size: int) -> tuple[np.ndarray, ...]:
    position = np.clip(start + np.arange(count) * step, 0, (size - 1) << POSITION_FRACTION_BITS)
    whole = position >> POSITION_FRACTION_BITS
    return first + whole, first + np.minimum(whole + 1, size - 1), (position >> 8 & 255).astype(np.int32)


def _planes(frame: np.ndarray, video: Video) -> list[np.ndarray]:
    luma = frame[: video.stride_bytes * video.height].reshape(video.height, -1)
    shape = (video.height // 2, video.width // 2)
    strides = (chroma_stride_bytes(video), 2 if video.layout == "nv12" else 1)
    chroma = (np.lib.stride_tricks.as_strided(frame[at:], shape, strides) for at in chroma_offsets(video))
    return [luma, *chroma]


def convert(frame: np.ndarray, video: Video, size: Pair) -> np.ndarray:
    """One frame's bytes to the model's input: uint8 RGB of shape `(*size, 3)`."""
    frame = np.ascontiguousarray(frame, np.uint8).reshape(frame_bytes(video))
    x_start, x_step, y_start, y_step = sampling(video)
    top, left, height, width = video.picture
    y0, y1, fy = _taps(y_start, y_step, height, video.crop[0], video.crop[2])
    x0, x1, fx = _taps(x_start, x_step, width, video.crop[1], video.crop[3])

    def resample(plane: np.ndarray, halved: int) -> np.ndarray:
        upper, lower = plane[y0 >> halved].astype(np.int32), plane[y1 >> halved]
        columns = (upper * 256 + (lower - upper) * fy[:, None] + 32) >> 6
        before, after = columns[:, x0 >> halved], columns[:, x1 >> halved]
        return (before * 256 + (after - before) * fx + 128) >> 8

    luma, u, v = (resample(plane, int(index > 0)) for index, plane in enumerate(_planes(frame, video)))
    y = (luma * 256 if video.full_range else (luma - 64) * 298) + 512
    u, v = u - 512, v - 512
    rv, gu, gv, bu = CHROMA_GAINS[video.matrix, video.full_range]
    rgb = np.stack([y + rv * v, y - gu * u - gv * v, y + bu * u], axis=-1) >> 10
    image = np.full((*size, 3), video.border, np.uint8)
    image[top : top + height, left : left + width] = np.clip(rgb, 0, 255)
    return image
