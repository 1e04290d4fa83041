"""From a detector's output arrays to boxes. The firmware does the same in C, from the same settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from qcompile.quantizer.errors import UserError
from qcompile.quantizer.graph import Pair

# Each head, and the arrays it has for C classes, N candidates and A anchors in a cell.
HEADS = {
    "yolov3": "one raw map (A * (5 + C), H, W) for each scale",
    "yolov5": "one array (N, 5 + C) of centre, size, objectness and class scores",
    "yolov8": "one array (4 + C, N) of centre, size and class scores",
    "fastestdet": "one map (5 + C, H, W) of objectness, raw offsets and sizes, and class scores",
    "ssd": "scores (N, 1 + C) with the background first, and boxes (N, 4)",
    "boxes": "one array (N, 6) of corners, score and class",
}

_DARKNET_ANCHORS = {
    2: (10, 14, 23, 27, 37, 58, 81, 82, 135, 169, 344, 319),
    3: (10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326),
}
_SSD_VARIANCES = (0.1, 0.2)  # of the centre, and of the size
_LARGEST_EXPONENT = 10.0


@dataclass(frozen=True)
class Detection:
    """How to read a detector's outputs.

    * "yolov3": `outputs` run from the finest grid to the coarsest, and `anchors` are (width, height) pairs in
      input pixels, an equal share for each output in that order.
    * "ssd": `outputs` are the scores and the boxes. Without `anchors`, scores are probabilities and boxes are
      corners in 0..1. With them, one (centre x, centre y, width, height) in 0..1 for each candidate, scores
      are logits and boxes are offsets from the anchors.
    """

    head: str
    outputs: tuple[str, ...]
    class_count: int
    height: int  # of the model's input
    width: int
    anchors: tuple[float, ...] = ()
    score_threshold: float = 0.4
    iou_threshold: float = 0.45
    max_candidates: int = 1024  # the best this many go into non-maximum suppression
    max_boxes: int = 100


@dataclass(frozen=True, eq=False)
class Boxes:
    corners: np.ndarray  # float32 (n, 4): x1, y1, x2, y2
    scores: np.ndarray  # float32 (n,)
    classes: np.ndarray  # int (n,)

    def __len__(self) -> int:
        return len(self.scores)

    def take(self, indices: np.ndarray | Sequence[int]) -> Boxes:
        chosen = np.asarray(indices, dtype=np.int64)
        return Boxes(self.corners[chosen], self.scores[chosen], self.classes[chosen])


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(x, -80)))


def _bounded_exp(x: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(x, _LARGEST_EXPONENT))


def _corners(x: np.ndarray, y: np.ndarray, width: np.ndarray, height: np.ndarray) -> np.ndarray:
    return np.stack([x - width / 2, y - height / 2, x + width / 2, y + height / 2], axis=-1).reshape(-1, 4)


def _cells(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(rows, dtype=np.float32)[:, None], np.arange(columns, dtype=np.float32)


def _yolov3(detection: Detection, arrays: Sequence[np.ndarray]) -> Boxes:
    anchors = np.array(detection.anchors, np.float32).reshape(len(arrays), -1, 2, 1, 1)
    corners, scores, classes = [], [], []
    for array, sizes in zip(arrays, anchors, strict=True):
        rows, columns = array.shape[-2:]
        raw = array.reshape(len(sizes), 5 + detection.class_count, rows, columns)
        row, column = _cells(rows, columns)
        x = (_sigmoid(raw[:, 0]) + column) / columns * detection.width
        y = (_sigmoid(raw[:, 1]) + row) / rows * detection.height
        width, height = _bounded_exp(raw[:, 2]) * sizes[:, 0], _bounded_exp(raw[:, 3]) * sizes[:, 1]
        corners.append(_corners(x, y, width, height))
        scores.append((_sigmoid(raw[:, 4]) * _sigmoid(raw[:, 5:].max(axis=1))).ravel())
        classes.append(raw[:, 5:].argmax(axis=1).ravel())
    return Boxes(np.concatenate(corners), np.concatenate(scores), np.concatenate(classes))


def _yolov5(detection: Detection, arrays: Sequence[np.ndarray]) -> Boxes:
    values = arrays[0].reshape(-1, 5 + detection.class_count).T
    return Boxes(_corners(*values[:4]), values[4] * values[5:].max(axis=0), values[5:].argmax(axis=0))


def _yolov8(detection: Detection, arrays: Sequence[np.ndarray]) -> Boxes:
    values = arrays[0].reshape(4 + detection.class_count, -1)
    return Boxes(_corners(*values[:4]), values[4:].max(axis=0), values[4:].argmax(axis=0))


def _fastestdet(detection: Detection, arrays: Sequence[np.ndarray]) -> Boxes:
    rows, columns = arrays[0].shape[-2:]
    values = arrays[0].reshape(5 + detection.class_count, rows, columns)
    row, column = _cells(rows, columns)
    x = (np.tanh(values[1]) + column) / columns * detection.width
    y = (np.tanh(values[2]) + row) / rows * detection.height
    corners = _corners(x, y, _sigmoid(values[3]) * detection.width, _sigmoid(values[4]) * detection.height)
    scores = np.maximum(values[0], 0) ** 0.6 * np.maximum(values[5:].max(axis=0), 0) ** 0.4
    return Boxes(corners, scores.ravel(), values[5:].argmax(axis=0).ravel())


def _ssd(detection: Detection, arrays: Sequence[np.ndarray]) -> Boxes:
    scores, corners = arrays[0].reshape(-1, 1 + detection.class_count), arrays[1].reshape(-1, 4)
    classes = scores[:, 1:].argmax(axis=1)
    if detection.anchors:
        scores = np.exp(scores - scores.max(axis=1, keepdims=True))
        scores /= scores.sum(axis=1, keepdims=True)
        anchors = np.array(detection.anchors, np.float32).reshape(-1, 4)
        centres = anchors[:, :2] + corners[:, :2] * _SSD_VARIANCES[0] * anchors[:, 2:]
        sizes = anchors[:, 2:] * _bounded_exp(corners[:, 2:] * _SSD_VARIANCES[1])
        corners = _corners(*centres.T, *sizes.T)
    scale = np.array([detection.width, detection.height] * 2, np.float32)
    return Boxes(corners * scale, scores[:, 1:].max(axis=1), classes)


def _listed(detection: Detection, arrays: Sequence[np.ndarray]) -> Boxes:
    values = arrays[0].reshape(-1, 6)
    return Boxes(values[:, :4], values[:, 4], np.rint(values[:, 5]).astype(np.int64))


_DECODERS: dict[str, Callable[[Detection, Sequence[np.ndarray]], Boxes]] = {
    "yolov3": _yolov3,
    "yolov5": _yolov5,
    "yolov8": _yolov8,
    "fastestdet": _fastestdet,
    "ssd": _ssd,
    "boxes": _listed,
}


def areas(corners: np.ndarray) -> np.ndarray:
    return (corners[..., 2] - corners[..., 0]) * (corners[..., 3] - corners[..., 1])


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(len(first), len(second)) areas."""
    low = np.maximum(first[:, None, :2], second[None, :, :2])
    high = np.minimum(first[:, None, 2:], second[None, :, 2:])
    return np.maximum(high - low, 0).prod(axis=-1)


