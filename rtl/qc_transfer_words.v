// The feature bank and index of each word of a transfer.
`default_nettype none
`include "qc_isa.vh"

module qc_transfer_words #(
    parameter LANES = 1
) (
    input  wire         clk,
    input  wire         clear,
    input  wire         start,
    input  wire [511:0] instruction,

    output reg          valid,
    input  wire         ready,
    output reg  [4:0]   bank,
    output reg  [13:0]  index,
    output reg          last
);
    reg         line_begins, in_line;
    reg  [18:0] word;
    reg  [13:0] ring_mask;
    wire [18:0] row_address, block_offset, line_address, next_word;
    wire        last_word, last_block, last_row;

    wire step     = in_line && (!valid || ready);
    wire line_end = step && last_word;
    wire row_end  = line_end && last_block;

    qc_loop #(.BITS(16)) words (
        .clk(clk), .restart(start), .step(step),
        .limit(instruction[`QC_TRANSFER_LINE_WORDS]), .last(last_word)
    );
    qc_loop #(.BITS(12)) blocks (
        .clk(clk), .restart(start), .step(line_end),
        .limit(instruction[`QC_TRANSFER_BLOCKS]), .last(last_block)
    );
    qc_loop #(.BITS(16)) rows (
        .clk(clk), .restart(start), .step(row_end), .limit(instruction[`QC_TRANSFER_ROWS]), .last(last_row)
    );

    qc_word_counter #(.BANKS(LANES), .FROM_ZERO(1)) block_counter (
        .clk(clk), .restart(start || row_end), .step(line_end),
        .first(19'd0), .stride(instruction[`QC_TRANSFER_BLOCK_STEP]), .address(block_offset)
    );
    qc_word_counter #(.BANKS(LANES)) row_counter (
        .clk(clk), .restart(start), .step(row_end),
        .first(instruction[`QC_TRANSFER_START]), .stride(instruction[`QC_TRANSFER_ROW_STEP]),
        .address(row_address)
    );
    qc_word_add #(.BANKS(LANES)) line_add (.a(row_address), .b(block_offset), .sum(line_address));

    assign next_word = word[4:0] == LANES[4:0] - 5'd1 ? {word[18:5] + 14'd1, 5'd0}
                                                      : {word[18:5], word[4:0] + 5'd1};

    always @(posedge clk) begin
        ring_mask   <= ~(14'h3fff << instruction[`QC_TRANSFER_RING]);
        line_begins <= start || (line_end && !(last_block && last_row));
        if (ready) valid <= 1'b0;
        if (step) begin
            valid   <= 1'b1;
            bank    <= word[4:0];
            index   <= instruction[`QC_TRANSFER_BASE] + (word[18:5] & ring_mask);
            last    <= last_word && last_block && last_row;
            word    <= next_word;
            in_line <= !last_word;
        end
        if (line_begins) begin
            word    <= line_address;
            in_line <= 1'b1;
        end
        if (clear) begin
            line_begins <= 1'b0;
            in_line     <= 1'b0;
            valid       <= 1'b0;
        end
    end
endmodule

`default_nettype wire
