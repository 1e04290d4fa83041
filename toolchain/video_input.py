"""Choosing, at compile time, that the overlay makes a model's input from a camera's frames."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from qcompile.quantizer import video
from qcompile.quantizer.data import Dataset
from qcompile.quantizer.data.dataset import Batch
from qcompile.quantizer.data.frames import FIRST_HD_HEIGHT, prepare
from qcompile.quantizer.data.images import image_shape, plan_fit, to_image
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.graph import Input, Video

MAX_FRAME_SIDE = 8192
MAX_STRIDE_BYTES = 16384


@dataclass(frozen=True)
class VideoInput:
    """The frames that a camera writes to DDR."""

    width: int
    height: int
    layout: Literal["nv12", "i420"] = "nv12"
    stride_bytes: int | None = None  # of the luma plane; None is the width
    matrix: Literal["bt601", "bt709"] | None = None  # None is BT.709 from 720 rows up, otherwise BT.601
    full_range: bool = False
    crop: tuple[int, int, int, int] | None = None  # left, top, width, height; None is the whole frame


def with_video(inputs: tuple[Input, ...], frames: VideoInput) -> tuple[Input, ...]:
    """The chosen part of the frame is fitted to the model as a photo would be."""
    images = [spec for spec in inputs if spec.pixels is not None]
    if len(images) != 1:
        raise UserError(f"--video needs a model with one image input, and this one has {len(images)}")
    spec = images[0]
    assert spec.pixels is not None
    stride_bytes = frames.stride_bytes or frames.width
    left, top, width, height = frames.crop or (0, 0, frames.width, frames.height)
    if frames.width % 2 or frames.height % 2 or min(frames.width, frames.height) < 2:
        raise UserError(f"YUV420 frames have an even width and height, not {frames.width}x{frames.height}")
    if max(frames.width, frames.height) > MAX_FRAME_SIDE or stride_bytes > MAX_STRIDE_BYTES:
        raise UserError(
            f"a frame has at most {MAX_FRAME_SIDE:,} pixels a side, and {MAX_STRIDE_BYTES:,} bytes a row"
        )
    if frames.layout not in ("nv12", "i420") or frames.matrix not in (None, "bt601", "bt709"):
        raise UserError("a frame's layout is 'nv12' or 'i420', and its matrix 'bt601' or 'bt709'")
    if stride_bytes < frames.width or (stride_bytes % 2 and frames.layout == "i420"):
        raise UserError(
            f"--video-stride is the bytes from row to row: at least {frames.width}, and even for I420"
        )
    if (
        min(left, top, width - 1, height - 1) < 0
        or left + width > frames.width
        or top + height > frames.height
    ):
        raise UserError(
            f"--video-crop is LEFT,TOP,WIDTH,HEIGHT within the {frames.width}x{frames.height} frame"
        )
    if left % 2 or top % 2:
        raise UserError("--video-crop has to start at an even column and row, as the colour samples do")

    rows, columns, _ = image_shape(spec)
    fit = plan_fit((height, width), (rows, columns), spec.pixels)
    picture = (0, 0, rows, columns)
    if spec.pixels.fit == "letterbox":
        picture = (int(fit.top), int(fit.left), int(fit.height), int(fit.width))
    else:
        top, height = _visible(top, height, fit.top, fit.height, rows)
        left, width = _visible(left, width, fit.left, fit.width, columns)
    matrix = frames.matrix or ("bt709" if frames.height >= FIRST_HD_HEIGHT else "bt601")
    chosen = Video(
        frames.width,
        frames.height,
        frames.layout,
        stride_bytes,
        matrix,
        frames.full_range,
        crop=(top, left, height, width),
        picture=picture,
    )
    return tuple(replace(spec, video=chosen) if other is spec else other for other in inputs)


def _visible(start: int, length: int, fit_start: float, fit_length: float, size: int) -> tuple[int, int]:
    """Along one axis, the part of the frame that lands in the model's input, from an even pixel."""
    scale = length / fit_length
    return start + int(-fit_start * scale) // 2 * 2, max(1, min(length, round(size * scale)))


def describe(frames: Video) -> str:
    top, left, height, width = frames.crop
    return (
        f"{frames.width}x{frames.height} {frames.layout.upper()} frames, stride {frames.stride_bytes}, "
        f"BT.{frames.matrix[2:]} {'full' if frames.full_range else 'limited'} range; "
        f"{width}x{height} at ({left}, {top}) is resized to {frames.picture[3]}x{frames.picture[2]}"
    )


def without_video(inputs: tuple[Input, ...]) -> tuple[Input, ...]:
    return tuple(replace(spec, video=None) for spec in inputs)


def as_converted(dataset: Dataset) -> Dataset:
    """The pixels that the overlay makes of each frame, which are what the first layer sees."""

    def convert(batch: Batch) -> Batch:
        converted = {
            spec.name: np.stack(
                [video.convert(frame, spec.video, image_shape(spec)[:2]) for frame in batch[spec.name]]
            )
            for spec in dataset.inputs
            if spec.video is not None
        }
        return batch | converted

    return dataset.transformed(convert, without_video(dataset.inputs))


def as_filmed(dataset: Dataset, inputs: tuple[Input, ...]) -> Dataset:
    """Pictures at the model's size, as the overlay would get them if they filled the camera's frames."""

    def film(batch: Batch) -> Batch:
        return batch | {
            spec.name: np.stack([_filmed(pixels, spec) for pixels in batch[spec.name]])
            for spec in inputs
            if spec.video is not None
        }

    return as_converted(dataset.transformed(film, inputs))


def _filmed(pixels: np.ndarray, spec: Input) -> np.ndarray:
    assert spec.pixels is not None
    return prepare(to_image(pixels), replace(spec, pixels=replace(spec.pixels, fit="stretch", resize=None)))
