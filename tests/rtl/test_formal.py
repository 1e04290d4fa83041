"""Proofs with Yosys and ABC, from any power-up state and under any inputs.

A harness in `formal/` raises `broken` when a property fails. Those with feedback are proved without a bound,
by property-directed reachability. They also raise `reached` in some state of interest, which shows that the
proof is not empty.
"""

import shutil
import subprocess
from pathlib import Path

import pytest

from qcompile.sim.programs import require
from qcompile.sim.rtl_build import RTL_FOLDER

LIMIT_SECONDS = 600
TO_GATES = "proc; flatten; memory -nordff; techmap; opt_clean; dffunmap; setundef -anyseq; aigmap"
CUT_PRODUCTS = (
    "read_verilog qc_dsp_chain.v; proc; opt_clean; expose -cut w:*.product; read_verilog -sv packing_proof.v"
)


@pytest.fixture
def run(tmp_path):
    """Runs a script in `yosys` or `yosys-abc`, among copies of the sources, and returns what it printed."""
    for source in [*RTL_FOLDER.glob("qc_*"), *Path(__file__).with_name("formal").iterdir()]:
        shutil.copy(source, tmp_path)

    def run_script(program, script):
        path = require("yosys").resolve().with_name(program)
        command = [path, "-p" if program == "yosys" else "-c", script]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=LIMIT_SECONDS)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr
        return done.stdout

    return run_script


def write_both_outputs(run, script):
    """Leaves `broken.aig` and `reached.aig`, each with that one output."""
    script += f"; {TO_GATES}; design -save all"
    for output, other in (("broken", "reached"), ("reached", "broken")):
        script += f"; design -load all; delete -output w:{other}; opt_clean; write_aiger -zinit {output}.aig"
    run("yosys", script)


@pytest.mark.parametrize("top", ["fifo_proof", "axi_read_proof", "axi_write_proof", "bursts_proof"])
def test_the_properties_hold_in_every_reachable_state(top, run):
    write_both_outputs(run, f"read_verilog -defer qc_*.v; read_verilog -sv {top}.v; hierarchy -top {top}")
    assert "Property proved" in run("yosys-abc", "read broken.aig; scleanup; pdr")
    assert "was asserted" in run("yosys-abc", "read reached.aig; scleanup; pdr")


def test_a_packed_product_is_its_two_products(run):
    """A decision diagram takes a second here, where a SAT solver takes many minutes."""
    write_both_outputs(run, f"{CUT_PRODUCTS}; hierarchy -top product_proof")
    assert "UNSATISFIABLE" in run("yosys-abc", "read broken.aig; scleanup; collapse; strash; sat").split()
    assert "SATISFIABLE" in run("yosys-abc", "read reached.aig; scleanup; sat").split()


def test_a_cascade_keeps_its_two_sums_apart(run):
    script = f"{CUT_PRODUCTS}; prep -flatten -top cascade_proof; sat -seq 8 -prove-skip 7 -prove broken 0"
    assert "no model found: SUCCESS" in run("yosys", script)
