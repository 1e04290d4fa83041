"""Reads the format that `torch.save` wrote before PyTorch 1.6, which `torch.load` opens only if trusted.

The file is three pickled headers, the pickled object, the pickled list of its storages' keys, and then each
storage as a 64-bit count and its values. torch's restricted unpickler reads the pickles. Storages are zeroed,
cannot grow, and together are no larger than the file.
"""

import pickle
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch._weights_only_unpickler import Unpickler

MAGIC = b"\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19"
HEADERS = 3


class _Reader(Unpickler):
    def __init__(self, file: BinaryIO, size_bytes: int) -> None:
        super().__init__(file, encoding="utf-8")
        self.storages: dict[str, tuple[memoryview, torch.TypedStorage]] = {}
        self._bytes_left = size_bytes

    def persistent_load(self, saved: tuple) -> torch.TypedStorage:
        _, kind, key, _, count, view = saved
        if view is not None:
            raise pickle.UnpicklingError("a storage is a view of another")
        if key not in self.storages:
            size_bytes = count * kind.dtype.itemsize
            self._bytes_left -= size_bytes
            if size_bytes < 0 or self._bytes_left < 0:
                raise EOFError("its tensors are larger than the file")
            buffer = bytearray(size_bytes or 1)
            untyped = torch.frombuffer(buffer, dtype=torch.uint8).untyped_storage()
            storage = torch.TypedStorage(wrap_storage=untyped, dtype=kind.dtype, _internal=True)
            self.storages[key] = memoryview(buffer)[:size_bytes], storage
        return self.storages[key][1]


def load(path: Path) -> Any:
    with path.open("rb") as file:
        reader = _Reader(file, path.stat().st_size)
        *_, saved, keys = (reader.load() for _ in range(HEADERS + 2))
        for key in keys:
            values, storage = reader.storages.pop(key)
            count = int.from_bytes(file.read(8), "little")
            if count * storage.dtype.itemsize != len(values) or file.readinto(values) != len(values):
                raise EOFError("a tensor's values are cut short")
        if reader.storages:
            raise EOFError("a tensor has no values")
    return saved
