"""Builds the module that a file of weights belongs to, and knows how such modules take their images."""

import importlib.util
import inspect
import math
import re
import runpy
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import torchvision
from torch import nn
from torch.overrides import TorchFunctionMode

from qcompile.quantizer.errors import UserError
from qcompile.quantizer.graph import Pixels
from qcompile.quantizer.importer.options import Defaults
from qcompile.quantizer.importer.tracing import evaluating

State = Mapping[str, torch.Tensor]

ARCH_FORMS = (
    "--arch takes a torchvision name, a timm name, or file.py:factory for a function that builds your model."
)
_SIZE_TOLERANCE = 0.15  # auxiliary classifiers make a file's weight count differ from the published one


class _SkipRandomWeights(TorchFunctionMode):
    """Drawing weights that are about to be replaced is most of the time that building a model takes."""

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if getattr(func, "__name__", "") in ("normal_", "uniform_", "kaiming_uniform_"):
            return (args[0] if args else (kwargs or {})["tensor"]).detach().zero_()
        return func(*args, **(kwargs or {}))


def import_timm(needed_for: str) -> ModuleType:
    if importlib.util.find_spec("timm") is None:
        raise UserError(f"{needed_for} needs timm: pip install timm")
    return importlib.import_module("timm")


def _mismatches(model: nn.Module, state: State) -> list[str]:
    expected = {key: x for key, x in model.state_dict().items() if not key.endswith("num_batches_tracked")}
    found = [f"{key} is missing" for key in expected if key not in state]
    found += [f"{key} is not expected" for key in state if key not in expected and "num_batches" not in key]
    found += [
        f"{key} is {list(state[key].shape)}, not {list(tensor.shape)}"
        for key, tensor in expected.items()
        if key in state and state[key].shape != tensor.shape
    ]
    return found


def _filled(model: nn.Module, state: State, arch: str) -> nn.Module:
    if found := _mismatches(model, state):
        more = f", and {len(found) - 4} more" if len(found) > 4 else ""
        raise UserError(f"the weights do not fit {arch}: {'; '.join(found[:4])}{more}. {ARCH_FORMS}")
    model.load_state_dict({**model.state_dict(), **state})
    return model


def _classifier(state: State) -> torch.Tensor | None:
    """The weights of the last layer, by the names that torchvision and timm give it."""
    keys = [
        key for key in state if re.fullmatch(r"(fc|classifier|heads?|last_linear|classif)\b.*weight", key)
    ]
    keys = [key for key in keys if state[key].dim() > 1]
    return state[max(keys, key=lambda key: re.sub(r"\d+", lambda m: m[0].zfill(4), key))] if keys else None


def _torchvision_names() -> list[str]:
    models = torchvision.models
    return [*models.list_models(models), *models.list_models(models.segmentation)]


def _published(arch: str) -> Any:
    """The record of an architecture's first published weights."""
    return next(iter(torchvision.models.get_model_weights(arch)))


def _build_torchvision(arch: str, state: State) -> nn.Module:
    settings: dict[str, Any] = {}
    if (classifier := _classifier(state)) is not None:
        settings["num_classes"] = len(classifier)
    has_aux = any(key.lower().startswith("aux") for key in state)
    parameters = inspect.signature(torchvision.models.get_model_builder(arch)).parameters
    if arch in ("googlenet", "inception_v3"):  # the published weights, and all tuned from them, rescale
        settings.update(aux_logits=has_aux, init_weights=False, transform_input=True)
    if "weights_backbone" in parameters:
        settings.update(weights_backbone=None, **({"aux_loss": has_aux} if "aux_loss" in parameters else {}))
    with _SkipRandomWeights(), warnings.catch_warnings(action="ignore"):
        return torchvision.models.get_model(arch, **settings)


def _torchvision_defaults(arch: str, state: State) -> Defaults:
    published, classifier = _published(arch), _classifier(state)
    transform, classes = published.transforms(), tuple(published.meta["categories"])
    crop = getattr(transform, "crop_size", None)
    size = (crop or transform.resize_size)[0]
    defaults = Defaults(((1, 3, size, size),), notes=(f"The architecture is torchvision's {arch}.",))
    if classifier is None or len(classifier) != len(classes):
        return defaults
    pixels = Pixels(tuple(transform.mean), tuple(transform.std), interpolation=transform.interpolation.value)
    pixels = replace(pixels, resize=transform.resize_size[0]) if crop else replace(pixels, fit="stretch")
    return replace(defaults, pixels=pixels, classes=classes)


