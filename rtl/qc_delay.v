// Delays a value by CYCLES enabled cycles, at least one.
`default_nettype none

module qc_delay #(
    parameter WIDTH  = 1,
    parameter CYCLES = 1
) (
    input  wire             clk,
    input  wire             enable,
    input  wire [WIDTH-1:0] in,
    output wire [WIDTH-1:0] out
);
    genvar n;
    generate
        for (n = 0; n < CYCLES; n = n + 1) begin : stage
            reg [WIDTH-1:0] value;
            if (n == 0) begin : first
                always @(posedge clk) if (enable) value <= in;
            end else begin : later
                always @(posedge clk) if (enable) value <= stage[n-1].value;
            end
        end
    endgenerate

    assign out = stage[CYCLES-1].value;
endmodule

`default_nettype wire
