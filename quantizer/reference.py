"""Runs an integer graph, exactly and fast. This is what the report scores and the chip is compared with."""

from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from qcompile.quantizer import host, kernels, video
from qcompile.quantizer.graph import Channels, DepthToSpace, Host, MaxPool, Node, ToArray, ToMap
from qcompile.quantizer.int_graph import Conv, IntGraph, Resample, Tensor
from qcompile.quantizer.reference_layers import Convolution, max_pool, resample

Tensors = dict[str, np.ndarray]

_CHUNK_VALUES = 1 << 23  # frames run together until their largest map has this many values


class Reference:
    """Prepares a graph's weights once, to run any number of frames."""

    def __init__(self, graph: IntGraph, threads: int = kernels.CORES) -> None:
        self.graph = graph
        self._threads = threads
        self._convs = {
            node.output: Convolution(node, graph) for node in graph.nodes if isinstance(node, Conv)
        }
        self._last_reader = {name: node for node in graph.nodes for name in node.inputs}
        largest = max((int(np.prod(tensor.shape)) for tensor in graph.maps.values()), default=1)
        self._chunk_frames = max(1, _CHUNK_VALUES // largest)

    def run(self, inputs: Mapping[str, np.ndarray], keep: Collection[str] = ()) -> Tensors:
        """The outputs and the values in `keep`, a map as integers (frames, channels, height, width)."""
        frames = len(next(iter(inputs.values())))
        step = min(self._chunk_frames, -(-frames // self._threads))
        chunks = [{name: x[i : i + step] for name, x in inputs.items()} for i in range(0, frames, step)]
        with ThreadPoolExecutor(self._threads) as pool:
            parts = list(pool.map(lambda chunk: self._run_chunk(chunk, keep), chunks))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _run_chunk(self, inputs: Mapping[str, np.ndarray], keep: Collection[str]) -> Tensors:
        wanted = dict.fromkeys((*self.graph.outputs, *keep))
        tensors = self.start(inputs)
        for node in self.graph.nodes:
            tensors[node.output] = self.run_node(node, tensors)
            for name in set(node.inputs):
                if self._last_reader[name] is node and name not in wanted:
                    del tensors[name]
        maps = self.graph.maps
        return {
            name: tensors[name].transpose(0, 3, 1, 2) if name in maps else tensors[name] for name in wanted
        }

    def start(self, inputs: Mapping[str, np.ndarray]) -> Tensors:
        """The inputs and constants as `run_node` reads them."""
        graph = self.graph
        frames = len(next(iter(inputs.values())))
        tensors = {}
        for name, value in graph.constants.items():
            if name in graph.maps:
                value = value.astype(graph.maps[name].dtype).transpose(1, 2, 0)
            tensors[name] = np.broadcast_to(value, (frames, *value.shape))
        for source in graph.inputs:
            value = inputs[source.name]
            if source.video is not None:
                size = graph.maps[source.name].shape[1:]
                value = np.stack([video.convert(frame, source.video, size) for frame in value])
            tensors[source.name] = np.asarray(value, np.float32 if source.pixels is None else np.uint8)
        return tensors

    def run_node(self, node: Node, tensors: Mapping[str, np.ndarray]) -> np.ndarray:
        """One node's output. Maps here are laid out as (frames, height, width, channels)."""
        graph = self.graph
        if isinstance(node, Host):
            return host.run(node, tensors)
        values = [tensors[name] for name in node.inputs]
        match node:
            case Conv():
                return self._convs[node.output](*values)
            case Resample():
                return resample(node, values[0], graph.maps[node.output])
            case MaxPool():
                return max_pool(node.window, values[0])
            case Channels():
                picked = np.concatenate(values, axis=3)[..., node.index]
                empty = node.index < 0
                picked[..., empty] = graph.maps[node.output].zero_point[empty]
                return picked
            case DepthToSpace():
                frames, height, width, _ = values[0].shape
                blocks = values[0].reshape(frames, height, width, *node.block, -1).transpose(0, 1, 3, 2, 4, 5)
                return blocks.reshape(frames, height * node.block[0], width * node.block[1], -1)
            case ToArray():
                real = dequantize(values[0], graph.maps[node.inputs[0]])
                real = real.transpose(0, 3, 1, 2) if node.order == "chw" else real
                return real.reshape(-1, *graph.arrays[node.output])
            case ToMap():
                tensor = graph.maps[node.output]
                channels, height, width = tensor.shape
                if node.order == "chw":
                    return quantize_map(values[0].reshape(-1, *tensor.shape).transpose(0, 2, 3, 1), tensor)
                return quantize_map(values[0].reshape(-1, height, width, channels), tensor)
        raise TypeError(f"{type(node).__name__} is not a node of the integer graph")


def dequantize(values: np.ndarray, tensor: Tensor) -> np.ndarray:
    """What integers with channels last stand for."""
    return (values.astype(np.float32) - tensor.zero_point.astype(np.float32)) * tensor.scale.astype(
        np.float32
    )


def quantize_map(real: np.ndarray, tensor: Tensor) -> np.ndarray:
    """The nearest integers to float32 values with channels last."""
    limits = np.iinfo(tensor.dtype)
    with np.errstate(over="ignore"):
        steps = np.rint(real / tensor.scale.astype(np.float32)) + tensor.zero_point.astype(np.float32)
    return np.clip(steps, limits.min, limits.max).astype(tensor.dtype)
