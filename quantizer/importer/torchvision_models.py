"""Recognises and builds torchvision's architectures, and knows how they take their images."""

import inspect
import math
import re
import warnings
from dataclasses import replace
from importlib import resources
from typing import Any

import torch
import torchvision
from PIL import Image
from torch import nn
from torchvision.models import detection
from torchvision.transforms.functional import normalize, to_tensor

from qcompile.quantizer.graph import Pixels
from qcompile.quantizer.importer.options import Defaults
from qcompile.quantizer.importer.states import SkipRandomWeights, State, classifier_of, filled, mismatches

_SIZE_TOLERANCE = 0.15  # auxiliary classifiers make a file's weight count differ from the published one
_INCEPTIONS = {"googlenet": "conv1", "inception_v3": "Conv2d_1a_3x3"}  # and their first layers
# The layer that scores the first grid, and the boxes in one of its cells.
_DETECTORS = {
    "ssd300_vgg16": ("head.classification_head.module_list.0.weight", 4),
    "ssdlite320_mobilenet_v3_large": ("head.classification_head.module_list.0.1.weight", 6),
}
_BOX_VARIANCES = (0.1, 0.2)  # of an SSD's centres, and of its sizes


class _Candidates(nn.Module):
    """An SSD up to its scores and boxes. Thresholds and suppression come after the model."""

    def __init__(self, ssd: detection.ssd.SSD) -> None:
        super().__init__()
        self.backbone, self.head, self.anchors = ssd.backbone, ssd.head, ssd.anchor_generator
        self.mean, self.std = ssd.transform.image_mean, ssd.transform.image_std

    def forward(self, image: torch.Tensor) -> dict[str, torch.Tensor]:
        mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (self.mean, self.std))
        features = list(self.backbone((image - mean) / std).values())
        outputs = self.head(features)
        height, width = image.shape[2:]
        (pixels,) = self.anchors(detection.image_list.ImageList(image, [(height, width)]), features)
        low, high = torch.tensor((pixels / torch.tensor([width, height] * 2)).tolist()).chunk(2, 1)
        offsets, growth = outputs["bbox_regression"].chunk(2, 2)
        centres = offsets * ((high - low) * _BOX_VARIANCES[0]) + (low + high) / 2
        halves = (growth * _BOX_VARIANCES[1]).exp() * ((high - low) / 2)
        boxes = torch.cat([centres - halves, centres + halves], 2)
        return {"scores": outputs["cls_logits"].softmax(2), "boxes": boxes}


def with_fixed_outputs(model: nn.Module) -> nn.Module:
    """torchvision's detectors return as many boxes as they find, which no fixed graph can."""
    return _Candidates(model) if type(model) is detection.ssd.SSD else model


def names() -> list[str]:
    models = torchvision.models
    return [*models.list_models(models), *models.list_models(models.segmentation), *_DETECTORS]


def published(arch: str) -> Any:
    """The record of an architecture's first published weights."""
    return next(iter(torchvision.models.get_model_weights(arch)))


def _class_count(arch: str, state: State) -> int | None:
    key, boxes = _DETECTORS.get(arch, ("", 1))
    scoring = state.get(key, classifier_of(state))
    return None if scoring is None else len(scoring) // boxes


def _rescales_input(arch: str, state: State) -> bool:
    """Whether an Inception was trained with `transform_input`, as the published weights were.

    No key records it, but it divides the variance that the first BatchNorm saw by five.
    """
    layer = _INCEPTIONS[arch]
    files = [file for file in resources.files("qcompile.calib_data").iterdir() if file.name.endswith(".jpg")]
    photos = torch.stack(
        [to_tensor(Image.open(str(file)).convert("RGB").resize((224, 224))) for file in files]
    )
    usual = published(arch).transforms()
    weight, stored = state[f"{layer}.conv.weight"].float(), state[f"{layer}.bn.running_var"].float()
    seen = torch.conv2d(normalize(photos, usual.mean, usual.std), weight, stride=2).var((0, 2, 3))
    return bool(stored.sum() < 0.7 * seen.sum() and (stored != 1).any())


