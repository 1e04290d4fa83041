// Where each lane's pixel is, in one kind of coordinate: `x * x_step + y * y_step`.
//
// Before an instruction runs, one seed walks the first LANES pixels. Its trail gives the lanes their first
// positions, and where it ends is the distance between groups. A lane that passes one row end more than the
// seed did also moves by `row_jump`. Groups are at least four cycles apart, which the pipeline here needs.
`default_nettype none

module qc_walk #(
    parameter LANES      = 1,
    parameter BANKS      = 1,    // 1 makes a plain number, above five zero bits
    parameter INDEX_BITS = 14
) (
    input  wire                            clk,
    input  wire [INDEX_BITS+4:0]           x_step,
    input  wire [INDEX_BITS+4:0]           row_jump,    // y_step - width * x_step

    input  wire                            restart,
    input  wire                            seed_step,
    input  wire                            seed_jump,
    output reg  [INDEX_BITS+4:0]           group_step,

    input  wire                            rewind,
    input  wire                            advance,
    input  wire [LANES-1:0]                wraps,
    output wire [(INDEX_BITS+5)*LANES-1:0] positions
);
    localparam BITS = INDEX_BITS + 5;

    reg  [BITS-1:0] addend, group_jump;
    reg             stepping, moving;
    wire [BITS-1:0] seed_next;
    wire [BITS-1:0] trail [0:LANES];

    qc_word_add #(.BANKS(BANKS), .INDEX_BITS(INDEX_BITS)) seed_add (.a(group_step), .b(addend), .sum(seed_next));

    assign trail[LANES] = group_step;

    always @(posedge clk) begin
        addend     <= seed_step ? x_step : row_jump;
        stepping   <= seed_step;
        moving     <= seed_step || seed_jump;
        group_jump <= seed_next;
        if (moving) group_step <= seed_next;
        if (restart) group_step <= 0;
    end

    genvar n;
    generate
        for (n = 0; n < LANES; n = n + 1) begin : lane
            reg  [BITS-1:0] first, position, stride, next;
            wire [BITS-1:0] sum;

            qc_word_add #(.BANKS(BANKS), .INDEX_BITS(INDEX_BITS)) add (.a(position), .b(stride), .sum(sum));

            assign trail[n]                  = first;
            assign positions[BITS*n +: BITS] = position;

            always @(posedge clk) begin
                if (stepping) first <= trail[n+1];
                stride <= wraps[n] ? group_jump : group_step;
                next   <= sum;
                if (advance) position <= next;
                if (rewind) position <= n == 0 ? 0 : first;
            end
        end
    endgenerate
endmodule

`default_nettype wire
