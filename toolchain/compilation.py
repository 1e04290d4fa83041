"""The main job: from a trained model to the folder that holds its card files and its report."""

import itertools
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import onnx

from qcompile import evaluation, folder, video_input
from qcompile import model as files
from qcompile.compiler import bundle, limits
from qcompile.compiler.driver import Compiled, compile_graph
from qcompile.compiler.targets import Board, Target, find_board, find_target
from qcompile.evaluation import TestSet
from qcompile.model import CompiledModel, Settings
from qcompile.quantizer import analysis, export, host, storage
from qcompile.quantizer.data import Dataset, open_dataset
from qcompile.quantizer.data.dataset import Batch
from qcompile.quantizer.data.opening import holds_floats
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.float_graph import Conv
from qcompile.quantizer.graph import Host
from qcompile.quantizer.importer import Imported, ImportOptions, load_model
from qcompile.quantizer.int_graph import IntGraph
from qcompile.quantizer.quantize import Quantized, QuantizeOptions, quantize
from qcompile.quantizer.reference import Reference
from qcompile.report import ArmStep, Report, Sizes, page, wording
from qcompile.sim.runner import region_sizes
from qcompile.task import DetectorHead, choose_classes, choose_detection
from qcompile.video_input import VideoInput

if TYPE_CHECKING:
    from torch import nn

Progress = Callable[[str, int, int], None]
PathLike = str | os.PathLike[str]

_SAMPLES_WITHOUT_TEST_SET = 128
_ANALYSED_SAMPLES = 16
_ANALYSED_VALUES = 1 << 23  # of input; large frames are fewer


class Compilation(CompiledModel):
    """A model that has just been compiled, with its report."""

    def __init__(self, output: Path, report: Report) -> None:
        super().__init__(output)
        self.report = report


def compile(
    model: "PathLike | nn.Module",
    target: str,
    output: PathLike,
    *,
    board: str | None = None,
    batch: int = 1,
    calib: Any = None,
    eval: Any = None,
    labels: Any = None,
    limit: int | None = None,
    classes: PathLike | Sequence[str] | None = None,
    arch: str | None = None,
    input_shape: Sequence[int] | Sequence[Sequence[int]] = (),
    outputs: Sequence[str] = (),
    raw_input: bool = False,
    trust_pickle: bool = False,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    bgr: bool = False,
    fit: Literal["crop", "stretch", "letterbox"] | None = None,
    resize: int | None = None,
    precision: Literal["int8", "int16", "mixed"] = "int8",
    budget: float | None = None,
    pin: Mapping[str, Literal["int8", "int16"]] | None = None,
    detect: DetectorHead | None = None,
    video: VideoInput | None = None,
    progress: Progress | None = None,
) -> Compilation:
    """Quantizes `model`, compiles it for `target`, scores it, and writes the folder `output`.

    The keywords are the command line's flags. `calib` and `eval` are paths, arrays, or loaders of what the
    model takes. `progress` is called with a stage's name, the steps done and the steps in all. A mistake
    raises `UserError`, and leaves an earlier `output` as it was.
    """
    progress = progress or (lambda *_: None)
    output = Path(output).expanduser()
    chip = find_target(target)
    job = _Job(chip, find_board(chip, board), batch)
    folder.check_folder(output, (files.REPORT_PAGE, files.REPORT_DATA, files.EXPORTED_MODEL))
    if eval is None and (labels is not None or limit is not None):
        raise UserError("--labels and --limit are for the data that --eval gives")

    progress("Loading the model", 0, 1)
    calib, glimpse = itertools.tee(calib) if isinstance(calib, Iterator) else (calib, calib)
    # Floats are what the source model takes, so they need no preprocessing to be known.
    raw_input = raw_input or (mean is None and std is None and holds_floats(glimpse))
    del glimpse  # or the tee would keep every batch
    several_inputs = len(input_shape) == 0 or np.ndim(input_shape[0]) > 0
    shapes: Any = input_shape if several_inputs else [input_shape]
    options = ImportOptions(
        arch=arch,
        input_shapes=tuple(tuple(map(int, shape)) for shape in shapes),
        mean=None if mean is None else tuple(np.ravel(mean).tolist()),
        std=None if std is None else tuple(np.ravel(std).tolist()),
        bgr=bgr,
        resize=resize,
        fit=fit,
        raw_input=raw_input,
        outputs=tuple(outputs),
        trust_pickle=trust_pickle,
    )
    imported = load_model(os.fspath(model) if isinstance(model, os.PathLike) else model, options)
    graph = imported.graph
    inputs = graph.inputs if video is None else video_input.with_video(graph.inputs, video)
    limits.require(replace(graph, inputs=inputs), chip, batch)

    progress("Reading the data", 0, 1)
    detection, task_notes = choose_detection(imported, detect or DetectorHead(), classes)
    known = choose_classes(imported, detection, classes)
    calibration = None if calib is None else open_dataset(calib, inputs, labels=False)
    test_set = None
    if eval is not None:
        test_set = evaluation.open_test_set(eval, labels, inputs, known, detection is not None, limit)

    seen: set[str] = set()
    settings = QuantizeOptions(precision, budget, dict(pin or {}), job.layer_cycles)
    quantized = quantize(graph, calibration and _remembering(calibration, seen), settings, progress)

    progress("Compiling", 0, 1)
    integer_graph = replace(quantized.graph, inputs=inputs)
    compiled = job.compile(integer_graph)
    compiled = replace(compiled, program=replace(compiled.program, classes=known.names, detection=detection))

    scored = test_set or TestSet((calibration or quantized.calibration).spread(_SAMPLES_WITHOUT_TEST_SET))
    run_quantized = Reference(quantized.graph).run
    scores = evaluation.evaluate(
        compiled.program, imported.run_source, run_quantized, scored, seen if test_set else (), progress
    )
    scores = replace(scores, held_out=scores.held_out and test_set is not None)

    progress("Writing the report", 0, 1)
    report = _report(
        job, imported, settings, quantized, compiled, scores, scored.dataset, calib is None, task_notes
    )
    with folder.replacing_folder(output) as staged:
        bundle.write(compiled.program, staged / bundle.CARD_FOLDER)
        (staged / files.REPORT_DATA).write_text(json.dumps(report.to_json(), indent=1, allow_nan=False))
        (staged / files.REPORT_PAGE).write_bytes(page.render(report, scored.dataset).encode(errors="replace"))
        onnx.save(export.to_onnx(quantized.graph), staged / files.EXPORTED_MODEL)
        (staged / files.SETTINGS).parent.mkdir()
        Settings(job.board.name, known.aliases, tuple(sorted(seen))).save(staged)
        storage.save(integer_graph, staged / files.INTEGER_GRAPH)
        imported.source.save(staged / files.FLOAT_MODEL)
    return Compilation(output, report)


