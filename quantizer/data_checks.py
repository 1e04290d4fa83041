"""Catches calibration data that is not what the model was trained on, which would give wrong ranges."""

import numpy as np
import torch

from qcompile.quantizer.calibration import Statistics
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.float_graph import FloatGraph
from qcompile.quantizer.graph import ToMap
from qcompile.quantizer.layers import Layer, layers_of

_SPREAD_LIMIT = 3.0  # ordinary sets of photos differ from the training set by well under this factor
_UNTRUSTED_SPREAD_LIMIT = 10.0
_FEWEST_FILTERS = 8
_FEW_FRAMES = 16


def _check_not_blank(graph: FloatGraph, statistics: Statistics) -> None:
    inputs = {entry.name for entry in graph.inputs}
    maps = {name: name for name in inputs if name in graph.maps}
    maps |= {n.inputs[0]: n.output for n in graph.nodes if isinstance(n, ToMap) and n.inputs[0] in inputs}
    seen = {name: statistics.maps[map_name] for name, map_name in maps.items()}
    for name, values in seen.items():
        if values.count > 1 and np.all(values.low == values.high):
            what = "all black" if name in graph.maps and not values.high.any() else "constant"
            raise UserError(
                f"the calibration data for input {name!r} is {what}, so it says nothing about the model's "
                "ranges: give --calib real samples"
            )


def _middle_spread(values: np.ndarray) -> float:
    low, high = np.percentile(np.log(values), (10, 90))
    return float(high - low)


def _spread_ratio(layer: Layer, statistics: Statistics) -> tuple[float, bool]:
    """How widely the layer's output varies against its BatchNorm's record, and whether that record is real.

    Filters of one size answer real data very differently. Statistics from training follow those differences,
    and the initial or random ones of an untrained model do not.
    """
    assert layer.conv.norm is not None
    patches, groups = statistics.patches[layer.output].fit.float(), layer.conv.groups
    weight = torch.tensor(layer.conv.weight).flatten(2).unflatten(0, (groups, -1))
    sums = torch.einsum("ntgi,goit->ngo", patches.unflatten(2, (groups, -1)), weight).flatten(1)
    seen, stored = sums.std(0, correction=0).numpy(), np.abs(layer.conv.norm.std)
    sizes = weight.flatten(2).norm(dim=2).flatten().numpy()
    alive = (stored > 1e-3 * stored.max()) & (sizes > 1e-3 * sizes.max()) & (seen > 0)
    if alive.sum() < _FEWEST_FILTERS:
        return 1.0, False
    ratio = seen[alive] / stored[alive]
    return float(np.median(ratio)), _middle_spread(ratio) < 0.5 * _middle_spread(sizes[alive] / stored[alive])


def _explain(ratio: float) -> str:
    if ratio > 40:
        return "Values in 0..255 may be going into a model trained on 0..1"
    if ratio > 1:
        return "The data may be normalised twice, or by a --std that the model was not trained with"
    if ratio < 1 / 40:
        return "The data may be nearly black, or the model may take 0..255 and be given 0..1"
    return "The data may be very dark or flat, or the model's normalisation (--mean, --std) may be missing"


def check_data(graph: FloatGraph, statistics: Statistics, frames: int) -> list[str]:
    """Raises where the data is surely wrong, and returns notes where it may be."""
    _check_not_blank(graph, statistics)
    notes = []
    if frames < _FEW_FRAMES:
        notes.append(f"Calibrated on only {frames} sample(s); a hundred or more give better accuracy.")
    layer = next((layer for layer in layers_of(graph) if layer.conv.norm is not None), None)
    if layer is None:
        return notes
    ratio, trusted = _spread_ratio(layer, statistics)
    finding = (
        f"on the calibration data, layer {layer.name!r} varies {ratio:.3g} times as widely as its BatchNorm "
        f"recorded in training. {_explain(ratio)}"
    )
    if trusted and max(ratio, 1 / ratio) > _SPREAD_LIMIT:
        raise UserError(f"{finding}. Check --calib, --mean and --std")
    if max(ratio, 1 / ratio) > _UNTRUSTED_SPREAD_LIMIT:
        notes.append(f"Unless the model is untrained, something is wrong: {finding}.")
    return notes
