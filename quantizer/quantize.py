"""From a float graph and some data to the integer graph."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Literal

import numpy as np

from qcompile.quantizer import precision
from qcompile.quantizer.analysis import without_video
from qcompile.quantizer.calibration import Statistics, calibrate
from qcompile.quantizer.data import Dataset
from qcompile.quantizer.data_checks import check_data
from qcompile.quantizer.default_calibration import default_dataset
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.float_graph import FloatGraph
from qcompile.quantizer.int_graph import Conv, IntGraph
from qcompile.quantizer.layers import detach, fuse, layers_of
from qcompile.quantizer.lowering import RoundingCache, lower
from qcompile.quantizer.output_error import OutputError, measure
from qcompile.quantizer.overflow import prove_sums_fit
from qcompile.quantizer.precision import Promotion
from qcompile.quantizer.ranges import Headroom, wish
from qcompile.quantizer.scales import OperandTooFine, Scales, Widths, choose_scales
from qcompile.quantizer.sensitivity import error_shares
from qcompile.quantizer.ties import find_ties
from qcompile.quantizer.workers import Progress

DEFAULT_BUDGET = 0.001

_BUILT_IN_WORTH = 20  # frames: the user's images will excite channels that the built-in photos do not
_WORTH_TRIMMING = 0.8  # few frames show little of what clipping costs, so it must win clearly
_NAMED_LAYERS = 6


@dataclass(frozen=True)
class QuantizeOptions:
    precision: Literal["int8", "int16", "mixed"] = "int8"
    budget: float | None = None  # for "mixed": a classifier's KL, or another model's noise over signal power
    pinned: Mapping[str, str] = field(default_factory=dict)  # a layer's name or glob -> "int8" or "int16"
    layer_cycles: Callable[[IntGraph], Mapping[str, float]] | None = None  # by name; without it, MACs count
    as_seen: Callable[[Dataset], Dataset] = lambda data: data  # the built-in photos, as the overlay gets them


@dataclass(frozen=True)
class Quantized:
    graph: IntGraph
    notes: tuple[str, ...]
    calibration: Dataset
    promoted: tuple[str, ...] = ()  # layers made wider to meet the budget, or to avoid a collapse
    unpromoted: IntGraph | None = None  # the graph before that, to show what it cost


@dataclass(frozen=True)
class _Attempt:
    fused: FloatGraph
    scales: Scales
    graph: IntGraph
    error: OutputError


class _Builder:
    """Makes and scores the integer graph for any choice of widths, from one calibration."""

    def __init__(
        self, fused: FloatGraph, statistics: Statistics, headroom: Headroom, progress: Progress
    ) -> None:
        self.fused, self.statistics, self.ties = fused, statistics, find_ties(fused)
        self._headroom, self._progress = headroom, progress
        self._cache: RoundingCache = {}
        self._attempts: dict[tuple[Widths, Headroom], _Attempt] = {}

    def _scales(self, widths: Widths) -> tuple[FloatGraph, Scales]:
        fused, statistics, ties = self.fused, self.statistics, self.ties
        wide = {name for name, family in self.ties.family.items() if family in widths.families}
        while True:
            now = replace(widths, families=frozenset(ties.family[name] for name in wide))
            try:
                return fused, choose_scales(
                    fused, ties, statistics, wish(fused, ties, statistics, self._headroom), now
                )
            except OperandTooFine as stuck:
                before, fused = fused, detach(fused, {(stuck.layer.output, 1)})
                (copy,) = fused.maps.keys() - before.maps.keys()
                maps = {**statistics.maps, copy: statistics.maps[stuck.layer.inputs[1]]}
                statistics, ties = replace(statistics, maps=maps), find_ties(fused)
                wide |= {copy} if stuck.layer.inputs[1] in wide else set()

    def attempt(self, widths: Widths) -> _Attempt:
        key = (widths, self._headroom)
        if key not in self._attempts:
            fused, scales = self._scales(widths)
            graph = lower(fused, scales, self.statistics.patches, self._cache, self._progress)
            error = measure(without_video(graph), self.statistics.held_out, self.statistics.held_out_outputs)
            self._attempts[key] = _Attempt(fused, scales, graph, error)
        return self._attempts[key]

    def try_trimming(self, widths: Widths) -> None:
        """Trims ranges from here on, if that lessens the error on the held-out frames."""
        plain, headroom = self.attempt(widths), self._headroom
        self._headroom = replace(headroom, trim=True)
        if self.attempt(widths).error.noise.mean() > _WORTH_TRIMMING * plain.error.noise.mean():
            self._headroom = headroom


def _cycles(attempt: _Attempt, options: QuantizeOptions) -> dict[str, float]:
    layers = layers_of(attempt.fused)
    if options.layer_cycles is None:
        return {
            x.output: x.conv.weight.size * float(np.prod(attempt.fused.maps[x.output][1:])) for x in layers
        }
    cycles, sharing = options.layer_cycles(attempt.graph), Counter(layer.name for layer in layers)
    return {layer.output: cycles.get(layer.name, 0.0) / sharing[layer.name] for layer in layers}


def _widened_layers(before: IntGraph, after: IntGraph) -> tuple[str, ...]:
    def types(graph: IntGraph) -> dict[tuple[str, str], tuple]:
        convs = (node for node in graph.nodes if isinstance(node, Conv))
        return {
            (x.name, x.output): (x.weight.itemsize, graph.maps[x.inputs[0]].dtype == "int16") for x in convs
        }

    old = types(before)
    return tuple(dict.fromkeys(key[0] for key, new in types(after).items() if old.get(key, new) != new))


def _listed(names: tuple[str, ...]) -> str:
    more = f" and {len(names) - _NAMED_LAYERS} more" if len(names) > _NAMED_LAYERS else ""
    return ", ".join(names[:_NAMED_LAYERS]) + more


def _promote(
    builder: _Builder,
    widths: Widths,
    open_: Widths,
    options: QuantizeOptions,
    good: Callable[[OutputError], bool],
) -> tuple[_Attempt, tuple[str, ...]]:
    """The cheapest attempt that is good, or the widest; and the layers that cause the most error."""
    first = builder.attempt(widths)
    shares = error_shares(first.fused, first.graph, first.scales, builder.statistics)
    names = {node.output: node.name for node in first.fused.nodes}
    guilty = tuple(dict.fromkeys(names[output] for (_, output), _ in shares.most_common(3)))
    ranked = precision.rank(builder.fused, builder.ties, open_, shares, _cycles(first, options))
    if not ranked:
        return first, guilty

    def attempt(chosen: list[Promotion]) -> _Attempt:
        return builder.attempt(reduce(Widths.__or__, (promotion.widths for promotion in chosen), widths))

    return attempt(precision.cheapest(ranked, lambda chosen: good(attempt(chosen).error))), guilty


def _check_options(options: QuantizeOptions) -> None:
    if options.precision not in ("int8", "int16", "mixed"):
        raise UserError(f"unknown precision {options.precision!r}: choose int8, int16 or mixed")
    if options.budget is not None and options.precision != "mixed":
        raise UserError("--budget is for --precision mixed")
    if options.budget is not None and not options.budget > 0:
        raise UserError(f"--budget must be above zero, not {options.budget}")


def quantize(
    graph: FloatGraph,
    data: Dataset | None,
    options: QuantizeOptions | None = None,
    progress: Progress | None = None,
) -> Quantized:
    """Calibrates on `data`, or on the built-in photos. Images are at the model's size, even for video."""
    options, progress = options or QuantizeOptions(), progress or (lambda *_: None)
    _check_options(options)
    mixed, budget = options.precision == "mixed", options.budget or DEFAULT_BUDGET
    fused = fuse(graph)
    widths, open_ = precision.first_widths(
        fused, find_ties(fused), options.precision == "int16", options.pinned
    )

    calibration = options.as_seen(default_dataset(graph)) if data is None else data
    statistics = calibrate(fused, calibration, mixed, progress)
    notes = check_data(fused, statistics, len(calibration))
    if data is None:
        notes.append(
            "Calibrated on the built-in photos. If your images are not everyday photos, or for the best "
            "accuracy, give --calib a few hundred of your own."
        )

    headroom = Headroom.after(_BUILT_IN_WORTH if data is None else len(data))
    builder = _Builder(fused, statistics, headroom, progress)
    if data is not None and not builder.attempt(widths).error.small:
        builder.try_trimming(widths)
    first = final = builder.attempt(widths)
    promoted: tuple[str, ...] = ()
    if first.error.collapsed or (mixed and not first.error.within(budget)):
        good = (lambda error: error.within(budget) and error.sound) if mixed else (lambda error: error.sound)
        final, guilty = _promote(builder, widths, open_, options, good)
        promoted = _widened_layers(first.graph, final.graph)
        if final.error.collapsed or (mixed and not final.error.within(budget)):
            goal = f"misses the budget of {budget:g}" if mixed else "collapses"
            raise UserError(
                f"the quantized model {goal} ({final.error}) with 16 bits wherever they are allowed. Most "
                f"of the error comes from {_listed(guilty)}: remove any pins on them, check --calib, "
                f"{'or raise --budget' if mixed else 'or retrain them with BatchNorm or weight decay'}"
            )
        reason = f"to meet the budget of {budget:g}" if mixed else "because the model collapses at 8 bits"
        notes.append(
            f"Promoted to 16 bits {reason}: {_listed(promoted or guilty)}. On calibration samples, "
            f"{first.error} became {final.error}."
        )
    elif mixed:
        notes.append(f"8 bits already meet the budget of {budget:g} ({first.error} on calibration samples).")
    prove_sums_fit(final.graph)
    return Quantized(
        final.graph, tuple(notes), calibration, promoted, None if final is first else first.graph
    )
