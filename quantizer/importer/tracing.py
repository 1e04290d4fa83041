"""Turns a PyTorch module into ONNX, so that there is one importer.

This uses PyTorch's TorchScript exporter. It is several times faster than the `torch.export` one, and
names each node after its module.
"""

import copy
import inspect
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from qcompile.quantizer import float_run
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.float_graph import FloatGraph
from qcompile.quantizer.graph import Host
from qcompile.quantizer.importer import files, respelling
from qcompile.quantizer.importer.inputs import check_shape, spelled
from qcompile.quantizer.importer.onnx_file import from_proto
from qcompile.quantizer.importer.options import Defaults, ImportOptions
from qcompile.quantizer.importer.replay import Replay
from qcompile.quantizer.importer.source import OnnxModel, preprocess, random_frames

Shapes = Sequence[tuple[int, ...]]

OPSET = 20
_HOLDER = "qcompile_model"
_EXPORT_IT = "Change the model, or export it yourself with torch.onnx.export and give the ONNX file."
_TOLERANCE = 0.005  # of an output's largest value
_NUDGE = 1e-4  # of an input: far more than float32 rounds by
_DIFFERING_SHARE = 0.05  # of its values: rounding may flip a few comparisons


def _named_tensors(result: Any, name: str) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(result, torch.Tensor):
        yield name or "output", result
    elif isinstance(result, Mapping) or hasattr(result, "_asdict"):
        for key, value in (result if isinstance(result, Mapping) else result._asdict()).items():
            yield from _named_tensors(value, f"{name}.{key}" if name else str(key))
    elif isinstance(result, Sequence) and not isinstance(result, str):
        for number, value in enumerate(result):
            yield from _named_tensors(value, f"{name}.{number}" if name else f"output{number}")


@contextmanager
def _blaming_the_shape(name: str, shapes: Shapes) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the model's own code may raise anything
        raise UserError(
            f"{name} fails on the input shape {' and '.join(map(spelled, shapes))}: {_summary(error)}\nCheck "
            "--input-shape: there is one for each input, and it starts with the batch, as in 1,3,224,224."
        ) from error


class _Flat(nn.Module):
    """Calls a model with tensors alone, so that its other arguments keep their defaults; returns a tuple."""

    def __init__(self, name: str, model: nn.Module, shapes: Shapes) -> None:
        super().__init__()
        self.name, self.input_names = name, _input_names(model, len(shapes))
        generator = torch.Generator().manual_seed(0)
        self.examples = tuple(torch.rand(shape, generator=generator) for shape in shapes)
        with _blaming_the_shape(name, shapes):
            is_script = isinstance(model, torch.jit.ScriptModule)
            self.add_module(_HOLDER, Replay(model, self.examples) if is_script else model)
        self.shapes = shapes
        self.output_names: list[str] = []

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        torch._C._jit_set_onnx_log_enabled(False)  # the exporter turns it on, and prints a graph that fails
        with _blaming_the_shape(self.name, self.shapes), respelling.for_export():
            outputs = dict(_named_tensors(self.get_submodule(_HOLDER)(*inputs), ""))
        if not outputs:
            raise UserError(f"{self.name} returns no tensor")
        self.output_names = list(outputs)
        return tuple(outputs.values())


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode for a while. The flags are set directly, as exported programs refuse `eval()`."""
    training = [module for module in model.modules() if getattr(module, "training", False)]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


def unwrapped(model: nn.Module) -> nn.Module:
    """The model inside DataParallel or `torch.compile`."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    return unwrapped(model.get_submodule("_orig_mod")) if hasattr(model, "_orig_mod") else model


def as_float32(name: str, model: nn.Module) -> nn.Module:
    for module in model.modules():
        if ".quantized" in type(module).__module__ or hasattr(module, "_packed_params"):
            raise files.already_quantized(name, "quantized layers")
    tensors = list(chain(model.parameters(), model.buffers()))
    files.check_weight_count(name, sum(tensor.numel() for tensor in tensors))
    if all(
        x.device.type == "cpu" and (x.dtype == torch.float32 or not x.is_floating_point()) for x in tensors
    ):
        return model
    return copy.deepcopy(model).cpu().float()


