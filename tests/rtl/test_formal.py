"""Unbounded proofs, by Yosys and ABC's property-directed reachability.

A harness in `formal/` raises `broken` when a property fails, from any power-up state and under any inputs.
It also raises `reached` in some state of interest, which shows that the proof is not empty.
"""

import shutil
import subprocess
from pathlib import Path

import pytest

from qcompile.sim.programs import require
from qcompile.sim.rtl_build import RTL_FOLDER

HARNESSES = Path(__file__).with_name("formal")
LIMIT_SECONDS = 200
PROOFS = [
    ("fifo_proof", {"DEPTH": 4}),
    ("axi_read_proof", {}),
    ("axi_write_proof", {"BUS_BYTES": 8}),
    ("bursts_proof", {"BUS_BYTES": 8}),
]


def can_rise(top, parameters, folder):
    """For `broken` and `reached`: whether any run at all raises it."""
    for source in [*RTL_FOLDER.glob("qc_*"), HARNESSES / f"{top}.v"]:
        shutil.copy(source, folder)
    settings = "".join(f" -chparam {name} {value}" for name, value in parameters.items())
    script = [
        "read_verilog -defer qc_*.v",
        f"read_verilog -defer -sv {top}.v",
        f"hierarchy -top {top}{settings}",
        "proc; flatten; memory -nordff; techmap; opt_clean; dffunmap; setundef -anyseq; aigmap",
        "design -save all",
    ]
    for output, other in (("broken", "reached"), ("reached", "broken")):
        script.append(
            f"design -load all; delete -output w:{other}; opt_clean; write_aiger -zinit {output}.aig"
        )
    yosys = require("yosys")
    subprocess.run([yosys, "-q", "-p", "; ".join(script)], cwd=folder, check=True)
    answers = {}
    for output in ("broken", "reached"):
        command = [yosys.with_name("yosys-abc"), "-c", f"read {output}.aig; scleanup; pdr -T {LIMIT_SECONDS}"]
        log = subprocess.check_output(command, cwd=folder, text=True)
        assert "Property proved" in log or "was asserted" in log, log
        answers[output] = "was asserted" in log
    return answers


@pytest.mark.parametrize(("top", "parameters"), PROOFS, ids=str)
def test_the_properties_hold_in_every_reachable_state(top, parameters, tmp_path):
    assert can_rise(top, parameters, tmp_path) == {"broken": False, "reached": True}
