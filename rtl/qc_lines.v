// The DDR offset of each line of a transfer.
`default_nettype none

module qc_lines (
    input  wire        clk,
    input  wire        clear,
    input  wire        start,

    input  wire [31:0] first_offset,
    input  wire [15:0] rows,           // less one
    input  wire [27:0] row_bytes,
    input  wire [11:0] blocks,         // less one
    input  wire [27:0] block_bytes,

    output reg         valid,
    input  wire        ready,
    output reg  [31:0] offset
);
    reg  [31:0] row_offset;
    reg         moving;
    wire        last_block, last_row;

    qc_loop #(.BITS(12)) block (
        .clk(clk), .restart(start), .step(moving), .limit(blocks), .last(last_block)
    );
    qc_loop #(.BITS(16)) row (
        .clk(clk), .restart(start), .step(moving && last_block), .limit(rows), .last(last_row)
    );

    always @(posedge clk) begin
        moving <= valid && ready;
        if (valid && ready) begin
            valid <= 1'b0;
            if (last_block) row_offset <= row_offset + {4'd0, row_bytes};
        end
        if (moving) begin
            offset <= last_block ? row_offset : offset + {4'd0, block_bytes};
            valid  <= !(last_block && last_row);
        end
        if (start) begin
            row_offset <= first_offset;
            offset     <= first_offset;
            valid      <= 1'b1;
        end
        if (clear) begin
            valid  <= 1'b0;
            moving <= 1'b0;
        end
    end
endmodule

`default_nettype wire
