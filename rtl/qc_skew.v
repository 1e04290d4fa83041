// Delays a value by zero to three fast cycles, in flip-flops: a shift-register LUT is too slow here.
`default_nettype none

module qc_skew #(
    parameter WIDTH  = 8,
    parameter CYCLES = 0
) (
    input  wire             clk2x,
    input  wire [WIDTH-1:0] in,
    output wire [WIDTH-1:0] out
);
    generate
        if (CYCLES == 0) begin : direct
            assign out = in;
        end else begin : delayed
            (* keep *) reg [WIDTH-1:0] first;

            always @(posedge clk2x) first <= in;

            if (CYCLES == 1) begin : once
                assign out = first;
            end else begin : further
                qc_delay #(.WIDTH(WIDTH), .CYCLES(CYCLES - 1)) rest (
                    .clk(clk2x), .enable(1'b1), .in(first), .out(out)
                );
            end
        end
    endgenerate
endmodule

`default_nettype wire
