"""Reads the PyTorch formats that hold a program as well as weights: TorchScript and `torch.export`."""

import io
import json
import re
import warnings
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.jit._serialization import load as load_script  # TorchScript has no public reader left

from qcompile.quantizer.errors import UserError
from qcompile.quantizer.importer import architectures, files, torchvision_models
from qcompile.quantizer.importer.options import Defaults

_FILE_OPERATORS = r"\b(torch|aten)\.(save|from_file)\b"
_ASSIGNMENTS = ("aten.copy_", "aten.fill_", "aten.zero_")
_TRAINING_ARGUMENTS = {"aten::batch_norm": 5} | {
    f"aten::{kind}dropout{suffix}": 2 for kind in ("", "feature_", "alpha_") for suffix in ("", "_")
}


def _holding_code(path: Path, entry: str) -> UserError:
    return UserError(
        f"{path} holds pickled objects or code that is not a model's ({entry}), and is not loaded. Export "
        "the model to ONNX or, if you trust the file, give --trust-pickle."
    )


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
                raise _holding_code(path, name)


def _check_script(path: Path) -> None:
    """Refuses TorchScript that runs while it loads, or that can touch files."""
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            code = archive.read(name).decode(errors="replace") if name.endswith(".py") else ""
            if "quantized" in name or "ops.quantized" in code:
                raise files.already_quantized(path, "quantized layers")
            if re.search(rf"__setstate__|{_FILE_OPERATORS}", code):
                raise _holding_code(path, name)


_SIZE_FORMULA = re.compile(
    r"(Symbol|Integer|Rational|Add|Mul|Pow|Max|Min|Mod|PythonMod|FloorDiv|CeilDiv|True|False|None"
    r"|[a-z]+=|'?[su]\d+'?|[-+*/(), \d])*"
)


def _holds_code(value: Any) -> bool:
    if isinstance(value, dict):
        if re.search(_FILE_OPERATORS, str(value.get("target", ""))):
            return True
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
    if any(str(node.target).startswith(_ASSIGNMENTS) for node in program.graph.nodes):
        program = program.run_decompositions({})  # or the ONNX exporter would lose them
    module = program.module(check_guards=False)
    module._forward_pre_hooks.clear()  # they insist on the batch size of the example
    _in_evaluation_mode(module)
    examples = program.example_inputs[0] if program.example_inputs else ()
    return module, Defaults(tuple(tuple(x.shape) for x in examples if isinstance(x, torch.Tensor)))


def _script_graphs(module: torch.jit.ScriptModule) -> list[Any]:
    layers: Any = module.modules()
    return [layer._c._get_method(name).graph for layer in layers for name in layer._c._method_names()]


def _read_script(path: Path, trusted: bool) -> nn.Module:
    if not trusted:
        _check_script(path)
    module = load_script(path, map_location="cpu")
    for graph in _script_graphs(module):  # a trace has `training` written into each call
        for kind, position in _TRAINING_ARGUMENTS.items():
            for node in graph.findAllNodes(kind):
                if kind != "aten::batch_norm" or not node.inputsAt(3).node().mustBeNone():
                    off = graph.insertConstant(False)
                    off.node().moveBefore(node)
                    node.replaceInput(position, off)
    return module


def read(path: Path, kind: files.FileKind, trusted: bool) -> tuple[nn.Module, Defaults]:
    try:
        with warnings.catch_warnings(action="ignore"):
            if kind == "exported":
                module, defaults = _read_exported(path, trusted)
            else:
                module, defaults = _read_script(path, trusted), Defaults()
    except UserError, MemoryError:
        raise
    except Exception as error:  # torch's readers raise almost anything
        raise files.damaged(path, "PyTorch program", error) from error
    found = torchvision_models.recognise(module.state_dict())
    if found and architectures.computes_the_same(module, *found):
        return module, replace(found[1], input_shapes=defaults.input_shapes or found[1].input_shapes)
    return module, defaults
