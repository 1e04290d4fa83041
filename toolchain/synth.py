"""`qcompile synth`: the overlay's resources and logic depth in Yosys, against each target's limits.

The hierarchy is kept while mapping, so that a repeated lane is mapped once, and flattened for timing. Yosys
knows nothing of routing: the delays check the depth of the logic and do not prove that timing closes.
"""

import json
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from qcompile import rtl
from qcompile.compiler.targets import Target
from qcompile.quantizer.errors import UserError
from qcompile.sim.programs import require

RTL_FOLDER = Path(rtl.__file__).parent
TOP = "qc_overlay"
DOUBLED_CLOCK_MODULES = ("qc_array", "qc_weight_phase", "qc_twin_multiply")

LUT_SHARE = 0.75
BRAM_AND_DSP_SHARE = 0.95

_STAGES = ("mapping", "timing the doubled clock", "timing the whole overlay")

# What one primitive takes. Distributed RAM and shift registers are built from LUTs, and count as such.
_COSTS: dict[str, tuple[str, float]] = {
    **dict.fromkeys(("INV", "LUT1", "LUT2", "LUT3", "LUT4", "LUT5", "LUT6"), ("lut", 1)),
    **dict.fromkeys(("SRL16E", "SRLC16E", "SRLC32E", "RAM32X1S", "RAM64X1S"), ("lut", 1)),
    **dict.fromkeys(("RAM32X1D", "RAM64X1D", "RAM128X1S"), ("lut", 2)),
    **dict.fromkeys(("RAM32M", "RAM64M", "RAM128X1D", "RAM256X1S"), ("lut", 4)),
    **dict.fromkeys(("RAM32M16", "RAM64M8", "RAM256X1D", "RAM512X1S"), ("lut", 8)),
    **dict.fromkeys(("RAM32X16DR8", "RAM64X8SW"), ("lut", 8)),
    **dict.fromkeys(("FDRE", "FDSE", "FDCE", "FDPE", "FDRE_1", "FDSE_1"), ("ff", 1)),
    **dict.fromkeys(("RAMB18E1", "RAMB18E2"), ("bram36", 0.5)),
    **dict.fromkeys(("RAMB36E1", "RAMB36E2"), ("bram36", 1)),
    **dict.fromkeys(("DSP48E1", "DSP48E2"), ("dsp", 1)),
    **dict.fromkeys(("CARRY4", "CARRY8", "MUXF7", "MUXF8", "MUXF9", "BUFG", "IBUF", "OBUF"), ("lut", 0)),
}


@dataclass(frozen=True)
class Resources:
    lut: int
    ff: int
    bram36: float
    dsp: int


@dataclass(frozen=True)
class ModuleUse:
    """What all instances of a module take together, without their submodules."""

    name: str
    instances: int
    resources: Resources


@dataclass(frozen=True)
class WorstPath:
    delay_ns: float
    limit_ns: float
    start: str
    end: str
    cells: tuple[str, ...]  # the type of each cell on the way


@dataclass(frozen=True)
class Synthesis:
    target: str
    yosys_version: str
    resources: Resources
    limits: Resources
    fabric: WorstPath
    doubled_clock: WorstPath
    modules: tuple[ModuleUse, ...]
    untimed: tuple[str, ...]  # reasons why the two paths would not be the whole truth

    @property
    def problems(self) -> list[str]:
        """One sentence for each rule that is broken."""
        limits = asdict(self.limits)
        over = [
            f"{used:,g} {name.upper()} is over the limit of {limits[name]:,g}"
            for name, used in asdict(self.resources).items()
            if used > limits[name]
        ]
        late = [
            f"the {clock} path from {path.start} to {path.end} takes {path.delay_ns:.3f} ns, "
            f"over the limit of {path.limit_ns} ns"
            for clock, path in (("fabric", self.fabric), ("doubled-clock", self.doubled_clock))
            if path.delay_ns > path.limit_ns
        ]
        return [*over, *late, *self.untimed]

    def to_json(self) -> dict[str, Any]:
        details = asdict(self)
        return {
            **details.pop("resources"),
            "logic_delay_ns": self.fabric.delay_ns,
            "doubled_clock_delay_ns": self.doubled_clock.delay_ns,
            "problems": self.problems,
            **details,
        }


