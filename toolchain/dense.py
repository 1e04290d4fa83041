"""An output that has rows and columns, as a picture: an image, a mask, or each pixel's best class."""

import colorsys
from dataclasses import dataclass

import numpy as np
from PIL import Image

from qcompile.quantizer.data.frames import locate
from qcompile.quantizer.data.images import image_shape, to_image
from qcompile.quantizer.graph import Input

_SMALLEST_SIDE = 8
_GOLDEN_RATIO = 0.618034  # steps of this around the colour wheel keep neighbouring classes apart
_OVERSHOOT = 0.25  # an image in 0..1 may ring past its ends by this much
_TINT = 0.5


def class_colour(index: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(index * _GOLDEN_RATIO % 1, 0.6, 1))


def as_map(values: np.ndarray, spec: Input) -> np.ndarray | None:
    """One frame's output as (rows, columns, channels), if it is shaped like the image input `spec`."""
    assert spec.pixels is not None
    values = values[0] if values.shape[:1] == (1,) else values
    if values.ndim == 2:
        values = values[..., None]
    elif values.ndim == 3 and spec.pixels.order == "chw":
        values = values.transpose(1, 2, 0)
    if values.ndim != 3 or min(values.shape[:2]) < _SMALLEST_SIDE:
        return None
    height, width, _ = image_shape(spec)
    return values if 0.75 < values.shape[0] * width / (values.shape[1] * height) < 1.33 else None


@dataclass(frozen=True)
class Palette:
    """How to colour maps. Those that share one can be compared by eye."""

    span: tuple[float, float] | None  # from black to white; None if the map holds classes
    bgr: bool = False

    @staticmethod
    def suited_to(values: np.ndarray, spec: Input) -> Palette:
        low, high = float(values.min()), float(values.max())
        channels = values.shape[2]
        if channels not in (1, 3) or (channels == 1 and low >= 0 and (values == np.rint(values)).all()):
            return Palette(None)
        is_unit = low > -_OVERSHOOT and high < 1 + _OVERSHOOT
        return Palette((0, 1) if is_unit else (low, high), bool(spec.pixels and spec.pixels.bgr))

    def paint(self, values: np.ndarray) -> Image.Image:
        if self.span is None:
            classes = values[..., 0].astype(int) if values.shape[2] == 1 else values.argmax(axis=2)
            present, positions = np.unique(classes, return_inverse=True)
            colours = np.array([class_colour(index) if index else (0, 0, 0) for index in present], np.uint8)
            return to_image(colours[positions.reshape(classes.shape)])
        low, high = self.span
        levels = np.rint(255 * np.clip((values - low) / (high - low or 1), 0, 1)).astype(np.uint8)
        return to_image(levels[..., ::-1] if self.bgr else levels).convert("RGB")


def draw(picture: Image.Image, values: np.ndarray, spec: Input) -> Image.Image:
    """Classes tint the picture where the model saw it, class 0 not at all. Any other map is shown alone."""
    palette = Palette.suited_to(values, spec)
    painted = palette.paint(values)
    if palette.span is not None:
        return painted
    fit, (height, width, _) = locate((picture.height, picture.width), spec), image_shape(spec)
    across, down = painted.width / width, painted.height / height
    extent = (
        fit.left * across,
        fit.top * down,
        (fit.left + fit.width) * across,
        (fit.top + fit.height) * down,
    )
    colours = painted.transform(picture.size, Image.Transform.EXTENT, extent)
    strength = colours.convert("L").point(lambda level: round(255 * _TINT) if level else 0)
    return Image.composite(colours, picture.convert("RGB"), strength)
