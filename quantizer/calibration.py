"""One pass over the calibration data, which gathers all that quantizing needs in a fixed amount of memory.

Every frame counts towards the ranges. Each learned layer also keeps a sample of the patches that it
multiplies, spread over all frames. A few frames are held out of that fit, to choose between settings.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch

from qcompile.quantizer import kernels, layer_run
from qcompile.quantizer.data import Dataset
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.float_graph import Conv, FloatGraph
from qcompile.quantizer.layers import Layer, layers_of
from qcompile.quantizer.output_error import watched_arrays
from qcompile.quantizer.workers import Progress, in_parallel

_PATCH_BYTES = 600e6  # for all layers together
_PATCHES_PER_TERM = 4  # a covariance needs several samples for each of its dimensions
_PATCH_LIMITS = (2048, 4608)
_DEPTHWISE_PATCHES = 1024
_HELD_OUT = (8, 16)  # one frame in so many, and at most so many frames
_HELD_OUT_AS_TEST = (4, 64)
_HELD_OUT_PATCHES = 512


@dataclass(frozen=True)
class Range:
    """A map's values, per channel. `squares` and `active` (not zero) are sums over `count` values."""

    low: np.ndarray
    high: np.ndarray
    squares: np.ndarray
    active: np.ndarray
    count: int

    @staticmethod
    def of(x: torch.Tensor) -> Range:
        values = _rows(x)
        summary = _summarise(values.numpy()) if values.is_cpu else _summarise_on_gpu(values)
        low, high, squares, active = summary.astype(np.float64)
        return Range(low, high, squares, active, len(values))

    def __add__(self, other: Range) -> Range:
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        sums = self.squares + other.squares, self.active + other.active
        return Range(low, high, *sums, self.count + other.count)

    @property
    def power(self) -> np.ndarray:
        return self.squares / self.count

    @property
    def size(self) -> np.ndarray:
        return np.maximum(-self.low, self.high)


@dataclass(frozen=True)
class Patches:
    """A layer's inputs as bfloat16 (patches, taps, channels)."""

    fit: torch.Tensor
    held_out: torch.Tensor


@dataclass(frozen=True)
class Statistics:
    """Keyed by map; `totals` (what a finish is applied to) and `patches` by their layer's output."""

    maps: Mapping[str, Range]
    totals: Mapping[str, Range]
    patches: Mapping[str, Patches]
    held_out: Dataset  # the fitted frames themselves, where there are too few to spare any
    held_out_outputs: Mapping[str, np.ndarray]


def _rows(x: torch.Tensor) -> torch.Tensor:
    """A map as (pixels of all frames, channels)."""
    return x.permute(0, 2, 3, 1).contiguous().view(-1, x.shape[1])


@kernels.kernel
def _summarise(values: np.ndarray) -> np.ndarray:
    low, high = values[0].copy(), values[0].copy()
    squares, active = np.zeros_like(low), np.zeros_like(low)
    for row in range(values.shape[0]):
        pixel = values[row]
        for c in range(values.shape[1]):
            value = pixel[c]
            low[c] = value if value < low[c] else low[c]
            high[c] = value if value > high[c] else high[c]
            squares[c] += value * value
            active[c] += np.float32(value != 0)
    return np.stack((low, high, squares, active))


def _summarise_on_gpu(values: torch.Tensor) -> np.ndarray:
    sums = values.square().sum(0), (values != 0).sum(0, dtype=torch.float32)
    return torch.stack((*values.aminmax(dim=0), *sums)).cpu().numpy()


def _pixels(graph: FloatGraph, layer: Layer) -> int:
    return graph.maps[layer.output][1] * graph.maps[layer.output][2]


def _patch_counts(graph: FloatGraph, layers: Iterable[Layer]) -> dict[str, int]:
    wanted, total_bytes = {}, 0.0
    for layer in layers:
        terms = layer.conv.weight[0].size
        count = _DEPTHWISE_PATCHES if layer.depthwise else np.clip(_PATCHES_PER_TERM * terms, *_PATCH_LIMITS)
        wanted[layer.output] = int(min(count, 1024 * _pixels(graph, layer)))
        total_bytes += 2 * wanted[layer.output] * terms * layer.conv.groups
    share = min(1.0, _PATCH_BYTES / max(total_bytes, 1))
    return {name: max(1, int(count * share)) for name, count in wanted.items()}


def _gather(conv: Conv, x: torch.Tensor, positions: np.ndarray, out: torch.Tensor) -> None:
    """Copies the patches at `positions`, which count output pixels through all frames of `x`."""
    window = conv.window
    frames, _, height, width = x.shape
    frame, y, x_index = np.unravel_index(positions, (frames, *window.output_size(height, width)))
    ky, kx = np.indices(window.kernel).reshape(2, 1, -1)
    rows = y[:, None] * window.stride[0] + ky * window.dilation[0] - window.pads[0]
    columns = x_index[:, None] * window.stride[1] + kx * window.dilation[1] - window.pads[1]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    index = ((frame[:, None] * height + rows) * width + columns) * inside
    taps = _rows(x).index_select(0, torch.from_numpy(index.ravel()).to(x.device))
    patches = taps.cpu().view(out.shape)
    patches.numpy()[~inside] = 0 if conv.pad_value is None else conv.pad_value
    out.copy_(patches)


