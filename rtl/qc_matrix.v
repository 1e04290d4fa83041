// Turns a weight row into the step's matrix, two cycles later: the row itself, or one of its words on the
// diagonal. The quarter of the row that holds that word is also how parameters leave the queue.
`default_nettype none

module qc_matrix (
    input  wire          clk,
    input  wire          diagonal,
    input  wire [2047:0] row,
    input  wire [3:0]    word,
    output reg  [511:0]  quarter,    // one cycle later
    output reg  [2047:0] matrix
);
    reg [2047:0] row_1;
    reg [1:0]    word_1;

    wire [127:0] chosen = quarter[128*word_1 +: 128];

    always @(posedge clk) begin
        row_1   <= row;
        word_1  <= word[1:0];
        quarter <= row[512*word[3:2] +: 512];
    end

    genvar i;
    generate
        for (i = 0; i < 16; i = i + 1) begin : input_channel
            always @(posedge clk) begin
                matrix[128*i +: 128] <= diagonal ? {120'd0, chosen[8*i +: 8]} << 8 * i : row_1[128*i +: 128];
            end
        end
    endgenerate
endmodule

`default_nettype wire