@dataclass(frozen=True)
class _Job:
    target: Target
    board: Board
    batch: int

    def compile(self, graph: IntGraph) -> Compiled:
        return compile_graph(graph, self.target, self.board, self.batch)

    def layer_cycles(self, graph: IntGraph) -> dict[str, float]:
        return {layer.name: layer.cycles for layer in self.compile(graph).estimate.layers}


def _remembering(dataset: Dataset, seen: set[str]) -> Dataset:
    """The pixels that the first layer sees. Each sample's fingerprints go into `seen`."""
    seen.update(map(evaluation.file_fingerprint, dataset.paths or ()))

    def remember(batch: Batch) -> Batch:
        seen.update(evaluation.fingerprints(batch))
        return batch

    converted = video_input.as_converted(dataset)
    return converted.transformed(remember, converted.inputs)


def _name_precision(settings: QuantizeOptions, quantized: Quantized) -> str:
    base = "int16" if settings.precision == "int16" else "int8"
    return "mixed" if quantized.promoted or set(settings.pinned.values()) - {base} else base.upper()


def _report(
    job: _Job,
    imported: Imported,
    settings: QuantizeOptions,
    quantized: Quantized,
    compiled: Compiled,
    scores: evaluation.Evaluation,
    dataset: Dataset,
    built_in_calibration: bool,
    notes: Sequence[str],
) -> Report:
    program, graph = compiled.program, imported.graph
    values = sum(int(np.prod(spec.source_shape)) for spec in graph.inputs)
    analysed = video_input.as_converted(dataset).spread(
        max(1, min(_ANALYSED_SAMPLES, _ANALYSED_VALUES // values))
    )
    unpromoted = quantized.unpromoted and job.compile(replace(quantized.unpromoted, inputs=program.inputs))
    return Report(
        model=program.name,
        target=job.target.name,
        board=job.board.name,
        precision=_name_precision(settings, quantized),
        inputs=tuple(map(wording.describe_input, program.inputs)),
        calibration_samples=len(quantized.calibration),
        built_in_calibration=built_in_calibration,
        evaluation=scores,
        layers=tuple(analysis.analyze(graph, quantized.graph, next(analysed.batches(len(analysed))))),
        analysed_samples=len(analysed),
        speed=compiled.estimate,
        unpromoted_fps=unpromoted.estimate.fps if unpromoted else None,
        arm_steps=tuple(
            ArmStep(step.name, step.kind, host.operations(step))
            for step in program.steps
            if isinstance(step, Host)
        ),
        sizes=Sizes(
            fp32_weight_bytes=sum(
                node.weight.nbytes + node.bias.nbytes for node in graph.nodes if isinstance(node, Conv)
            ),
            card_bytes=sum(map(len, bundle.to_bytes(program))),
            ddr_bytes=sum(region_sizes(program).values()),
        ),
        notes=(*imported.notes, *notes, *quantized.notes),
    )
