// One pipeline stage that adds two feature addresses.
`default_nettype none

module qc_word_sum #(
    parameter BANKS = 1
) (
    input  wire        clk,
    input  wire        enable,
    input  wire [18:0] a,
    input  wire [18:0] b,
    output reg  [18:0] sum
);
    wire [18:0] next;

    qc_word_add #(.BANKS(BANKS)) add (.a(a), .b(b), .sum(next));

    always @(posedge clk) if (enable) sum <= next;
endmodule

`default_nettype wire
