import math

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from qcompile.quantizer import average_precision, detection
from qcompile.quantizer.data.annotations import Objects
from qcompile.quantizer.detection import Boxes
from qcompile.quantizer.errors import UserError

SIZE = (64, 96)
CELLS = 8 * 12 + 4 * 6 + 2 * 3
BOX = [26, 14, 46, 26]  # centre (36, 20), size 20x12, of class 1 in 2


def logit(p):
    return math.log(p / (1 - p))


def yolov3():
    coarse, fine = np.full((1, 14, 2, 3), -9.0), np.full((1, 14, 4, 6), -9.0)
    fine[0, 7:, 1, 2] = [logit(0.25), logit(0.25), math.log(2), math.log(3), 9, -9, 9]
    return {"coarse": coarse, "fine": fine}, (1, 1, 10, 4, 30, 30, 50, 50)


def yolov5():
    rows = np.zeros((1, 3 * CELLS, 7))
    rows[0, 5] = [36, 20, 20, 12, 0.9, 0.1, 0.9]
    return {"y": rows}, ()


def yolov8():
    columns = np.zeros((1, 6, CELLS))
    columns[0, :, 5] = [36, 20, 20, 12, 0.1, 0.9]
    return {"y": columns}, ()


def fastestdet():
    grid = np.zeros((1, 7, 4, 6))
    grid[0, 5] = 1
    grid[0, :, 1, 2] = [0.9, math.atanh(0.25), math.atanh(0.25), logit(20 / 96), logit(12 / 64), 0.1, 0.9]
    return {"y": grid}, ()


def ssd():
    scores = np.array([[[0.9, 0.05, 0.05], [0.1, 0.1, 0.8]]])
    return {"boxes": np.array([[[0, 0, 1, 1], np.divide(BOX, (96, 64) * 2)]]), "scores": scores}, ()


def ssd_with_anchors():
    offsets = np.array([[[0, 0, 0, 0], [10, -10, math.log(2) / 0.2, 0]]])
    anchors = (0.5, 0.5, 1, 1, 26 / 96, 32 / 64, 10 / 96, 12 / 64)
    return {"scores": np.array([[[5, 0, 0], [0, 0, 5]]]), "boxes": offsets}, anchors


def listed():
    return {"y": np.array([[[*BOX, 0.9, 1], [0, 0, 0, 0, 0, 0]]])}, ()


@pytest.mark.parametrize(
    ("head", "make", "recognised"),
    [
        ("yolov3", yolov3, False),
        ("yolov5", yolov5, True),
        ("yolov8", yolov8, True),
        ("fastestdet", fastestdet, True),
        ("ssd", ssd, True),
        ("ssd", ssd_with_anchors, False),
        ("boxes", listed, False),
    ],
)
def test_each_head_gives_the_box_that_was_put_in(head, make, recognised):
    outputs, anchors = make()
    outputs = {name: array.astype(np.float32) for name, array in outputs.items()}
    shapes = {name: array.shape for name, array in outputs.items()}
    boxes = detection.find_boxes(detection.configure(head, shapes, SIZE, anchors, 2), outputs)
    assert np.allclose(boxes.corners, [BOX], atol=1e-3)
    assert boxes.classes.tolist() == [1]
    assert detection.recognise(outputs, SIZE) == (head if recognised else None)


def test_a_segmenter_is_not_taken_for_a_detector():
    assert detection.recognise({"y": np.full((1, 8, 4, 6), 1 / 8)}, SIZE) is None


@pytest.mark.parametrize("head", detection.HEADS)
def test_a_head_that_does_not_fit_the_outputs_is_refused(head):
    with pytest.raises(UserError, match=r"outputs are y \[1, 10\]"):
        detection.configure(head, {"y": (1, 10)}, SIZE)


def random_corners(random, count):
    corner = random.uniform(0, 20, (count, 2))
    return np.hstack([corner, corner + random.uniform(10, 30, (count, 2))])


def test_suppression_is_torchvisions():
    import torch
    from torchvision.ops import batched_nms

    random = np.random.default_rng(0)
    corners = random_corners(random, 300).astype(np.float32)
    boxes = Boxes(corners, np.linspace(1, 0, 300, dtype=np.float32), random.integers(0, 3, 300))
    theirs = batched_nms(*map(torch.from_numpy, (boxes.corners, boxes.scores, boxes.classes)), 0.45)
    assert np.array_equal(detection.suppress(boxes, 0.45, 300).scores, boxes.scores[theirs])
    assert len(detection.suppress(boxes, 0.45, 5)) == 5


def test_map_is_pycocotools():
    random = np.random.default_rng(1)
    matches, annotations, results = [], [], []

    def entry(image, corners, index):
        bbox = [*corners[:2], *(corners[2:] - corners[:2])]
        return {"image_id": image, "category_id": int(index), "bbox": bbox, "area": bbox[2] * bbox[3]}

    for image in range(20):
        count = image % 6
        objects = Objects(
            random_corners(random, count), random.integers(0, 3, count), random.random(count) < 0.2
        )
        near = objects.corners.repeat(2, axis=0) + random.normal(0, 1.5, (2 * count, 4))
        corners = np.vstack([near, random_corners(random, 4)])
        classes = np.concatenate([objects.classes.repeat(2), random.integers(0, 4, 4)])
        boxes = Boxes(corners, random.random(len(corners)), classes)
        boxes = boxes.take(np.argsort(-boxes.scores))
        matches.append(average_precision.match(boxes, objects))
        for box, index, crowd in zip(objects.corners, objects.classes, objects.crowd, strict=True):
            annotations.append(
                {**entry(image, box, index), "iscrowd": int(crowd), "id": len(annotations) + 1}
            )
        for box, index, score in zip(boxes.corners, boxes.classes, boxes.scores, strict=True):
            results.append({**entry(image, box, index), "score": score})

    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(20)],
        "categories": [{"id": index} for index in range(4)],
        "annotations": annotations,
    }
    truth.createIndex()
    theirs = COCOeval(truth, truth.loadRes(results), "bbox")
    theirs.evaluate()
    theirs.accumulate()
    theirs.summarize()
    ours = average_precision.Ranking(matches)
    assert 0.1 < ours.mean_precision() < 0.9
    assert (ours.coco_precision(), ours.mean_precision()) == pytest.approx(theirs.stats[:2], abs=1e-9)
    assert average_precision.paired_interval(ours, ours) == (0, 0)