def suppress(boxes: Boxes, iou_threshold: float, max_boxes: int) -> Boxes:
    """Greedy non-maximum suppression within each class, of boxes that come best first."""
    area = areas(boxes.corners)
    alive = np.ones(len(boxes), bool)
    kept: list[int] = []
    while alive.any() and len(kept) < max_boxes:
        best = int(alive.argmax())
        kept.append(best)
        shared = intersections(boxes.corners[best : best + 1], boxes.corners)[0]
        overlapping = shared > np.float32(iou_threshold) * (area[best] + area - shared)
        alive &= ~(overlapping & (boxes.classes == boxes.classes[best]))
        alive[best] = False
    return boxes.take(kept)


def find_boxes(detection: Detection, outputs: Mapping[str, np.ndarray]) -> Boxes:
    """One frame's boxes, best first, in the pixels of the model's input. They are not clipped to it."""
    found = _DECODERS[detection.head](detection, [outputs[name] for name in detection.outputs])
    passing = np.flatnonzero(found.scores > np.float32(detection.score_threshold))
    best = passing[np.argsort(-found.scores[passing], kind="stable")[: detection.max_candidates]]
    return suppress(found.take(best), detection.iou_threshold, detection.max_boxes)


def configure(
    head: str,
    shapes: Mapping[str, tuple[int, ...]],
    size: Pair,
    anchors: Sequence[float] = (),
    class_count: int | None = None,
) -> Detection:
    """Settings for a model whose outputs have these shapes and whose input has the (height, width) `size`."""
    if head not in HEADS:
        raise UserError(f"unknown detection head {head!r}: choose one of {', '.join(HEADS)}")
    bare = {name: shape[1:] if shape[:1] == (1,) else shape for name, shape in shapes.items()}
    names, ranks = list(bare), {len(shape) for shape in bare.values()}
    first = bare[names[0]]
    classes = 0
    if anchors and head not in ("yolov3", "ssd"):
        raise UserError(f"a {head} head takes no --anchors")
    if head == "yolov3" and ranks == {3} and len({shape[0] for shape in bare.values()}) == 1:
        names.sort(key=lambda name: -bare[name][1])
        anchors = anchors or _DARKNET_ANCHORS.get(len(names), ())
        in_cell, rest = divmod(len(anchors), 2 * len(names))
        if rest or not in_cell or first[0] % in_cell:
            raise UserError(
                f"--anchors needs a width and a height for each anchor of each of the {len(names)} outputs, "
                f"whose {first[0]} channels are anchors * (5 + classes)"
            )
        classes = first[0] // in_cell - 5
    elif head == "ssd" and ranks == {2} and len(names) == 2 and first[0] == bare[names[1]][0]:
        names.sort(
            key=lambda name: (bare[name][1] == 4, any(word in name.lower() for word in ("box", "loc")))
        )
        classes = bare[names[0]][1] - 1 if bare[names[1]][1] == 4 else 0
        if len(anchors) not in (0, 4 * first[0]):
            raise UserError(f"--anchors needs 4 numbers for each of the {first[0]} boxes, not {len(anchors)}")
    elif len(names) == 1 and (head, len(first)) in (("yolov5", 2), ("yolov8", 2), ("fastestdet", 3)):
        classes = {"yolov5": first[1] - 5, "yolov8": first[0] - 4, "fastestdet": first[0] - 5}[head]
    elif head == "boxes" and len(names) == 1 and first[1:] == (6,):
        if class_count is None:
            raise UserError("a boxes head needs --classes, since its shape does not show how many there are")
        classes = class_count
    if classes < 1:
        given = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
        raise UserError(f"a {head} head has {HEADS[head]}, but the model's outputs are {given}")
    return Detection(head, tuple(names), classes, *size, anchors=tuple(map(float, anchors)))


