"""Writes the tables of docs/operators.md from the checks: `python -m tests.quantizer.importer.manual`."""

import re
from pathlib import Path

from qcompile.compiler import limits as sizes
from qcompile.quantizer import limits

PAGE = Path(__file__).parents[3] / "docs" / "operators.md"


def table(header, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def sentence(text):
    return f"{text[0].upper()}{text[1:]}."


def refreshed(page):
    """The page with each table, known by its header, as the checks now give it."""
    tables = {
        ("ONNX operators", "Run on", "Notes"): [
            (", ".join(family.operators), family.where, family.notes) for family in limits.FAMILIES
        ],
        ("Operators", "Rule", "Change to make"): [(x.applies_to, x.rule, x.advice) for x in limits.LIMITS],
        ("Size", "Change to make"): [(sentence(x.rule), sentence(x.remedy)) for x in sizes.LIMITS],
    }
    for header, rows in tables.items():
        (old,) = re.findall(rf"^\| {header[0]} \|.*\n(?:\|.*\n)*", page, re.MULTILINE)
        page = page.replace(old, table(header, rows))
    return page


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text()))
