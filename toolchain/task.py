"""What a model is for: its detection head, if it has one, and the names of its classes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from qcompile import answers
from qcompile.quantizer import detection
from qcompile.quantizer.data import Classes
from qcompile.quantizer.data.class_names import read_classes
from qcompile.quantizer.data.images import image_shape
from qcompile.quantizer.detection import Detection
from qcompile.quantizer.errors import UserError

if TYPE_CHECKING:
    from qcompile.quantizer.importer import Imported

ClassNames = (
    str | os.PathLike[str] | Sequence[str] | Literal[False] | None
)  # False: the outputs are not classes


@dataclass(frozen=True)
class DetectorHead:
    """How to turn a detector's outputs into boxes."""

    head: str | None = None  # one of `detection.HEADS`, or "none"; None recognises it from the outputs
    anchors: Sequence[float] = ()
    score_threshold: float | None = None
    iou_threshold: float | None = None


def choose_detection(
    imported: Imported, wanted: DetectorHead, classes: ClassNames
) -> tuple[Detection | None, list[str]]:
    """The settings, if the model is a detector, and what to tell the user."""
    graph = imported.graph
    spec = answers.image_input(graph.inputs)
    shapes = {name: graph.arrays[name] for name in graph.outputs}
    head = wanted.head
    if (
        head is None
        and spec is not None
        and len(graph.inputs) == 1
        and all(len(s) > 2 for s in shapes.values())
    ):
        noise = np.random.default_rng(0).integers(0, 256, (1, *image_shape(spec)), np.uint8)
        outputs = {name: rows[0] for name, rows in imported.run_source({spec.name: noise}).items()}
        head = detection.recognise(outputs, image_shape(spec)[:2])
    thresholds = {"score_threshold": wanted.score_threshold, "iou_threshold": wanted.iou_threshold}
    given = {name: value for name, value in thresholds.items() if value is not None}
    if head in (None, "none"):
        if given or len(wanted.anchors):
            raise UserError(f"anchors and thresholds need --detect, with one of {', '.join(detection.HEADS)}")
        return None, []
    if spec is None:
        raise UserError("--detect needs a model that takes an image")
    if not all(0 <= value <= 1 for value in given.values()):
        raise UserError("--score-threshold and --iou-threshold are fractions from 0 to 1")

    anchors = np.ravel(wanted.anchors).tolist()
    settings = detection.configure(head, shapes, image_shape(spec)[:2], anchors, _read(classes, None).count)
    settings = replace(settings, **given)  # type: ignore[arg-type]
    plural = "es" * (settings.class_count > 1)
    note = f"The outputs are read as a detector's {head} head, for {settings.class_count} class{plural}"
    if head == "yolov3" and not anchors:
        note += ", with Darknet's COCO anchors (--anchors changes them)"
    note += " (--detect none turns that off)." if wanted.head is None else "."
    return settings, [note]


def _read(classes: ClassNames, count: int | None) -> Classes:
    if classes is False:
        raise UserError("a detector has classes: leave out --classes none, or add --detect none")
    if isinstance(classes, str | os.PathLike):
        return read_classes(Path(classes).expanduser(), count)
    if classes is not None and count not in (None, len(classes)):
        raise UserError(f"there are {len(classes)} class names, but the model has {count} classes")
    return Classes() if classes is None else Classes(len(classes), tuple(map(str, classes)))


def choose_classes(imported: Imported, settings: Detection | None, classes: ClassNames) -> Classes:
    """The user's names, or else those that came with the model."""
    graph = imported.graph
    count = settings.class_count if settings else answers.count_classes(graph.arrays[graph.outputs[0]])
    if classes is False and settings is None:
        return Classes()
    if classes is None:
        names = tuple(imported.classes or ())
        return Classes(count, names if len(names) == count else ())
    if count is None:
        raise UserError("--classes needs a classifier, or a detector whose head is named with --detect")
    return _read(classes, count)
