"""Mean average precision, by COCO's rules: greedy matching, crowd regions, 101 points of recall."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qcompile.quantizer.data.annotations import Objects
from qcompile.quantizer.detection import Boxes, areas, intersections

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_RESAMPLINGS = 200


@dataclass(frozen=True, eq=False)
class Matches:
    """How one image's detections fared at each of IOU_THRESHOLDS."""

    scores: np.ndarray  # (n,)
    classes: np.ndarray  # (n,)
    right: np.ndarray  # (n, thresholds) bool
    wrong: np.ndarray  # (n, thresholds) bool; a detection in a crowd is neither
    object_classes: np.ndarray  # the class of each object that should have been found


def match(boxes: Boxes, objects: Objects) -> Matches:
    """`boxes` come best first, in the same units as `objects`."""
    shared = intersections(boxes.corners.astype(np.float64), objects.corners)
    own = areas(boxes.corners.astype(np.float64))[:, None]
    union = np.where(objects.crowd, own, own + areas(objects.corners) - shared)
    overlap = np.where(boxes.classes[:, None] == objects.classes, shared / np.maximum(union, 1e-12), 0)

    right = np.zeros((len(boxes), len(IOU_THRESHOLDS)), bool)
    free = np.tile(~objects.crowd, (len(IOU_THRESHOLDS), 1))
    for index in np.flatnonzero((overlap >= IOU_THRESHOLDS[0]).any(axis=1)):
        candidates = overlap[index] * free
        right[index] = candidates.max(axis=1) >= IOU_THRESHOLDS
        free[right[index], candidates.argmax(axis=1)[right[index]]] = False
    in_crowd = (overlap * objects.crowd).max(axis=1, initial=0)[:, None] >= IOU_THRESHOLDS
    return Matches(boxes.scores, boxes.classes, right, ~right & ~in_crowd, objects.classes[~objects.crowd])


class Ranking:
    """All images' detections of each class, best first."""

    def __init__(self, images: Sequence[Matches]) -> None:
        self.image_count = len(images)
        numbers = np.arange(len(images))
        image_of = np.repeat(numbers, [len(image.scores) for image in images])
        object_image = np.repeat(numbers, [len(image.object_classes) for image in images])
        scores, classes, right, wrong, object_classes = (
            np.concatenate([getattr(image, field) for image in images])
            for field in ("scores", "classes", "right", "wrong", "object_classes")
        )
        order = np.argsort(-scores, kind="stable")
        self._classes = []
        for index in np.unique(object_classes):
            own = order[classes[order] == index]
            self._classes.append(
                (image_of[own], right[own], wrong[own], object_image[object_classes == index])
            )

    def mean_precision(self, threshold: int = 0, image_weights: np.ndarray | None = None) -> float:
        """mAP at `IOU_THRESHOLDS[threshold]`, over the classes that have objects."""
        weights = np.ones(self.image_count) if image_weights is None else image_weights
        precisions = []
        for images, right, wrong, object_images in self._classes:
            if objects := weights[object_images].sum():
                hits = np.cumsum(weights[images] * right[:, threshold])
                misses = np.cumsum(weights[images] * wrong[:, threshold])
                precision = np.append(hits / np.maximum(hits + misses, 1), 0)
                envelope = np.maximum.accumulate(precision[::-1])[::-1]
                precisions.append(envelope[np.searchsorted(hits / objects, _RECALLS)].mean())
        return float(np.mean(precisions)) if precisions else 0.0

    def coco_precision(self) -> float:
        """The mean over all of IOU_THRESHOLDS."""
        return float(np.mean([self.mean_precision(index) for index in range(len(IOU_THRESHOLDS))]))


def paired_interval(before: Ranking, after: Ranking) -> tuple[float, float]:
    """The 95% interval of the change in mAP50, by resampling the images that both were run on."""
    count = before.image_count
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLINGS)
    changes = [after.mean_precision(0, weights) - before.mean_precision(0, weights) for weights in draws]
    low, high = np.quantile(changes, (0.025, 0.975))
    return float(low), float(high)
