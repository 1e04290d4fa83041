"""The overlay's video arithmetic, against the standards' formulas and against FFmpeg."""

import av
import numpy as np
import pytest
import torch

from qcompile.quantizer.graph import Video
from qcompile.quantizer.video import convert, frame_bytes

BARS = 191 * np.array(
    [[1, 1, 1], [1, 1, 0], [0, 1, 1], [0, 1, 0], [1, 0, 1], [1, 0, 0], [0, 0, 1], [0, 0, 0]]
)
# Y, U and V of the 75% colour bars in limited range, as test generators emit them.
BARS_YUV = {
    "bt601": [
        (180, 128, 128), (162, 44, 142), (131, 156, 44), (112, 72, 58),
        (84, 184, 198), (65, 100, 212), (35, 212, 114), (16, 128, 128),
    ],
    "bt709": [
        (180, 128, 128), (168, 44, 136), (145, 147, 44), (133, 63, 52),
        (63, 193, 204), (51, 109, 212), (28, 212, 120), (16, 128, 128),
    ],
}  # fmt: skip
RED_AND_BLUE_LUMA = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}

layouts = pytest.mark.parametrize("layout", ["nv12", "i420"])
matrices = pytest.mark.parametrize("matrix", ["bt601", "bt709"])
ranges = pytest.mark.parametrize("full_range", [False, True])


def describe(y, layout, matrix, full_range=False, spare=0, crop=None, picture=None):
    height, width = y.shape
    whole = (0, 0, height, width)
    return Video(width, height, layout, width + spare, matrix, full_range, crop or whole, picture or whole)


def pack(y, u, v, video):
    """A frame whose rows end in bytes that must never show."""
    spare = video.stride_bytes - video.width
    if video.layout == "nv12":
        planes = [(y, spare), (np.stack([u, v], -1).reshape(len(u), -1), spare)]
    else:
        planes = [(y, spare), (u, spare // 2), (v, spare // 2)]
    frame = np.concatenate([np.pad(p, ((0, 0), (0, n)), constant_values=255).ravel() for p, n in planes])
    assert len(frame) == frame_bytes(video)
    return frame.astype(np.uint8)


def noise(height, width):
    rng = np.random.default_rng(0)
    return [rng.integers(0, 256, (height // n, width // n), np.uint8) for n in (1, 2, 2)]


def in_floats(y, u, v, video):
    """Crops, resizes with PyTorch, and applies the standard's matrix."""
    top, left, height, width = video.crop
    planes = np.stack([y, *(p.repeat(2, 0).repeat(2, 1) for p in (u, v))]).astype(np.float64)
    cropped = torch.from_numpy(planes[None, :, top : top + height, left : left + width])
    y, u, v = torch.nn.functional.interpolate(cropped, video.picture[2:], mode="bilinear")[0].numpy()
    y = y if video.full_range else (y - 16) * 255 / 219
    u, v = ((p - 128) * (1 if video.full_range else 255 / 224) for p in (u, v))
    kr, kb = RED_AND_BLUE_LUMA[video.matrix]
    red, blue = y + 2 * (1 - kr) * v, y + 2 * (1 - kb) * u
    return np.stack([red, (y - kr * red - kb * blue) / (1 - kr - kb), blue], -1).clip(0, 255)


@layouts
@matrices
def test_colour_bars(layout, matrix):
    y, u, v = np.array(BARS_YUV[matrix]).T[:, None].repeat(4, 1).repeat(4, 2)
    y = y.repeat(2, 0).repeat(2, 1)
    video = describe(y, layout, matrix, spare=6)
    image = convert(pack(y, u, v, video), video, y.shape)
    assert np.abs(image - BARS.repeat(8, 0)).max() <= 2


@layouts
@matrices
@ranges
def test_colours_are_within_two_levels_of_ffmpeg(layout, matrix, full_range):
    y, u, v = noise(64, 96)
    video = describe(y, layout, matrix, full_range)
    planes = np.stack([y, *(p.repeat(2, 0).repeat(2, 1) for p in (u, v))])
    theirs = av.VideoFrame.from_ndarray(planes, format="yuv444p").reformat(
        format="rgb24",
        src_colorspace={"bt601": "ITU601", "bt709": "ITU709"}[matrix],
        src_color_range="JPEG" if full_range else "MPEG",
        dst_color_range="JPEG",
    )
    ours = convert(pack(y, u, v, video), video, y.shape)
    legal = (y >= 16) & (y <= 235) & (planes[1:] >= 16).all(0) & (planes[1:] <= 240).all(0)
    assert np.abs(ours.astype(int) - theirs.to_ndarray())[legal].max() <= 2


@matrices
@ranges
@pytest.mark.parametrize(
    ("crop", "picture"),
    [
        ((0, 0, 90, 160), (0, 0, 32, 32)),
        ((10, 20, 31, 45), (0, 0, 64, 64)),
        ((0, 0, 90, 160), (14, 0, 36, 64)),
    ],
    ids=["shrink", "crop and enlarge", "letterbox"],
)
def test_resizing_is_within_two_levels_of_floating_point(matrix, full_range, crop, picture):
    y, u, v = (64 + plane // 2 for plane in noise(90, 160))
    video = describe(y, "nv12", matrix, full_range, 32, crop, picture)
    top, left, height, width = picture
    size = (height + 2 * top, width + 2 * left)
    expected = np.full((*size, 3), float(video.border))
    expected[top : top + height, left : left + width] = in_floats(y, u, v, video)
    assert np.abs(convert(pack(y, u, v, video), video, size) - expected).max() <= 2
