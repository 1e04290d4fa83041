"""Labelled boxes, from COCO JSON or YOLO text files."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qcompile.quantizer.data import tables
from qcompile.quantizer.data.dataset import Dataset
from qcompile.quantizer.data.labels import Classes, FileIndex, as_integer
from qcompile.quantizer.errors import UserError

_LARGEST_COORDINATE = 1.5  # a box may overhang its picture a little


@dataclass(frozen=True, eq=False)
class Objects:
    """What one picture holds."""

    corners: np.ndarray  # (n, 4): x1, y1, x2, y2 as fractions of the picture
    classes: np.ndarray  # (n,)
    crowd: np.ndarray  # (n,) bool: a region in which a detection is neither right nor wrong


def _objects(rows: Sequence[Sequence[float]]) -> Objects:
    table = np.array(rows, dtype=np.float64).reshape(-1, 6)
    return Objects(table[:, :4], table[:, 4].astype(np.int64), table[:, 5] > 0)


def read_objects(
    dataset: Dataset, folder: Path | None, labels: Path | None, classes: Classes
) -> list[Objects | None] | None:
    """Each image's objects, or None for one that the labels leave out; None if there are no labels at all.

    `labels` is a COCO file or a folder of YOLO files. Without it they are looked for in the usual places.
    """
    if labels is not None and not labels.exists():
        raise UserError(f"{labels} does not exist")
    if dataset.paths is None:
        if labels is not None:
            raise UserError(f"the boxes in {labels} need image files to go with them")
        return None
    if labels is not None:
        found = (
            _read_yolo(dataset, labels, classes) if labels.is_dir() else _read_coco(dataset, labels, classes)
        )
        if found is None:
            raise UserError(f"{labels} has boxes for none of the images")
        return found
    if found := _read_yolo(dataset, None, classes):
        return found
    files = (
        sorted([*folder.glob("[!.]*.json"), *folder.glob("annotations/instances*.json")]) if folder else []
    )
    readings = {path.name: found for path in files if (found := _read_coco(dataset, path, classes))}
    if len(readings) > 1:
        raise UserError(
            f"{folder} has several files of boxes, {' and '.join(readings)}: choose with --labels"
        )
    return next(iter(readings.values()), None)


def _yolo_file(image: Path, name: str, folder: Path | None) -> Path | None:
    if folder is not None:
        places = [folder / name, folder / image.name]
    else:
        parts = image.absolute().parts
        swaps = [index for index, part in enumerate(parts[:-1]) if part.lower() == "images"]
        places = [*(Path(*parts[:index], "labels", *parts[index + 1 :]) for index in swaps[-1:]), image]
    paths = (place.with_suffix(suffix) for place in places for suffix in (".txt", ".TXT"))
    return next(filter(Path.is_file, paths), None)


def _read_yolo(dataset: Dataset, folder: Path | None, classes: Classes) -> list[Objects | None] | None:
    assert dataset.paths is not None
    files = [
        _yolo_file(image, name, folder) for image, name in zip(dataset.paths, dataset.names, strict=True)
    ]
    if not any(files):
        return None
    # By YOLO's convention, an image without a file has no objects.
    return [_objects([] if path is None else _yolo_rows(path, classes)) for path in files]


def _yolo_rows(path: Path, classes: Classes) -> list[list[float]]:
    rows = []
    for row in tables.lines(tables.read_text(path)):
        where = f"{path}, line {row.line}"
        first, *rest = row.cells[0].split()
        index = as_integer(first)
        try:
            values = np.array([float(cell) for cell in rest])
        except ValueError:
            values = np.empty(0)
        if index is None or len(values) < 4 or len(values) % 2:
            raise UserError(f"{where}: expected 'class x y width height', found {row.cells[0][:80]!r}")
        if not (np.abs(values) <= _LARGEST_COORDINATE).all():
            raise UserError(f"{where}: YOLO coordinates are fractions of the image's size, not pixels")
        if classes.count is not None and index >= classes.count:
            raise UserError(f"{where}: class {index}, but the model's run from 0 to {classes.count - 1}")
        points = values.reshape(-1, 2)
        if len(points) == 2:
            low, high = points[0] - points[1] / 2, points[0] + points[1] / 2
        else:  # a segment's outline
            low, high = points.min(axis=0), points.max(axis=0)
        rows.append([*low, *high, index, False])
    return rows


def _read_coco(dataset: Dataset, path: Path, classes: Classes) -> list[Objects | None] | None:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(
            f"{path} is not valid JSON ({error}): boxes are COCO JSON or a folder of YOLO files"
        ) from None
    if not isinstance(content, dict) or not {"images", "annotations"} <= content.keys():
        return None
    files = FileIndex(dataset.names)
    found: list[Objects | None] = [None] * len(dataset)
    try:
        indices = _number_categories(path, content["categories"], classes)
        by_image = defaultdict(list)
        for annotation in content["annotations"]:
            by_image[annotation["image_id"]].append(annotation)
        for image in content["images"]:
            matches = files.find(image["file_name"])
            if len(matches) > 1:
                raise UserError(
                    f"{path}: several images are called {image['file_name']!r}; give the folder too"
                )
            if matches:
                found[matches[0]] = _objects(
                    [_coco_row(box, image, indices) for box in by_image[image["id"]]]
                )
    except KeyError as error:
        raise UserError(f"{path} is not complete COCO JSON: {error} is missing") from None
    except (TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise UserError(f"{path} has a value that COCO JSON does not allow: {error}") from None
    return found if any(found) else None


def _coco_row(annotation: dict, image: dict, indices: dict[int, int]) -> list[float]:
    x, y, width, height = map(float, annotation["bbox"])
    across, down = float(image["width"]), float(image["height"])
    corners = [x / across, y / down, (x + width) / across, (y + height) / down]
    if not np.isfinite(corners).all():
        raise ValueError(f"the box {annotation['bbox']} in {image['file_name']}")
    return [*corners, indices[annotation["category_id"]], int(annotation.get("iscrowd", 0))]


def _number_categories(path: Path, categories: list[dict], classes: Classes) -> dict[int, int]:
    """COCO's ids have gaps. Models number the same classes without them, or keep the gaps and drop id 0."""
    named = {item["id"]: index for item in categories if (index := classes.index(item["name"])) is not None}
    ids = sorted((item["id"] for item in categories), key=int)
    if len(named) == len(ids):
        return named
    if classes.count in (None, len(ids)):
        return {category: index for index, category in enumerate(ids)}
    if classes.count == int(ids[-1]) and int(ids[0]) >= 1:
        return {category: int(category) - 1 for category in ids}
    raise UserError(
        f"{path} has {len(ids)} categories and the model {classes.count} classes: "
        "pass --classes FILE, so that they can be matched by name"
    )
