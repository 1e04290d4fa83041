import json

import numpy as np
import pytest

from qcompile.quantizer.data import Classes, open_dataset
from qcompile.quantizer.data.annotations import read_objects
from qcompile.quantizer.errors import UserError
from tests.samples import image_input, save_photos

CORNERS = [[0.25, 0.2, 0.75, 0.6]]


def objects_in(folder, labels=None, classes=None):
    dataset = open_dataset(save_photos(folder, ["images/a.png", "images/b.png"]), image_input(), labels=False)
    return read_objects(dataset, folder, labels, classes or Classes(2))


@pytest.mark.parametrize("place", ["labels", "images"])
@pytest.mark.parametrize("text", ["1 0.5 0.4 0.5 0.4", "\ufeff1.0\t.25 .2 .75 .2 .5 .6\r\n\r\n"])
def test_yolo_boxes_and_outlines(tmp_path, place, text):
    (tmp_path / place).mkdir()
    (tmp_path / place / "a.txt").write_bytes(text.encode())
    first, second = objects_in(tmp_path)
    assert np.allclose(first.corners, CORNERS) and first.classes.tolist() == [1]
    assert len(second.classes) == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [("1 20 12 20 12", "not pixels"), ("2 .5 .5 .1 .1", "class 2"), ("1 0,5 0,4 1 1", "expected")],
)
def test_a_wrong_yolo_line_is_named(tmp_path, text, message):
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels" / "a.txt").write_text(text)
    with pytest.raises(UserError, match=f"a.txt, line 1: .*{message}"):
        objects_in(tmp_path)


@pytest.mark.parametrize(
    ("classes", "index"), [(Classes(2), 1), (Classes(7), 6), (Classes(2, ("dog", "cat")), 0)]
)
def test_coco_categories_find_the_models_classes(tmp_path, classes, index):
    content = {
        "images": [{"id": 5, "file_name": "a.png", "width": 40, "height": 30}],
        "annotations": [{"image_id": 5, "category_id": 7, "bbox": [10, 6, 20, 12]}],
        "categories": [{"id": 7, "name": "dog"}, {"id": 3, "name": "cat"}],
    }
    (tmp_path / "boxes.json").write_text(json.dumps(content))
    first, second = objects_in(tmp_path, classes=classes)
    assert np.allclose(first.corners, CORNERS) and first.classes.tolist() == [index]
    assert second is None


def test_without_labels(tmp_path):
    assert objects_in(tmp_path) is None
    (tmp_path / "cut.json").write_text('{"images": [')
    with pytest.raises(UserError, match="not valid JSON"):
        objects_in(tmp_path, tmp_path / "cut.json")
