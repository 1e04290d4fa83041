"""Rounds a layer's weights so that its *output* changes least.

Each weight's rounding error is passed on to the weights not yet rounded, as far as their inputs predict its
input (Babai's nearest plane, the method of GPTQ). The bias takes the mean of what is left.
"""

import numpy as np
import torch

from qcompile.quantizer import kernels
from qcompile.quantizer.calibration import Patches
from qcompile.quantizer.int_graph import Tensor
from qcompile.quantizer.layers import Layer
from qcompile.quantizer.shifts import WEIGHT_LIMITS, Shifts, per_filter

_LIMIT = WEIGHT_LIMITS["int8"]
_BLOCK_TERMS = 2304  # longer filters are rounded in independent parts, since time grows with its cube
_PANEL_TERMS = 32  # errors pass between panels by matrix product, and within one by a loop
_INTEGER_PRODUCT_TERMS = 192  # from here an int8 product gives the covariance faster than a float one
_ROUNDING_VARIANCE = 1 / 12
_DAMPING = 0.01
_STRETCHES = 12
_SHRINK = 0.5


def round_wide(real: np.ndarray) -> np.ndarray:
    """The nearest 16-bit weights. Their low byte is never 0x80."""
    weight = np.rint(np.clip(real, -WEIGHT_LIMITS["int16"], WEIGHT_LIMITS["int16"])).astype(np.int16)
    barred = weight & 0xFF == 0x80
    weight[barred] += np.where(real[barred] > weight[barred], 1, -1).astype(np.int16)
    return weight


def real_weights(layer: Layer, source: Tensor, shifts: Shifts) -> np.ndarray:
    """The weights in steps of the integer ones, before rounding."""
    factor = per_filter(layer, source.scale) / shifts.accumulator[:, None]
    return layer.conv.weight * factor.astype(np.float32)[:, :, None, None]


