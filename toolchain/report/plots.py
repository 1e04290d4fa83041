"""The report's plots, as SVG to put inside the page."""

import io
import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from qcompile.compiler.estimate import Estimate
from qcompile.quantizer.analysis import LayerAnalysis

_BLUE, _ORANGE, _INK, _GRID = "#2563a8", "#d9730d", "#39424e", "#e3e7ec"
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "qcompile",
    "font.size": 10,
    "text.parse_math": False,
    "text.usetex": False,
    "text.color": _INK,
    "axes.labelcolor": _INK,
    "axes.edgecolor": "#aab2bd",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": _GRID,
    "xtick.color": _INK,
    "ytick.color": _INK,
    "legend.frameon": False,
}
_CEILING_DB = 100  # a layer that only copies is exact, and would flatten the rest


def _axes(height_inches: float) -> Axes:
    figure = Figure(figsize=(10, height_inches))
    figure.subplots_adjust(left=0.07, right=0.96, top=1 - 0.35 / height_inches, bottom=0.5 / height_inches)
    return figure.add_subplot()


def _svg(axes: Axes) -> str:
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0.2)
    text = io.StringIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


def layer_error(layers: Sequence[LayerAnalysis]) -> str:
    numbers = np.arange(1, len(layers) + 1)
    with matplotlib.rc_context(_STYLE):
        axes = _axes(3.2)
        alone = np.minimum([layer.alone_db for layer in layers], _CEILING_DB)
        cumulative = np.minimum([layer.cumulative_db for layer in layers], _CEILING_DB)
        axes.plot(numbers, alone, "o", color=_BLUE, markersize=4, label="the layer alone")
        axes.plot(numbers, cumulative, ".-", color=_ORANGE, label="with all the layers before it")
        axes.set(xlabel="layer", ylabel="signal to noise, dB")
        axes.set_ylim(bottom=min(0, cumulative.min(), alone.min()), top=1.08 * max(1, *alone, *cumulative))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        return _svg(axes)


def roofline(speed: Estimate) -> str:
    """Each layer's rate against its products for each byte of DDR traffic, under the chip's two limits."""
    layers = [layer for layer in speed.layers if layer.macs and layer.cycles]
    to_giga = speed.clock_mhz / 1000
    peak, bandwidth = speed.peak_macs_per_cycle * to_giga, speed.ddr_bytes_per_cycle * to_giga
    intensity = np.array([layer.macs / max(layer.ddr_bytes, 1) for layer in layers])
    rate = np.array([layer.macs / layer.cycles * to_giga for layer in layers])
    area = 14 + 900 * np.array([layer.cycles / speed.cycles_per_frame for layer in layers])
    whole = (speed.macs / speed.ddr_bytes_per_frame, speed.macs / speed.cycles_per_frame * to_giga)
    ridge = peak / bandwidth
    low = 10 ** math.floor(math.log10(min(intensity.min(), whole[0], ridge / 4)) - 0.1)
    high = 10 ** math.ceil(math.log10(max(intensity.max(), ridge * 4)) + 0.1)
    with matplotlib.rc_context(_STYLE):
        axes = _axes(3.8)
        limit = f"limits: {bandwidth:.3g} GB/s of DDR, {peak:,.0f} GMAC/s of multipliers"
        axes.loglog([low, ridge, high], [low * bandwidth, peak, peak], color=_INK, linewidth=1.5, label=limit)
        dots = axes.scatter(intensity, rate, area, color=_BLUE, alpha=0.45, linewidths=0)
        axes.scatter(
            [], [], 40, color=dots.get_facecolor(), linewidths=0, label="layers, sized by their time"
        )
        axes.plot(*whole, "D", color=_ORANGE, markeredgecolor="white", markersize=9, label="the whole model")
        axes.set(
            xlabel="multiply-accumulates for each byte of DDR traffic", ylabel="GMAC/s", xlim=(low, high)
        )
        slowest = int(area.argmax())
        place = (intensity[slowest], rate[slowest])
        axes.annotate(ascii(layers[slowest].name)[1:-1][-40:], place, (6, -16), textcoords="offset points")
        axes.set_ylim(top=2 * peak)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
            axis.set_minor_formatter(NullFormatter())
        return _svg(axes)
