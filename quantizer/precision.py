"""Which maps and weights are 16 bits wide: by default, by the user's pins, and to meet an error budget."""

import difflib
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from qcompile.quantizer.errors import UserError
from qcompile.quantizer.float_graph import FloatGraph
from qcompile.quantizer.graph import ToArray
from qcompile.quantizer.layers import Layer, layers_of, pixel_maps
from qcompile.quantizer.scales import Widths
from qcompile.quantizer.sensitivity import Source
from qcompile.quantizer.ties import Ties

_LARGEST_WIDE_OUTPUT = 1 << 20  # values; past this, a second byte would cost real time in DDR
_WRITE_SHARE = 0.1  # of a layer's cycles, for writing a second byte of each result


@dataclass(frozen=True)
class Promotion:
    widths: Widths
    gain: float  # its share of the error
    cost: float  # in cycles


def _matching(graph: FloatGraph, pattern: str) -> list[Layer]:
    layers = layers_of(graph)
    found = [layer for layer in layers if layer.name == pattern or fnmatchcase(layer.name, pattern)]
    if not found:
        names = [layer.name for layer in layers]
        close = difflib.get_close_matches(pattern, names, cutoff=0)
        raise UserError(f"no layer matches the pin {pattern!r}; the nearest names are {', '.join(close)}")
    return found


def _pinned(graph: FloatGraph, pinned: Mapping[str, str], precision: str) -> list[Layer]:
    """Where several patterns match a layer, the last one counts."""
    for pattern, choice in pinned.items():
        if choice not in ("int8", "int16"):
            raise UserError(f"layer {pattern!r} is pinned to {choice!r}: choose int8 or int16")
    choices = {layer: choice for pattern, choice in pinned.items() for layer in _matching(graph, pattern)}
    return [layer for layer, choice in choices.items() if choice == precision]


def first_widths(
    graph: FloatGraph, ties: Ties, wide: bool, pinned: Mapping[str, str]
) -> tuple[Widths, Widths]:
    """What is 16 bits wide to begin with, and what more may become so."""
    shapes = defaultdict(list)
    for name in graph.maps.keys() - pixel_maps(graph):
        shapes[ties.family[name]].append(graph.maps[name])
    leaving = {ties.family[node.inputs[0]] for node in graph.nodes if isinstance(node, ToArray)}
    # A layer that reads one pixel waits for its weights to arrive, so a second pass over them is free.
    free = {
        family
        for family, sizes in shapes.items()
        if all(size[1:] == (1, 1) for size in sizes)
        or (family in leaving and max(np.prod(size) for size in sizes) <= _LARGEST_WIDE_OUTPUT)
    }
    free |= {ties.family[layer.output] for layer in layers_of(graph) if layer.partial}

    narrow, forced = _pinned(graph, pinned, "int8"), _pinned(graph, pinned, "int16")
    families = frozenset(shapes.keys() - {ties.family[layer.inputs[0]] for layer in narrow})
    weights = frozenset(layer.output for layer in layers_of(graph) if layer.learned and layer not in narrow)
    widths = Widths(families, weights) if wide else Widths(families & free)
    widths |= Widths(
        frozenset(
            shapes.keys() & {ties.family[x] for layer in forced for x in (layer.inputs[0], layer.output)}
        ),
        frozenset(layer.output for layer in forced),
    )
    return widths, Widths(families - widths.families, weights - widths.weights)


def rank(
    graph: FloatGraph, ties: Ties, open_: Widths, shares: Mapping[Source, float], cycles: Mapping[str, float]
) -> list[Promotion]:
    """Every promotion that is open, those that remove the most error per cycle first."""
    gains: dict[int, float] = defaultdict(float)
    costs: dict[int, float] = defaultdict(float)
    for name in graph.maps:
        gains[ties.family[name]] += shares.get(("map", name), 0.0)
    for layer in layers_of(graph):
        costs[ties.family[layer.inputs[0]]] += cycles[layer.output]
        costs[ties.family[layer.output]] += _WRITE_SHARE * cycles[layer.output]
    promotions = [Promotion(Widths(frozenset({x})), gains[x], costs[x]) for x in sorted(open_.families)]
    promotions += [
        Promotion(Widths(weights=frozenset({name})), shares.get(("weights", name), 0.0), cycles[name])
        for name in sorted(open_.weights)
    ]
    return sorted(promotions, key=lambda promotion: -promotion.gain / max(promotion.cost, 1))


def cheapest(ranked: list[Promotion], suffices: Callable[[list[Promotion]], bool]) -> list[Promotion]:
    """The shortest start of `ranked` that suffices, less what its last step made needless. Else all of it."""
    too_few, enough = 0, len(ranked)
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if suffices(ranked[:middle]) else (middle, enough)
    chosen = ranked[:enough]
    for share in (0.75, 0.25):
        spare, fewer = share * chosen[-1].gain, [chosen[-1]]
        for promotion in reversed(chosen[:-1]):
            if promotion.gain <= spare:
                spare -= promotion.gain
            else:
                fewer.append(promotion)
        if len(fewer) < len(chosen) and suffices(fewer):
            return fewer
    return chosen
