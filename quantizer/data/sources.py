"""The two kinds of source: pictures that are fitted to the model, and arrays that already fit it."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from PIL import Image

from qcompile.quantizer.data.arrays import Stored
from qcompile.quantizer.data.dataset import Batch
from qcompile.quantizer.data.frames import prepare
from qcompile.quantizer.data.images import image_shape, to_image
from qcompile.quantizer.data.pixels import from_source
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.graph import Input
from qcompile.quantizer.video import convert, frame_bytes

_DECODER_THREADS = 4  # Pillow decodes and resizes without the interpreter's lock


class Pictures:
    def __init__(self, spec: Input, load: Callable[[int], Image.Image], in_order: bool = False) -> None:
        self._spec, self._load = spec, load
        self._threads = 1 if in_order else _DECODER_THREADS

    def read(self, rows: np.ndarray) -> Batch:
        wanted, positions = np.unique(rows, return_inverse=True)
        with ThreadPoolExecutor(self._threads) as pool:
            samples = list(pool.map(lambda row: prepare(self._load(row), self._spec), wanted.tolist()))
        return {self._spec.name: np.stack([samples[position] for position in positions])}

    def picture(self, row: int) -> Image.Image:
        return self._load(row)


def _without_ones(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


class Column:
    """One input's samples in an array: (N, ...) or a single sample, with or without axes of length 1."""

    def __init__(self, stored: Stored, spec: Input, where: str) -> None:
        self._stored, self._spec, self._where = stored, spec, where
        self._is_frames = spec.video is not None and stored.dtype == np.uint8 and self._holds_frames()
        self._shape, self._planar = self._find_layout()
        self._single = not stored.shape or math.prod(stored.shape[1:]) != math.prod(self._shape)
        self.count = 1 if self._single else stored.shape[0]
        if self.count == 0:
            raise UserError(f"{where} holds no samples")

    def _holds_frames(self) -> bool:
        assert self._spec.video is not None
        return self._stored.shape[-1:] == (frame_bytes(self._spec.video),)

    def _find_layout(self) -> tuple[tuple[int, ...], bool]:
        given = self._stored.shape
        for shape, planar in self._layouts():
            if _without_ones(shape) in (_without_ones(given[1:]), _without_ones(given)):
                return shape, planar
        if not self._is_flat_image():
            raise UserError(
                f"{self._where} is {self._stored.dtype} {list(given)}, but {describe(self._spec)}"
            )
        height, width, channels = image_shape(self._spec)
        return (channels, height, width), True

    def _layouts(self) -> list[tuple[tuple[int, ...], bool]]:
        """The shapes that one sample may have, and whether each has its channels first."""
        is_float = self._stored.dtype.kind == "f"
        if self._is_frames:
            return [(self._stored.shape[-1:], False)]
        if self._spec.pixels is None:
            return [(self._spec.source_shape, False)] if is_float else []
        height, width, channels = image_shape(self._spec)
        interleaved, planar = ((height, width, channels), False), ((channels, height, width), True)
        if is_float:
            return [planar if self._spec.pixels.order == "chw" else interleaved]
        return [interleaved, planar] if self._stored.dtype == np.uint8 else []

    def _is_flat_image(self) -> bool:
        """CIFAR and the MNIST tables keep an image as one row, plane after plane."""
        if self._spec.pixels is None or self._stored.dtype != np.uint8:
            return False
        shape = image_shape(self._spec)
        return self._stored.shape[1:] == (math.prod(shape),) and (shape[2] == 1 or shape == (32, 32, 3))

    def samples(self, rows: np.ndarray) -> np.ndarray:
        view = self._stored.view()
        values = np.asarray((view[None] if self._single else view)[rows]).reshape(len(rows), *self._shape)
        if self._planar:
            values = values.transpose(0, 2, 3, 1)
        if values.dtype == np.uint8:
            return np.ascontiguousarray(values)
        values = values.astype(np.float32)
        if not np.isfinite(values).all():
            raise UserError(f"{self._where} holds NaN or infinite values")
        return values if self._spec.pixels is None else from_source(values, self._spec, self._where)

    def read(self, rows: np.ndarray) -> np.ndarray:
        samples = self.samples(rows)
        if self._spec.video is None or self._is_frames:
            return samples
        assert self._spec.pixels is not None
        cropped = replace(self._spec, pixels=replace(self._spec.pixels, resize=None))
        return np.stack([prepare(to_image(sample), cropped) for sample in samples])

    def picture(self, row: int) -> Image.Image | None:
        if self._spec.pixels is None:
            return None
        sample = self.samples(np.array([row]))[0]
        if not self._is_frames:
            return to_image(sample)
        assert self._spec.video is not None
        whole = (0, 0, self._spec.video.height, self._spec.video.width)
        return to_image(convert(sample, replace(self._spec.video, crop=whole, picture=whole), whole[2:]))


def describe(spec: Input) -> str:
    """What an array for this input has to be."""
    floats = f"float32 [{', '.join(['N', *map(str, spec.source_shape[1:])])}]"
    if spec.pixels is None:
        return f"the input {spec.name!r} takes {floats}"
    height, width, channels = image_shape(spec)
    return (
        f"the input {spec.name!r} takes uint8 pixels [N, {height}, {width}, {channels}], "
        f"or {floats} as the source model does"
    )


class Columns:
    def __init__(self, columns: Mapping[str, Column], where: str) -> None:
        self._columns = columns
        counts = {name: column.count for name, column in columns.items()}
        if len(set(counts.values())) > 1:
            raise UserError(f"the inputs in {where} differ in their number of samples: {counts}")
        self.count = next(iter(counts.values()))

    def read(self, rows: np.ndarray) -> Batch:
        return {name: column.read(rows) for name, column in self._columns.items()}

    def picture(self, row: int) -> Image.Image | None:
        return next(filter(None, (column.picture(row) for column in self._columns.values())), None)
