"""The dataset: a list of samples that are read only when a batch needs them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import Image

from qcompile.quantizer.graph import Input

Batch = dict[str, np.ndarray]


class Source(Protocol):
    """Where samples come from."""

    def read(self, rows: np.ndarray) -> Batch:
        """The samples `rows`, in the form that executors take."""

    def picture(self, row: int) -> Image.Image | None:
        """The sample as a person sees it, before it is fitted to the model. None if it is not an image."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """Samples in order. Images are uint8 (N, H, W, C), video frames uint8 (N, bytes), others float32."""

    inputs: tuple[Input, ...]
    source: Source
    rows: np.ndarray  # which of the source's samples these are
    names: tuple[str, ...]
    labels: np.ndarray | None = None  # int64 class indices
    paths: tuple[Path, ...] | None = None  # set when each sample is an image file
    notes: tuple[str, ...] = ()  # what the user should know about how the data was read
    frame_size: tuple[int, int] | None = None  # (width, height) of every picture, if they are a video's

    def __len__(self) -> int:
        return len(self.rows)

    def batches(self, size: int) -> Iterator[Batch]:
        for start in range(0, len(self), size):
            yield self.source.read(self.rows[start : start + size])

    def picture(self, index: int) -> Image.Image | None:
        return self.source.picture(int(self.rows[index]))

    def picture_size(self, index: int) -> tuple[int, int] | None:
        """(width, height)."""
        if self.frame_size:
            return self.frame_size
        picture = self.picture(index)
        return picture.size if picture else None

    def subset(self, indices: Sequence[int] | np.ndarray) -> Dataset:
        chosen = np.asarray(indices, dtype=np.int64)
        return replace(
            self,
            rows=self.rows[chosen],
            names=tuple(self.names[index] for index in chosen),
            labels=None if self.labels is None else self.labels[chosen],
            paths=None if self.paths is None else tuple(self.paths[index] for index in chosen),
        )

    def spread(self, count: int | None) -> Dataset:
        """At most `count` samples, evenly spread, since folders are often sorted by class."""
        if count is None or count >= len(self):
            return self
        return self.subset(np.arange(count) * len(self) // count)

    def transformed(self, function: Callable[[Batch], Batch], inputs: tuple[Input, ...]) -> Dataset:
        """The same samples, passed through `function` as they are read, for a model with `inputs`."""
        return replace(self, inputs=inputs, source=_Transformed(self.source, function))


@dataclass(frozen=True)
class _Transformed:
    source: Source
    function: Callable[[Batch], Batch]

    def read(self, rows: np.ndarray) -> Batch:
        return self.function(self.source.read(rows))

    def picture(self, row: int) -> Image.Image | None:
        return self.source.picture(row)


class _Chain:
    """Several datasets, one after another."""

    def __init__(self, parts: Sequence[Dataset]) -> None:
        self._parts = parts
        self._starts = np.cumsum([0, *(len(part) for part in parts)])

    def _locate(self, row: int) -> tuple[Dataset, int]:
        which = int(np.searchsorted(self._starts, row, side="right")) - 1
        return self._parts[which], row - int(self._starts[which])

    def read(self, rows: np.ndarray) -> Batch:
        samples = [part.source.read(part.rows[index : index + 1]) for part, index in map(self._locate, rows)]
        return {name: np.concatenate([sample[name] for sample in samples]) for name in samples[0]}

    def picture(self, row: int) -> Image.Image | None:
        part, index = self._locate(row)
        return part.picture(index)


def concatenate(parts: Sequence[Dataset]) -> Dataset:
    """One dataset from several. It has labels only if they all do."""
    if len(parts) == 1:
        return parts[0]
    names = tuple(name for part in parts for name in part.names)
    labels = [part.labels for part in parts if part.labels is not None]
    paths = tuple(path for part in parts for path in part.paths or ())
    return Dataset(
        inputs=parts[0].inputs,
        source=_Chain(parts),
        rows=np.arange(len(names)),
        names=names,
        labels=np.concatenate(labels) if len(labels) == len(parts) else None,
        paths=paths if len(paths) == len(names) else None,
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
    )
