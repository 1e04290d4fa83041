"""A sum whose filters do not fit in the weight queue, as exact partial sums whose filters do.

Otherwise its weights would cross the bus again for every group of pixels. A partial sum is wider than any
map, so it is computed twice: rounded to its high bits, and then as what that rounding left over.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from qcompile.compiler.layers import BLOCK, ceil_div, cuts
from qcompile.compiler.packing import digit_count
from qcompile.compiler.targets import Target
from qcompile.quantizer.graph import Channels, Node
from qcompile.quantizer.int_graph import Conv, IntGraph, Tensor

_LARGEST_INT16 = 32767
_LEAST_GROUPS = 3  # two readings of the weights must be fewer than one for each group


@dataclass(frozen=True)
class Split:
    pieces: list[range]  # of the input channels
    low_bits: int


def choose_split(node: Conv, graph: IntGraph, target: Target) -> Split | None:
    """None if there is no need, or if two 16-bit values cannot hold the sum."""
    source, (_, height, width) = graph.maps[node.inputs[0]], graph.maps[node.output].shape
    if node.groups > 1 or len(node.inputs) > 1 or ceil_div(height * width, target.lanes) < _LEAST_GROUPS:
        return None
    rows = node.window.kernel[0] * node.window.kernel[1] * digit_count(node.weight)  # for an input block
    blocks, most_blocks = ceil_div(source.shape[0], BLOCK), (target.weight_rows - 1) // rows
    if not 0 < most_blocks < blocks:
        return None
    pieces = cuts(source.shape[0], BLOCK * ceil_div(blocks, ceil_div(blocks, most_blocks)))
    magnitudes = int(np.abs(node.weight).sum(axis=(1, 2, 3), dtype=np.int64).max())
    low_bits = ((magnitudes << np.iinfo(source.dtype).bits) // (_LARGEST_INT16 - len(pieces))).bit_length()
    return Split(pieces, low_bits) if len(pieces) << low_bits <= 2 * _LARGEST_INT16 else None


def in_pieces(node: Conv, graph: IntGraph, split: Split, copy: Conv) -> Iterator[tuple[Node, Tensor]]:
    """`copy` is the convolution that leaves a 16-bit result as it is. Its output names the new maps."""
    source, result = graph.maps[node.inputs[0]], graph.maps[node.output]
    wide, zeros, low_bits = replace(result, dtype="int16"), copy.shift, copy.shift + split.low_bits
    totals: list[str] = []
    for piece in split.pieces:
        name, index = f"{copy.output}[{piece.start}]", np.array(piece)
        chosen = Channels(name=node.name, inputs=node.inputs, output=name, index=index)
        yield chosen, replace(source, shape=(len(piece), *source.shape[1:]))
        weight = node.weight[:, piece.start : piece.stop]
        partial = replace(copy, window=node.window, groups=1, pad_value=node.pad_value[index])
        high = replace(partial, inputs=(name,), output=f"{name}high", weight=weight, shift=low_bits)
        excess = replace(
            partial, inputs=(name, high.output), output=f"{name}low", weight=-weight, operand_shift=low_bits
        )
        new = [high, excess]
        new += [
            replace(copy, inputs=(part.output, total), output=f"{part.output}+", operand_shift=zeros)
            for part, total in zip(new, totals, strict=False)
        ]
        yield from ((each, wide) for each in new)
        totals = [each.output for each in new[-2:]]
    highs, excesses = totals
    joined = replace(copy, inputs=(excesses, highs), weight=-copy.weight, operand_shift=low_bits)
    own = {key: getattr(node, key) for key in ("output", "bias", "shift", "low", "high", "finish")}
    yield replace(joined, **own), result
