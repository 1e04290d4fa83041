"""Text tables as people and spreadsheets save them."""

import csv
import io
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer

from qcompile.quantizer.errors import UserError

MAX_TEXT_BYTES = 512 << 20


@dataclass(frozen=True)
class Row:
    line: int
    cells: tuple[str, ...]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_text(path: Path) -> str:
    if not path.is_file():
        raise UserError(f"{path} does not exist")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise UserError(f"{path} is larger than {MAX_TEXT_BYTES >> 20} MB: split it")
    match = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if match is None or "\0" in str(match):
        raise UserError(f"{path} is not a text file: save it as CSV in UTF-8")
    return str(match)


def clean(text: str) -> str:
    """One spelling for text that looks the same. macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip().strip("\x1a\u200b\ufeff")


def lines(text: str) -> list[Row]:
    """Each line that is not blank, as one cell."""
    numbered = enumerate(io.StringIO(text, newline=None), 1)
    return [Row(number, (cell,)) for number, line in numbered if (cell := clean(line))]


def split_by(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=delimiter != "\t"
    )
    try:
        rows = [Row(reader.line_num, tuple(map(clean, cells))) for cells in reader]
    except csv.Error:
        return []
    return [row for row in rows if any(row.cells)]


def splittings(text: str) -> Iterator[list[Row]]:
    """Each way that the text may divide into cells. The caller knows what a right one holds."""
    for delimiter in ",;\t|":
        if delimiter in text:
            yield split_by(text, delimiter)
    whole = lines(text)
    yield [Row(row.line, tuple(cell.strip('"') for cell in row.cells[0].rsplit(None, 1))) for row in whole]
    yield [Row(row.line, tuple(cell.strip('"') for cell in row.cells[0].split(None, 1))) for row in whole]
    yield split_by(text, " ")
