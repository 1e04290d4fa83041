"""Files of class names: one to a line, a table, or the JSON and YAML that training tools write."""

import re
from pathlib import Path
from typing import Any

import yaml

from qcompile.quantizer.data import tables
from qcompile.quantizer.data.labels import Classes, as_integer
from qcompile.quantizer.data.tables import Row
from qcompile.quantizer.errors import UserError

_SYNSET = re.compile(r"n\d{8}")
_NAME_HEADER = re.compile(r"(class|label|category|display)?(name)?s?")


def read_classes(path: Path, count: int | None = None) -> Classes:
    """The names in class order. `count` is the model's number of classes, if that is known."""
    text = tables.read_text(path)
    if path.suffix.lower() in (".json", ".yaml", ".yml"):
        rows = _structured(path, text)
    elif path.suffix.lower() in (".csv", ".tsv"):
        rows = _table(text)
    else:
        rows = _lines(text)
    classes = _from_rows(path, rows, count)
    if count not in (None, classes.count):
        raise UserError(f"{path} has {classes.count} class names, but the model has {count} classes")
    return classes


def _structured(path: Path, text: str) -> list[Row]:
    try:
        content: Any = yaml.load(re.sub("[\t\xa0]", " ", text), yaml.BaseLoader)  # so "no" stays a name
    except yaml.YAMLError as error:
        reason = str(error).replace(' in "<unicode string>",', " at")
        raise UserError(f"cannot read {path}: {reason}") from None
    if isinstance(content, dict):
        content = next((content[key] for key in ("names", "id2label", "classes") if key in content), content)
    if isinstance(content, list):
        content = dict(enumerate(content))
    if not isinstance(content, dict):
        raise UserError(f"{path} is not a list of class names, or a map between numbers and names")
    rows: list[Row] = []
    for key, value in content.items():
        values = value if isinstance(value, list) else [value]
        if not all(isinstance(part, str) for part in values):
            raise UserError(f"in {path}, the entry {key!r} is not a class name")
        rows.append(Row(len(rows) + 1, (str(key), *map(tables.clean, values))))
    return rows


def _table(text: str) -> list[Row]:
    """Splits on the delimiter that most lines have. Without one, each line is a name."""
    for delimiter in "\t;,|":
        rows = tables.split_by(text, delimiter)
        if 10 * sum(len(row.cells) > 1 for row in rows) > 6 * len(rows):
            return [row for row in rows if len(row.cells) > 1]
    return tables.split_by(text, "\t")


def _lines(text: str) -> list[Row]:
    """A line may start with the class's number or WordNet id."""
    rows = tables.lines(text)
    matches = [re.fullmatch(r"(\d+|n\d{8})[\s:,;]+(.+)", row.cells[0]) for row in rows]
    split = [Row(row.line, match.groups()) for row, match in zip(rows, matches, strict=True) if match]
    if len(split) == len(rows) and (_index_column(split) == 0 or _synset_column(split) == 0):
        return split
    return rows


def _index_column(rows: list[Row]) -> int | None:
    """The column that numbers the rows from 0 or from 1, in any order."""
    for column in range(len(rows[0].cells) if rows else 0):
        numbers = {as_integer(row.cell(column)) for row in rows}
        if numbers in (set(range(len(rows))), set(range(1, len(rows) + 1))):
            return column
    return None


def _synset_column(rows: list[Row]) -> int | None:
    columns = range(len(rows[0].cells) if rows else 0)
    return next((c for c in columns if all(_SYNSET.fullmatch(row.cell(c)) for row in rows)), None)


def _from_rows(path: Path, rows: list[Row], count: int | None) -> Classes:
    if not rows:
        raise UserError(f"{path} holds no class names")
    header = None
    if len(rows[0].cells) > 1:
        # Titles and the header end where the numbering starts.
        starts = range(min(len(rows) - 1, 8))
        if start := next((start for start in starts if _index_column(rows[start:]) is not None), 0):
            header, rows = rows[start - 1], rows[start:]
    if header is None and count != len(rows) and any(map(_is_name_header, rows[0].cells)):
        header, rows = rows[0], rows[1:]
    if not rows:
        raise UserError(f"{path} holds no class names")

    index, synset = _index_column(rows), _synset_column(rows)
    width = max(len(row.cells) for row in rows)
    columns = [c for c in range(width) if any(row.cell(c) for row in rows)]
    columns = [c for c in columns if c not in (index, synset)] or columns[-1:]
    titled = [c for c in columns if header and _is_name_header(header.cell(c))]
    if len(titled) != 1 and len(columns) != 1:
        raise UserError(
            f"{path} has several columns that could be the name, or numbers that skip or repeat: "
            "give one name on each line, in class order"
        )
    column = (titled if len(titled) == 1 else columns)[0]
    if index is not None and index != column:
        rows = sorted(rows, key=lambda row: as_integer(row.cell(index)) or 0)
    if blank := next((row for row in rows if not row.cell(column)), None):
        raise UserError(f"{path}, line {blank.line}: the class has no name")
    aliases = () if synset is None else tuple(row.cell(synset) for row in rows)
    return Classes(len(rows), tuple(row.cell(column) for row in rows), aliases)


def _is_name_header(cell: str) -> bool:
    return bool(cell and _NAME_HEADER.fullmatch(re.sub(r"[\W_]", "", cell.casefold())))
