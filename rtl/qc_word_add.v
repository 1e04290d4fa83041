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

    wire [4:0] a_bank = a[4:0] & MASK[4:0];
    wire [4:0] b_bank = b[4:0] & MASK[4:0];

    // `a_bank + b_bank >= BANKS`, as a table: two levels of LUTs, where an adder and a comparator take four.
    localparam [63:0] TOO_LARGE = ~64'd0 << BANKS;

    wire [63:0] too_large = TOO_LARGE >> b_bank;
    wire        carry     = too_large[{1'b0, a_bank}];

    wire [4:0]          bank  = a_bank + b_bank;
    wire [INDEX_BITS:0] index = {a[INDEX_BITS+4:5], carry} + {b[INDEX_BITS+4:5], carry};

    assign sum = {index[INDEX_BITS:1], (carry ? bank - BANKS[4:0] : bank) & MASK[4:0]};
endmodule

`default_nettype wire
