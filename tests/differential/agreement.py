"""Runs one integer graph on several executors, and cuts a graph on which they disagree down to size."""

import traceback
from dataclasses import dataclass, replace

import numpy as np
import onnxruntime

from qcompile.compiler.driver import compile_graph
from qcompile.compiler.targets import Target, find_board
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.export import to_onnx
from qcompile.quantizer.graph import Input, ToArray, ToMap
from qcompile.quantizer.int_graph import Conv, IntGraph
from qcompile.quantizer.reference import Reference
from qcompile.sim import runner
from qcompile.sim.rtl import BenchOptions


@dataclass(frozen=True, eq=False)
class Case:
    graph: IntGraph
    inputs: dict[str, np.ndarray]
    target: Target
    batch: int = 1
    rtl: BenchOptions | None = None  # None leaves the RTL out
    onnx: bool = False


def run_onnx(graph, inputs):
    """The exported file under stock onnxruntime, a frame at a time."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(to_onnx(graph).SerializeToString(), options)
    source = {item.name: _as_source(item, inputs[item.name]) for item in graph.inputs}
    rows = [
        session.run(list(graph.outputs), dict(zip(source, frame, strict=True)))
        for frame in zip(*source.values(), strict=True)
    ]
    return dict(zip(graph.outputs, map(np.stack, zip(*rows, strict=True)), strict=True))


def _as_source(item, frames):
    """What the source model takes for these frames."""
    if pixels := item.pixels:
        frames = (frames[..., :: -1 if pixels.bgr else 1] / 255 - pixels.mean) / pixels.std
        frames = frames.transpose(0, 3, 1, 2) if pixels.order == "chw" else frames
    return frames.reshape(-1, *item.source_shape).astype(np.float32)


def _difference(executor, expected, got):
    for name, wanted in expected.items():
        if wanted.shape != got[name].shape:
            return f"{executor} gives {name} the shape {got[name].shape}, not {wanted.shape}"
        if len(wrong := np.argwhere(wanted != got[name])):
            first = tuple(wrong[0].tolist())
            return (
                f"{executor} differs from the reference in {len(wrong)} of {wanted.size} values of {name}: "
                f"at {first} it has {got[name][first]}, not {wanted[first]}"
            )
    return None


def disagreement(case):
    """None if every executor gives the reference's bytes. Whatever an executor raises is passed on."""
    graph, inputs = case.graph, case.inputs
    expected = Reference(graph, threads=1).run(inputs)
    if case.onnx and (found := _difference("onnxruntime", expected, run_onnx(graph, inputs))):
        return found
    program = compile_graph(graph, case.target, find_board(case.target), batch=case.batch).program
    emulated = runner.emulate(program, inputs)
    if (found := _difference("the emulator", expected, emulated.outputs)) or case.rtl is None:
        return found
    simulated = runner.simulate(program, inputs, options=case.rtl)
    for wanted, got in zip(emulated.profile, simulated.profile, strict=True):
        if (wanted.checksum, wanted.steps) != (got.checksum, got.steps):
            return f"the RTL counts {got}, and the emulator {wanted}"
    return _difference("the RTL", expected, simulated.outputs)


def fault(case):
    """Like `disagreement`, with an exception as text. A refusal at a stated limit is still raised."""
    try:
        return disagreement(case)
    except UserError:
        raise
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return f"{type(error).__name__} in {place.filename.split('/')[-1]}:{place.lineno}: {error}"


def shrink(case):
    """The smallest part of a faulty case that is found to be faulty too."""
    while True:
        smaller = next((part for part in _parts(case) if _size(part) < _size(case) and _faulty(part)), None)
        if smaller is None:
            return case
        case = smaller


def _faulty(case):
    try:
        return fault(case) is not None
    except UserError:
        return False


def _size(case):
    return (
        sum(not isinstance(node, ToMap | ToArray) for node in case.graph.nodes),
        len(case.graph.nodes),
        case.batch,
    )


def _parts(case):
    graph = case.graph
    yield replace(case, batch=1)
    for dropped in graph.outputs if len(graph.outputs) > 1 else ():
        yield _pruned(case, outputs=tuple(name for name in graph.outputs if name != dropped))
    computed = [node for node in graph.nodes if node.output in graph.maps and not isinstance(node, ToMap)]
    for node in computed:
        name = f"{node.output}_out"
        end = ToArray(name=name, inputs=(node.output,), output=name)
        if name not in graph.arrays:
            arrays = {**graph.arrays, name: (1, *graph.maps[node.output].shape)}
            yield _pruned(case, nodes=(*graph.nodes, end), arrays=arrays, outputs=(name,))
    values = Reference(graph, threads=1).run(case.inputs, keep=[node.output for node in computed])
    for node in reversed(computed):
        name, tensor = f"{node.output}_in", graph.maps[node.output]
        floats = (values[node.output] - tensor.zero_point[:, None, None]) * tensor.scale[:, None, None]
        start = ToMap(name=node.name, inputs=(name,), output=node.output)
        yield _pruned(
            replace(case, inputs={**case.inputs, name: floats[:, None].astype(np.float32)}),
            inputs=(*graph.inputs, Input(name, (1, *tensor.shape))),
            nodes=tuple(start if other is node else other for other in graph.nodes),
            arrays={**graph.arrays, name: (1, *tensor.shape)},
        )


def _pruned(case, **changes):
    """The changed graph, without whatever its outputs no longer need."""
    graph = replace(case.graph, **changes)
    needed = set(graph.outputs)
    for node in reversed(graph.nodes):
        needed.update(node.inputs if node.output in needed else ())

    def kept(table):
        return {name: value for name, value in table.items() if name in needed}

    graph = replace(
        graph,
        inputs=tuple(item for item in graph.inputs if item.name in needed),
        nodes=tuple(node for node in graph.nodes if node.output in needed),
        **{table: kept(getattr(graph, table)) for table in ("maps", "arrays", "constants")},
    )
    return replace(case, graph=graph, inputs=kept(case.inputs))


def describe(graph):
    """A line for each node: enough to write the graph again with `tests.graphs.Builder`."""

    def value(name):
        tensor = graph.maps.get(name)
        return f"{name}:{tensor.dtype}{list(tensor.shape)}" if tensor else name

    lines = [f"{value(item.name)} is an input {item.video or ''}" for item in graph.inputs]
    for node in graph.nodes:
        details = [
            f"{name}={getattr(node, name)}"
            for name in ("window", "groups", "block", "axis")
            if hasattr(node, name)
        ]
        details += [
            f"{name}={getattr(node, name).tolist()}" for name in ("index", "start") if hasattr(node, name)
        ]
        details += [f"weight={node.weight.dtype}{list(node.weight.shape)}"] if hasattr(node, "weight") else []
        details += [type(node.finish).__name__] if isinstance(node, Conv) and node.finish else []
        call = f"{type(node).__name__}({', '.join(map(value, node.inputs))})"
        lines.append(" ".join([value(node.output), "=", call, *details]))
    return "\n".join(lines)
