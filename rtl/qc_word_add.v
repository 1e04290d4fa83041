// Adds two feature addresses. Each is {index, bank}, and the bank counts modulo BANKS.
`default_nettype none

module qc_word_add #(
    parameter BANKS      = 1,
    parameter INDEX_BITS = 14
) (
    input  wire [INDEX_BITS+4:0] a,
    input  wire [INDEX_BITS+4:0] b,
    output wire [INDEX_BITS+4:0] sum
);
    // Masking lets synthesis drop the bank bits that this configuration never sets.
    localparam MASK = (1 << $clog2(BANKS)) - 1;

    wire [5:0] turns = {1'b0, a[4:0] & MASK[4:0]} + {1'b0, b[4:0] & MASK[4:0]};
    wire       carry = turns >= BANKS[5:0];

    // The carry picks between two finished sums, so the two additions do not run one after the other.
    wire [INDEX_BITS-1:0] plain   = a[INDEX_BITS+4:5] + b[INDEX_BITS+4:5];
    wire [INDEX_BITS-1:0] carried = a[INDEX_BITS+4:5] - ~b[INDEX_BITS+4:5];

    assign sum = carry ? {carried, (turns[4:0] - BANKS[4:0]) & MASK[4:0]} : {plain, turns[4:0] & MASK[4:0]};
endmodule

`default_nettype wire
