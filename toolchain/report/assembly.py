"""Gathers a compile's findings into its report."""

import math
from collections.abc import Sequence

from qcompile import video_input
from qcompile.compiler import bundle
from qcompile.compiler.driver import Compiled
from qcompile.compiler.targets import Board
from qcompile.evaluation import Evaluation
from qcompile.quantizer import analysis, host
from qcompile.quantizer.data import Dataset
from qcompile.quantizer.float_graph import Conv, FloatGraph
from qcompile.quantizer.graph import Host
from qcompile.quantizer.quantize import Quantized, QuantizeOptions
from qcompile.report import ArmStep, Report, Sizes, wording
from qcompile.sim.runner import region_sizes

_ANALYSED_SAMPLES = 16
_ANALYSED_VALUES = 1 << 23  # of input; large frames are fewer


def assemble(
    *,
    source: FloatGraph,
    settings: QuantizeOptions,
    quantized: Quantized,
    built_in_calibration: bool,
    compiled: Compiled,
    unpromoted: Compiled | None,
    board: Board,
    scores: Evaluation,
    scored: Dataset,
    notes: Sequence[str],
) -> Report:
    program = compiled.program
    values = sum(math.prod(spec.source_shape) for spec in source.inputs)
    count = max(1, min(_ANALYSED_SAMPLES, _ANALYSED_VALUES // values))
    analysed = video_input.as_converted(scored).spread(count)
    convolutions = [node for node in source.nodes if isinstance(node, Conv)]
    return Report(
        model=program.name,
        target=program.target.name,
        board=board.name,
        precision=_name_precision(settings, quantized),
        inputs=tuple(map(wording.describe_input, program.inputs)),
        calibration_samples=len(quantized.calibration),
        built_in_calibration=built_in_calibration,
        evaluation=scores,
        layers=tuple(analysis.analyze(source, quantized.graph, next(analysed.batches(count)))),
        analysed_samples=len(analysed),
        speed=compiled.estimate,
        unpromoted_fps=unpromoted.estimate.fps if unpromoted else None,
        arm_steps=tuple(
            ArmStep(step.name, step.kind, host.operations(step))
            for step in program.steps
            if isinstance(step, Host)
        ),
        sizes=Sizes(
            fp32_weight_bytes=sum(node.weight.nbytes + node.bias.nbytes for node in convolutions),
            card_bytes=sum(map(len, bundle.to_bytes(program))),
            ddr_bytes=sum(region_sizes(program).values()),
        ),
        notes=(*notes, *quantized.notes),
    )


def _name_precision(settings: QuantizeOptions, quantized: Quantized) -> str:
    base = "int16" if settings.precision == "int16" else "int8"
    return "mixed" if quantized.promoted or set(settings.pinned.values()) - {base} else base.upper()
