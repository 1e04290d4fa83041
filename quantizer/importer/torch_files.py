"""Reads each of PyTorch's formats, and timm models on the Hugging Face hub, into a module."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from qcompile.quantizer.errors import UserError
from qcompile.quantizer.importer import architectures, files, pickles, torch_programs, torchvision_models
from qcompile.quantizer.importer.options import Defaults, ImportOptions
from qcompile.quantizer.importer.states import ARCH_FORMS, State
from qcompile.quantizer.importer.tracing import unwrapped

_WEIGHT_KEYS = (
    "state_dict",
    "model_state_dict",
    "model",
    "model_state",
    "net",
    "network",
    "weights",
    "params",
)
_COUNTERS = ("total_ops", "total_params")  # which the profiler thop leaves in a model
_HUB_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_WRAPPER_PREFIXES = re.compile(r"^(module\.)+|(?<![^.])_orig_mod\.(module\.)*")


def _is_state(value: Any) -> bool:
    return isinstance(value, Mapping) and any(
        isinstance(key, str) and isinstance(x, torch.Tensor) and x.dim() > 1 for key, x in value.items()
    )


def _find_model(path: Path, saved: Any) -> nn.Module | Mapping:
    """The module or the weights in a training checkpoint."""
    if isinstance(saved, Mapping):
        holding = [key for key, value in saved.items() if isinstance(value, nn.Module) or _is_state(value)]
        chosen = [key for key in _WEIGHT_KEYS if key in holding][:1] or holding
        if len(chosen) == 1:
            return saved[chosen[0]]
        if chosen:
            raise UserError(
                f"{path} holds several models, under {', '.join(map(repr, chosen))}. Save the one to compile "
                "in a file of its own."
            )
    if isinstance(saved, nn.Module) or _is_state(saved):
        return saved
    raise UserError(
        f"{path} holds a {type(saved).__name__} with no weights in it. Save `model.state_dict()`."
    )


def _clean_state(path: Path, saved: Mapping) -> State:
    tensors = {str(key): x for key, x in saved.items() if isinstance(x, torch.Tensor)}
    if any(x.is_quantized for x in tensors.values()) or any("_packed_params" in str(key) for key in saved):
        raise files.already_quantized(path, "integer weights")
    files.check_weight_count(path, sum(x.numel() for x in tensors.values()))
    return {_WRAPPER_PREFIXES.sub("", key): x for key, x in tensors.items() if not key.endswith(_COUNTERS)}


def _unwrappings(state: State) -> list[State]:
    """The weights as they are, and without each training wrapper's attribute, such as `model.`."""
    prefixes = {"".join(key.partition(".")[:2]) for key, x in state.items() if x.dim() > 1}
    if len(prefixes) != 1 or not (prefix := prefixes.pop()).endswith("."):
        return [state]
    inner = {key.removeprefix(prefix): x for key, x in state.items() if key.startswith(prefix)}
    return [state, *_unwrappings(inner)]


def _from_state(path: Path, saved: Mapping, arch: str | None) -> tuple[nn.Module, Defaults]:
    state = _clean_state(path, saved)
    versions = _unwrappings(state)
    if arch is not None:
        return architectures.build(arch, versions)
    if path.name in _HUB_WEIGHTS and (config := _timm_config(path.with_name("config.json"))):
        return _from_config(config, state)
    for version in versions:
        if found := torchvision_models.recognise(version):
            return found
    raise UserError(
        f"{path} holds weights alone, and they are not those of a torchvision model (its keys start with "
        f"{', '.join(list(state)[:3])}). Name the architecture: {ARCH_FORMS}"
    )


def _read_safetensors(path: Path) -> Mapping:
    try:
        with path.open("rb") as file:
            header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), _MAX_HEADER_BYTES)))
        header.pop("__metadata__", None)
        files.check_weight_count(path, sum(math.prod(entry["shape"]) for entry in header.values()))
        return safetensors.torch.load_file(path)
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise files.damaged(path, "safetensors file", error) from error


def read(path: Path, kind: files.FileKind, options: ImportOptions) -> tuple[nn.Module, Defaults]:
    if kind in ("torchscript", "exported"):
        return torch_programs.read(path, kind, options.trust_pickle)
    if kind == "safetensors":
        return _from_state(path, _read_safetensors(path), options.arch)
    found = _find_model(path, pickles.load(path, options.trust_pickle, options.arch is not None))
    if not isinstance(found, nn.Module):
        return _from_state(path, found, options.arch)
    if any(isinstance(layer, pickles.ForeignLayer) for layer in found.modules()):
        return _from_state(path, found.state_dict(), options.arch)
    return unwrapped(found), architectures.defaults_of(unwrapped(found))


def _download(name: str, file: str) -> Path:
    import huggingface_hub  # comes with timm

    try:
        cached = huggingface_hub.try_to_load_from_cache(name, file)
        return Path(cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(name, file))
    except Exception as error:  # the hub's, or those of whichever HTTP library it uses
        raise UserError(
            f"there is no model file {name}, and {file} of that name could not be fetched from "
            f"huggingface.co ({type(error).__name__}). Check the name and the connection."
        ) from error


def _timm_config(path: Path) -> dict | None:
    """The contents of a `config.json`, if it is the one that timm publishes beside a model's weights."""
    try:
        config = json.loads(path.read_bytes())
    except OSError, ValueError:
        return None
    return config if isinstance(config, dict) and {"architecture", "num_classes"} <= config.keys() else None


def _from_config(config: dict, state: State) -> tuple[nn.Module, Defaults]:
    arch, class_count = config["architecture"], config["num_classes"]
    if not architectures.import_timm(arch).is_model(arch):
        raise UserError(f"this version of timm has no architecture {arch!r}: pip install --upgrade timm")
    model = architectures.build_timm(
        arch, state, **{"num_classes": class_count, **config.get("model_args", {})}
    )
    published = config.get("pretrained_cfg", config)
    defaults = architectures.timm_defaults({**published, "num_classes": class_count}, class_count)
    labels = config.get("label_names")
    return model, replace(defaults, classes=tuple(map(str, labels))) if isinstance(labels, list) else defaults


def fetch(name: str) -> tuple[nn.Module, Defaults]:
    """A timm model by its name on the hub, with the preprocessing and class names published beside it."""
    timm = architectures.import_timm(f"loading {name} by name")
    arch = name.removeprefix("timm/")
    if "." not in arch and timm.is_model(arch):  # with no tag, timm's first choice of weights
        name = timm.get_pretrained_cfg(arch).hf_hub_id or name
    config = _timm_config(_download(name, "config.json"))
    if config is None:
        raise UserError(f"{name} is not a timm model. Export it to ONNX, and give that file.")
    weights = _download(name, "model.safetensors")
    return _from_config(config, _clean_state(weights, _read_safetensors(weights)))
