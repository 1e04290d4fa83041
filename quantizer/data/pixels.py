"""From the floats that a source model took back to the raw pixels that the compiled model takes."""

import numpy as np

from qcompile.quantizer.errors import UserError
from qcompile.quantizer.graph import Input

# Resizing in floating point overshoots a little at sharp edges.
_OVERSHOOT_LEVELS = 64
_OVERSHOOT_SHARE = 0.02


def from_source(values: np.ndarray, spec: Input, where: str) -> np.ndarray:
    """uint8 (N, H, W, C) from normalised floats (N, H, W, C), which must be a picture."""
    assert spec.pixels is not None
    mean, std = np.array(spec.pixels.mean, np.float32), np.array(spec.pixels.std, np.float32)
    levels = (values * std + mean) * 255
    outside = np.mean((levels < -1) | (levels > 256))
    overshoot = max(-levels.min(), levels.max() - 255)
    unnormalised = _unnormalised_range(values, levels)
    if outside > _OVERSHOOT_SHARE or overshoot > _OVERSHOOT_LEVELS or unnormalised:
        low, high = (-mean / std).min(), ((1 - mean) / std).max()
        if unnormalised:
            cause = f"They look like pixels in {unnormalised} without that step"
        else:
            cause = "They may have been normalised twice, or with another mean and std"
        raise UserError(
            f"{where} holds values from {values.min():.4g} to {values.max():.4g}, but the model takes "
            f"(pixel / 255 - mean) / std, which spans {low:.4g} to {high:.4g}. {cause}. "
            "Pass uint8 pixels, or correct --mean and --std"
        )
    pixels = np.rint(np.clip(levels, 0, 255)).astype(np.uint8)
    return np.ascontiguousarray(pixels[..., ::-1] if spec.pixels.bgr else pixels)


def _unnormalised_range(values: np.ndarray, levels: np.ndarray) -> str | None:
    """The range of plain pixels, if that explains `values` and the model's own preprocessing does not."""
    if values.min() < 0 or values.min() == values.max():
        return None
    if levels.max() > 255 + _OVERSHOOT_LEVELS:
        return "0..255" if 16 < values.max() <= 255 else None
    if values.max() <= 1 and _whole(values * 255) and not _whole(levels):
        return "0..1"
    return None


def _whole(levels: np.ndarray) -> bool:
    return bool(np.abs(levels - np.rint(levels)).max() < 0.02)
