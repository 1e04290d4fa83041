"""Line coverage of the overlay under the tests that drive the Verilator bench. Run from the root:

    python -m bench.rtl_coverage

A point is a block of statements, or one side of an `if` or `case`. It is covered if any instance reaches it.
"""

import itertools
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from qcompile.sim.rtl_build import RTL_FOLDER
from tests.rtl.suite import TESTS, changed_benches

Point = tuple[str, int, int, str]  # file, line, column and kind


def read_counts(folder: Path) -> Counter[Point]:
    by_key: Counter[str] = Counter()
    for path in folder.iterdir():
        for key, count in re.findall(r"^C '(.*)' (\d+)$", path.read_text(), re.M):
            by_key[key] += int(count)
    counts: Counter[Point] = Counter()
    for key, count in by_key.items():
        fields = dict(field.split("\2") for field in key.split("\1")[1:])
        counts[fields["f"], int(fields["l"]), int(fields["n"]), fields["o"]] += count
    return counts


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        paths = (Path(folder, f"{number}.dat") for number in itertools.count())
        with changed_benches(lambda: {"coverage": next(paths)}):
            status = pytest.main(["-q", *TESTS])
        counts = read_counts(Path(folder))
    missed = sorted(point for point, count in counts.items() if not count)
    for name, line, _, kind in missed:
        print(f"{name}:{line} ({kind}): {(RTL_FOLDER / name).read_text().splitlines()[line - 1].strip()}")
    covered = len(counts) - len(missed)
    print(f"{covered} of {len(counts)} points are covered ({covered / len(counts):.1%})")
    return status


if __name__ == "__main__":
    sys.exit(main())
