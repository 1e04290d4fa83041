"""Image files: read as a person sees them, and fitted to a model as torchvision does it."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from qcompile.quantizer.errors import UserError
from qcompile.quantizer.graph import Input, Pair, Pixels

SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".jfif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm"}
    | {".tif", ".tiff", ".webp"}
)
MAX_IMAGE_PIXELS = 128_000_000
LETTERBOX_GREY = 114

_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def image_shape(spec: Input) -> tuple[int, int, int]:
    """(height, width, channels) of an image input."""
    assert spec.pixels is not None
    first, second, third = (1, *spec.source_shape)[-3:]
    return (first, second, third) if spec.pixels.order == "hwc" else (second, third, first)


def find_images(folder: Path) -> list[Path]:
    """Every image under `folder`, in name order, without what file managers and archivers leave behind."""
    return list(_walk(folder))


def holds_images(folder: Path) -> bool:
    return any(_walk(folder))


def _walk(folder: Path) -> Iterator[Path]:
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:  # a link back to a folder above
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX", "@eaDir")))
        for name in sorted(files):
            if not name.startswith(".") and os.path.splitext(name)[1].lower() in SUFFIXES:
                yield Path(parent, name)


def read_image(path: Path, keep_alpha: bool = False) -> Image.Image:
    """An upright 8-bit L or RGB image. Transparent parts are white, as in a viewer, unless `keep_alpha`."""
    try:
        with open(path, "rb") as file:
            with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
                image: Image.Image = Image.open(file)
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
    except Image.DecompressionBombError:
        raise UserError(f"{path} has more than {MAX_IMAGE_PIXELS:,} pixels: scale it down first") from None
    except Image.UnidentifiedImageError:
        raise UserError(f"{path} is not a readable image: remove it, or save it as JPEG or PNG") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise UserError(f"cannot read the image {path} ({error}): remove or replace it") from None

    if image.mode.startswith(("I", "F")):
        return _to_eight_bits(image)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if keep_alpha:
            return image
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit picture white."""
    values = np.asarray(image, dtype=np.float32)
    white = (1.0 if values.max() <= 1 else 255.0) if image.mode == "F" else 65535.0
    return Image.fromarray(np.rint(np.clip(values * (255 / white), 0, 255)).astype(np.uint8))


def to_image(pixels: np.ndarray) -> Image.Image:
    """A picture from uint8 (H, W, C)."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


@dataclass(frozen=True)
class Fit:
    """Where a whole picture lies in a model's input, in the input's pixels. It may overhang."""

    left: float
    top: float
    width: float
    height: float


def plan_fit(picture_size: Pair, size: Pair, pixels: Pixels) -> Fit:
    """Both sizes are (height, width). A picture that already has the model's size is left alone."""
    (rows, columns), (height, width) = picture_size, size
    if picture_size == size or pixels.fit == "stretch":
        return Fit(0, 0, width, height)
    if pixels.fit == "letterbox":
        scale = min(height / rows, width / columns)
        rows, columns = max(1, round(rows * scale)), max(1, round(columns * scale))
        return Fit((width - columns) // 2, (height - rows) // 2, columns, rows)
    # torchvision's Resize truncates the longer side, and its CenterCrop rounds half to even.
    margin = (pixels.resize or min(size)) / min(size)
    cover_rows, cover_columns = round(height * margin), round(width * margin)
    if rows * cover_columns <= columns * cover_rows:
        rows, columns = cover_rows, cover_rows * columns // rows
    else:
        rows, columns = cover_columns * rows // columns, cover_columns
    return Fit(-round((columns - width) / 2), -round((rows - height) / 2), columns, rows)


def fit_image(image: Image.Image, shape: tuple[int, int, int], pixels: Pixels) -> np.ndarray:
    """uint8 pixels of `shape`, which is (height, width, channels)."""
    height, width, channels = shape
    fit = plan_fit((image.height, image.width), (height, width), pixels)
    left, top, columns, rows = int(fit.left), int(fit.top), int(fit.width), int(fit.height)
    mode, resample = _MODES[channels], _FILTERS[pixels.interpolation]
    if image.mode != mode:
        image = image.convert(mode)
    if columns * rows > 16 * height * width:
        # A panorama or a strip: resizing all of it could take gigabytes, and only the middle is kept.
        across, down = image.width / columns, image.height / rows
        box = (-left * across, -top * down, (width - left) * across, (height - top) * down)
        return np.asarray(image.resize((width, height), resample, box=box)).reshape(shape)
    canvas = Image.new(
        mode, (width, height), (LETTERBOX_GREY if pixels.fit == "letterbox" else 0,) * channels
    )
    canvas.paste(image.resize((columns, rows), resample), (left, top))
    return np.asarray(canvas).reshape(shape)
