"""Class labels, from class folders, label lists and arrays."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path, PurePosixPath

import numpy as np

from qcompile.quantizer.data import tables
from qcompile.quantizer.data.images import SUFFIXES
from qcompile.quantizer.data.tables import Row
from qcompile.quantizer.errors import UserError

LIST_SUFFIXES = (".csv", ".tsv", ".txt")
UNLABELLED = -1

_NUMBER = re.compile(r"\+?\d{1,9}([.,]\d*)?([eE]\+?0?\d)?")
_LABEL_HEADER = re.compile(r"(label|class|category|target|y|groundtruth|gt|truth)(s|es|id|index|idx)?")


def as_integer(text: str) -> int | None:
    """Reads 7 as spreadsheets and numpy also write it: 7.0, 7,0 and 7.00e+00. "1,000" is ambiguous."""
    if not _NUMBER.fullmatch(text) or re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        return None
    value = float(text.replace(",", "."))
    return int(value) if value.is_integer() else None


def _key(name: str) -> str:
    return " ".join(tables.clean(name).casefold().replace("_", " ").split())


@dataclass(frozen=True)
class Classes:
    """What is known of a classifier's classes. `aliases` are other names, such as WordNet ids."""

    count: int | None = None
    names: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()

    @cached_property
    def _indices(self) -> dict[str, int]:
        """A name that two classes share (ImageNet has two cranes) identifies neither."""
        indices: dict[str, int] = {}
        short_names = [name.split(",")[0] for name in self.names]
        for spelling in (short_names, self.aliases, self.names):
            uses = Counter(map(_key, spelling))
            indices |= {_key(name): index for index, name in enumerate(spelling) if uses[_key(name)] == 1}
        return indices

    def index(self, name: str) -> int | None:
        return self._indices.get(_key(name))


def number_names(names: Sequence[str], classes: Classes) -> tuple[dict[str, int] | None, str | None]:
    """The class index of each name, or None if that is not known; and what to tell the user."""
    distinct = sorted(set(names))
    for look_up in (classes.index, as_integer):
        known = {name: index for name in distinct if (index := look_up(name)) is not None}
        if len(known) == len(distinct):
            return known, None
    if len(set(map(_key, distinct))) < len(distinct):
        twins = next((a, b) for a, b in pairwise(sorted(distinct, key=_key)) if _key(a) == _key(b))
        return None, f"{twins[0]!r} and {twins[1]!r} look like one class: spell it one way"
    mostly_known = 2 * sum(classes.index(name) is not None for name in distinct) > len(distinct)
    if classes.count in (None, len(distinct)) and not mostly_known:
        note = f"classes are numbered in name order, as torchvision's ImageFolder does ({distinct[0]!r} is 0)"
        return {name: index for index, name in enumerate(distinct)}, note
    if not classes.names:
        problem = f"there are {len(distinct)} names, such as {distinct[0]!r}, for {classes.count} classes"
    else:
        problem = (
            f"{next(name for name in distinct if classes.index(name) is None)!r} is not a known class name"
        )
    return None, f"{problem}: pass --classes FILE with the model's class names in order"


def check_range(labels: np.ndarray, classes: Classes, where: str) -> None:
    count = classes.count
    if labels.min() < 0:
        raise UserError(f"{where} has the label {labels.min()}: labels are class numbers from 0")
    if count is None or labels.max() < count:
        return
    if labels.min() >= 1 and labels.max() == count:
        raise UserError(
            f"the labels in {where} look 1-based: they run from {labels.min()} to {count}, and the model's "
            f"classes from 0 to {count - 1}. Subtract 1 from each"
        )
    raise UserError(f"{where} has the label {labels.max()}, but the model has only {count} classes")


def from_array(values: np.ndarray, count: int, classes: Classes, where: str) -> np.ndarray:
    if values.shape[:1] != (count,) and not (count == 1 and values.size == 1):
        raise UserError(f"{where} has the shape {list(values.shape)}, but there are {count} samples")
    values = values.reshape(count, -1)
    if values.dtype.kind in "US" and values.shape[1] == 1:
        names = values[:, 0].astype(str).tolist()
        indices, note = number_names(names, classes)
        if indices is None:
            raise UserError(f"in {where}, {note}")
        return np.array([indices[name] for name in names])
    if values.shape[1] > 1 and np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all():
        return values.argmax(axis=1)
    if values.shape[1] > 1 or values.dtype.kind not in "biuf" or (values != np.round(values)).any():
        raise UserError(f"{where} is not one whole class number for each sample")
    return values[:, 0].astype(np.int64)


def from_folders(names: Sequence[str], classes: Classes) -> tuple[np.ndarray | None, str | None]:
    """Labels from the first level of folders at which the images part ways."""
    folders = [PurePosixPath(name).parts[:-1] for name in names]
    depth = 0
    while all(len(parts) > depth for parts in folders) and len({parts[depth] for parts in folders}) == 1:
        depth += 1
    if all(len(parts) <= depth for parts in folders):
        return None, None
    if stray := next((name for name, parts in zip(names, folders, strict=True) if len(parts) <= depth), None):
        return None, f"the folders are not used as labels, because {stray} is in none of them"
    indices, note = number_names([parts[depth] for parts in folders], classes)
    if indices is None:
        return None, f"the folders are not used as labels, because {note}"
    return np.array([indices[parts[depth]] for parts in folders]), note