def recognise(outputs: Mapping[str, np.ndarray], size: Pair) -> str | None:
    """The head that one frame's FP32 outputs leave no doubt about; never one that needs anchors."""
    arrays = [array[0] for array in outputs.values() if array.ndim > 2 and len(array) == 1]
    if len(arrays) != len(outputs):
        return None
    cells = sum(-(-size[0] // stride) * -(-size[1] // stride) for stride in (8, 16, 32))

    def are_scores(values: np.ndarray) -> bool:
        return values.size > 0 and values.min() >= 0 and values.max() <= 1

    def are_shares(values: np.ndarray, axis: int) -> bool:
        return are_scores(values) and np.allclose(values.sum(axis=axis), 1, atol=1e-3)

    ranks, first = [array.ndim for array in arrays], arrays[0]
    if ranks == [2] and first.shape[1] == cells and are_scores(first[4:]) and first[:2].max() > 1:
        return "yolov8"
    if ranks == [2] and first.shape[0] == 3 * cells and are_scores(first[:, 5:]) and first[:, :2].max() > 1:
        return "yolov5"
    if ranks == [3] and are_scores(first[0]) and are_shares(first[5:], 0) and not are_scores(first[1:5]):
        return "fastestdet"
    if ranks == [2, 2] and len(first) == len(arrays[1]):
        for scores, boxes in (arrays, arrays[::-1]):
            if boxes.shape[1] == 4 and are_shares(scores, 1) and (boxes[:, 2:] > boxes[:, :2]).all():
                return "ssd" if np.median(boxes) < 1 else None
    return None
