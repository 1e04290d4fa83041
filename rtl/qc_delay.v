// Delays a value by CYCLES enabled cycles, at least one.
//
// The last stage is kept as a flip-flop, since a shift-register LUT's output is slow.
`default_nettype none

module qc_delay #(
    parameter WIDTH  = 1,
    parameter CYCLES = 1
) (
    input  wire             clk,
    input  wire             enable,
    input  wire [WIDTH-1:0] in,
    output reg  [WIDTH-1:0] out
);
    wire [WIDTH-1:0] stages [0:CYCLES-1];

    assign stages[0] = in;

    genvar n;
    generate
        for (n = 1; n < CYCLES; n = n + 1) begin : stage
            reg [WIDTH-1:0] value;

            always @(posedge clk) if (enable) value <= stages[n-1];

            assign stages[n] = value;
        end
    endgenerate

    (* keep *) always @(posedge clk) if (enable) out <= stages[CYCLES-1];
endmodule

`default_nettype wire