def synthesize(
    target: Target,
    progress: Callable[[str, int, int], None] | None = None,
    *,
    sources: Path = RTL_FOLDER,
    timed_netlists: Path | None = None,
) -> Synthesis:
    """Maps and times the overlay. `timed_netlists` is a folder for JSON netlists that carry arrival times."""
    # Yosys has no delays for UltraScale cells, so that configuration is mapped again as 7-series for timing.
    ultrascale = target.family == "zynqmp"
    stages = ("mapping for UltraScale+", *_STAGES) if ultrascale else _STAGES
    script = [
        *([*_stage(stages[0]), *_map(target, "xcup", "QC_DSP48E2"), "design -reset"] if ultrascale else []),
        *_stage(_STAGES[0]),
        *_map(target, "xc7", "QC_DSP48E1"),
        *_time(write_netlists=timed_netlists is not None),
    ]

    def on_stage(stage: str) -> None:
        if progress:
            progress(stage, stages.index(stage), len(stages))

    with tempfile.TemporaryDirectory(prefix="qcompile-synth-") as name:
        folder = Path(name)
        for source in sources.glob("qc_*"):
            shutil.copy(source, folder)
        _run_yosys(script, folder, on_stage)
        if timed_netlists:
            for netlist in folder.glob("*_netlist.json"):
                shutil.move(netlist, timed_netlists / netlist.name)
        if progress:
            progress(stages[-1], len(stages), len(stages))
        return _read_results(target, folder, "xcup" if ultrascale else "xc7")


def _stage(name: str) -> list[str]:
    return [f"log -stderr -nolog STAGE {name}"]


def _map(target: Target, family: str, dsp_macro: str) -> list[str]:
    parameters = " ".join(f"-chparam {name} {value}" for name, value in target.verilog_parameters().items())
    return [
        f"read_verilog -defer -D{dsp_macro} qc_*.v",
        f"hierarchy -top {TOP} {parameters}",
        f"synth_xilinx -family {family} -top {TOP}",
        # Without a top, `stat` gives each module's own cells and no summary, which is all that is read.
        "setattr -mod -unset top",
        f"tee -q -o {family}.json stat -json",
        f"setattr -mod -set top 1 {TOP}",
    ]


def _time(write_netlists: bool) -> list[str]:
    doubled = " ".join(f"A:src={name}.v:*" for name in DOUBLED_CLOCK_MODULES)

    def sta(name: str, modules: str) -> list[str]:
        return [
            f"flatten {modules}",
            "delete t:$scopeinfo",
            f"opt_clean -purge {modules}",
            f"splitnets {modules}",  # `sta` rewrites a whole bus's arrival times for each bit
            f"tee -q -o {name}.sta sta {modules}",
            *([f"json -o {name}_netlist.json {modules}"] if write_netlists else []),
        ]

    return [
        # Mapping leaves carry chains, and its own copies of the distributed RAMs, without their delays.
        "delete =A:blackbox =A:whitebox",
        "read_verilog -lib -specify -overwrite +/xilinx/cells_sim.v",
        "setparam -unset INIT t:LUT* t:FD*",  # or `sta` derives a module for each truth table
        "rename -wire t:FD*",
        "setattr -unset src t:* w:*",
        *_stage(_STAGES[1]),
        *sta("doubled", doubled),
        f"setattr -unset sta_arrival -set doubled 1 {doubled}",
        *_stage(_STAGES[2]),
        *sta("fabric", TOP),
        f"cd {TOP}",
        "select -write strays.txt i:clk2x %co*:+IBUF,BUFG %a %co1 c:* %i t:*BUF* %d a:doubled %d",
    ]


def _run_yosys(script: list[str], folder: Path, on_stage: Callable[[str], None]) -> None:
    (folder / "synth.ys").write_text("\n".join(script) + "\n")
    command = [str(require("yosys")), "-qq", "synth.ys"]
    messages = []
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as yosys:
        for line in yosys.stdout or ():
            if line.startswith("STAGE "):
                on_stage(line.removeprefix("STAGE ").strip())
            else:
                messages.append(line)
    if yosys.returncode:
        raise UserError(f"Yosys stopped with status {yosys.returncode}:\n{''.join(messages[-20:])}")