class FileIndex:
    """Finds the image that a list means, however much of its path the list gives."""

    def __init__(self, names: Sequence[str]) -> None:
        self._images: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            parts = self._parts(name)
            tails = ["/".join(parts[start:]) for start in range(len(parts))]
            for spelling in {*tails, *(tail.rpartition(".")[0] for tail in tails), "/" + tails[0]}:
                self._images.setdefault(spelling, []).append(index)
        self._names = [tables.clean(name) for name in names]

    @staticmethod
    def _parts(name: str) -> list[str]:
        return [part for part in tables.clean(name).casefold().replace("\\", "/").split("/") if part != "."]

    def find(self, cell: str) -> list[int]:
        """Every image that the cell could name."""
        parts = self._parts(cell)
        spelling = "/".join(parts)
        # A longer path names an image only if it ends in that image's whole path.
        longer = ("/" + "/".join(parts[start:]) for start in range(1, len(parts)))
        found = next(filter(None, map(self._images.get, ("/" + spelling, spelling, *longer))), [])
        if len(found) > 1:  # names that differ only in case
            return [index for index in found if self._names[index] == cell] or found
        return found


@dataclass(frozen=True)
class LabelList:
    """A text file split into cells, and the column that names the images."""

    path: Path
    rows: list[Row]
    file_column: int


def parse_list(path: Path, files: FileIndex) -> LabelList | None:
    """The file as a list of images with labels, or None if it is not one."""
    best, best_score = None, 0
    for rows in tables.splittings(tables.read_text(path)):
        sample = rows[:200]
        for column in range(max((len(row.cells) for row in sample), default=0)):
            cells = {row.cell(column) for row in sample if sum(map(bool, row.cells)) > 1}
            # A bare number may be a file's stem, but a full name is better evidence.
            score = sum(1 + ("." in cell) for cell in cells if cell and files.find(cell))
            if score > best_score:
                best, best_score = LabelList(path, rows, column), score
    return best


def _label_column(listing: LabelList, header: Row | None, rows: Sequence[Row]) -> int:
    width = max(len(row.cells) for row in rows)
    columns = [c for c in range(width) if c != listing.file_column and any(row.cell(c) for row in rows)]
    if len(columns) == 1:
        return columns[0]
    titles = [re.sub(r"[\W_]", "", header.cell(c).casefold()) if header else "" for c in range(width)]
    titled = [c for c in columns if _LABEL_HEADER.fullmatch(titles[c])]
    numeric = [c for c in titled if as_integer(rows[0].cell(c)) is not None]
    for candidates in (titled, numeric):
        if len(candidates) == 1:
            return candidates[0]
    if long := next((row for row in rows if len(row.cells) > len(rows[0].cells)), None):
        raise UserError(f"{listing.path}, line {long.line}: it has more fields than the lines before it")
    raise UserError(f"{listing.path} has several columns that could be the label: head the right one 'label'")


def from_list(
    listing: LabelList, files: FileIndex, count: int, classes: Classes
) -> tuple[np.ndarray, str | None]:
    """A label for each of `count` images, UNLABELLED for those that the list leaves out."""
    header = None
    listed: list[tuple[int, Row]] = []
    for row in listing.rows:
        name = row.cell(listing.file_column)
        found = files.find(name) if name else []
        where = f"{listing.path}, line {row.line}"
        if len(found) > 1:
            raise UserError(f"{where}: several images are called {name!r}; give the folder too")
        if found:
            listed.append((found[0], row))
        elif row.cells[0].startswith("#") and row.cells[0] != "#":
            header = header if listed else row
        elif any(suffix in " ".join(row.cells).casefold() for suffix in SUFFIXES):
            raise UserError(f"{where}: there is no image {name or ' '.join(row.cells)!r}")
        elif not listed:
            header = row

    column = _label_column(listing, header, [row for _, row in listed])
    texts = [row.cell(column) for _, row in listed]
    numbers = sum(as_integer(text) is not None for text in texts)
    for text, (_, row) in zip(texts, listed, strict=True):
        meant_as_number = 2 * numbers > len(texts) or re.fullmatch(r"[-\u2212]?[\d.,]*", text)
        if meant_as_number and as_integer(text) is None and classes.index(text) is None:
            raise UserError(f"{listing.path}, line {row.line}: the label {text!r} is not a class number")
    indices, note = number_names(texts, classes)
    if indices is None:
        raise UserError(f"in {listing.path}, {note}")

    labels = np.full(count, UNLABELLED)
    for text, (image, row) in zip(texts, listed, strict=True):
        if labels[image] not in (UNLABELLED, indices[text]):
            name = row.cell(listing.file_column)
            raise UserError(f"{listing.path}, line {row.line}: {name} is listed before with another label")
        labels[image] = indices[text]
    return labels, note


def from_column(path: Path, count: int, classes: Classes) -> np.ndarray:
    """Labels from a text file with one on each line, in the order of the samples."""
    texts = [row.cells[0].strip('"') for row in tables.lines(tables.read_text(path))]
    if len(texts) == count + 1 and _LABEL_HEADER.fullmatch(texts[0].casefold()):
        texts = texts[1:]
    if len(texts) != count:
        raise UserError(f"{path} names none of the samples, and has {len(texts)} lines for {count} of them")
    return from_array(np.array(texts), count, classes, str(path))
