"""The measuring itself, on designs small enough to know the answers; then the overlay."""

from dataclasses import replace

import pytest

from qcompile.compiler.targets import TARGETS, Chip
from qcompile.quantizer.errors import UserError
from qcompile.synth import synthesize

MODULES = {
    "qc_overlay": """
        module qc_overlay #(parameter TARGET_CODE = 0, LANES = 1, BANK_WORDS = 0, WEIGHT_ROWS = 0,
                            BUS_BYTES = 0, PROFILE_SLOTS = 0, VIDEO = 0)
                           (input clk, clk2x, input [127:0] in, output [LANES*40-1:0] sums, output phase,
                            output reg [127:0] out);
            genvar lane;
            for (lane = 0; lane < LANES; lane = lane + 1) begin : lanes
                qc_array #(16) array (clk2x, in[lane +: 64], sums[40*lane +: 40]);
            end
            qc_weight_phase weight_phase (clk2x, phase);
            reg [127:0] held;
            always @(posedge clk) held <= in;
            BODY
        endmodule""",
    "qc_array": """
        module qc_array #(parameter W = 1) (input clk2x, input [63:0] in, output reg signed [39:0] sum);
            reg signed [W-1:0] a, b, c, d;
            reg signed [2*W-1:0] ab, cd;
            reg signed [39:0] first;
            always @(posedge clk2x) begin
                {a, b, c, d} <= in;
                ab <= a * b;
                cd <= c * d;
                first <= ab;
                sum <= first + cd;
            end
        endmodule""",
    "qc_weight_phase": """
        module qc_weight_phase (input clk2x, output reg phase);
            always @(posedge clk2x) phase <= !phase;
        endmodule""",
    "qc_adder": """
        module qc_adder (input [31:0] a, b, input carry, output [32:0] sum);
            assign sum = a + b + carry;
        endmodule""",
}


def run(folder, body, target=TARGETS["zynq7045"], **options):
    for name, text in MODULES.items():
        (folder / f"{name}.v").write_text(text.replace("BODY", body))
    return synthesize(replace(target, lanes=3), sources=folder, **options)


def test_a_carry_chain_is_timed_across_modules_and_named(tmp_path):
    stages = []
    body = """
        wire [32:0] low, high;
        reg [63:0] total;
        qc_adder first (held[31:0], held[63:32], 1'b0, low);
        qc_adder second (held[95:64], held[127:96], low[32], high);
        always @(posedge clk) {out[63:0], total} <= {total, high[31:0], low[31:0]};"""
    result = run(tmp_path, body, progress=lambda *stage: stages.append(stage))

    assert result.fabric.cells.count("CARRY4") >= 16
    assert result.fabric.start.startswith("held[") and result.fabric.end.startswith("total[")
    assert result.problems == [
        f"the fabric path from {result.fabric.start} to {result.fabric.end} "
        f"takes {result.fabric.delay_ns:.3f} ns, over the limit of 3.0 ns"
    ]
    assert [done for _, done, _ in stages] == [0, 1, 2, 3]

    # A DSP cascade: 0.435 ns from the clock to PCOUT, and 1.025 ns of set-up at PCIN.
    assert (result.doubled_clock.delay_ns, result.doubled_clock.cells) == (1.46, ("DSP48E1", "DSP48E1"))
    uses = {use.name: (use.instances, use.resources.dsp) for use in result.modules}
    assert (uses["qc_array"], uses["qc_adder"], result.resources.dsp) == ((3, 6), (2, 0), 6)


def test_memories_are_counted_and_timed(tmp_path):
    body = """
        reg [35:0] block [0:1023], next [0:511], word, last;
        reg [5:0] small_ram [0:31];
        reg [15:0] delay;
        always @(posedge clk) begin
            block[held[9:0]] <= held[63:28];
            word <= block[held[19:10]];
            next[held[8:0]] <= word;
            last <= next[held[18:10]];
            small_ram[held[4:0]] <= held[10:5];
            delay <= {delay, held[20]};
            out <= {last, small_ram[held[15:11]], delay[15]};
        end"""
    small_chip = replace(TARGETS["zynq7010"], chip=Chip(lut=4, ff=10_000, bram36=100, dsp=7))
    result = run(tmp_path, body, small_chip)

    figures = result.to_json()
    assert (figures["lut"], figures["bram36"]) == (4 + 1 + 1, 1.5)  # RAM32M, SRL16E and the phase's inverter
    assert figures["logic_delay_ns"] == pytest.approx(0.096 + 2.454 + 0.737)  # buffer, RAM output, set-up
    assert figures["problems"] == ["6 LUT is over the limit of 3"]


def test_what_cannot_be_timed_is_a_problem(tmp_path):
    body = """
        reg one_port [0:63];
        reg stray;
        always @(posedge clk2x) stray <= held[7];
        always @(posedge clk) begin
            if (held[8]) one_port[held[5:0]] <= held[6];
            out <= {stray, one_port[held[5:0]]};
        end"""
    assert run(tmp_path, body).problems == [
        "Yosys has no delays for RAM64X1S, so the paths through it were not timed",
        "1 cells on the doubled clock, such as stray, are outside "
        "qc_array, qc_weight_phase, qc_twin_multiply",
    ]


def test_ultrascale_is_counted_as_itself_and_timed_as_7_series(tmp_path):
    body = """
        `ifdef QC_DSP48E2
            always @(posedge clk) out <= held[15:0] * held[31:16];
        `else
            always @(posedge clk) out <= held[15:0] + held[31:16];
        `endif"""
    result = run(tmp_path, body, TARGETS["zcu102"])
    assert result.resources.dsp == 7
    assert "CARRY4" in result.fabric.cells


def test_a_yosys_error_is_passed_on(tmp_path):
    with pytest.raises(UserError, match=r"qc_overlay\.v:\d+.*syntax error"):
        run(tmp_path, "always begin")


def test_the_tightest_overlay_fits_with_its_multipliers_in_dsps():
    result = synthesize(TARGETS["zynq7010"])
    assert result.problems == []
    assert result.resources.dsp == 64 + 1
