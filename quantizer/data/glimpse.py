"""A first look at data, before the model is loaded: it finds slips early, and says what the model takes."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from qcompile.quantizer.data import arrays, images
from qcompile.quantizer.data.opening import SIDE_KEYS, array_files, as_array, is_iterable, split_member


@dataclass(frozen=True)
class Glimpse:
    """Both are empty for pictures, which can be fitted to any model."""

    is_float: bool = False
    input_shapes: tuple[tuple[int, ...], ...] = ()  # of a PyTorch model that takes this data


def check_paths(source: Any) -> None:
    """Raises for a path that does not exist, or a folder with no samples."""
    for given in source if isinstance(source, list | tuple) else [source]:
        if isinstance(given, str | os.PathLike):
            path, _ = split_member(Path(given).expanduser())
            if path.is_dir() and not images.holds_images(path):
                array_files(path)


def glimpse(source: Any) -> Glimpse:
    """It takes an item from an iterator."""
    batches = _first_batches(source)
    return Glimpse(
        is_float=any(dtype.kind == "f" for _, dtype in batches),
        input_shapes=tuple(_input_shape(shape, dtype) for shape, dtype in batches),
    )


def _input_shape(shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
    if dtype == np.uint8 and len(shape) == 3:
        return 1, 1, *shape[1:]
    if dtype == np.uint8 and len(shape) == 4 and shape[3] <= 4:
        return 1, shape[3], *shape[1:3]
    return 1, *shape[1:]


def _first_batches(source: Any, batched: bool = True) -> list[tuple[tuple[int, ...], np.dtype]]:
    """The shape and type of each input's first batch."""
    if isinstance(source, str | os.PathLike):
        path, key = split_member(Path(source).expanduser())
        if path.is_dir() and not images.holds_images(path):
            path = array_files(path)[0]
        if not (path.is_file() and arrays.is_array_file(path)):
            return []
        members = arrays.open_arrays(path)
        names = [name for name in members if (name == key if key else name.lower() not in SIDE_KEYS)]
        return [(stored.shape, stored.dtype) for stored in (members[name]() for name in names)]
    if hasattr(source, "shape"):
        shape = tuple(source.shape) if batched else (1, *source.shape)
        return [(shape, as_array(source[:1] if source.ndim else source).dtype)]
    if isinstance(source, Mapping):
        values = [value for name, value in source.items() if str(name).lower() not in SIDE_KEYS]
        return [
            batch for value in values if hasattr(value, "shape") for batch in _first_batches(value, batched)
        ]
    if not is_iterable(source):
        return []
    is_torch_dataset = hasattr(source, "__getitem__") and not isinstance(source, list | tuple)
    return [
        batch
        for item in islice(source, 1)
        for batch in _first_batches(item, batched and not is_torch_dataset)
    ]
