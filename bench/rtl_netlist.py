"""Runs the random instruction streams on Yosys's Xilinx netlist of a small overlay, in place of its source.

    python -m bench.rtl_netlist

This covers what simulating the source cannot: the DSP primitives, the mapping of memories, and any construct
that synthesis reads differently.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from qcompile.compiler.targets import Target
from qcompile.sim.programs import require
from qcompile.sim.rtl import BenchOptions
from qcompile.sim.rtl_build import RTL_FOLDER, Build
from tests.rtl.compare import sweep
from tests.rtl.streams import LEVELS, SMALL

MODELS_FOLDER = Path(__file__).parents[1] / "tests/rtl/xilinx"


def yosys(*script: str) -> str:
    return subprocess.check_output([require("yosys"), "-p", "; ".join(script)], cwd=RTL_FOLDER, text=True)


def synthesize(target: Target, netlist: Path) -> None:
    parameters = " ".join(f"-chparam {name} {value}" for name, value in target.verilog_parameters().items())
    yosys(
        "read_verilog -defer -DQC_DSP48E1 qc_*.v",
        f"hierarchy -top qc_overlay {parameters}",
        "synth_xilinx -family xc7 -top qc_overlay -noiopad -noclkbuf",
        f'write_verilog -noattr "{netlist.absolute()}"',
    )


def write_sources(target: Target, netlist: Path, folder: Path) -> None:
    """Leaves sources in `folder` that the bench builds as it does the real ones."""
    top = folder / "qc_overlay.v"
    log = yosys(
        "read_verilog -lib +/xilinx/cells_sim.v",
        f'read_verilog "{netlist.absolute()}"',
        "hierarchy -top qc_overlay",
        f'techmap -map "{MODELS_FOLDER / "gates.v"}"',
        "flatten -noscopeinfo",
        "splitnets w:* w:engine_running %d",
        "setattr -set keep 1 w:engine_running",
        "opt_clean -purge",
        "rename -hide c:* w:* w:engine_running %d",
        f'write_verilog -noattr "{top}"',
    )
    # Without their contents, the block RAMs start as noise like every other register.
    text = re.sub(r"^ *\.INITP?_\w\w\(256'.*\n", "", top.read_text(), flags=re.M)
    declarations = "".join(f"parameter {name} = 0;" for name in target.verilog_parameters())
    top.write_text(text.replace(");", f"); {declarations}", 1))

    theirs = Path(re.findall(r"Parsing Verilog input from `(.*cells_sim.v)'", log)[0]).read_text()
    theirs = re.sub(r"^module RAMB(18|36)E1 .*?^endmodule", "", theirs, flags=re.M | re.S)
    (folder / "qc_models.v").write_text(theirs + (MODELS_FOLDER / "block_ram.v").read_text())


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("levels", nargs="*", default=LEVELS, metavar="LEVEL", help=f"of: {' '.join(LEVELS)}")
    parser.add_argument("--lanes", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=1, help="streams of each level")
    parser.add_argument("--netlist", type=Path, help="keep the netlist in this file, or reuse the one there")
    arguments = parser.parse_args()
    target = replace(SMALL, lanes=arguments.lanes, weight_rows=128)
    with tempfile.TemporaryDirectory() as folder:
        netlist = arguments.netlist or Path(folder, "netlist.v")
        if not netlist.exists():
            print("synthesizing", flush=True)
            synthesize(target, netlist)
        write_sources(target, netlist, Path(folder))
        print("building the simulator", flush=True)
        options = BenchOptions(build=Build(rtl_folder=Path(folder), optimise=False))
        return int(not sweep(target, arguments.levels, range(arguments.seeds), options, keep_going=True))


if __name__ == "__main__":
    sys.exit(main())
