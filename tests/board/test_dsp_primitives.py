"""The DSP chain as each board builds it, on Yosys's model of the slice, and its behavioural twin."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from qcompile.sim.programs import require
from qcompile.synth import RTL_FOLDER

LATENCY, COUNT = 7, 600


@pytest.mark.parametrize("macro", ["QC_TWIN", "QC_DSP48E1", "QC_DSP48E2"])
def test_the_chain_gives_both_dot_products_seven_cycles_later(tmp_path, macro):
    rng = np.random.default_rng(0)
    weights = rng.integers(-250, 251, (COUNT, 4, 2)).clip(-127, 127)
    activations = rng.integers(-250, 251, (COUNT, 4)).clip(-128, 127)
    weights[:4] = np.reshape([(127, 127), (127, -127), (-127, 127), (-127, -127)], (4, 1, 2))
    activations[:4] = -128

    vectors = np.zeros((COUNT + LATENCY, 12), np.int8)
    for n in range(4):
        vectors[n : n + COUNT, n] = activations[:, n]
        vectors[n : n + COUNT, 4 + 2 * n : 6 + 2 * n] = weights[:, n]
    (tmp_path / "vectors.hex").write_text("".join(row[::-1].tobytes().hex() + "\n" for row in vectors))

    models = require("yosys").resolve().parents[1] / "share/yosys/xilinx/cells_sim.v"
    sources = [Path(__file__).with_name("dsp_bench.v"), RTL_FOLDER / "qc_dsp_chain.v"]
    options = ["-g2012", f"-D{macro}", "-s", "dsp_bench", f"-Pdsp_bench.CYCLES={len(vectors)}", "-o", "bench"]
    subprocess.run([require("iverilog"), *options, models, *sources], cwd=tmp_path, check=True)
    printed = subprocess.check_output([require("vvp"), "-n", "bench"], cwd=tmp_path, text=True).split()

    low, high = np.einsum("fnw,fn->wf", weights, activations)
    assert [int(line, 16) for line in printed[LATENCY:]] == list((high % 2**17 << 17) + low + 2**16)
