"""Array files (.npy, .npz, MNIST idx, CIFAR batches), read a few rows at a time."""

import gzip
import math
import os
import pickle
import re
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from qcompile.quantizer.errors import UserError

MAX_UNPACKED_BYTES = 16 << 30

_TOO_LARGE = (
    f"it unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB; save it as .npy, which is read in place"
)
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_IDX_IMAGES = re.compile(r"images([-.])idx3")
_CIFAR_BATCH = re.compile(r"(data_batch_\d|test_batch)(\.bin)?")
_CIFAR_RECORD = np.dtype([("label", "u1"), ("pixels", "u1", 3072)])


@dataclass(frozen=True)
class Stored:
    """An array that may be larger than memory. Each `view()` is a new mapping, whose pages go with it."""

    shape: tuple[int, ...]
    dtype: np.dtype
    view: Callable[[], np.ndarray]


Arrays = Mapping[str, Callable[[], Stored]]  # members of a file, each unpacked when it is first wanted


def in_memory(array: np.ndarray) -> Stored:
    return Stored(array.shape, array.dtype, lambda: array)


def mapped(
    file: Path | IO[bytes], dtype: np.dtype, shape: tuple[int, ...], offset: int = 0, fortran: bool = False
) -> Stored:
    """The array at `offset` in a file. A path is open only while in use, as there may be thousands."""
    size_bytes = os.stat(file if isinstance(file, Path) else file.fileno()).st_size
    if size_bytes - offset < math.prod(shape) * dtype.itemsize:
        raise EOFError("it is cut short")
    if not math.prod(shape):
        return Stored(shape, dtype, lambda: np.empty(shape, dtype))
    return Stored(shape, dtype, lambda: np.memmap(file, dtype, "r", offset, shape, "F" if fortran else "C"))


def is_idx_images(path: Path) -> bool:
    return bool(_IDX_IMAGES.search(path.name))


def is_array_file(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix in (".npy", ".npz") or "ubyte" in path.name or bool(_CIFAR_BATCH.fullmatch(path.name))


def open_arrays(path: Path) -> Arrays:
    """A file's arrays by name. Labels that the format keeps with the images are under "labels"."""
    with _reading(path):
        if path.suffix.lower() == ".npz":
            with zipfile.ZipFile(path) as archive:
                members = [name for name in archive.namelist() if name.endswith(".npy")]
            return {name.removesuffix(".npy"): partial(_npz_member, path, name) for name in members}
        if path.suffix.lower() == ".npy":
            stored = _npy(path)
            return {"": lambda: stored}
        if _CIFAR_BATCH.fullmatch(path.name):
            pixels, labels = _cifar(path)
            return {"": partial(in_memory, pixels), "labels": partial(in_memory, labels)}
    arrays = {"": partial(_idx, path)}
    companion = path.with_name(_IDX_IMAGES.sub(r"labels\1idx1", path.name))
    if companion != path and companion.is_file():
        arrays["labels"] = partial(_idx, companion)
    return arrays


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (
        ValueError,
        EOFError,
        zipfile.BadZipFile,
        gzip.BadGzipFile,
        zlib.error,
        pickle.PickleError,
    ) as error:
        raise UserError(f"cannot read the array file {path}: {error}") from None


def _unpacked(packed: IO[bytes] | gzip.GzipFile, read: Callable[[Path], Stored]) -> Stored:
    """What `read` makes of a temporary copy, which is removed when the result is dropped."""
    descriptor, name = tempfile.mkstemp(prefix="qcompile-")
    try:
        with packed, open(descriptor, "wb") as file:
            while piece := packed.read(1 << 20):
                if file.tell() >= MAX_UNPACKED_BYTES:
                    raise ValueError(_TOO_LARGE)
                file.write(piece)
        stored = read(Path(name))
    except BaseException:
        os.unlink(name)
        raise
    weakref.finalize(stored.view, Path(name).unlink, missing_ok=True)
    return stored


def _npy(path: Path) -> Stored:
    npy = np.lib.format
    with path.open("rb") as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        shape, fortran, dtype = (
            npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        )(file)
        if dtype.hasobject:
            raise ValueError("it holds Python objects; save a plain array made by numpy.stack")
        return mapped(path, dtype, shape, file.tell(), fortran)


def _npz_member(path: Path, member: str) -> Stored:
    with _reading(path), zipfile.ZipFile(path) as archive:
        if archive.getinfo(member).file_size > MAX_UNPACKED_BYTES:
            raise ValueError(_TOO_LARGE)
        return _unpacked(archive.open(member), _npy)


def _plain_idx(path: Path) -> Stored:
    with path.open("rb") as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_TYPES:
            raise ValueError("it is not in the idx format")
        shape = tuple(np.frombuffer(file.read(4 * magic[3]), ">u4").tolist())
        return mapped(path, np.dtype(_IDX_TYPES[magic[2]]), shape, file.tell())


def _idx(path: Path) -> Stored:
    with _reading(path):
        return _unpacked(gzip.open(path), _plain_idx) if path.suffix == ".gz" else _plain_idx(path)


class _ArrayUnpickler(pickle.Unpickler):
    """CIFAR's batches are pickles, so this builds arrays and runs nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return super().find_class(module.replace("numpy.core", "numpy._core"), name)
        if (module, name) == ("_codecs", "encode"):
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which a CIFAR batch does not")


def _cifar(path: Path) -> tuple[np.ndarray, np.ndarray]:
    if path.suffix == ".bin":
        records = np.frombuffer(path.read_bytes(), _CIFAR_RECORD)
        return records["pixels"], records["label"]
    with path.open("rb") as file:
        batch = _ArrayUnpickler(file, encoding="latin1").load()
    fields = {os.fsdecode(key): value for key, value in batch.items()} if isinstance(batch, dict) else {}
    if not {"data", "labels"} <= fields.keys():
        raise ValueError("it has no 'data' and 'labels'")
    return np.asarray(fields["data"]), np.asarray(fields["labels"])


class Spool:
    """Collects rows in a temporary file, for sources that can be read only once or only in order."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the rows do
        self._count = 0
        self._empty: np.ndarray | None = None

    def append(self, rows: np.ndarray) -> None:
        if self._empty is None:
            self._empty = rows[:0].copy()
        if (rows.shape[1:], rows.dtype) != (self._empty.shape[1:], self._empty.dtype):
            raise UserError(f"the samples of {self._name} differ in shape or type")
        self._file.write(np.ascontiguousarray(rows).data)
        self._count += len(rows)

    def finish(self) -> Stored:
        if self._empty is None:
            raise UserError(f"{self._name} yields no samples")
        self._file.flush()
        stored = mapped(self._file, self._empty.dtype, (self._count, *self._empty.shape[1:]))
        weakref.finalize(stored.view, self._file.close)
        return stored
