"""Finds, for each ONNX node, the name that the user knows its layer by."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import onnx

from qcompile.quantizer.float_graph import Conv
from qcompile.quantizer.graph import Node

_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "BatchNormalization")


def _module_path(scopes: Sequence[str]) -> str:
    """PyTorch writes the module `layer1.0.conv1` as the scopes `layer1`, `layer1.0`, `conv1`."""
    return ".".join(scope for scope, after in pairwise([*scopes, ""]) if not after.startswith(scope + "."))


def layer_names(nodes: Sequence[onnx.NodeProto]) -> list[str]:
    scopes = [tuple(node.name.split("/")[1:-1]) if node.name.startswith("/") else None for node in nodes]
    parents = {scope[:depth] for scope in scopes if scope for depth in range(len(scope))}
    names = []
    for node, scope in zip(nodes, scopes, strict=True):
        if node.op_type in _WEIGHTED and len(node.input) > 1 and node.input[1].endswith(".weight"):
            names.append(node.input[1].removesuffix(".weight"))
        elif scope is None:
            names.append(node.name or f"{node.op_type}_{''.join(node.output[:1])}")
        elif scope in parents or not scope:  # a function that a module calls between its children
            names.append(_module_path([*scope, node.name.rpartition("/")[2].lower()]))
        else:
            names.append(_module_path(scope))
    return names


def made_unique(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """A layer's convolution, or else its first node, keeps its name. The others get `#2`, `#3` and so on."""
    taken = {node.name for node in nodes}
    counts: Counter[str] = Counter()
    renamed: dict[Node, Node] = {}
    for node in sorted(nodes, key=lambda node: not isinstance(node, Conv)):
        counts[node.name] += 1
        if counts[node.name] > 1:
            while (name := f"{node.name}#{counts[node.name]}") in taken:
                counts[node.name] += 1
            renamed[node] = replace(node, name=name)
    return tuple(renamed.get(node, node) for node in nodes)
