"""Calibration data for a photo model when the user has none: collages of the photos in `calib_data/`."""

from importlib import resources

import numpy as np
from PIL import Image

from qcompile.quantizer.data import Dataset
from qcompile.quantizer.data.dataset import Batch
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.float_graph import FloatGraph

_MOST_FRAMES, _FEWEST_FRAMES = 256, 16
_TOTAL_PIXELS = 256 * 224 * 224
_SMALLEST_SIDE = 32


class Collages:
    """Each frame is a crop of one photo with up to two others laid over parts of it, all recoloured."""

    def __init__(self, name: str, height: int, width: int) -> None:
        self._name, self._size = name, (height, width)
        files = sorted(resources.files("qcompile.calib_data").iterdir(), key=lambda file: file.name)
        self._photos = [Image.open(str(file)).convert("RGB") for file in files if file.name.endswith(".jpg")]

    def _crop(self, random: np.random.Generator) -> np.ndarray:
        height, width = self._size
        photo = self._photos[random.integers(len(self._photos))]
        zoom = min(photo.width / width, photo.height / height) * random.uniform(0.3, 1)
        left, top = random.random(2) * (photo.width - width * zoom, photo.height - height * zoom)
        box = (left, top, left + width * zoom, top + height * zoom)
        pixels = np.asarray(photo.resize((width, height), Image.Resampling.BILINEAR, box), np.float32)
        pixels = pixels[:, :: random.choice((1, -1))]
        if random.random() < 0.3:
            return pixels
        mean = pixels.mean()
        colours = np.eye(3)[random.permutation(3)] * random.uniform(0.7, 1.6) + random.normal(0, 0.15, (3, 3))
        return (pixels - mean) @ colours.astype(np.float32) + np.float32(random.normal(115, 25, 3))

    def _frame(self, row: int) -> np.ndarray:
        random = np.random.default_rng(row)
        frame = self._crop(random)
        y, x = (np.linspace(0, 1, side, dtype=np.float32) for side in self._size)
        for _ in range(random.integers(3)):
            centre, radius = random.uniform(0.2, 0.8, 2), random.uniform(0.15, 0.45, 2)
            oval = ((y[:, None] - centre[0]) / radius[0]) ** 2 + ((x - centre[1]) / radius[1]) ** 2 < 1
            frame = np.where(oval[..., None], self._crop(random), frame)
        return np.clip(frame + 0.5, 0, 255).astype(np.uint8)

    def read(self, rows: np.ndarray) -> Batch:
        return {self._name: np.stack([self._frame(int(row)) for row in rows])}

    def picture(self, row: int) -> Image.Image:
        return Image.fromarray(self._frame(row))


def default_dataset(graph: FloatGraph) -> Dataset:
    """Pixels at the model's size. Raises where everyday colour photos are not what the model takes."""
    entry = graph.inputs[0]
    channels, height, width = graph.maps.get(entry.name, (0, 0, 0))
    reason = None
    if len(graph.inputs) > 1:
        reason = f"has {len(graph.inputs)} inputs"
    elif entry.pixels is None:
        reason = "takes an array that is not an image"
    elif channels != 3:
        reason = f"takes {channels}-channel images"
    elif min(height, width) < _SMALLEST_SIDE:
        reason = f"takes images of only {height}x{width}"
    if reason:
        raise UserError(
            f"the built-in calibration set is colour photos, and this model {reason}: "
            "give --calib a hundred or more samples of your own data"
        )
    frames = int(np.clip(_TOTAL_PIXELS // (height * width), _FEWEST_FRAMES, _MOST_FRAMES))
    names = tuple(f"built-in {row}" for row in range(frames))
    return Dataset(graph.inputs, Collages(entry.name, height, width), np.arange(frames), names)
