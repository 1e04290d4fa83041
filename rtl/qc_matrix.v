// Turns a weight row into the step's matrix, a cycle later: the row itself, or one of its words on the
// diagonal. The quarter of the row that holds that word is also how parameters leave the queue.
`default_nettype none

module qc_matrix (
    input  wire          clk,
    input  wire          diagonal,
    input  wire [2047:0] row,
    input  wire [3:0]    word,
    output reg  [511:0]  quarter,
    output reg  [2047:0] matrix
);
    wire [511:0] near;
    wire [127:0] chosen;

    qc_select #(.WIDTH(512)) of_row (.choices(row), .choice(word[3:2]), .chosen(near));
    qc_select #(.WIDTH(128)) of_quarter (.choices(near), .choice(word[1:0]), .chosen(chosen));

    always @(posedge clk) quarter <= near;

    genvar i;
    generate
        for (i = 0; i < 16; i = i + 1) begin : input_channel
            always @(posedge clk) begin
                matrix[128*i +: 128] <= diagonal ? 128'd0 : row[128*i +: 128];
                if (diagonal) matrix[136*i +: 8] <= chosen[8*i +: 8];
            end
        end
    endgenerate
endmodule

`default_nettype wire
