"""The main job: from a trained model to the folder that holds its card files and its report."""

import itertools
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from qcompile import calib_data, evaluation, folder, video_input
from qcompile import model as files
from qcompile.compiler import bundle, limits
from qcompile.compiler.driver import Compiled, compile_graph
from qcompile.compiler.targets import find_board, find_target
from qcompile.evaluation import TestSet
from qcompile.model import CompiledModel, Settings
from qcompile.quantizer.data import Dataset, open_dataset
from qcompile.quantizer.data.dataset import Batch
from qcompile.quantizer.data.glimpse import check_paths, glimpse
from qcompile.quantizer.data.images import find_images
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.float_graph import Conv, FloatGraph
from qcompile.quantizer.importer import ImportOptions, load_model
from qcompile.quantizer.int_graph import IntGraph
from qcompile.report import Report
from qcompile.task import ClassNames, DetectorHead, choose_classes, choose_detection
from qcompile.video_input import VideoInput

if TYPE_CHECKING:
    from torch import nn

Progress = Callable[[str, int, int], None]
PathLike = str | os.PathLike[str]

_KIND = "a compiled model"
_SAMPLES_WITHOUT_TEST_SET = 128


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
    classes: ClassNames = None,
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
    chosen_board = find_board(chip, board)
    folder.check_folder(output, (files.REPORT_PAGE, files.REPORT_DATA, files.EXPORTED_MODEL), _KIND)
    if eval is None and (labels is not None or limit is not None):
        raise UserError("--labels and --limit are for the data that --eval gives")
    for data in (calib, eval):
        check_paths(data)

    progress("Loading the model", 0, 1)
    calib, copy = itertools.tee(calib) if isinstance(calib, Iterator) else (calib, calib)
    first = glimpse(copy)
    del copy  # or the tee would keep every batch
    is_module = not isinstance(model, str | os.PathLike)
    options = ImportOptions(
        arch=arch,
        input_shapes=_shapes(input_shape) or (first.input_shapes if is_module else ()),
        sample_shapes=first.input_shapes,
        mean=None if mean is None else tuple(np.ravel(mean).tolist()),
        std=None if std is None else tuple(np.ravel(std).tolist()),
        bgr=bgr,
        resize=resize,
        fit=fit,
        # Floats are what the source model takes, so they need no preprocessing to be known.
        raw_input=raw_input or (mean is None and std is None and first.is_float),
        outputs=tuple(outputs),
        trust_pickle=trust_pickle,
    )
    imported = load_model(os.fspath(model) if isinstance(model, os.PathLike) else model, options)
    graph = imported.graph
    inputs = graph.inputs if video is None else video_input.with_video(graph.inputs, video)
    limits.require(replace(graph, inputs=inputs), chip, batch)
    limits.require_ddr(_least_ddr_bytes(replace(graph, inputs=inputs), batch, precision), chosen_board)

    progress("Reading the data", 0, 1)
    detection, task_notes = choose_detection(imported, detect or DetectorHead(), classes)
    known = choose_classes(imported, detection, classes)
    calibration = None if calib is None else open_dataset(calib, inputs, labels=False)
    test_set = None
    if eval is not None:
        test_set = evaluation.open_test_set(eval, labels, inputs, known, detection is not None, limit)

    progress("Calibrating", 0, 1)
    # These load torch, which takes seconds that a mistake above should not wait for.
    from qcompile.quantizer import export, storage
    from qcompile.quantizer.quantize import QuantizeOptions, quantize
    from qcompile.quantizer.reference import Reference
    from qcompile.report import assembly, gallery, page

    def for_chip(integers: IntGraph) -> Compiled:
        return compile_graph(replace(integers, inputs=inputs), chip, chosen_board, batch)

    seen: set[str] = set()
    settings = QuantizeOptions(
        precision=precision,
        budget=budget,
        pinned=dict(pin or {}),
        layer_cycles=lambda integers: {x.name: x.cycles for x in for_chip(integers).estimate.layers},
        as_seen=lambda photos: video_input.as_filmed(photos, inputs),
    )
    if calib is None:  # the built-in calibration is made of these, so they are no test
        seen.update(map(evaluation.file_fingerprint, find_images(Path(calib_data.__file__).parent)))
    quantized = quantize(graph, calibration and _remembering(calibration, seen), settings, progress)

    progress("Compiling", 0, 1)
    compiled = for_chip(quantized.graph)
    program = replace(compiled.program, classes=known.names, detection=detection)

    scored = test_set or TestSet((calibration or quantized.calibration).spread(_SAMPLES_WITHOUT_TEST_SET))
    executors = imported.run_source, Reference(quantized.graph).run
    scores = evaluation.evaluate(program, known, *executors, scored, seen if test_set else (), progress)

    progress("Writing the report", 0, 1)
    report = assembly.assemble(
        source=graph,
        settings=settings,
        quantized=quantized,
        built_in_calibration=calib is None,
        compiled=replace(compiled, program=program),
        unpromoted=for_chip(quantized.unpromoted) if quantized.unpromoted else None,
        board=chosen_board,
        scores=replace(scores, held_out=scores.held_out and test_set is not None),
        scored=scored.dataset,
        notes=(*imported.notes, *task_notes),
    )
    shown = page.render(
        report,
        gallery.thumbnails(scores, scored.dataset),
        gallery.comparisons(scores, scored.dataset, program, *executors),
    )
    with folder.replacing_folder(output, _KIND) as staged:
        bundle.write(program, staged / bundle.CARD_FOLDER)
        (staged / files.REPORT_DATA).write_text(json.dumps(report.to_json(), indent=1, allow_nan=False))
        (staged / files.REPORT_PAGE).write_bytes(shown.encode(errors="replace"))
        (staged / files.EXPORTED_MODEL).write_bytes(export.to_onnx(quantized.graph).SerializeToString())
        (staged / files.SETTINGS).parent.mkdir()
        Settings(chosen_board.name, known.count is not None, known.aliases, tuple(sorted(seen))).save(staged)
        storage.save(replace(quantized.graph, inputs=inputs), staged / files.INTEGER_GRAPH)
        imported.source.save(staged / files.FLOAT_MODEL)
    return Compilation(output, report)


def _shapes(given: Any) -> tuple[tuple[int, ...], ...]:
    """From one shape, or one for each input."""
    several = len(given) == 0 or np.ndim(given[0]) > 0
    return tuple(tuple(map(int, shape)) for shape in (given if several else [given]))


def _least_ddr_bytes(graph: FloatGraph, batch: int, precision: str) -> int:
    """The weights and the images, which no plan can keep on chip. It is known before the long work."""
    weights = sum(node.weight.size for node in graph.nodes if isinstance(node, Conv) and node.groups == 1)
    images = (spec for spec in graph.inputs if spec.pixels and not spec.video)
    frame_bytes = sum(math.prod(spec.source_shape) for spec in images)
    return weights * (2 if precision == "int16" else 1) + batch * frame_bytes


def _remembering(dataset: Dataset, seen: set[str]) -> Dataset:
    """The pixels that the first layer sees. Each sample's fingerprints go into `seen`."""
    seen.update(map(evaluation.file_fingerprint, dataset.paths or ()))

    def remember(batch: Batch) -> Batch:
        seen.update(evaluation.fingerprints(batch))
        return batch

    converted = video_input.as_converted(dataset)
    return converted.transformed(remember, converted.inputs)
