"""Loads files that `torch.save` wrote, without running code that they name.

torch's restricted loader does the reading. It is given an inert stand-in for each class, so that the file can
call no constructor, and the stand-ins for layers become the real classes afterwards.
"""

import importlib
import pickle
import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import nn
from torch._weights_only_unpickler import _get_allowed_globals, get_globals_in_pkl

from qcompile.quantizer.errors import UserError
from qcompile.quantizer.importer import files, old_checkpoints

_LAYER_PACKAGES = (
    "torch.nn.modules.",
    "torch.nn.parallel.data_parallel.",
    "torch.ao.quantization.stubs.",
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
        *(f"torch.nn.functional.{name}" for name in ("relu", "relu6", "silu", "hardswish", "hardsigmoid")),
        *(f"torch.nn.functional.{name}" for name in ("leaky_relu", "elu", "mish", "sigmoid")),
        "torch._C._nn.gelu",
    }
)
# What training scripts save beside the weights. None of it is needed, so none of it is built.
_BOOKKEEPING = re.compile(
    r"(numpy|pathlib|datetime|torch\.optim|torch\.torch_version|omegaconf|mmengine\.logging)\..*"
    r"|argparse\.Namespace|types\.SimpleNamespace|typing\.Any|timm\.models\._features\.FeatureInfo"
    r"|torchvision\.models\.detection\._utils\.(BoxCoder|SSDMatcher)"
    r"|builtins\.(dict|list|tuple|int|long|float|range|xrange|slice|frozenset)"
)
_BOOKKEEPING_DICTS = re.compile(
    r"collections\.defaultdict|(easydict|yacs|munch|addict)\..*|(pytorch_)?lightning.*\.AttributeDict"
)
_OPT_IN = "If you trust the file, --trust-pickle loads it and lets it run its code."
_REMEDY = (
    "Name your model's class with --arch file.py:Class, save `model.state_dict()` alone, or export to ONNX."
)


class ForeignLayer(nn.Module):
    """A module of the user's own class. It has that module's weights, and none of its code."""


class _Skipped:
    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _Pending:
    """Keeps a layer's state until the whole file has been read."""

    layer: ClassVar[type[nn.Module]]
    waiting: ClassVar[list[_Pending]]

    def __init__(self, *arguments: Any) -> None:
        raise pickle.UnpicklingError("the file calls a class")

    def __setstate__(self, state: Any) -> None:
        if not (isinstance(state, dict) and "_modules" in state):
            raise pickle.UnpicklingError("an object is not a module")
        self.state = state
        self.waiting.append(self)

    def become_layer(self) -> None:
        state, layer = vars(self).pop("state"), self.layer
        self.__class__ = layer  # type: ignore[assignment]
        layer.__setstate__(self, state)  # type: ignore[arg-type]


def _forward_method(layer: Any, name: Any) -> Callable:
    """Stands in for `getattr`, by which a layer saves which of its methods is its `forward`."""
    if not (isinstance(layer, _Pending) and str(name).lstrip("_").startswith("forward")):
        raise pickle.UnpicklingError("the file reads an attribute")
    return lambda *arguments: getattr(layer, name)(*arguments)


def _named_objects(path: Path) -> set[str]:
    """The classes and functions that the file names. torch's restricted loader is what enforces the list."""
    with path.open("rb") as file:
        head = file.read(32)
        file.seek(0)
        if head.startswith(b"PK"):
            with zipfile.ZipFile(file) as archive:
                entry = next(name for name in archive.namelist() if name.endswith("data.pkl"))
                return get_globals_in_pkl(archive.open(entry))
        if old_checkpoints.MAGIC not in head:
            raise UserError(
                f"{path} is a Python pickle that torch.save did not write. Save it with torch.save."
            )
        return set().union(*(get_globals_in_pkl(file) for _ in range(old_checkpoints.HEADERS + 1)))


def _library_object(name: str) -> Any:
    """The layer class, or the value that layers hold, of this name. None if it is anything else."""
    if not (name.startswith(_LAYER_PACKAGES) or name in _LAYER_PARTS):
        return None
    module, _, attribute = name.rpartition(".")
    try:
        found = getattr(importlib.import_module(module), attribute)
    except ImportError, AttributeError:
        return None
    is_layer = (
        isinstance(found, type)
        and issubclass(found, nn.Module)
        and not issubclass(found, torch.fx.GraphModule)  # whose state is source code
        and f"{found.__module__}.".startswith(_LAYER_PACKAGES)
    )
    return found if is_layer or name in _LAYER_PARTS else None


def _stand_in(name: str, waiting: list[_Pending]) -> Any:
    """What the file gets for a name. torch looks these up by identity, so each name has its own."""
    if name == "builtins.getattr":
        return _forward_method
    if name == "collections.deque":
        return type("Skipped", (), {"__new__": lambda *_: []})
    if _BOOKKEEPING_DICTS.fullmatch(name):
        return type("Skipped", (), {"__new__": lambda *_: OrderedDict()})
    if _BOOKKEEPING.fullmatch(name):
        return type("Skipped", (_Skipped,), {})
    found = _library_object(name)
    if name in _LAYER_PARTS and found:
        return found
    return type("Pending", (_Pending,), {"layer": found or ForeignLayer, "waiting": waiting})


def _load_restricted(path: Path, weights_suffice: bool) -> Any:
    waiting: list[_Pending] = []
    names = sorted(_named_objects(path) - _get_allowed_globals().keys())
    if any(".quantized" in name and "functional_modules" not in name for name in names):
        raise files.already_quantized(path, "quantized layers")
    stand_ins = {name: _stand_in(name, waiting) for name in names}
    foreign = [name for name, x in stand_ins.items() if getattr(x, "layer", None) is ForeignLayer]
    advice = "Its timm layers need: pip install timm. " * any(name.startswith("timm.") for name in foreign)
    refusal = UserError(
        f"{path} names code other than the layers of torch, torchvision and timm, and is not loaded: "
        f"{', '.join(foreign[:8])}. {advice}{_REMEDY} {_OPT_IN}"
    )
    if foreign and not weights_suffice:
        raise refusal
    with torch.serialization.safe_globals([(x, name) for name, x in stand_ins.items()]):
        try:
            if zipfile.is_zipfile(path):
                saved = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
            else:
                saved = old_checkpoints.load(path)
        except pickle.UnpicklingError as error:
            unsafe = UserError(f"{path} holds objects that cannot be loaded safely. {_OPT_IN}")
            raise (refusal if foreign else unsafe) from error
    for pending in waiting:
        pending.become_layer()
    return saved


def load(path: Path, trusted: bool, weights_suffice: bool) -> Any:
    """With `weights_suffice`, a module of an unknown class loads as a `ForeignLayer`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            if not trusted:
                return _load_restricted(path, weights_suffice)
            with files.importing_from(Path.cwd()), files.importing_from(path.resolve().parent):
                return torch.load(path, map_location="cpu", weights_only=False)
    except UserError, MemoryError:
        raise
    except (ImportError, AttributeError) as error:
        raise UserError(
            f"{path} needs code that cannot be imported ({error}). Put that code beside the file, or leave "
            f"out --trust-pickle. {_REMEDY}"
        ) from error
    except Exception as error:  # a damaged pickle raises almost anything
        if re.search(r"Unsupported operand 149\b", str(error)):  # the opcode that opens protocols 4 and 5
            raise UserError(
                f"{path} was saved with a pickle_protocol that PyTorch cannot load safely. Save it with the "
                f"default one. {_OPT_IN}"
            ) from error
        raise files.damaged(path, "PyTorch file", error) from error
