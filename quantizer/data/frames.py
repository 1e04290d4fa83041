"""Video: YUV420 frames made from pictures, and pictures from video files."""

import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image

from qcompile.quantizer.data.images import (
    LETTERBOX_GREY,
    MAX_IMAGE_PIXELS,
    Fit,
    fit_image,
    image_shape,
    plan_fit,
)
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.graph import Input, Pair, Pixels, Video
from qcompile.quantizer.video import chroma_stride_bytes

VIDEO_SUFFIXES = frozenset({".avi", ".h264", ".m4v", ".mkv", ".mov", ".mp4", ".mpg", ".ts", ".webm", ".y4m"})
RAW_SUFFIXES = frozenset({".i420", ".nv12", ".yuv"})
FIRST_HD_HEIGHT = 720

_CURSORS = 3
_UNSPECIFIED_MATRIX = 2  # FFmpeg's number for it
_RED_AND_BLUE_LUMA = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}


def encode_frame(picture: Image.Image, video: Video) -> np.ndarray:
    """The bytes that a camera would write for an RGB picture of the frame's size."""
    red, blue = _RED_AND_BLUE_LUMA[video.matrix]
    luma_row = np.array([red, 1 - red - blue, blue])
    luma_gain, chroma_gain, black = (1, 1, 0) if video.full_range else (219 / 255, 224 / 255, 16)

    def plane(image: Image.Image, row: np.ndarray, offset: int) -> np.ndarray:
        return np.asarray(image.convert("L", (*map(float, row), offset)))

    half = picture.reduce(2)
    luma = plane(picture, luma_row * luma_gain, black)
    u = plane(half, ((0, 0, 1) - luma_row) / (2 - 2 * blue) * chroma_gain, 128)
    v = plane(half, ((1, 0, 0) - luma_row) / (2 - 2 * red) * chroma_gain, 128)
    chroma = [np.stack([u, v], axis=-1).reshape(len(u), -1)] if video.layout == "nv12" else [u, v]
    planes = [(luma, video.stride_bytes), *((rows, chroma_stride_bytes(video)) for rows in chroma)]
    return np.concatenate(
        [np.pad(rows, ((0, 0), (0, stride - rows.shape[1]))).ravel() for rows, stride in planes]
    )


def _pixels_for_crop(spec: Input) -> Pixels:
    """The model's way of fitting a photo, scaled up to the part of the frame that it sees."""
    assert spec.pixels is not None and spec.video is not None
    if spec.pixels.resize is None:
        return spec.pixels
    enlargement = min(spec.video.crop[2:]) / min(image_shape(spec)[:2])
    return replace(spec.pixels, resize=round(spec.pixels.resize * enlargement))


def stage_picture(picture: Image.Image, spec: Input) -> Image.Image:
    """A full frame. A picture of any other size is fitted to the part of the frame that the model sees."""
    assert spec.video is not None
    size = (spec.video.width, spec.video.height)
    if picture.size == size:
        return picture.convert("RGB")
    top, left, height, width = spec.video.crop
    frame = Image.new("RGB", size, (LETTERBOX_GREY,) * 3)
    frame.paste(Image.fromarray(fit_image(picture, (height, width, 3), _pixels_for_crop(spec))), (left, top))
    return frame


def prepare(picture: Image.Image, spec: Input) -> np.ndarray:
    """What an executor takes for one picture: fitted pixels, or a frame if the input is video."""
    assert spec.pixels is not None
    if spec.video is None:
        return fit_image(picture, image_shape(spec), spec.pixels)
    return encode_frame(stage_picture(picture, spec), spec.video)


def locate(picture_size: Pair, spec: Input) -> Fit:
    """Where `prepare`, and then the overlay, put a picture of (height, width) in the model's input."""
    assert spec.pixels is not None
    if spec.video is None:
        return plan_fit(picture_size, image_shape(spec)[:2], spec.pixels)
    top, left, height, width = spec.video.crop
    if picture_size == (spec.video.height, spec.video.width):
        in_crop = Fit(-left, -top, spec.video.width, spec.video.height)
    else:
        in_crop = plan_fit(picture_size, (height, width), _pixels_for_crop(spec))
    first_row, first_column, rows, columns = spec.video.picture
    across, down = columns / width, rows / height
    return Fit(
        first_column + in_crop.left * across,
        first_row + in_crop.top * down,
        in_crop.width * across,
        in_crop.height * down,
    )


def import_av() -> ModuleType:
    try:
        import av
    except ImportError:
        raise UserError("video files need PyAV: pip install 'qcompile-fpga[video]'") from None
    return av


@dataclass
class _Cursor:
    """A decoder, and the frame that it last gave."""

    frames: Iterator
    position: int = -1
    frame: Any = None


class VideoFile:
    """The frames of a video file. A pass through them in order decodes each once, even if passes overlap."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._av = import_av()
        try:
            with self._av.open(str(path)) as container:
                if not container.streams.video:
                    raise UserError(f"{path} holds no video")
                stream = container.streams.video[0]
                if stream.codec_context.width * stream.codec_context.height > MAX_IMAGE_PIXELS:
                    raise UserError(f"{path} has frames of more than {MAX_IMAGE_PIXELS:,} pixels")
                self.frames_per_second = stream.average_rate or stream.guessed_rate or 30
                self.count = sum(
                    1 for packet in container.demux(stream) if packet.size and not packet.is_discard
                )
        except self._av.FFmpegError as error:
            raise UserError(f"cannot read the video {path}: {error.strerror}") from None
        self._cursors: deque[_Cursor] = deque(maxlen=_CURSORS)
        self._lock = threading.Lock()
        self.size = self._picture(0).size

    def _decode(self) -> Iterator:
        with self._av.open(str(self._path)) as container:
            yield from container.decode(video=0)

    def _frame(self, index: int) -> Any:
        behind = [cursor for cursor in self._cursors if cursor.position <= index]
        if not behind:
            behind = [_Cursor(self._decode())]
            self._cursors.extend(behind)
        cursor = max(behind, key=lambda cursor: cursor.position)
        try:
            while cursor.position < index:
                cursor.frame = next(cursor.frames)
                cursor.position += 1
        except StopIteration, self._av.FFmpegError:
            raise UserError(f"{self._path} is damaged at frame {cursor.position + 1}") from None
        return cursor.frame

    def _picture(self, index: int) -> Image.Image:
        with self._lock:
            frame = self._frame(index)
            # Players take HD video that names no matrix to be BT.709, where FFmpeg would take BT.601.
            is_plain_hd = frame.colorspace == _UNSPECIFIED_MATRIX and frame.height >= FIRST_HD_HEIGHT
            rgb = frame.reformat(format="rgb24", src_colorspace="ITU709" if is_plain_hd else None)
        picture = Image.fromarray(rgb.to_ndarray())
        # Phones store portrait video on its side.
        return picture.rotate(frame.rotation, expand=True) if frame.rotation else picture

    def __call__(self, index: int) -> Image.Image:
        picture = self._picture(index)
        return picture if picture.size == self.size else picture.resize(self.size)
