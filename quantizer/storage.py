"""Saves and loads an integer graph: a safetensors file whose metadata describes the graph in JSON."""

import dataclasses
import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from qcompile.quantizer import graph as shared
from qcompile.quantizer import int_graph
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.int_graph import IntGraph

FORMAT_VERSION = 1

_KEY = "qcompile.int_graph"
_CLASSES = {
    name: value
    for module in (shared, int_graph)
    for name, value in vars(module).items()
    if isinstance(value, type) and dataclasses.is_dataclass(value)
}


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[str(len(arrays))] = np.require(value, requirements="C")
        return {"array": str(len(arrays) - 1)}
    if dataclasses.is_dataclass(value):
        fields = {
            field.name: _encode(getattr(value, field.name), arrays) for field in dataclasses.fields(value)
        }
        return {"class": type(value).__name__, "fields": fields}
    if isinstance(value, Mapping):
        return {"mapping": {key: _encode(item, arrays) for key, item in value.items()}}
    if isinstance(value, tuple | list):
        return [_encode(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    match value:
        case {"array": name}:
            return arrays[name]
        case {"class": name, "fields": fields}:
            return _CLASSES[name](**{key: _decode(item, arrays) for key, item in fields.items()})
        case {"mapping": items}:
            return {key: _decode(item, arrays) for key, item in items.items()}
        case list():
            return tuple(_decode(item, arrays) for item in value)
    return value


def _checksum(description: Any, arrays: Mapping[str, np.ndarray]) -> int:
    checksum = zlib.crc32(json.dumps(description).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].tobytes(), checksum)
    return checksum


def save(graph: IntGraph, path: Path) -> None:
    arrays: dict[str, np.ndarray] = {}
    description = _encode(graph, arrays)
    header = {"version": FORMAT_VERSION, "crc32": _checksum(description, arrays), "graph": description}
    path.write_bytes(safetensors.numpy.save(arrays, {_KEY: json.dumps(header)}))


def load(path: Path) -> IntGraph:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})[_KEY])
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
        version, checksum, description = header["version"], header["crc32"], header["graph"]
    except (OSError, ValueError, KeyError, safetensors.SafetensorError) as error:
        raise UserError(
            f"cannot read the quantized model {path} ({error}): compile the model again"
        ) from None
    if version != FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this qcompile reads {FORMAT_VERSION}: "
            "compile the model again"
        )
    if checksum != _checksum(description, arrays):
        raise UserError(f"{path} is damaged (its checksum is wrong): compile the model again")
    return _decode(description, arrays)
