"""The untouched FP32 model, in ONNX form, and how it is run. Nothing here needs torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from qcompile.quantizer.errors import UserError
from qcompile.quantizer.float_graph import FloatGraph
from qcompile.quantizer.graph import Input
from qcompile.quantizer.importer.operation import make_session


@dataclass(frozen=True, eq=False)
class OnnxModel:
    """A model whose initializers are kept apart, as arrays, so that large ones are held only once."""

    structure: onnx.ModelProto
    weights: Mapping[str, np.ndarray]

    @property
    def opset(self) -> int:
        return max((o.version for o in self.structure.opset_import if o.domain in ("", "ai.onnx")), default=0)

    def to_proto(self) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self.structure)
        for name, values in self.weights.items():
            model.graph.initializer.append(numpy_helper.from_array(values, name))
        return model


def declared_shape(value: onnx.ValueInfoProto) -> list[int | None] | None:
    """None for an axis, or for the whole shape, that the file leaves open."""
    if not value.type.tensor_type.HasField("shape"):
        return None
    return [axis.dim_value if axis.dim_value > 0 else None for axis in value.type.tensor_type.shape.dim]


def preprocess(entry: Input, frames: np.ndarray) -> np.ndarray:
    """Frames in the executors' form, as float32 `(frames, *source_shape)` in the source model's units."""
    if entry.pixels is not None:
        pixels = frames[..., ::-1] if entry.pixels.bgr else frames
        mean, std = np.array(entry.pixels.mean, np.float32), np.array(entry.pixels.std, np.float32)
        frames = (pixels.astype(np.float32) / 255 - mean) / std
        if entry.pixels.order == "chw":
            frames = frames.transpose(0, 3, 1, 2)
    return np.ascontiguousarray(frames, np.float32).reshape(-1, *entry.source_shape)


def random_frames(graph: FloatGraph, count: int = 1) -> dict[str, np.ndarray]:
    """Seeded noise, in the executors' form."""
    random = np.random.default_rng(1)
    frames: dict[str, np.ndarray] = {}
    for entry in graph.inputs:
        if entry.pixels:
            channels, height, width = graph.maps[entry.name]
            frames[entry.name] = random.integers(0, 256, (count, height, width, channels), np.uint8)
        else:
            frames[entry.name] = random.standard_normal((count, *entry.source_shape), np.float32)
    return frames


def _fitted(values: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Pads what follows an NMS to the fixed size that it has on the board."""
    if values.shape != tuple(shape):
        missing = [(0, wanted - size) for wanted, size in zip(shape, values.shape, strict=True)]
        values = np.pad(values, missing, constant_values=-1 if values.dtype.kind == "i" else 0)
    return values.astype(np.float32)


class SourceModel:
    """Runs the source model in onnxruntime, taking and returning what the other executors do."""

    def __init__(
        self, model: OnnxModel, inputs: Sequence[Input], output_shapes: Mapping[str, Sequence[int]]
    ) -> None:
        self._model = model
        self._inputs = tuple(inputs)
        self._output_shapes = dict(output_shapes)
        self._declared = {value.name: value for value in model.structure.graph.input}

    @classmethod
    def load(
        cls, path: Path, inputs: Sequence[Input], output_shapes: Mapping[str, Sequence[int]]
    ) -> SourceModel:
        """Reads what `save` wrote."""
        return cls(
            OnnxModel(onnx.load(path, "protobuf", load_external_data=False), {}), inputs, output_shapes
        )

    def save(self, path: Path) -> None:
        path.write_bytes(self._model.to_proto().SerializeToString())

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        try:
            return make_session(self._model.to_proto())
        except Exception as error:  # onnxruntime's exceptions have no common base
            raise UserError(f"onnxruntime cannot load the FP32 model to compare with: {error}") from error

    def _feed(self, entry: Input, frame: np.ndarray) -> np.ndarray:
        declared = self._declared[entry.name]
        dtype = helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
        values = preprocess(entry, frame[None])[0]
        values = (np.rint(values) if dtype.kind in "iu" else values).astype(dtype, copy=False)
        return np.broadcast_to(values, [size or 1 for size in declared_shape(declared) or []]).copy()

    def _run_frame(self, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        session = self._session
        try:
            return session.run(list(self._output_shapes), feeds)
        except Exception as error:
            raise UserError(f"onnxruntime cannot run the FP32 model to compare with: {error}") from error

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """One frame at a time, since models bake their batch size in. A fixed larger batch gets copies."""
        first = self._inputs[0]
        copies = self._feed(first, inputs[first.name][0]).size // int(np.prod(first.source_shape))
        results: dict[str, list[np.ndarray]] = {name: [] for name in self._output_shapes}
        for frame in range(len(inputs[first.name])):
            feeds = {entry.name: self._feed(entry, inputs[entry.name][frame]) for entry in self._inputs}
            for name, values in zip(results, self._run_frame(feeds), strict=True):
                shape = self._output_shapes[name]
                results[name].append(_fitted(values[: shape[0]] if copies > 1 and shape else values, shape))
        return {name: np.stack(frames) for name, frames in results.items()}