def _as_built(state: State) -> State:
    """Published DenseNet files say `norm.1` for `norm1`. An Inception's side classifiers only train."""
    return {
        re.sub(r"(denselayer\d+\.(?:norm|conv))\.([12])\.", r"\1\2.", key): x
        for key, x in state.items()
        if not key.startswith(("aux1.", "aux2.", "AuxLogits."))
    }


def _empty_model(arch: str, state: State) -> nn.Module:
    settings: dict[str, Any] = {}
    if count := _class_count(arch, state):
        settings["num_classes"] = count
    parameters = inspect.signature(torchvision.models.get_model_builder(arch)).parameters
    if arch in _INCEPTIONS:
        settings.update(aux_logits=False, init_weights=False)
    if "weights_backbone" in parameters:
        settings["weights_backbone"] = None
    if "aux_loss" in parameters:
        settings["aux_loss"] = any(key.startswith("aux") for key in state)
    with SkipRandomWeights(), warnings.catch_warnings(action="ignore"):
        return torchvision.models.get_model(arch, **settings)


def _defaults(arch: str, model: Any, state: State) -> Defaults:
    transform, classes = published(arch).transforms(), tuple(published(arch).meta["categories"])
    is_original = _class_count(arch, state) == len(classes)
    setting = f", with transform_input={model.transform_input}" if arch in _INCEPTIONS else ""
    notes = (f"The architecture is torchvision's {arch}{setting}.",)
    if arch in _DETECTORS:  # they normalise the image themselves
        pixels = Pixels((0.0,) * 3, (1.0,) * 3, fit="stretch")
        shape = (1, 3, *model.transform.fixed_size)
        return Defaults((shape,), pixels, classes[1:] if is_original else None, notes)
    crop = getattr(transform, "crop_size", None)
    size = (crop or transform.resize_size)[0]
    if not is_original:
        return Defaults(((1, 3, size, size),), notes=notes)
    pixels = Pixels(tuple(transform.mean), tuple(transform.std), interpolation=transform.interpolation.value)
    pixels = replace(pixels, resize=transform.resize_size[0]) if crop else replace(pixels, fit="stretch")
    return Defaults(((1, 3, size, size),), pixels, classes, notes)


def _candidates(state: State) -> list[str]:
    """The architectures that have a key of these weights, or about as many weights, the closest first."""
    keys = {arch: f"{layer}.conv.weight" for arch, layer in _INCEPTIONS.items()}
    keys |= {arch: key for arch, (key, _) in _DETECTORS.items()}
    classifier = classifier_of(state)
    if (marked := [arch for arch, key in keys.items() if key in state]) or classifier is None:
        return marked
    count = sum(x.numel() for key, x in state.items() if not re.search(r"running_|num_batches", key))
    distances = {}
    for arch in set(names()) - keys.keys():
        meta = published(arch).meta
        other_classes = (len(meta["categories"]) - len(classifier)) * (classifier[0].numel() + 1)
        distances[arch] = abs(math.log(max(count + other_classes, 1) / meta["num_params"]))
    close = (arch for arch, distance in distances.items() if distance < _SIZE_TOLERANCE)
    return sorted(close, key=lambda arch: (distances[arch], arch))


def _completed(arch: str, model: Any, state: State) -> tuple[nn.Module, Defaults]:
    filled(model, state, f"torchvision's {arch}")
    if arch in _INCEPTIONS:
        model.transform_input = _rescales_input(arch, state)
    return model, _defaults(arch, model, state)


def fits(arch: str, state: State) -> bool:
    return not mismatches(_empty_model(arch, state), _as_built(state))


def build(arch: str, state: State) -> tuple[nn.Module, Defaults]:
    return _completed(arch, _empty_model(arch, state), _as_built(state))


def _find(state: State) -> tuple[str, nn.Module] | None:
    models = ((arch, _empty_model(arch, state)) for arch in _candidates(state))
    return next(((arch, model) for arch, model in models if not mismatches(model, state)), None)


def recognise(state: State) -> tuple[nn.Module, Defaults] | None:
    """The model that has exactly these keys and shapes, at any class count."""
    state = _as_built(state)
    found = _find(state)
    return found and _completed(*found, state)


def defaults_of(model: nn.Module) -> Defaults:
    """For a module of one of torchvision's own classes."""
    state = _as_built(model.state_dict())
    found = _find(state)
    return _defaults(found[0], model, state) if found else Defaults()
