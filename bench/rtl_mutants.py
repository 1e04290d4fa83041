"""Injects random faults into the Verilog, one at a time, and shows which the tests catch. Run from the root:

    python -m bench.rtl_mutants

One build holds every mutant, and an environment variable switches one on.
"""

import functools
import os
import random
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from bench.mutation import Mutant, parse_arguments, try_all
from qcompile.sim.rtl_build import RTL_FOLDER, Build
from tests.rtl import compare, streams
from tests.rtl.suite import TESTS, changed_benches

SWAPS = {
    " && ": " || ",
    " || ": " && ",
    " == ": " != ",
    " != ": " == ",
    " + ": " - ",
    " - ": " + ",
    " < ": " <= ",
    " > ": " >= ",
    " >= ": " > ",
    " ^ ": " | ",
    " & ": " | ",
    " | ": " & ",
    " << ": " >> ",
    "1'b0": "1'b1",
    "1'b1": "1'b0",
}
# Comments, what only synthesis sees, and whatever must stay a constant.
LEFT_ALONE = re.compile(
    r"//[^\n]*|^`ifdef QC_DSP_PRIMITIVE.*?^`else\n(?! +DSP| +\.D)|\b(?:localparam|parameter)\b[^;]*"
    r"|\binitial\b[^\n]*|\bfor \([^)]*\)|\{\([^(){}]*\)\{|\[[^\[\]]*(?:\[[^\[\]]*\][^\[\]]*)*\]",
    re.M | re.S,
)
CONDITION = re.compile(r"\bif \(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)")
ASSIGNED = re.compile(r" <?= ([^;]*);")
SWITCH = """integer mutant;
    initial mutant = $c("atoi(getenv(\\"QC_MUTANT\\"))");
"""


def blank(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda match: "#" * len(match[0]), text)


def mutants_of(path: Path) -> Iterator[list[Mutant]]:
    """For each condition and each assigned value, the ways to get it wrong."""
    text = path.read_text()
    code = blank(LEFT_ALONE, text)
    for site in [*CONDITION.finditer(code), *ASSIGNED.finditer(blank(CONDITION, code))]:
        start, end = site.span(1)
        before, condition = text[start:end], site.re is CONDITION
        if condition and not re.search(r"(?<!\$)\b[a-z]{2}", site[1]):  # it chooses what to generate
            continue
        afters = ["1'b0"] * condition + [
            before[: match.start()] + SWAPS.get(match[0], "") + before[match.end() :]
            for match in re.finditer("|".join([*map(re.escape, SWAPS), r"[!~](?=\w)"]), site[1])
        ]
        if afters:
            line = text.count("\n", 0, start) + 1
            yield [Mutant(path.name, line, start, end, before, after) for after in afters]


def write_sources(mutants: list[Mutant], folder: Path) -> None:
    texts = {path.name: path.read_text() for path in RTL_FOLDER.glob("qc_*")}
    for number, mutant in sorted(enumerate(mutants), key=lambda item: -item[1].start):
        choice = f"qc_overlay.mutant == {number} ? ({mutant.after}) : ({mutant.before})"
        texts[mutant.file] = texts[mutant.file][: mutant.start] + choice + texts[mutant.file][mutant.end :]
    texts["qc_overlay.v"] = texts["qc_overlay.v"].replace("endmodule", f"{SWITCH}endmodule")
    for name, text in texts.items():
        (folder / name).write_text(text)


def main() -> int:
    arguments = parse_arguments(__doc__, count=50)
    draw = random.Random(arguments.seed)
    sites = [site for path in sorted(RTL_FOLDER.glob("qc_*.v")) for site in mutants_of(path)]
    mutants = [draw.choice(site) for site in draw.sample(sites, arguments.mutants)]
    print(f"{len(mutants)} mutants, from {len(sites)} places", flush=True)

    def switch_on(number: int) -> None:
        os.environ["QC_MUTANT"] = str(number)

    # The first run, with no mutant, makes every stream and its answer for all the others.
    streams.random_stream = functools.cache(streams.random_stream)
    compare.emulate = functools.cache(compare.emulate)
    with tempfile.TemporaryDirectory() as folder:
        write_sources(mutants, Path(folder))
        with changed_benches(lambda: {"build": Build(rtl_folder=Path(folder))}):
            switch_on(-1)
            if status := pytest.main(["-q", "-x", *TESTS]):
                return status
            return try_all(TESTS, mutants, arguments.only, switch_on)


if __name__ == "__main__":
    sys.exit(main())
