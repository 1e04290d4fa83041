"""What a model's outputs mean: the best classes of a classifier, or a detector's boxes on the picture."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from qcompile.compiler.program import Program
from qcompile.quantizer import metrics
from qcompile.quantizer.data.frames import locate
from qcompile.quantizer.detection import Boxes, Detection, find_boxes
from qcompile.quantizer.graph import Input

TOP_CLASSES = 5


@dataclass(frozen=True)
class Guess:
    """One of a classifier's best classes, or one of a detector's boxes."""

    index: int
    name: str
    score: float
    box: tuple[float, ...] | None = None  # x1, y1, x2, y2 in the pixels of the picture that was given


def count_classes(shape: Sequence[int]) -> int | None:
    """The length of an output that is one vector of scores; None for any other."""
    return max(shape) if len(shape) and max(shape) == math.prod(shape) > 1 else None


def class_name(classes: Sequence[str], index: int) -> str:
    return classes[index] if 0 <= index < len(classes) else f"class {index}"


def image_input(inputs: Sequence[Input]) -> Input | None:
    return next((spec for spec in inputs if spec.pixels is not None), None)


def boxes_on_picture(
    detection: Detection, outputs: Mapping[str, np.ndarray], spec: Input, picture_size: tuple[int, int]
) -> Boxes:
    """One frame's boxes, as fractions of the picture of (width, height) that the frame was made from."""
    boxes = find_boxes(detection, outputs)
    fit = locate(picture_size[::-1], spec)
    corners = (boxes.corners - (fit.left, fit.top) * 2) / ((fit.width, fit.height) * 2)
    return Boxes(np.clip(corners, 0, 1), boxes.scores, boxes.classes)


def best_classes(scores: np.ndarray, classes: Sequence[str]) -> tuple[Guess, ...]:
    probabilities = np.exp(metrics.log_probabilities(scores[None]))[0]
    return tuple(
        Guess(index, class_name(classes, index), float(probabilities[index]))
        for index in metrics.top_classes(scores[None], TOP_CLASSES)[0].tolist()
    )


def interpret(
    program: Program, outputs: Mapping[str, np.ndarray], picture_size: tuple[int, int] | None
) -> tuple[Guess, ...]:
    """A detector's or a classifier's answer for one frame, best first."""
    spec = image_input(program.inputs)
    if program.detection is not None and spec is not None and picture_size is not None:
        boxes = boxes_on_picture(program.detection, outputs, spec, picture_size)
        corners = np.round(boxes.corners * (picture_size * 2), 1).tolist()
        return tuple(
            Guess(index, class_name(program.classes, index), score, tuple(box))
            for index, score, box in zip(boxes.classes.tolist(), boxes.scores.tolist(), corners, strict=True)
        )
    return best_classes(outputs[program.outputs[0]], program.classes)
