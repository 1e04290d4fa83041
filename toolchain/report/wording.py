"""Figures and settings in words, the same in the terminal and on the page."""

import re

from qcompile import video_input
from qcompile.evaluation import Change, Evaluation
from qcompile.quantizer.data.images import image_shape
from qcompile.quantizer.graph import Input

# A flag in a sentence, with its value if it has one.
FLAG = re.compile(r"(--[a-z-]+(?: (?:\d+|[A-Z]{3,}|mixed|none|\S+=int16'?)(?!\w))?)")


def figure(value: float) -> str:
    """Three or more significant digits, without an exponent for large values."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def size(count_bytes: float) -> str:
    if count_bytes < 1000:
        return f"{count_bytes:.0f} B"
    return f"{figure(count_bytes / 1e3)} kB" if count_bytes < 1e6 else f"{figure(count_bytes / 1e6)} MB"


def changes(evaluation: Evaluation) -> dict[str, Change]:
    """The scores against labels that the evaluation has."""
    scores = {
        "Top-1": evaluation.top1,
        "Top-5": evaluation.top5,
        "mAP50": evaluation.map50,
        "mAP50-95": evaluation.map50_95,
    }
    return {title: change for title, change in scores.items() if change}


def interval(change: Change) -> str:
    return (
        ""
        if change.interval is None
        else "{:+.2f} to {:+.2f}".format(*(100 * end for end in change.interval))
    )


def scored_on(evaluation: Evaluation) -> str:
    samples = f"{evaluation.samples:,} sample{'s' * (evaluation.samples != 1)}"
    return (
        f"{samples} that calibration did not see"
        if evaluation.held_out
        else f"{samples} of the calibration data"
    )


def describe_input(spec: Input) -> str:
    if spec.pixels is None:
        return f"{spec.name}: a float array {list(spec.source_shape)}, as the source model takes it"
    height, width, channels = image_shape(spec)
    pixels = spec.pixels
    mean, std = (", ".join(f"{value:.4g}" for value in values) for values in (pixels.mean, pixels.std))
    colours = {1: "grey", 3: "RGB"}.get(channels, f"{channels}-channel")
    if spec.video:
        fit = video_input.describe(spec.video)
    elif pixels.fit == "crop":
        fit = f"shorter side to {pixels.resize or min(height, width)} ({pixels.interpolation}), centre crop"
    else:
        fit = f"{'stretched' if pixels.fit == 'stretch' else 'letterboxed'} ({pixels.interpolation})"
    order = ", reversed to BGR" if pixels.bgr else ""
    return f"{spec.name}: {width}x{height} {colours} pixels{order}; mean {mean}; std {std}; {fit}"