def _input_names(model: nn.Module, count: int) -> list[str]:
    if count == 1:
        return ["input"]
    if isinstance(model, torch.jit.ScriptModule):
        names = [argument.name for argument in model.forward.schema.arguments[1:]]  # type: ignore[attr-defined]
    else:
        parameters = inspect.signature(model.forward).parameters.values()
        names = [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
    return names[:count] if len(names) >= count else [f"input{number}" for number in range(count)]


def _with_users_names(model: onnx.ModelProto, output_names: Sequence[str]) -> None:
    for value, name in zip(model.graph.output, output_names, strict=True):
        model.graph.node.append(onnx.helper.make_node("Identity", [value.name], [name]))
        value.name = name

    def clean(name: str) -> str:
        return name.replace(f"/{_HOLDER}/", "/", 1).removeprefix(f"{_HOLDER}.").replace(f"/{_HOLDER}.", "/")

    def visit(graph: onnx.GraphProto) -> None:
        for entry in chain(graph.input, graph.output, graph.initializer, graph.node):
            entry.name = clean(entry.name)
        for node in graph.node:
            node.input[:], node.output[:] = list(map(clean, node.input)), list(map(clean, node.output))
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    visit(attribute.g)

    visit(model.graph)


def _summary(error: Exception) -> str:
    lines = [line for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    return (lines[-1] if "TorchScript interpreter" in lines[0] else lines[0])[:400]


def _export(flat: _Flat, operators: Any) -> onnx.ModelProto:
    file = io.BytesIO()
    torch.onnx.export(
        flat,
        flat.examples,
        file,  # type: ignore[arg-type]
        dynamo=False,
        opset_version=OPSET,
        input_names=flat.input_names,
        training=torch.onnx.TrainingMode.PRESERVE,
        do_constant_folding=False,  # it would fold BatchNorm, and lose its statistics
        export_params=False,  # they are taken from the module, which saves three copies
        keep_initializers_as_inputs=True,
        operator_export_type=operators,
    )
    return onnx.load_from_string(file.getvalue())


def example_shapes(name: str, options: ImportOptions, defaults: Defaults) -> Shapes:
    """What to trace with. A batch of images has one frame, unless the file has another number written in."""
    shapes = options.input_shapes or defaults.input_shapes or options.sample_shapes
    if not shapes:
        raise UserError(
            f"{name} does not say what it takes: give --input-shape, such as --input-shape 1,3,224,224"
        )
    for shape in shapes:
        check_shape(shape)
    given = next((shape[0] for shape in shapes if len(shape) == 4), None)
    frames = defaults.input_shapes[0][:1] if defaults.input_shapes else (1,)
    return [(*frames, *shape[1:]) if shape[:1] == (given,) else shape for shape in shapes]


def to_onnx(name: str, model: nn.Module, shapes: Shapes) -> OnnxModel:
    modes = torch.onnx.OperatorExportTypes
    with evaluating(model), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        flat = _Flat(name, model, shapes)
        try:
            proto = _export(flat, modes.ONNX_FALLTHROUGH)  # which keeps what fails, so that all can be listed
            if any(node.op_type == "PythonOp" for node in proto.graph.node):
                proto = _export(flat, modes.ONNX)  # which alone looks inside an autograd.Function
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"PyTorch cannot convert {name}: {_summary(error)}\n{_EXPORT_IT}") from error
    _with_users_names(proto, flat.output_names)
    wanted = {value.name for value in proto.graph.input}
    return from_proto(
        proto, {key: x.numpy().copy() for key, x in model.state_dict().items() if key in wanted}
    )


def check_faithful(name: str, model: nn.Module, shapes: Shapes, graph: FloatGraph) -> None:
    """Tracing follows one input and freezes whatever is not a PyTorch call, so try the result on another."""
    if any(isinstance(node, Host) and node.kind in ("topk", "nms") for node in graph.nodes):
        return  # rounding alone can reorder their results
    frames = random_frames(graph)
    inputs = [
        torch.from_numpy(preprocess(entry, frames[entry.name])[0]).expand(shape).contiguous()
        for entry, shape in zip(graph.inputs, shapes, strict=True)
    ]

    @cache
    def results(nudge: float) -> list[np.ndarray]:
        generator = torch.Generator().manual_seed(0)
        nudged = [x * (1 + nudge * torch.randn(x.shape, generator=generator)) for x in inputs]
        with evaluating(model), torch.no_grad(), respelling.without_dropout():
            return [x.float().numpy().ravel() for _, x in _named_tensors(model(*nudged), "")]

    def differs(number: int, actual: np.ndarray) -> bool:
        expected = results(0)[number]
        if expected.size % actual.size:
            return True
        error = np.abs(actual.ravel() - expected[: actual.size])  # of a batch, the first frame
        error -= _TOLERANCE * np.abs(expected).max() + 1e-6
        if not np.mean(error > 0) > _DIFFERING_SHARE:
            return False
        # Some networks, untrained ones above all, amplify mere rounding this much.
        sensitivity = np.abs(results(_NUDGE)[number] - expected).max()
        return bool(np.mean(error > 10 * sensitivity) > _DIFFERING_SHARE)

    for number, (output, actual) in enumerate(float_run.run(graph, frames).items()):
        if differs(number, actual):
            raise UserError(
                f"tracing {name} gives a model whose {output!r} differs from PyTorch's. Its forward() must "
                f"not branch on the input's values, or compute outside PyTorch. {_EXPORT_IT}"
            )
