"""Models of the Xilinx primitives: Yosys's own, and ours in `xilinx/` for those that it lacks."""

import re
import subprocess
from pathlib import Path

from qcompile.sim.programs import require

OURS = Path(__file__).with_name("xilinx")


def models():
    """One Verilog text."""
    log = subprocess.check_output(
        [require("yosys"), "-p", "read_verilog -lib +/xilinx/cells_sim.v"], text=True
    )
    theirs = Path(re.search(r"Parsing Verilog input from `(.*)' to AST", log)[1]).read_text()
    theirs = re.sub(r"^module RAMB(18|36)E1 .*?^endmodule", "", theirs, flags=re.M | re.S)
    return "\n".join([theirs, *(path.read_text() for path in sorted(OURS.iterdir()))])
