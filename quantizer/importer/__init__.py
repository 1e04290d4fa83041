"""Any model file to a float graph.

Every format first becomes ONNX. `convert` then maps each operator onto the few nodes of the float graph, and
`simplify` folds what it can into convolutions.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from qcompile.quantizer.float_graph import FloatGraph
from qcompile.quantizer.importer import files, onnx_file
from qcompile.quantizer.importer.convert import convert
from qcompile.quantizer.importer.inputs import resolve_inputs, stretched, with_input_shapes
from qcompile.quantizer.importer.options import Defaults, ImportOptions
from qcompile.quantizer.importer.simplify import simplify
from qcompile.quantizer.importer.source import OnnxModel, SourceModel

if TYPE_CHECKING:
    from torch import nn

__all__ = ["ImportOptions", "Imported", "SourceModel", "load_model"]

_HUB_NAME = re.compile(r"[\w-]+/[\w.-]+")


@dataclass(frozen=True)
class Imported:
    graph: FloatGraph
    source: SourceModel
    notes: tuple[str, ...] = ()
    classes: tuple[str, ...] | None = None

    def run_source(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The outputs of the untouched FP32 model."""
        return self.source.run(inputs)


def _is_hub_name(path: Path) -> bool:
    """A mistyped path must not be sent to the hub, so a name may look like no file or folder here."""
    is_local = path.exists() or path.suffix.lower() in files.SUFFIXES
    is_in_folder = path.parent.is_dir() and path.parent.name != "timm"
    return bool(_HUB_NAME.fullmatch(path.as_posix())) and not is_local and not is_in_folder


def _from_onnx(name: str, model: OnnxModel, options: ImportOptions, defaults: Defaults) -> Imported:
    model = onnx_file.trimmed(model, options.outputs)
    inputs = resolve_inputs(model, options, defaults)
    model = with_input_shapes(model, inputs)
    graph, notes = convert(name, model, inputs)
    graph = simplify(graph)
    shapes = {output: graph.arrays[output] for output in graph.outputs}
    gives_vectors = all(max(shape, default=1) == np.prod(shape) for shape in shapes.values())
    if not (gives_vectors or options.fit or options.resize or defaults.pixels):
        graph = replace(graph, inputs=stretched(inputs))  # a crop would hide the edges from a detector
    classes = None if options.outputs else defaults.classes
    return Imported(graph, SourceModel(model, graph.inputs, shapes), (*defaults.notes, *notes), classes)


def load_model(source: Path | str | nn.Module, options: ImportOptions | None = None) -> Imported:
    """Reads a model file, a timm model named as on huggingface.co, or a module."""
    options = options or ImportOptions()
    path = Path(source).expanduser() if isinstance(source, str | Path) else None
    kind = None if path is None or _is_hub_name(path) else files.identify(path)
    if path and kind == "onnx":
        return _from_onnx(path.stem, onnx_file.read(path), options, Defaults())

    # These import torch.
    from qcompile.quantizer.importer import architectures, torch_files, torchvision_models, tracing

    if not isinstance(source, str | Path):
        module = tracing.unwrapped(source)
        name, defaults = type(module).__name__, architectures.defaults_of(module)
    elif path and kind:
        name, (module, defaults) = path.stem, torch_files.read(path, kind, options)
    else:
        name, (module, defaults) = Path(source).name, torch_files.fetch(Path(source).as_posix())
    module = torchvision_models.with_fixed_outputs(tracing.as_float32(name, module))
    shapes = tracing.example_shapes(name, options, defaults)
    traced = tracing.to_onnx(name, module, shapes)
    imported = _from_onnx(name, traced, replace(options, input_shapes=()), defaults)
    if not options.outputs and len(imported.graph.inputs) == len(shapes):
        tracing.check_faithful(name, module, shapes, imported.graph)
    return imported