class _Pass:
    """Runs a dataset, and fills each layer's share of patches from evenly spread, random positions."""

    def __init__(self, graph: FloatGraph, data: Dataset, counts: Mapping[str, int], device: str) -> None:
        self._graph, self._data, self._device = graph, data, device
        self._watched = watched_arrays(graph)
        self._frames = layer_run.batch_frames(graph)
        self.starts = range(0, len(data), self._frames)
        self.patches: dict[str, torch.Tensor] = {}
        self._positions: dict[str, np.ndarray] = {}
        random = np.random.default_rng(0)
        for layer in layers_of(graph):
            if layer.output in counts:
                available = len(data) * _pixels(graph, layer)
                count = min(counts[layer.output], available)
                edges = np.arange(count + 1) * available // max(count, 1)
                self._positions[layer.output] = random.integers(edges[:-1], edges[1:])
                shape = (count, layer.conv.weight[0, 0].size, graph.maps[layer.inputs[0]][0])
                self.patches[layer.output] = torch.empty(shape, dtype=torch.bfloat16)

    def run(self, first: int) -> tuple[dict[tuple[str, str], Range], dict[str, np.ndarray]]:
        graph, last = self._graph, min(first + self._frames, len(self._data))
        batch = next(self._data.subset(range(first, last)).batches(self._frames))
        tensors = {name: x.to(self._device) for name, x in layer_run.start(graph, batch).items()}
        ranges = {("map", name): Range.of(x) for name, x in tensors.items() if name in graph.maps}
        outputs = {name: x.cpu().numpy() for name, x in tensors.items() if name in self._watched}
        for step in layer_run.steps(graph, tensors):
            name = step.node.output
            if name in graph.maps:
                ranges["map", name] = Range.of(step.output)
            if step.total is not None:
                ranges["total", name] = Range.of(step.total)
            if name in self._watched:
                outputs[name] = step.output.cpu().numpy()
            if name in self.patches and isinstance(step.node, Layer):
                positions, pixels = self._positions[name], _pixels(graph, step.node)
                ours = slice(*np.searchsorted(positions, (first * pixels, last * pixels)))
                ahead = positions[ours] - first * pixels
                _gather(step.node.conv, step.inputs[0], ahead, self.patches[name][ours])
        return ranges, outputs


def _check_finite(graph: FloatGraph, ranges: Mapping[str, Range]) -> None:
    names = {node.output: node.name for node in graph.nodes}
    for name, values in ranges.items():
        if not np.isfinite(values.squares).all():
            raise UserError(
                f"layer {names.get(name, name)!r} gives infinite, NaN or enormous values in FP32 on the "
                "calibration data: check the data, --mean and --std"
            )


def calibrate(graph: FloatGraph, data: Dataset, as_test: bool, progress: Progress) -> Statistics:
    """The statistics of a fused graph on `data`.

    `as_test` holds out more frames, and from the ranges too, so that their error predicts new data's.
    """
    if torch.cuda.is_available():
        exact = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
        with suppress(RuntimeError), exact:  # the GPU may be full, or too old for this torch
            return _calibrate(graph, data, as_test, progress, "cuda")
    return _calibrate(graph, data, as_test, progress, "cpu")


def _calibrate(
    graph: FloatGraph, data: Dataset, as_test: bool, progress: Progress, device: str
) -> Statistics:
    share, most = _HELD_OUT_AS_TEST if as_test else _HELD_OUT
    spared = min(len(data) // share, most)
    is_held_out = np.zeros(len(data), bool)
    is_held_out[np.linspace(0, len(data) - 1, spared, dtype=int)] = True  # folders are sorted by class
    fitted, held_out = data.subset(np.flatnonzero(~is_held_out)), data.subset(np.flatnonzero(is_held_out))
    counts = _patch_counts(graph, (layer for layer in layers_of(graph) if layer.learned))
    fewer = {name: min(count, _HELD_OUT_PATCHES) for name, count in counts.items()}
    fit, check = _Pass(graph, fitted, counts, device), _Pass(graph, held_out, fewer, device)

    ranges: dict[tuple[str, str], Range] = {}
    kept = []
    jobs = [(part, first) for part in (fit, check) for first in part.starts]
    for done, (more, outputs) in enumerate(in_parallel(lambda job: job[0].run(job[1]), jobs)):
        if jobs[done][0] is fit or not as_test:
            ranges = {key: ranges[key] + value if ranges else value for key, value in more.items()}
        if jobs[done][0] is check or not spared:
            kept.append(outputs)
        progress("Calibrating" if device == "cpu" else "Calibrating on the GPU", done + 1, len(jobs))

    maps, totals = ({n: value for (k, n), value in ranges.items() if k == kind} for kind in ("map", "total"))
    _check_finite(graph, maps)
    _check_finite(graph, totals)
    patches = {name: Patches(fit.patches[name], check.patches[name]) for name in counts}
    expected = {name: np.concatenate([outputs[name] for outputs in kept]) for name in kept[0]}
    return Statistics(maps, totals, patches, held_out if spared else fitted, expected)
