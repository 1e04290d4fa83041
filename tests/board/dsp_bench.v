// Drives qc_dsp_chain from vectors.hex, one {weights, activations} a cycle, and prints its sums.

module dsp_bench;
    parameter CYCLES = 1;
    reg [95:0] vectors [0:CYCLES-1];
    reg [95:0] vector;
    reg        clk2x = 0;
    wire [33:0] sums;
    integer cycle;

    qc_dsp_chain chain (.clk2x(clk2x), .activations(vector[31:0]), .weights(vector[95:32]), .sums(sums));

    initial begin
        $readmemh("vectors.hex", vectors);
        for (cycle = 0; cycle < CYCLES; cycle = cycle + 1) begin
            vector = vectors[cycle];
            #1 $display("%h", sums);
            clk2x = 1;
            #1 clk2x = 0;
        end
    end
endmodule

// Yosys has no model of the DSP48E2. With W at zero and operands that fit, it is a DSP48E1 whose pre-adder is
// selected by another attribute. Anything beyond that gives unknown values.
module DSP48E2 #(
    parameter AMULTSEL = "A", BMULTSEL = "B", PREADDINSEL = "A",
    parameter AREG = 1, ACASCREG = 1, DREG = 1, ADREG = 1, BREG = 1, BCASCREG = 1, MREG = 1, PREG = 1, CREG = 1,
    parameter ALUMODEREG = 1, CARRYINREG = 1, CARRYINSELREG = 1, INMODEREG = 1, OPMODEREG = 1
) (
    input [29:0] A, ACIN, input [17:0] B, BCIN, input [47:0] C, PCIN, input [26:0] D, output [47:0] P, PCOUT,
    input [8:0] OPMODE, input [4:0] INMODE, input [3:0] ALUMODE, input [2:0] CARRYINSEL,
    input CLK, CARRYIN, CARRYCASCIN, MULTSIGNIN,
    input CEA1, CEA2, CEB1, CEB2, CED, CEAD, CEM, CEP, CEC, CEALUMODE, CECARRYIN, CECTRL, CEINMODE,
    input RSTA, RSTB, RSTC, RSTD, RSTM, RSTP, RSTALLCARRYIN, RSTALUMODE, RSTCTRL, RSTINMODE
);
    wire same = BMULTSEL == "B" && PREADDINSEL == "A" && OPMODE[8:7] == 0
        && D[26:24] == {3{D[24]}} && A[26:24] == {3{A[24]}};

    DSP48E1 #(
        .USE_DPORT(AMULTSEL == "AD" ? "TRUE" : "FALSE"), .AREG(AREG), .ACASCREG(ACASCREG), .DREG(DREG),
        .ADREG(ADREG), .BREG(BREG), .BCASCREG(BCASCREG), .MREG(MREG), .PREG(PREG), .CREG(CREG),
        .ALUMODEREG(ALUMODEREG), .CARRYINREG(CARRYINREG), .CARRYINSELREG(CARRYINSELREG), .INMODEREG(INMODEREG),
        .OPMODEREG(OPMODEREG)
    ) slice (.D(same ? D[24:0] : 25'bx), .OPMODE(OPMODE[6:0]), .*);

    wire [29:0] ACOUT;
    wire [17:0] BCOUT;
    wire [3:0]  CARRYOUT;
    wire        CARRYCASCOUT, MULTSIGNOUT, OVERFLOW, UNDERFLOW, PATTERNDETECT, PATTERNBDETECT;
endmodule