def _read_results(target: Target, folder: Path, family: str) -> Synthesis:
    statistics = json.loads(re.sub(r",\s*}\s*$", "}", (folder / f"{family}.json").read_text()))
    modules = _module_uses(
        {name.lstrip("\\"): module["num_cells_by_type"] for name, module in statistics["modules"].items()}
    )
    total: Counter[str] = Counter()
    for module in modules:
        total.update(asdict(module.resources))

    fabric, doubled = ((folder / f"{name}.sta").read_text() for name in ("fabric", "doubled"))
    untimed = [
        f"Yosys has no delays for {cell}, so the paths through it were not timed"
        for cell in sorted(set(re.findall(r"'(\S+)' (?:has no timing arcs|not recognised|is not a)", fabric)))
    ]
    if strays := (folder / "strays.txt").read_text().split():
        untimed.append(
            f"{len(strays)} cells on the doubled clock, such as {_plain_name(strays[0])}, "
            f"are outside {', '.join(DOUBLED_CLOCK_MODULES)}"
        )

    chip = target.chip
    limit_ns = 4.0 if target.clock_mhz <= 150 else 3.0
    return Synthesis(
        target=target.name,
        yosys_version=statistics["creator"].split()[1],
        resources=_resources(total),
        limits=Resources(
            lut=int(chip.lut * LUT_SHARE),
            ff=chip.ff,
            bram36=int(chip.bram36 * BRAM_AND_DSP_SHARE),
            dsp=int(chip.dsp * BRAM_AND_DSP_SHARE),
        ),
        fabric=_worst_path(fabric, limit_ns),
        doubled_clock=_worst_path(doubled, limit_ns / 2),
        modules=modules,
        untimed=tuple(untimed),
    )


def _resources(amounts: Mapping[str, float]) -> Resources:
    return Resources(int(amounts["lut"]), int(amounts["ff"]), amounts["bram36"], int(amounts["dsp"]))


def _module_uses(cells: Mapping[str, Mapping[str, int]]) -> tuple[ModuleUse, ...]:
    """`cells[module][kind]` counts a module's primitives and submodules. The largest module comes first."""
    instances: Counter[str] = Counter()
    amounts: dict[str, dict[str, float]] = {}

    def visit(module: str, copies: int) -> None:
        name = module.split("\\")[1] if module.startswith("$paramod") else module
        instances[name] += copies
        own = amounts.setdefault(name, dict.fromkeys(("lut", "ff", "bram36", "dsp"), 0))
        for kind, count in cells[module].items():
            if kind in cells:
                visit(kind, copies * count)
            elif kind in _COSTS:
                resource, cost = _COSTS[kind]
                own[resource] += copies * count * cost
            else:
                raise UserError(f"{name} maps to a {kind}, whose size is not known")

    visit(TOP, 1)
    uses = (ModuleUse(name, copies, _resources(amounts[name])) for name, copies in instances.items())
    return tuple(sorted(uses, key=lambda use: -use.resources.lut))


def _worst_path(report: str, limit_ns: float) -> WorstPath:
    """The longest of the paths that `sta` prints, one for each module, from the end backwards."""
    paths = re.findall(r"^Latest arrival time in .* is (\d+):\n((?:(?: |Warning: Crit).*\n)+)", report, re.M)
    delay_ps, lines = max(paths, key=lambda path: int(path[0]))
    steps = re.findall(r"^ +\d+ +(\S.*) \((\w+|<primary [a-z]+>)[^()]*\)$", lines, re.M)[::-1]
    buffers = [index for index, (_, kind) in enumerate(steps) if kind in ("IBUF", "BUFG")]
    if buffers and steps[buffers[-1]][1] == "BUFG":
        steps = steps[buffers[-1] + 1 :]
    elif re.fullmatch(r"\\clk(2x)?", steps[0][0]):
        steps = steps[1:]
    return WorstPath(
        delay_ns=int(delay_ps) / 1000,
        limit_ns=limit_ns,
        start=_plain_name(steps[0][0]),
        end=_plain_name(steps[-1][0]),
        cells=tuple(kind for _, kind in steps if kind.isalnum() and not kind.endswith("BUF")),
    )


def _plain_name(cell: str) -> str:
    return re.sub(rf"^{TOP}/|\$flatten|\\FD\w+$|\\| ", "", cell)
