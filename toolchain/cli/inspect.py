"""`qcompile inspect`: a model before it is compiled, or the folder that compiling it gave."""

from argparse import Namespace
from itertools import islice
from pathlib import Path

from qcompile.cli import console
from qcompile.compiler.targets import find_target
from qcompile.quantizer.errors import UserError

_FIRST_LINES = 12
_COMPILED_SUFFIXES = (".qcp", ".qcw")
_PLACES = {"arm": "ARM", "overlay": "overlay"}


def main(arguments: Namespace) -> None:
    path = Path(arguments.model).expanduser()
    if path.suffix in _COMPILED_SUFFIXES or any(path.glob("*.qcp")) or (path / "sdcard").is_dir():
        _compiled(path, arguments.disassemble)
    elif arguments.disassemble:
        raise UserError(f"--disassemble needs a compiled model, and {path} is not one")
    else:
        _source(arguments)


def _source(arguments: Namespace) -> None:
    from qcompile.compiler import limits
    from qcompile.quantizer import host
    from qcompile.quantizer.float_graph import Conv
    from qcompile.quantizer.graph import Host
    from qcompile.quantizer.importer import ImportOptions, load_model
    from qcompile.quantizer.limits import placement

    target = find_target(arguments.target)
    options = ImportOptions(
        arch=arguments.arch,
        input_shapes=tuple(arguments.input_shape),
        outputs=tuple(arguments.outputs),
        need_preprocessing=False,
        **{
            name: getattr(arguments, name)
            for name in ("raw_input", "trust_pickle", "mean", "std", "bgr", "fit", "resize")
        },
    )
    with console.progress(quiet_seconds=1) as progress:
        progress("Loading the model", 0, 1)
        imported = load_model(arguments.model, options)
    graph = imported.graph
    refused = {violation.layer: violation.rule for violation in limits.check(graph, target)}
    macs = {
        node.output: node.weight.size * graph.maps[node.output][1] * graph.maps[node.output][2]
        for node in graph.nodes
        if isinstance(node, Conv)
    }
    operations = {node.output: host.operations(node) for node in graph.nodes if isinstance(node, Host)}
    work = {output: f"{count:,}" for output, count in (macs | operations).items()}
    console.table(
        ("Layer", "Operator", "Output", "Runs on", "Why", "Operations"),
        (
            (
                row.layer,
                row.operator,
                "x".join(map(str, row.shape)),
                *(("REFUSED", refused[row.layer]) if row.layer in refused else (_PLACES[row.where], row.why)),
                work.get(node.output, ""),
            )
            for row, node in zip(placement(graph), graph.nodes, strict=True)
        ),
        left=5,
    )
    console.say()
    for spec in graph.inputs:
        console.field("Input", f"{spec.name} {list(spec.source_shape)}")
    for name in graph.outputs:
        console.field("Output", f"{name} {list(graph.arrays[name])}")
    for note in imported.notes:
        console.field("Note", note)
    console.field("Overlay", f"{sum(macs.values()):,} multiply-accumulates a frame")
    if operations:
        console.field("ARM", f"{sum(operations.values()):,} float operations a frame")
    limits.require(graph, target, 1)
    console.field("Verdict", f"every layer is within the limits of the {target.name}")


def _compiled(path: Path, with_code: bool) -> None:
    from qcompile.compiler.disassemble import disassemble, memory_map
    from qcompile.compiler.program import Segment
    from qcompile.model import CompiledModel
    from qcompile.quantizer.limits import describe, reason
    from qcompile.report.wording import describe_input

    model = CompiledModel(path)
    program = model.program
    last_segment = max((n for n, step in enumerate(program.steps) if isinstance(step, Segment)), default=0)
    console.field("Model", f"{program.name}, for the {program.target.name}, in batches of {program.batch}")
    for spec in program.inputs:
        console.field("Input", describe_input(spec))
    for name in program.outputs:
        console.field("Output", f"{name} {list(program.arrays[name])}")
    if head := program.detection:
        thresholds = f"scores over {head.score_threshold:g}, suppression over IoU {head.iou_threshold:g}"
        console.field("Boxes", f"{head.head} head of {head.class_count} classes; {thresholds}")
    if program.layers:
        console.field("Overlay", ", ".join(program.layers))
    console.say()
    console.table(
        ("Step", "Runs on", "Why"),
        (
            (
                f"{step.size_bytes:,} bytes of instructions, about {step.estimated_cycles:,} cycles",
                "overlay",
                "",
            )
            if isinstance(step, Segment)
            else (f"{step.name}: {describe(step)}", "ARM", reason(step, number < last_segment))
            for number, step in enumerate(program.steps)
        ),
        left=3,
    )
    console.say()
    console.say_all(memory_map(program))
    console.say()
    listing = disassemble(program)
    console.say_all(listing if with_code else islice(listing, _FIRST_LINES))
    if next(listing, None) is not None:
        console.say("... for every instruction, add --disassemble")
