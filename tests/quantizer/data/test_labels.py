import json

import numpy as np
import pytest

from qcompile.quantizer.data import Classes, open_dataset
from qcompile.quantizer.data.class_names import read_classes
from qcompile.quantizer.errors import UserError
from tests.samples import image_input, save_photos

FILES = ["images/a b.png", "images/café.png", "images/z.png"]
PETS = Classes(3, ("dog", "cat, felis", "eel"))


def labels_from(tmp_path, text, name="labels.csv", encoding="utf-8", classes=PETS):
    save_photos(tmp_path, FILES)
    (tmp_path / name).write_bytes(text.encode(encoding))
    return open_dataset(tmp_path, image_input(), classes=classes).labels.tolist()


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " ", ", "])
@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]
)
def test_a_list_reads_the_same_however_it_is_saved(tmp_path, delimiter, header, encoding, newline):
    rows = [("file", "label")] * header + [(FILES[2], "1"), (FILES[0], "2"), (FILES[1], "0")]
    text = newline.join(map(delimiter.join, rows))
    assert labels_from(tmp_path, text, "val.txt", encoding) == [2, 0, 1]


@pytest.mark.parametrize(
    "text",
    [
        "label,file\n2,a b.png\n0,café.png\n1,z.png\n",
        "id,label\na b,2.0\ncafe\u0301,0.0\nz,1.0\n",
        ',file,label,width\n0,"a b.png",2,40\n1,"café.png",0,40\n2,"z.png",1,40\n',
        "Test set\n\nfile;class\nC:\\data\\images\\a b.png;Eel\n.\\images\\café.PNG;dog\nz.png;cat\n;\n",
    ],
)
def test_other_spellings(tmp_path, text):
    assert labels_from(tmp_path, text) == [2, 0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a b.png,1\ncafé.png,2\nz.png,3\n", "look 1-based"),
        ("a b.png,1\ncafé.png,2\nz.png,7\n", "only 3 classes"),
        ("a b.png,1\ngone.png,2\n", "line 2: there is no image 'gone.png'"),
        ("a b.png,1\ncafé.png,\nz.png,0\n", "line 2: the label ''"),
        ("a b.png,1\ncafé.png,1.5\nz.png,0\n", "line 2: the label '1.5'"),
        ("a b.png,1\ncafé.png,N/A\nz.png,0\n", "line 2: the label 'N/A'"),
        ("z.png,1\nz.png,2\n", "line 2: z.png is listed before"),
        ("z.png,1,2\ncafé.png,0,1\n", "several columns"),
        ("z.png,dog\ncafé.png,cat\na b.png,ele\n", "'ele' is not a known class"),
        ("x.png,1\n", "none of the images"),
    ],
)
def test_a_doubtful_list_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        labels_from(tmp_path, text)


def test_images_that_a_list_omits_are_left_out(tmp_path):
    assert labels_from(tmp_path, "z.png,1\n") == [1]
    for source in (tmp_path, tmp_path / "labels.csv"):
        assert "left out 2 of 3" in open_dataset(source, image_input()).notes[0]
    assert len(open_dataset(tmp_path, image_input(), labels=False)) == 3


@pytest.mark.parametrize(
    ("folders", "classes", "expected"),
    [
        (["ant", "bee", "cow"], Classes(3), [0, 1, 2]),
        (["cat", "dog"], PETS, [1, 0]),
        (["10", "2"], Classes(11), [10, 2]),
        (["n02", "n03"], Classes(3, ("a", "b", "c"), ("n01", "n02", "n03")), [1, 2]),
        (["ant", "bee"], Classes(1000), None),
    ],
)
def test_class_folders(tmp_path, folders, classes, expected):
    save_photos(tmp_path, [f"val/{folder}/0.png" for folder in folders])
    dataset = open_dataset(tmp_path, image_input(), classes=classes)
    if expected is None:
        assert dataset.labels is None and "--classes" in dataset.notes[0]
    else:
        assert dataset.labels.tolist() == expected


def test_labels_in_a_file_of_their_own(tmp_path):
    pixels = np.zeros((3, 16, 16, 3), np.uint8)
    np.save(tmp_path / "y.npy", [2, 0, 1])
    (tmp_path / "y.txt").write_text("label\n2\n0\n1\n")
    for labels in (tmp_path / "y.npy", tmp_path / "y.txt", [2, 0, 1]):
        assert open_dataset(pixels, image_input(), labels=labels).labels.tolist() == [2, 0, 1]
    with pytest.raises(UserError, match="there are 2 samples"):
        open_dataset(pixels[:2], image_input(), labels=tmp_path / "y.npy")


NAMES = ("tench, Tinca tinca", "no", "7 up")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "\ufefftench, Tinca tinca\r\nno\r\n7 up\r\n\r\n"),
        ("a.txt", "1: no\n0: tench, Tinca tinca\n2: 7 up"),
        ("a.txt", "n00000001 tench, Tinca tinca\nn00000002 no\nn00000003 7 up"),
        ("a.csv", 'index,synset,name\n0,n00000001,"tench, Tinca tinca"\n1,n00000002,no\n2,n00000003,7 up'),
        ("a.csv", "Classes\nname;id\ntench, Tinca tinca;1\nno;2\n7 up;3"),
        ("a.json", json.dumps(NAMES)),
        ("a.json", json.dumps({name: index for index, name in enumerate(NAMES)})),
        ("a.json", json.dumps({index: [f"n0000000{index}", name] for index, name in enumerate(NAMES)})),
        ("a.yaml", "path: .\nnames:\n  0: tench, Tinca tinca\n  1: no\n  2: 7 up\n"),
    ],
)
def test_class_names(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_classes(tmp_path / name).names == NAMES
    with pytest.raises(UserError, match="3 class names, but the model has 5"):
        read_classes(tmp_path / name, 5)
