"""Prints the resource and logic-depth table of docs/boards.md, from Yosys.

    python bench/fit.py [TARGET...] [--modules] [--paths N]

Exits with status 1 if a target breaks a rule.
"""

import argparse
import json
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from qcompile.compiler.targets import TARGETS
from qcompile.synth import Synthesis, synthesize

CLOCK_PINS = {"C", "CLK", "WCLK", "CLKARDCLK", "CLKBWRCLK"}
CLOCKED = ("FD", "DSP", "RAM", "SRL")
WRITE_THROUGH_PS = 1300  # a distributed RAM's output that is no later than this came from its clock


def table_row(result: Synthesis) -> str:
    limits = asdict(result.limits)
    cells = [f"{used:,g} / {limits[name]:,}" for name, used in asdict(result.resources).items()]
    cells += [f"{path.delay_ns:.2f} / {path.limit_ns}" for path in (result.fabric, result.doubled_clock)]
    return f"| `{result.target}` | {' | '.join(cells)} |"


def plain(name: str) -> str:
    return re.sub(r"\$flatten|\\FD\w+$|\\|\[\d+\]|\$\d+", "", name)


def latest_paths(module: dict[str, Any]) -> Iterator[tuple[int, str]]:
    """The latest arrival, in picoseconds and without set-up time, at each register or memory.

    `sta` names only the worst path. The others are traced back here, through each cell's latest input.
    """
    arrival = {
        bit: int(time_ps)
        for net in module["netnames"].values()
        for bit, time_ps in zip(net["bits"], net["attributes"].get("sta_arrival", "").split(), strict=False)
    }

    def pins(cell: dict[str, Any], direction: str) -> Iterator[tuple[str, int]]:
        for port, bits in cell["connections"].items():
            if cell["port_directions"][port] == direction and port not in CLOCK_PINS:
                yield from ((port, bit) for bit in bits if bit in arrival)

    cells = {name: cell for name, cell in module["cells"].items() if "port_directions" in cell}
    driver = {bit: name for name, cell in cells.items() for _, bit in pins(cell, "output")}

    ends: dict[str, int] = {}
    for name, cell in cells.items():
        if cell["type"].startswith(CLOCKED):
            for port, bit in pins(cell, "input"):
                end = f"{plain(name)}.{port}"
                ends[end] = max(ends.get(end, bit), bit, key=arrival.__getitem__)

    for end, last in sorted(ends.items(), key=lambda item: -arrival[item[1]]):
        bit, start, kinds = last, "an input", []
        while bit in driver:
            start, cell = plain(driver[bit]), cells[driver[bit]]
            kinds.append(cell["type"])
            earlier = [other for _, other in pins(cell, "input") if arrival[other] < arrival[bit]]
            clocked_read = cell["type"].startswith("RAM") and arrival[bit] < WRITE_THROUGH_PS
            if not earlier or cell["type"].startswith(("FD", "DSP", "RAMB", "SRL")) or clocked_read:
                break
            bit = max(earlier, key=arrival.__getitem__)
        yield arrival[last], f"{start} -> {end}: {' '.join(reversed(kinds))}"


def print_paths(folder: Path, count: int) -> None:
    for netlist in sorted(folder.glob("*.json")):
        for name, module in json.loads(netlist.read_text())["modules"].items():
            print(f"\nLatest arrivals in {re.findall(r'qc_[a-z_]+', name)[0]}, without set-up times:")
            for _, (time_ps, path) in zip(range(count), latest_paths(module), strict=False):
                print(f"{time_ps / 1000:7.3f}  {path}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("targets", nargs="*", default=list(TARGETS), metavar="TARGET")
    parser.add_argument("--modules", action="store_true", help="also list each module's resources")
    parser.add_argument("--paths", type=int, default=0, metavar="N", help="also list the N latest registers")
    arguments = parser.parse_args()

    results = []
    for name in arguments.targets:
        started = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            result = synthesize(TARGETS[name], timed_netlists=Path(folder) if arguments.paths else None)
            print(f"\n{name}: {time.monotonic() - started:.0f} s in Yosys {result.yosys_version}")
            for path in (result.fabric, result.doubled_clock):
                print(f"{path.delay_ns:7.3f}  {path.start} -> {path.end}: {' '.join(path.cells)}")
            print_paths(Path(folder), arguments.paths)
        for use in result.modules if arguments.modules else ():
            amounts = "".join(f"{used:>9,g} {kind}" for kind, used in asdict(use.resources).items())
            print(f"{use.instances:>5} x {use.name:<24}{amounts}")
        for problem in result.problems:
            print(f"PROBLEM: {problem}", flush=True)
        results.append(result)

    print("\n| Target | LUT | FF | BRAM36 | DSP | Fabric, ns | Doubled clock, ns |\n" + "|---" * 7 + "|")
    print("\n".join(table_row(result) for result in results))
    return int(any(result.problems for result in results))


if __name__ == "__main__":
    sys.exit(main())
