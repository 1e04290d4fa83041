"""Builds the module that a file of weights belongs to, and knows how such modules take their images."""

import importlib.util
import math
import re
import runpy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from qcompile.quantizer.errors import UserError
from qcompile.quantizer.graph import Pixels
from qcompile.quantizer.importer import files, torchvision_models
from qcompile.quantizer.importer.options import Defaults
from qcompile.quantizer.importer.states import (
    ARCH_FORMS,
    SkipRandomWeights,
    State,
    classifier_of,
    filled,
    mismatches,
)
from qcompile.quantizer.importer.tracing import evaluating


def import_timm(needed_for: str) -> ModuleType:
    if importlib.util.find_spec("timm") is None:
        raise UserError(f"{needed_for} needs timm: pip install timm")
    return importlib.import_module("timm")


def timm_defaults(config: Mapping[str, Any], class_count: int) -> Defaults:
    """From a timm model's `pretrained_cfg`."""
    shape = (1, *config.get("input_size", (3, 224, 224)))
    if class_count != config.get("num_classes") or "mean" not in config:
        return Defaults((shape,))
    pixels = Pixels(
        tuple(config["mean"]),
        tuple(config["std"]),
        resize=max(math.floor(min(shape[2:]) / config.get("crop_pct", 0.875)), min(shape[2:])),
        interpolation="bicubic" if config.get("interpolation") == "bicubic" else "bilinear",
    )
    if config.get("crop_mode") == "squash" and config.get("crop_pct") == 1:
        pixels = replace(pixels, fit="stretch", resize=None)
    imagenet = tuple(torchvision_models.published("resnet18").meta["categories"])
    return Defaults((shape,), pixels, imagenet if class_count == len(imagenet) else None)


def build_timm(arch: str, state: State, **settings: Any) -> nn.Module:
    timm = import_timm(f"{arch}, which is not a torchvision architecture,")
    if (classifier := classifier_of(state)) is not None:
        settings.setdefault("num_classes", len(classifier))
    try:
        with SkipRandomWeights():
            model = timm.create_model(arch, **settings)
    except (RuntimeError, TypeError) as error:  # a tag or a setting that timm does not know
        raise UserError(f"timm cannot build {arch}: {error}") from error
    return filled(model, state, f"timm's {arch}")


def _from_factory(path: Path, factory: str) -> nn.Module:
    if not path.is_file():
        raise UserError(f"--arch: there is no file {path}")
    with files.importing_from(path.resolve().parent):
        try:
            names = runpy.run_path(str(path), run_name=path.stem)
            found = names.get(factory)
            model = found() if callable(found) and not isinstance(found, nn.Module) else found
        except (Exception, SystemExit) as error:  # the user's code may raise anything
            raise UserError(f"--arch {path}:{factory} failed: {type(error).__name__}: {error}") from error
    if not isinstance(model, nn.Module):
        raise UserError(f"--arch: {path} needs a function or class {factory!r} that returns an nn.Module")
    return model


def defaults_of(model: nn.Module) -> Defaults:
    """What is known about a module of timm's or torchvision's own classes. A subclass may do anything."""
    package = type(model).__module__.partition(".")[0]
    if package == "timm":
        return timm_defaults(getattr(model, "pretrained_cfg", {}), getattr(model, "num_classes", 0))
    return torchvision_models.defaults_of(model) if package == "torchvision" else Defaults()


def computes_the_same(model: nn.Module, known: nn.Module, defaults: Defaults) -> bool:
    """Whether a program with a known model's weights is that model, with no preprocessing of its own."""
    example = torch.randn(defaults.input_shapes[0], generator=torch.Generator().manual_seed(0))
    try:
        with torch.no_grad(), evaluating(model):
            first, second = (tree_leaves(each(example))[0] for each in (model, known.eval()))
            return torch.allclose(first, second, rtol=1e-3, atol=1e-4)
    except RuntimeError, TypeError, AssertionError:
        return False


def _best_fit(model: nn.Module, versions: Sequence[State]) -> State:
    return min(versions, key=lambda state: len(mismatches(model, state)))


def build(arch: str, versions: Sequence[State]) -> tuple[nn.Module, Defaults]:
    """The module that `--arch` names. `versions` are its weights, under each spelling of their keys."""
    file, _, factory = arch.rpartition(":")
    if file.endswith(".py"):
        model = _from_factory(Path(file), factory)
        return filled(model, _best_fit(model, versions), arch), defaults_of(model)
    if arch.endswith(".py"):
        raise UserError(f"--arch {arch} must also name what builds the model, as in {arch}:MyNet")
    state = versions[-1]
    name = re.sub(r"^(timm|torchvision)[/:]", "", arch)
    has_timm = importlib.util.find_spec("timm") is not None and not arch.startswith("torchvision")
    in_timm = has_timm and import_timm(arch).is_model(name)
    in_torchvision = name in torchvision_models.names() and not arch.startswith("timm")
    if in_torchvision and (not in_timm or torchvision_models.fits(name, state)):  # some names are in both
        return torchvision_models.build(name, state)
    if in_timm:
        model = build_timm(name, state)
        return model, replace(defaults_of(model), notes=(f"The architecture is timm's {name}.",))
    names = torchvision_models.names() + (import_timm(arch).list_models() if has_timm else [])
    close = ", ".join(get_close_matches(name, set(names)))
    hint = f"The closest are {close}. " if close else ""
    advice = "" if has_timm else " timm's names need: pip install timm."
    raise UserError(f"unknown architecture {arch!r}. {hint}{ARCH_FORMS}{advice}")
