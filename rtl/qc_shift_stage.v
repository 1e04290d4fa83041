// One level of a right shifter. It notes whether any bit that it drops at the bottom was set, and whether
// any that it drops at the top differs from the sign.
`default_nettype none

module qc_shift_stage #(
    parameter IN_BITS  = 8,
    parameter OUT_BITS = 5,
    parameter UNIT     = 1,
    parameter CHOICES  = 4
) (
    input  wire [IN_BITS-1:0]  in,
    input  wire                sign,
    input  wire [1:0]          amount,
    output reg  [OUT_BITS-1:0] out,
    output reg                 inexact,
    output reg                 overflow
);
    wire [63:0] value   = {{(64-IN_BITS){sign}}, in};
    wire [63:0] unusual = value ^ {64{sign}};

    reg [63:0] moved;

    integer n;
    always @* begin
        moved    = value;
        inexact  = 1'b0;
        overflow = unusual >> OUT_BITS != 0;
        for (n = 1; n < CHOICES; n = n + 1) begin
            if (amount == n[1:0]) begin
                moved    = $signed(value) >>> n * UNIT;
                inexact  = value << 64 - n * UNIT != 0;
                overflow = unusual >> OUT_BITS + n * UNIT != 0;
            end
        end
        out = moved[OUT_BITS-1:0];
    end
endmodule

`default_nettype wire