def _candidates(state: State) -> list[str]:
    """torchvision architectures of about this many weights, the closest first."""
    classifier = _classifier(state)
    if classifier is None:
        return []
    count = sum(x.numel() for key, x in state.items() if not re.search(r"running_|num_batches", key))
    distances = {}
    for arch in _torchvision_names():
        meta = _published(arch).meta
        with_published_classes = count + (len(meta["categories"]) - len(classifier)) * (
            classifier[0].numel() + 1
        )
        distances[arch] = abs(math.log(max(with_published_classes, 1) / meta["num_params"]))
    close = [
        arch for arch in sorted(distances, key=distances.__getitem__) if distances[arch] < _SIZE_TOLERANCE
    ]
    if "inception3a.branch1.conv.weight" in state:  # its auxiliary classifiers double it
        return ["googlenet"]
    return close


def _renamed_densenet_keys(state: State) -> State:
    """torchvision's published DenseNet files still say `norm.1` for `norm1`."""
    return {re.sub(r"(denselayer\d+\.(?:norm|conv))\.([12])\.", r"\1\2.", key): x for key, x in state.items()}


def recognise(state: State) -> tuple[nn.Module, Defaults] | None:
    """The torchvision model that has exactly these keys and shapes, at any class count."""
    state = _renamed_densenet_keys(state)
    for arch in _candidates(state):
        model = _build_torchvision(arch, state)
        if not _mismatches(model, state):
            return _filled(model, state, arch), _torchvision_defaults(arch, state)
    return None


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
    imagenet = tuple(_published("resnet18").meta["categories"])
    return Defaults((shape,), pixels, imagenet if class_count == len(imagenet) else None)


def build_timm(arch: str, state: State, **settings: Any) -> nn.Module:
    timm = import_timm(f"{arch}, which is not a torchvision architecture,")
    if (classifier := _classifier(state)) is not None:
        settings.setdefault("num_classes", len(classifier))
    with _SkipRandomWeights():
        model = timm.create_model(arch, **settings)
    return _filled(model, state, f"timm's {arch}")


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Lets the user's file import its neighbours, as it would when run as a script."""
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))


def _from_factory(path: Path, factory: str) -> nn.Module:
    if not path.is_file():
        raise UserError(f"--arch: there is no file {path}")
    with _importing_from(path.resolve().parent):
        try:
            names = runpy.run_path(str(path), run_name=path.stem)
            model = names[factory]() if factory in names else None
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
    found = recognise(model.state_dict()) if package == "torchvision" else None
    return found[1] if found else Defaults()


def computes_the_same(model: nn.Module, known: nn.Module, defaults: Defaults) -> bool:
    """Whether a program with a known model's weights is that model, with no preprocessing of its own."""
    example = torch.randn(defaults.input_shapes[0], generator=torch.Generator().manual_seed(0))
    try:
        with torch.no_grad(), evaluating(model):
            return torch.allclose(model(example), known.eval()(example), rtol=1e-3, atol=1e-4)
    except (RuntimeError, TypeError, AssertionError):
        return False


def _best_fit(model: nn.Module, versions: Sequence[State]) -> State:
    return min(versions, key=lambda state: len(_mismatches(model, state)))


def build(arch: str, versions: Sequence[State]) -> tuple[nn.Module, Defaults]:
    """The module that `--arch` names. `versions` are its weights, under each spelling of their keys."""
    file, _, factory = arch.rpartition(":")
    if file.endswith(".py"):
        model = _from_factory(Path(file), factory)
        return _filled(model, _best_fit(model, versions), arch), defaults_of(model)
    if arch.endswith(".py"):
        raise UserError(f"--arch {arch} must also name what builds the model, as in {arch}:MyNet")
    state = versions[-1]
    name = re.sub(r"^(timm|torchvision)[/:]", "", arch)
    has_timm = importlib.util.find_spec("timm") is not None and not arch.startswith("torchvision")
    if name in _torchvision_names() and not arch.startswith("timm"):
        renamed = _renamed_densenet_keys(state)
        model = _build_torchvision(name, renamed)
        # The two libraries share some names, and the keys say which is meant.
        if not (_mismatches(model, renamed) and has_timm and import_timm(arch).is_model(name)):
            return _filled(model, renamed, f"torchvision's {name}"), _torchvision_defaults(name, renamed)
    if has_timm and import_timm(arch).is_model(name):
        model = build_timm(name, state)
        return model, replace(defaults_of(model), notes=(f"The architecture is timm's {name}.",))
    names = _torchvision_names() + (import_timm(arch).list_models() if has_timm else [])
    close = ", ".join(get_close_matches(name, set(names)))
    hint = f"The closest are {close}. " if close else ""
    advice = "" if has_timm else " timm's names need: pip install timm."
    raise UserError(f"unknown architecture {arch!r}. {hint}{ARCH_FORMS}{advice}")
