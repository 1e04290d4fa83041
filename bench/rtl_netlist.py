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
from tests.rtl.primitives import models
from tests.rtl.streams import LEVELS, SMALL


def synthesize(target: Target, netlist: Path) -> None:
    parameters = " ".join(f"-chparam {name} {value}" for name, value in target.verilog_parameters().items())
    script = [
        "read_verilog -defer -DQC_DSP48E1 qc_*.v",
        f"hierarchy -top qc_overlay {parameters}",
        "synth_xilinx -family xc7 -top qc_overlay -noiopad -noclkbuf",
        "splitnets */w:* qc_overlay/engine_running %d",
        "opt_clean",
        f'write_verilog -noattr "{netlist.absolute()}"',
    ]
    subprocess.run([require("yosys"), "-qq", "-p", "; ".join(script)], cwd=RTL_FOLDER, check=True)


def write_sources(target: Target, netlist: str, folder: Path) -> None:
    """Leaves sources in `folder` that the bench builds as it does the real ones."""
    # Without their contents, the block RAMs start as noise like every other register.
    netlist = re.sub(r"^ *\.INITP?_\w\w\(256'.*\n", "", netlist, flags=re.M)
    declarations = "".join(f"parameter {name} = 0;" for name in target.verilog_parameters())
    netlist = re.sub(r"^(module qc_overlay\(.*?\);)", rf"\1 {declarations}", netlist, flags=re.M | re.S)
    (folder / "qc_overlay.v").write_text(netlist)
    (folder / "qc_models.v").write_text(models())


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--lanes", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=2, help="streams of each level")
    parser.add_argument("--netlist", type=Path, help="keep the netlist in this file, or reuse the one there")
    arguments = parser.parse_args()
    target = replace(SMALL, lanes=arguments.lanes, weight_rows=128)
    with tempfile.TemporaryDirectory() as folder:
        netlist = arguments.netlist or Path(folder, "netlist.v")
        if not netlist.exists():
            print("synthesizing", flush=True)
            synthesize(target, netlist)
        write_sources(target, netlist.read_text(), Path(folder))
        print("building the simulator", flush=True)
        options = BenchOptions(build=Build(rtl_folder=Path(folder), optimise=False))
        return int(not sweep(target, LEVELS, range(arguments.seeds), options, keep_going=True))


if __name__ == "__main__":
    sys.exit(main())