def _samples(patches: torch.Tensor, source: Tensor, groups: int, channels: slice) -> torch.Tensor:
    """Some channels of each group, in steps, as (groups, patches, taps * channels)."""
    count, taps, _ = patches.shape
    part = patches.reshape(count, taps, groups, len(source.scale) // groups)[..., channels]
    steps = part * torch.tensor(1 / source.scale.reshape(groups, -1)[:, channels], dtype=torch.float32)
    return steps.permute(2, 0, 1, 3).flatten(2).contiguous()


def _covariance(centred: torch.Tensor) -> torch.Tensor:
    """Of (groups, patches, terms), pulled towards its diagonal as far as few patches leave it in doubt."""
    groups, count, terms = centred.shape
    if groups == 1 and terms >= _INTEGER_PRODUCT_TERMS:
        unit = torch.maximum(centred[0].amax(0), -centred[0].amin(0)).clamp_(min=1e-3) / _LIMIT
        coarse = (centred[0] / unit).round_().to(torch.int8).numpy()
        products = torch.from_numpy(kernels.gram(coarse)).float()
        covariance = products.mul_(unit / count).mul_(unit[:, None])[None]
    else:
        covariance = centred.mT @ centred / count
    variance = covariance.diagonal(dim1=1, dim2=2)
    doubt = _SHRINK * terms / count
    variance += doubt * variance + _DAMPING * variance.mean(1, keepdim=True) + _ROUNDING_VARIANCE
    return covariance


@kernels.kernel
def _round_panel(factor: np.ndarray, real: np.ndarray, pushed: np.ndarray, errors: np.ndarray) -> None:
    """Last term first. `pushed` has the later panels' errors; `errors` receives `real - rounded`."""
    for group in range(real.shape[0]):
        for term in range(real.shape[1] - 1, -1, -1):
            weight, push, error = real[group, term], pushed[group, term], errors[group, term]
            for later in range(term + 1, real.shape[1]):
                share, other = factor[group, later, term], errors[group, later]
                for o in range(len(push)):
                    push[o] += share * other[o]
            for o in range(len(push)):
                error[o] = weight[o] - min(max(np.rint(weight[o] + push[o]), -_LIMIT), _LIMIT)


def _compensated_errors(real: torch.Tensor, covariance: torch.Tensor) -> torch.Tensor:
    """`real - rounded` for weights (groups, terms, filters). The inputs that vary most are rounded first."""
    groups, terms, _ = real.shape
    order = covariance.diagonal(dim1=1, dim2=2).argsort(dim=1, stable=True)
    group = torch.arange(groups)[:, None]
    ordered = covariance[group, order].gather(2, order[:, None].expand(-1, terms, -1))
    factor = torch.linalg.cholesky(ordered)
    factor /= factor.diagonal(dim1=1, dim2=2).clone()[:, None]
    real = real[group, order]
    errors = torch.empty_like(real)
    for first in reversed(range(0, terms, _PANEL_TERMS)):
        panel, later = slice(first, first + _PANEL_TERMS), slice(first + _PANEL_TERMS, None)
        pushed = factor[:, later, panel].mT @ errors[:, later]
        found = torch.empty_like(pushed)
        arrays = (factor[:, panel, panel], real[:, panel], pushed, found)
        _round_panel(*(array.contiguous().numpy() for array in arrays))
        errors[:, panel] = found
    return errors[group, order.argsort(dim=1)]


def round_weights(
    layer: Layer, source: Tensor, shifts: Shifts, patches: Patches | None
) -> tuple[np.ndarray, np.ndarray]:
    """The integer weights, and what their rounding takes from each sum on average."""
    real = real_weights(layer, source, shifts)
    wide = shifts.weight_type == "int16"
    weight = round_wide(real) if wide else np.rint(real).astype(np.int8)
    lost = np.zeros(len(real))
    if patches is None:
        return weight, lost

    groups, (filters, channels, *kernel) = layer.conv.groups, real.shape
    blocks = -(-real[0].size // _BLOCK_TERMS)
    step = -(-channels // blocks)
    for first in range(0, channels, step):
        part = slice(first, first + step)

        def by_term(values: np.ndarray, part: slice = part) -> torch.Tensor:
            block = torch.from_numpy(values[:, part]).float()
            return block.permute(0, 2, 3, 1).reshape(groups, filters // groups, -1).mT.contiguous()

        exact = by_term(real)
        errors = exact - by_term(weight)
        samples = _samples(patches.fit, source, groups, part)
        mean = samples.mean(1, keepdim=True)
        if not wide and real[0, 0].size <= 2 * _BLOCK_TERMS:
            compensated = _compensated_errors(exact, _covariance(samples.sub_(mean)))
            unseen = _samples(patches.held_out, source, groups, part) - mean
            better = (unseen @ compensated).square().sum() <= (unseen @ errors).square().sum()
            errors = compensated if better else errors
            rounded = (exact - errors).round_().mT.reshape(filters, *kernel, -1)
            weight[:, part] = rounded.permute(0, 3, 1, 2).numpy()
        lost += (mean @ errors).flatten().numpy()
    return weight, lost


def best_stretch(layer: Layer, source: Tensor, shifts: Shifts, patches: Patches | None) -> np.ndarray:
    """Factors of at least one for a depthwise layer's output scales, each making its largest weight whole."""
    real = real_weights(layer, source, shifts).reshape(len(shifts.shift), -1).astype(np.float64)
    peak = np.abs(real).max(axis=1, keepdims=True)
    whole = np.floor(peak + 1e-4) - np.arange(_STRETCHES)
    stretch = np.where(whole >= 1, peak / np.maximum(whole, 1), 1.0)
    if patches is None or real.shape[1] == 1:
        return stretch[:, 0]
    samples = _samples(patches.fit, source, len(real), slice(None))
    covariance = _covariance(samples - samples.mean(1, keepdim=True))
    choices = torch.tensor(real[:, :, None] / stretch[:, None], dtype=torch.float32)
    errors = _compensated_errors(choices, covariance)
    noise = np.ldexp(((covariance @ errors) * errors).sum(1).double().numpy(), -2 * shifts.shift[:, None])
    best = ((noise + _ROUNDING_VARIANCE) * stretch**2).argmin(axis=1)
    return stretch[np.arange(len(best)), best]
