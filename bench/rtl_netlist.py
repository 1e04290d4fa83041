"""Runs the random instruction streams on Yosys's Xilinx netlist of a small overlay, in place of its source.

    python -m bench.rtl_netlist

This covers what simulating the source cannot: the DSP primitives, the mapping of memories, and any construct
that synthesis reads differently.
"""

import argparse
import re
import shutil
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


def write_netlist(target: Target, folder: Path) -> None:
    """Leaves sources in `folder` that the bench builds as it does the real ones."""
    parameters = target.verilog_parameters()
    script = [
        "read_verilog -defer -DQC_DSP48E1 qc_*.v",
        "hierarchy -top qc_overlay"
        + "".join(f" -chparam {name} {value}" for name, value in parameters.items()),
        "synth_xilinx -family xc7 -top qc_overlay -noiopad -noclkbuf",
        "splitnets */w:* qc_overlay/engine_running %d",
        "opt_clean",
        "write_verilog -noattr netlist.v",
    ]
    with tempfile.TemporaryDirectory() as work:
        for source in RTL_FOLDER.glob("qc_*"):
            shutil.copy(source, work)
        subprocess.run([require("yosys"), "-qq", "-p", "; ".join(script)], cwd=work, check=True)
        netlist = Path(work, "netlist.v").read_text()
    # Without their contents, the block RAMs start as noise like every other register.
    netlist = re.sub(r"^ *\.INITP?_[0-9A-F]{1,2}\(\d{2,}'h.*\n", "", netlist, flags=re.M)
    declarations = "".join(f"parameter {name} = 0;" for name in parameters)
    netlist = re.sub(r"^(module qc_overlay\(.*?\);)", rf"\1 {declarations}", netlist, flags=re.M | re.S)
    (folder / "qc_overlay.v").write_text(netlist)
    (folder / "qc_models.v").write_text(models())


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--lanes", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=5, help="streams of each level")
    arguments = parser.parse_args()
    target = replace(SMALL, lanes=arguments.lanes, weight_rows=128)
    with tempfile.TemporaryDirectory() as folder:
        print("synthesizing, then building the simulator", flush=True)
        write_netlist(target, Path(folder))
        options = BenchOptions(build=Build(rtl_folder=Path(folder)))
        return int(not sweep(target, LEVELS, range(arguments.seeds), options))


if __name__ == "__main__":
    sys.exit(main())
