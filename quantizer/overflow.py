"""Proves, from the weights and types alone, that no input can overflow a sum on the overlay."""

import numpy as np

from qcompile.quantizer.errors import UserError
from qcompile.quantizer.int_graph import SUM_BITS, Conv, IntGraph, weight_digits


def _sizes(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each filter's sum of positive weights, and the size of its sum of negative ones."""
    flat = weight.reshape(len(weight), -1)
    positive = np.maximum(flat, 0).sum(axis=1, dtype=np.int64)
    return positive, positive - flat.sum(axis=1, dtype=np.int64)


def largest_sum(node: Conv, graph: IntGraph, bias: np.ndarray, low: int, high: int) -> int:
    """The most that products, `bias` and operand can come to in any order, for inputs in `low..high`."""
    positive, negative = _sizes(node.weight)
    up = positive * max(high, 0) + negative * max(-low, 0) + np.maximum(bias, 0)
    down = negative * max(high, 0) + positive * max(-low, 0) + np.maximum(-bias, 0)
    if node.operand_shift is not None:
        limits = np.iinfo(graph.maps[node.inputs[1]].dtype)
        up, down = up + (limits.max << node.operand_shift), down + (-limits.min << node.operand_shift)
    return int(max(up.max(), down.max()))


def prove_sums_fit(graph: IntGraph) -> None:
    for node in graph.nodes:
        if isinstance(node, Conv):
            limits = np.iinfo(graph.maps[node.inputs[0]].dtype)
            narrow = node.weight.dtype == np.int8 and all(graph.maps[x].dtype != "int16" for x in node.inputs)
            total = largest_sum(node, graph, node.bias, limits.min, limits.max)
            one_pass = max(128 * np.add(*_sizes(digits)).max() for _, digits in weight_digits(node.weight))
            if one_pass >= 1 << 31 or total >= 1 << ((32 if narrow else SUM_BITS) - 1):
                raise UserError(
                    f"layer {node.name!r} adds {node.weight[0].size:,} products for each output, which could "
                    "overflow the overlay's sums: pool its input first, or split it into two layers"
                )
