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
_BLOCK_TERMS = 1152  # longer filters are rounded in independent parts, since time grows with its cube
_PANEL_TERMS = 32  # errors pass between panels by matrix product, and within one by a loop
_STRIPE_TERMS = 192
_ROUNDING_VARIANCE = 1 / 12
_DAMPING = 1e-3
_STRETCHES = np.geomspace(1, 1.06, 16)
_SEARCHED_TERMS = 192
_SHRINK = 0.5
_SPREAD_PATCHES = 128
_COHERENCE = 4.0  # a weight's error repeats at every pixel, so it outweighs a map's, which averages out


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
    covariance = torch.empty(groups, terms, terms)
    for first in range(0, terms, _STRIPE_TERMS):  # it is symmetric, so about half the products suffice
        stripe = slice(first, first + _STRIPE_TERMS)
        covariance[:, first:, stripe] = products = centred[..., first:].mT @ centred[..., stripe] / count
        covariance[:, stripe, first:] = products.mT
    variance = covariance.diagonal(dim1=1, dim2=2)
    doubt = _SHRINK * (terms / count) ** 2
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
    weight = round_wide(real) if wide else np.rint(np.clip(real, -_LIMIT, _LIMIT)).astype(np.int8)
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


def _filling_stretch(
    layer: Layer, source: Tensor, shift: np.ndarray, peak: np.ndarray, patches: Patches
) -> np.ndarray:
    """A weight's step is the output's over a power of two, which leaves up to half of its range unused.

    Stretching the output's scale to the next shift fills that range. It pays where weights are the noisier.
    """
    some = patches.fit[:: max(1, len(patches.fit) // _SPREAD_PATCHES)]
    spread = _samples(some, source, layer.conv.groups, slice(None)).var(1, correction=0).sum(1).double()
    noise = np.ldexp(_COHERENCE * np.repeat(spread.numpy(), len(shift) // len(spread)), -2 * shift)
    stretch = 2.002 * peak / _LIMIT
    return np.where((stretch > 1) & (stretch**2 * (1 + noise / 4) < 1 + noise), stretch, 1.0)


def best_stretch(layer: Layer, source: Tensor, shifts: Shifts, patches: Patches | None) -> np.ndarray:
    """Factors of at least one for the output's scales, at which the weights round best."""
    real = real_weights(layer, source, shifts).transpose(0, 2, 3, 1).reshape(len(shifts.shift), -1)
    peak = np.maximum(real.max(axis=1), -real.min(axis=1)).astype(np.float64)
    if patches is None or real.shape[1] == 1:  # a lone or repeated weight becomes a whole number
        whole = np.floor(peak + 1e-4)
        return np.where(whole >= 1, peak / np.maximum(whole, 1), 1.0)
    filling = _filling_stretch(layer, source, shifts.shift, peak, patches)
    if real.shape[1] > _SEARCHED_TERMS:
        return filling

    # A short filter's error varies much with its scale, so several are tried.
    stretch = filling[:, None] * _STRETCHES
    choices = real[:, None] * ((1 + (filling > 1))[:, None] / stretch)[..., None].astype(np.float32)
    samples = _samples(patches.fit, source, layer.conv.groups, slice(None))
    covariance = _covariance(samples - samples.mean(1, keepdim=True))
    errors = _compensated_errors(
        torch.from_numpy(choices).reshape(len(samples), -1, real.shape[1]).mT, covariance
    )
    noise = ((covariance @ errors) * errors).sum(1).double().numpy().reshape(stretch.shape)
    noise = np.ldexp(noise, -2 * (shifts.shift + (filling > 1))[:, None])
    best = ((_COHERENCE * noise + _ROUNDING_VARIANCE) * stretch**2).argmin(axis=1)
    return stretch[np.arange(len(best)), best]
