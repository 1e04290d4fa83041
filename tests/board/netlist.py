"""Reads modules of the kit, and the vendor's primitives, through Yosys."""

import json
import subprocess

from qcompile.sim.programs import require


def read_json(folder, commands):
    script = f"{commands}; blackbox =A:whitebox; write_json"
    run = subprocess.run([require("yosys"), "-q", "-p", script], cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)["modules"]


def ports_of(folder, module):
    return read_json(folder, f"read_verilog -lib {module}.v")[module]["ports"]
