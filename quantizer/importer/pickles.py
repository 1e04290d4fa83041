"""Loads files that `torch.save` wrote, without running code that they name."""

import importlib
import pickle
import pickletools
import warnings
import zipfile
from pathlib import Path
from typing import IO, Any

import torch
from torch import nn

from qcompile.quantizer.errors import UserError
from qcompile.quantizer.importer import files

_LAYER_PACKAGES = (
    "torch.nn.modules.",
    "torch.nn.parallel.data_parallel.",
    "torchvision.models.",
    "torchvision.ops.",
    "timm.layers.",
    "timm.models.",
)
# Values that layers of those packages hold.
_LAYER_PARTS = frozenset(
    {
        "functools.partial",
        "timm.layers.format.Format",
        "timm.models._features.FeatureInfo",
        *(f"torch.nn.functional.{name}" for name in ("relu", "relu6", "silu", "hardswish", "hardsigmoid")),
        *(f"torch.nn.functional.{name}" for name in ("leaky_relu", "elu", "mish", "sigmoid")),
        "torch._C._nn.gelu",
    }
)
# What training scripts save beside the weights. None of it is needed, so none of it is built.
_BOOKKEEPING = (
    "numpy.",
    "argparse.Namespace",
    "types.SimpleNamespace",
    "pathlib.",
    "datetime.",
    "collections.defaultdict",
    "collections.deque",
    "torch.optim.",
    "torch.torch_version.",
    "easydict.",
    "omegaconf.",
    "yacs.",
    "typing.Any",
    *(f"builtins.{name}" for name in ("dict", "list", "tuple", "int", "float", "range", "slice")),
)
_OPT_IN = (
    "Save `model.state_dict()` and name the architecture with --arch, or export to ONNX. If you trust the "
    "file, --trust-pickle loads it and lets it run its code."
)


class _Skipped:
    """Stands in for bookkeeping."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def _names_in(stream: IO[bytes], pickles: int) -> set[str]:
    names = set()
    for _ in range(pickles):
        for opcode, argument, _position in pickletools.genops(stream):
            if opcode.name == "GLOBAL":
                names.add(str(argument).replace(" ", ".").replace("__builtin__.", "builtins."))
    return names


def _named_objects(path: Path) -> set[str]:
    """The classes and functions that the file names. torch's restricted loader is what enforces the list."""
    with path.open("rb") as file:
        if file.read(2) == b"PK":
            with zipfile.ZipFile(file) as archive:
                entry = next(name for name in archive.namelist() if name.endswith("data.pkl"))
                return _names_in(archive.open(entry), 1)
        file.seek(0)
        if b"\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19" not in file.read(32):  # torch's magic number
            raise UserError(
                f"{path} is a Python pickle that torch.save did not write. Save it with torch.save."
            )
        file.seek(0)
        return _names_in(file, 4)  # three headers come before the object


def _stand_in(name: str) -> Any:
    """What the file gets for a name, or None if it gets nothing."""
    if name.startswith(_BOOKKEEPING):
        return _Skipped
    if not (name.startswith(_LAYER_PACKAGES) or name in _LAYER_PARTS):
        return None
    module, _, attribute = name.rpartition(".")
    try:
        found = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError):
        return None
    is_layer = isinstance(found, type) and issubclass(found, nn.Module)
    return (
        found
        if name in _LAYER_PARTS or (is_layer and f"{found.__module__}.".startswith(_LAYER_PACKAGES))
        else None
    )


def _load_restricted(path: Path) -> Any:
    built_in = torch._weights_only_unpickler._get_allowed_globals()
    allowed = {name: _stand_in(name) for name in sorted(_named_objects(path)) if name not in built_in}
    if any(".quantized" in name for name in allowed):
        raise files.already_quantized(path, "quantized layers")
    if refused := [name for name, found in allowed.items() if found is None]:
        advice = "Its timm layers need: pip install timm. " * any(
            name.startswith("timm.") for name in refused
        )
        raise UserError(
            f"{path} names code other than the layers of torch, torchvision and timm, and is not loaded: "
            f"{', '.join(refused[:8])}. {advice}{_OPT_IN}"
        )
    # torch looks a stand-in up by identity, so each name has its own.
    pairs = [(type("Skipped", (x,), {}) if x is _Skipped else x, name) for name, x in allowed.items()]
    with torch.serialization.safe_globals(list(pairs)):
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise UserError(f"{path} holds objects that cannot be loaded safely. {_OPT_IN}") from error


def load(path: Path, trusted: bool) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return (
                torch.load(path, map_location="cpu", weights_only=False)
                if trusted
                else _load_restricted(path)
            )
    except UserError:
        raise
    except (ImportError, AttributeError) as error:
        raise UserError(
            f"{path} needs code that cannot be imported ({error}). Put its folder on PYTHONPATH, or save "
            "`model.state_dict()` and name the architecture with --arch."
        ) from error
    except Exception as error:  # a damaged pickle raises almost anything
        raise files.damaged(path, "PyTorch file", error) from error
