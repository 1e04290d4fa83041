// Four DSPs in a cascade, making two dot products of length four that share their activations.
//
// Each DSP multiplies an activation by `(high << 17) + low`. Weights lie in -127..127, so a sum of four
// products is at most 65,024 in size. Starting the cascade at 2**16 keeps the low field positive, and it
// then never borrows from the high one.
//
// Input n must be n cycles later than input 0, and the sums are seven cycles later than input 0.
// QC_DSP48E1 or QC_DSP48E2 selects a primitive; with neither, this is their behavioural twin.
`default_nettype none

`ifdef QC_DSP48E1
`define QC_DSP_PRIMITIVE
`elsif QC_DSP48E2
`define QC_DSP_PRIMITIVE
`endif

module qc_dsp_chain (
    input  wire        clk2x,
    input  wire [31:0] activations,
    input  wire [63:0] weights,       // {high, low} for each activation
    output wire [33:0] sums           // {high, low + 2**16}
);
    localparam [47:0] OFFSET = 48'h1_0000;

    genvar n;
    generate
        for (n = 0; n < 4; n = n + 1) begin : dsp
            wire [7:0] activation = activations[8*n +: 8];
            wire [7:0] low        = weights[16*n +: 8];
            wire [7:0] high       = weights[16*n+8 +: 8];
`ifdef QC_DSP_PRIMITIVE
            wire [47:0] cascade_in, cascade_out, p;

            if (n == 0) begin : first
                assign cascade_in = 48'd0;
            end else begin : later
                assign cascade_in = dsp[n-1].cascade_out;
            end

            // P = (D + A) * B + (C for the first, PCIN for the others), with every register in use.
`ifdef QC_DSP48E1
            DSP48E1 #(
                .USE_DPORT("TRUE"),
`else
            DSP48E2 #(
                .AMULTSEL("AD"), .BMULTSEL("B"), .PREADDINSEL("A"),
`endif
                .AREG(1), .ACASCREG(1), .DREG(1), .ADREG(1), .BREG(2), .BCASCREG(2), .MREG(1), .PREG(1), .CREG(0),
                .ALUMODEREG(0), .CARRYINREG(0), .CARRYINSELREG(0), .INMODEREG(0), .OPMODEREG(0)
            ) slice (
`ifdef QC_DSP48E1
                .D({high, 17'd0}), .OPMODE(n == 0 ? 7'b011_01_01 : 7'b001_01_01),
`else
                .D({{2{high[7]}}, high, 17'd0}), .OPMODE(n == 0 ? 9'b00_011_01_01 : 9'b00_001_01_01),
`endif
                .CLK(clk2x), .A({{22{low[7]}}, low}), .B({{10{activation[7]}}, activation}), .C(OFFSET),
                .PCIN(cascade_in), .PCOUT(cascade_out), .P(p),
                .INMODE(5'b00100), .ALUMODE(4'd0), .CARRYINSEL(3'd0), .CARRYIN(1'b0),
                .ACIN(30'd0), .BCIN(18'd0), .CARRYCASCIN(1'b0), .MULTSIGNIN(1'b0),
                .CEA1(1'b1), .CEA2(1'b1), .CEB1(1'b1), .CEB2(1'b1), .CED(1'b1), .CEAD(1'b1), .CEM(1'b1), .CEP(1'b1),
                .CEC(1'b0), .CEALUMODE(1'b0), .CECARRYIN(1'b0), .CECTRL(1'b0), .CEINMODE(1'b0),
                .RSTA(1'b0), .RSTB(1'b0), .RSTC(1'b0), .RSTD(1'b0), .RSTM(1'b0), .RSTP(1'b0),
                .RSTALLCARRYIN(1'b0), .RSTALUMODE(1'b0), .RSTCTRL(1'b0), .RSTINMODE(1'b0)
            );
`else
            reg  [33:0] partial;
            // `(high << 17) + low`, both signed, in the form that simulates fastest.
            wire [33:0] pair    = {9'd0, high ^ 8'h80, 9'd0, low ^ 8'h80} - 34'h100_0080;
            wire [33:0] product = pair * {{26{activation[7]}}, activation};

            if (n == 0) begin : first
                always @(posedge clk2x) partial <= OFFSET[33:0] + product;
            end else begin : later
                always @(posedge clk2x) partial <= dsp[n-1].partial + product;
            end
`endif
        end
    endgenerate

`ifdef QC_DSP_PRIMITIVE
    assign sums = dsp[3].p[33:0];
`else
    reg [33:0] late_1, late_2, late_3;

    always @(posedge clk2x) begin
        late_3 <= late_2;
        late_2 <= late_1;
        late_1 <= dsp[3].partial;
    end

    assign sums = late_3;
`endif
endmodule

`default_nettype wire
