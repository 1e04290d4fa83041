"""Reads each of PyTorch's formats, and timm models on the Hugging Face hub, into a module."""

import io
import json
import re
import warnings
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from qcompile.quantizer.errors import UserError
from qcompile.quantizer.importer import architectures, files, pickles
from qcompile.quantizer.importer.architectures import State
from qcompile.quantizer.importer.options import Defaults, ImportOptions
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
    return {_WRAPPER_PREFIXES.sub("", key): x for key, x in tensors.items()}


def _from_state(path: Path, saved: Mapping, arch: str | None) -> tuple[nn.Module, Defaults]:
    state = _clean_state(path, saved)
    versions = [state]
    if len({key.partition(".")[0] for key in state}) == 1:  # a training wrapper's attribute, such as `model.`
        versions.append({key.partition(".")[2]: x for key, x in state.items()})
    if arch is not None:
        return architectures.build(arch, versions)
    for version in versions:
        if found := architectures.recognise(version):
            return found
    raise UserError(
        f"{path} holds weights alone, and they are not those of a torchvision model (its keys start with "
        f"{', '.join(list(state)[:3])}). Name the architecture: {architectures.ARCH_FORMS}"
    )


def _read_safetensors(path: Path) -> Mapping:
    try:
        return safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise files.damaged(path, "safetensors file", error) from error


def _check_exported(path: Path) -> None:
    """Refuses the parts of a `.pt2` archive that `torch.export.load` would run as code."""
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            is_code = "aotinductor" in name or name.endswith(".so")
            if name.endswith(".json"):
                is_code |= _holds_code(json.loads(archive.read(name)))
            elif name.endswith(".pt") and archive.getinfo(name).file_size:
                with io.BytesIO(archive.read(name)) as saved:
                    is_code |= bool(torch.serialization.get_unsafe_globals_in_checkpoint(saved))
            if is_code:
                raise UserError(
                    f"{path} holds pickled objects or compiled code ({name}), and is not loaded. Export the "
                    "model to ONNX or, if you trust the file, give --trust-pickle."
                )


_SIZE_FORMULA = re.compile(
    r"(Symbol|Integer|Rational|Add|Mul|Pow|Max|Min|Mod|PythonMod|FloorDiv|CeilDiv|True|False|None"
    r"|[a-z]+=|'?[su]\d+'?|[-+*/(), \d])*"
)


def _holds_code(value: Any) -> bool:
    if isinstance(value, dict):
        if value.get("use_pickle") or not _SIZE_FORMULA.fullmatch(str(value.get("expr_str", ""))):
            return True
        value = list(value.values())
    return isinstance(value, list) and any(map(_holds_code, value))


def _in_evaluation_mode(module: torch.fx.GraphModule) -> None:
    """An exported program has `training` written into each call."""
    for node in module.graph.nodes:
        schema = getattr(node.target, "_schema", None)
        if schema is None or not re.search("batch_norm|dropout", schema.name):
            continue
        has_statistics = "dropout" in schema.name or node.args[3] is not None
        for position, argument in enumerate(schema.arguments[: len(node.args)]):
            if argument.name in ("training", "train") and has_statistics:
                node.update_arg(position, False)
    for node in list(module.graph.nodes):
        is_counter = node.args and "num_batches_tracked" in str(getattr(node.args[0], "target", ""))
        if (is_counter or "_assert" in str(node.target)) and not node.users:
            module.graph.erase_node(node)
    module.recompile()


def _read_exported(path: Path, trusted: bool) -> tuple[nn.Module, Defaults]:
    if not trusted:
        _check_exported(path)
    with path.open("rb") as file:
        program = torch.export.load(file)
    module = program.module(check_guards=False)
    module._forward_pre_hooks.clear()  # they insist on the batch size of the example
    _in_evaluation_mode(module)
    examples = program.example_inputs[0] if program.example_inputs else ()
    return module, Defaults(tuple(tuple(x.shape) for x in examples if isinstance(x, torch.Tensor)))


def _read_program(path: Path, kind: files.FileKind, trusted: bool) -> tuple[nn.Module, Defaults]:
    try:
        with warnings.catch_warnings(action="ignore"):
            if kind == "exported":
                module, defaults = _read_exported(path, trusted)
            else:
                module, defaults = torch.jit.load(path, map_location="cpu"), Defaults()
    except UserError:
        raise
    except Exception as error:  # torch's readers raise almost anything
        raise files.damaged(path, "PyTorch program", error) from error
    found = architectures.recognise(module.state_dict())
    if found and architectures.computes_the_same(module, *found):
        return module, replace(found[1], input_shapes=defaults.input_shapes or found[1].input_shapes)
    return module, defaults


def read(path: Path, kind: files.FileKind, options: ImportOptions) -> tuple[nn.Module, Defaults]:
    if kind in ("torchscript", "exported"):
        return _read_program(path, kind, options.trust_pickle)
    saved = _read_safetensors(path) if kind == "safetensors" else pickles.load(path, options.trust_pickle)
    found = _find_model(path, saved)
    if not isinstance(found, nn.Module):
        return _from_state(path, found, options.arch)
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


def fetch(name: str) -> tuple[nn.Module, Defaults]:
    """A timm model by its name on the hub, with the preprocessing and class names published beside it."""
    timm = architectures.import_timm(f"loading {name} by name")
    config = json.loads(_download(name, "config.json").read_text(encoding="utf-8"))
    arch = config.get("architecture", "")
    if not timm.is_model(arch):
        raise UserError(f"{name} is not a timm model. Export it to ONNX, and give that file.")
    weights = _download(name, "model.safetensors")
    published = config.get("pretrained_cfg", config)
    class_count = config.get("num_classes", published.get("num_classes"))
    settings = {"num_classes": class_count, **config.get("model_args", {})}
    model = architectures.build_timm(arch, _clean_state(weights, _read_safetensors(weights)), **settings)
    defaults = architectures.timm_defaults({**published, "num_classes": class_count}, class_count)
    labels = config.get("label_names")
    return model, replace(defaults, classes=tuple(map(str, labels))) if isinstance(labels, list) else defaults
