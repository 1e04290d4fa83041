// Hands a 16x16 weight matrix to the doubled clock: output channels 0 to 7 first, then 8 to 15. Input
// channel i leaves `i % 4` fast cycles late, as the DSP cascades need. SPREADS adds two stages, which
// synthesis copies and places along the way to the lanes.
`default_nettype none

module qc_weight_phase #(
    parameter SPREADS = 0
) (
    input  wire          clk2x,
    input  wire          toggle,
    input  wire [2047:0] matrix,     // byte 16 * i + o
    output wire [1023:0] half        // byte 8 * i + o % 8
);
    wire second_half;

    qc_phase phase (.clk2x(clk2x), .toggle(toggle), .second_half(second_half));

    genvar i;
    generate
        for (i = 0; i < 16; i = i + 1) begin : input_channel
            reg  [63:0] chosen;
            wire [63:0] skewed;

            always @(posedge clk2x) chosen <= second_half ? matrix[128*i+64 +: 64] : matrix[128*i +: 64];

            qc_skew #(.WIDTH(64), .CYCLES(i % 4)) skew (.clk2x(clk2x), .in(chosen), .out(skewed));

            if (SPREADS != 0) begin : spread
                (* keep *) reg [63:0] trunk;
                (* max_fanout = 4 *) reg [63:0] branch;

                always @(posedge clk2x) {branch, trunk} <= {trunk, skewed};

                assign half[64*i +: 64] = branch;
            end else begin : direct
                assign half[64*i +: 64] = skewed;
            end
        end
    endgenerate
endmodule

`default_nettype wire
