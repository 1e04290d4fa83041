// Follows the loop nest, and gives each step's offset from a lane's own pixel.
`default_nettype none
`include "qc_isa.vh"

module qc_taps #(
    parameter LANES = 1
) (
    input  wire          clk,
    input  wire [1023:0] instruction,
    input  wire          start,
    input  wire          go,

    input  wire          multiply,
    input  wire          operand,
    input  wire          high_plane,
    input  wire [6:0]    ended,       // the loops that this step ends, innermost first

    output reg  [15:0]   tap_x,       // in the image, two stages later
    output reg  [15:0]   tap_y,
    output wire [18:0]   offset       // in feature memory, three stages later
);
    wire in_end, kx_end, pass_end, sum_end, px_end, group_end, block_end;
    assign {block_end, group_end, px_end, sum_end, pass_end, kx_end, in_end} = go ? ended : 7'd0;

    wire [18:0] in_at, kx_at, ky_at, px_at, py_at, source_at, operand_at;

    qc_word_counter #(.BANKS(LANES), .FROM_ZERO(1)) in_counter (
        .clk(clk), .restart(start || in_end), .step(go && multiply),
        .first(19'd0), .stride(instruction[`QC_CONV_IN_BLOCK_STEP]), .address(in_at)
    );
    qc_word_counter #(.BANKS(LANES), .FROM_ZERO(1)) kx_counter (
        .clk(clk), .restart(start || kx_end), .step(in_end),
        .first(19'd0), .stride(instruction[`QC_CONV_TAP_X_STEP]), .address(kx_at)
    );
    qc_word_counter #(.BANKS(LANES), .FROM_ZERO(1)) ky_counter (
        .clk(clk), .restart(start || pass_end), .step(kx_end),
        .first(19'd0), .stride(instruction[`QC_CONV_TAP_Y_STEP]), .address(ky_at)
    );
    qc_word_counter #(.BANKS(LANES), .FROM_ZERO(1)) px_counter (
        .clk(clk), .restart(start || px_end), .step(sum_end),
        .first(19'd0), .stride(instruction[`QC_CONV_POOL_X_STEP]), .address(px_at)
    );
    qc_word_counter #(.BANKS(LANES), .FROM_ZERO(1)) py_counter (
        .clk(clk), .restart(start || group_end), .step(px_end),
        .first(19'd0), .stride(instruction[`QC_CONV_POOL_Y_STEP]), .address(py_at)
    );
    qc_word_counter #(.BANKS(LANES)) source_counter (
        .clk(clk), .restart(start), .step(block_end),
        .first(instruction[`QC_CONV_SRC_START]), .stride(instruction[`QC_CONV_SRC_BLOCK_STEP]),
        .address(source_at)
    );
    qc_word_counter #(.BANKS(LANES)) operand_counter (
        .clk(clk), .restart(start), .step(block_end),
        .first(instruction[`QC_CONV_OPERAND_START]), .stride(instruction[`QC_CONV_OPERAND_BLOCK_STEP]),
        .address(operand_at)
    );

    // The operand is read when a group opens, while the five inner counters are all zero.
    wire [18:0] in_kx_1, ky_px_1, block_py_1, inner_2, outer_2;
    reg  [18:0] plane_1;

    wire [18:0] block_at = operand ? operand_at : source_at;

    always @(posedge clk) begin
        if (go) plane_1 <= !high_plane ? 19'd0
                         : operand ? instruction[`QC_CONV_OPERAND_PLANE_STEP] : instruction[`QC_CONV_SRC_PLANE_STEP];
    end

    qc_word_sum #(.BANKS(LANES)) add_in_kx (.clk(clk), .enable(go), .a(in_at), .b(kx_at), .sum(in_kx_1));
    qc_word_sum #(.BANKS(LANES)) add_ky_px (.clk(clk), .enable(go), .a(ky_at), .b(px_at), .sum(ky_px_1));
    qc_word_sum #(.BANKS(LANES)) add_block (.clk(clk), .enable(go), .a(block_at), .b(py_at), .sum(block_py_1));
    qc_word_sum #(.BANKS(LANES)) add_inner (.clk(clk), .enable(go), .a(in_kx_1), .b(ky_px_1), .sum(inner_2));
    qc_word_sum #(.BANKS(LANES)) add_outer (.clk(clk), .enable(go), .a(block_py_1), .b(plane_1), .sum(outer_2));
    qc_word_sum #(.BANKS(LANES)) add_all   (.clk(clk), .enable(go), .a(inner_2), .b(outer_2), .sum(offset));

    wire [13:0] x_origin = instruction[`QC_CONV_X_ORIGIN];
    wire [13:0] y_origin = instruction[`QC_CONV_Y_ORIGIN];

    reg [15:0] kernel_x, kernel_y, pool_x, pool_y, x_1, y_1;

    always @(posedge clk) begin
        if (in_end) kernel_x <= kernel_x + {6'd0, instruction[`QC_CONV_X_DILATION]};
        if (kx_end) kernel_y <= kernel_y + {6'd0, instruction[`QC_CONV_Y_DILATION]};
        if (sum_end) pool_x <= pool_x + {8'd0, instruction[`QC_CONV_POOL_X_DILATION]};
        if (px_end) pool_y <= pool_y + {8'd0, instruction[`QC_CONV_POOL_Y_DILATION]};
        if (start || kx_end) kernel_x <= 16'd0;
        if (start || pass_end) kernel_y <= 16'd0;
        if (start || px_end) pool_x <= {{2{x_origin[13]}}, x_origin};
        if (start || group_end) pool_y <= {{2{y_origin[13]}}, y_origin};
        if (go) begin
            x_1   <= kernel_x + pool_x;
            y_1   <= kernel_y + pool_y;
            tap_x <= x_1;
            tap_y <= y_1;
        end
    end
endmodule

`default_nettype wire
