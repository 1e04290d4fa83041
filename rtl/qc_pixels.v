// Gives each lane its pixel. For every step it makes the lanes' read addresses and says which are padding,
// and for every group it makes their write addresses.
`default_nettype none
`include "qc_isa.vh"
`include "qc_step.vh"

module qc_pixels #(
    parameter LANES = 1
) (
    input  wire                     clk,
    input  wire                     clear,
    input  wire [1023:0]            instruction,
    input  wire                     start,
    output reg                      seeded,
    input  wire                     go,

    input  wire [`QC_STEP_BITS-1:0] step,
    input  wire [4:0]               last_lane,
    input  wire [15:0]              tap_x,
    input  wire [15:0]              tap_y,
    input  wire [18:0]              offset,          // one stage behind the other inputs

    output reg  [`QC_STEP_BITS-1:0] read_step,       // two stages later
    output reg  [LANES-1:0]         read_lanes,
    output wire [19*LANES-1:0]      read_words,
    output wire [LANES-1:0]         read_padding,
    output reg                      read_shared,     // lane 0 reads for all

    output reg                      write_valid,     // a word for each plane of each group
    output reg                      write_high,
    output reg  [LANES-1:0]         write_lanes,
    output wire [19*LANES-1:0]      write_words
);
    // Seeding: a step for each lane, and a jump after each step that ends a row.
    reg  seeding, seed_jump;
    wire last_column, last_seed;
    wire seed_step = seeding && !seed_jump;

    qc_loop #(.BITS(13)) columns (
        .clk(clk), .restart(start), .step(seed_step), .limit(instruction[`QC_CONV_WIDTH]), .last(last_column)
    );
    qc_loop #(.BITS(5)) seeds (
        .clk(clk), .restart(start), .step(seed_step), .limit(LANES[4:0] - 5'd1), .last(last_seed)
    );

    always @(posedge clk) begin
        seeding   <= start || (seeding && !(seed_step && last_seed));
        seed_jump <= seed_step && last_column;
        seeded    <= seed_step && last_seed;
        if (clear) {seeding, seed_jump, seeded} <= 3'd0;
    end

    wire rewind  = go && step[`QC_STEP_PARAMETERS];
    wire advance = go && step[`QC_STEP_GROUP_END];

    wire [15:0]         x_span = {2'd0, instruction[`QC_CONV_X_SPAN]};
    wire [20:0]         x_group_step;
    wire [21*LANES-1:0] xs, ys;
    wire [19*LANES-1:0] sources, operands, results;
    reg  [LANES-1:0]    wraps;
    reg  [15:0]         x_jump, wrap_from;

    qc_walk #(.LANES(LANES), .INDEX_BITS(16)) x_walk (
        .clk(clk), .x_step({8'd0, instruction[`QC_CONV_X_STRIDE], 5'd0}), .row_jump({x_jump, 5'd0}),
        .restart(start), .seed_step(seed_step), .seed_jump(seed_jump), .group_step(x_group_step),
        .rewind(rewind), .advance(advance), .wraps(wraps), .positions(xs)
    );
    qc_walk #(.LANES(LANES), .INDEX_BITS(16)) y_walk (
        .clk(clk), .x_step(21'd0), .row_jump({8'd0, instruction[`QC_CONV_Y_STRIDE], 5'd0}),
        .restart(start), .seed_step(seed_step), .seed_jump(seed_jump), .group_step(),
        .rewind(rewind), .advance(advance), .wraps(wraps), .positions(ys)
    );
    qc_walk #(.LANES(LANES), .BANKS(LANES)) source_walk (
        .clk(clk), .x_step(instruction[`QC_CONV_SRC_X_STEP]), .row_jump(instruction[`QC_CONV_SRC_ROW_JUMP]),
        .restart(start), .seed_step(seed_step), .seed_jump(seed_jump), .group_step(),
        .rewind(rewind), .advance(advance), .wraps(wraps), .positions(sources)
    );
    qc_walk #(.LANES(LANES), .BANKS(LANES)) operand_walk (
        .clk(clk),
        .x_step(instruction[`QC_CONV_OPERAND_X_STEP]), .row_jump(instruction[`QC_CONV_OPERAND_ROW_JUMP]),
        .restart(start), .seed_step(seed_step), .seed_jump(seed_jump), .group_step(),
        .rewind(rewind), .advance(advance), .wraps(wraps), .positions(operands)
    );
    qc_walk #(.LANES(LANES), .BANKS(LANES)) result_walk (
        .clk(clk), .x_step(instruction[`QC_CONV_DST_X_STEP]), .row_jump(instruction[`QC_CONV_DST_ROW_JUMP]),
        .restart(start), .seed_step(seed_step), .seed_jump(seed_jump), .group_step(),
        .rewind(rewind), .advance(advance), .wraps(wraps), .positions(results)
    );

    wire [18:0] low_block, high_block;

    qc_word_counter #(.BANKS(LANES)) result_counter (
        .clk(clk), .restart(start), .step(go && step[`QC_STEP_BLOCK_END]),
        .first(instruction[`QC_CONV_DST_START]), .stride(instruction[`QC_CONV_DST_BLOCK_STEP]),
        .address(low_block)
    );
    qc_word_sum #(.BANKS(LANES)) plane_add (
        .clk(clk), .enable(1'b1), .a(low_block), .b(instruction[`QC_CONV_DST_PLANE_STEP]), .sum(high_block)
    );

    reg [`QC_STEP_BITS-1:0] step_1;
    reg [LANES-1:0]         present, present_1;
    reg                     one_operand, low_due, high_due;
    reg [18:0]              result_offset;

    wire shared_1 = step_1[`QC_STEP_OPERAND] && one_operand;

    integer i;
    always @* for (i = 0; i < LANES; i = i + 1) present[i] = {1'b0, last_lane} + 6'd1 > i[5:0];

    always @(posedge clk) begin
        x_jump      <= -x_span;
        wrap_from   <= x_span - x_group_step[20:5];
        one_operand <= instruction[`QC_CONV_OPERAND_X_STEP] == 0 && instruction[`QC_CONV_OPERAND_Y_STEP] == 0;

        if (go) begin
            step_1      <= step;
            present_1   <= present;
            read_step   <= step_1;
            read_shared <= shared_1;
            read_lanes  <= shared_1 ? 1 : step_1[`QC_STEP_OPERAND] || step_1[`QC_STEP_MULTIPLY] ? present_1 : 0;
        end

        low_due       <= advance;
        high_due      <= low_due && instruction[`QC_CONV_DST_WIDE];
        result_offset <= low_due ? high_block : low_block;
        write_valid   <= low_due || high_due;
        write_high    <= high_due;
        if (advance) write_lanes <= present;

        if (clear) begin
            {step_1[`QC_STEP_ACTIONS], read_step[`QC_STEP_ACTIONS]} <= 0;
            {low_due, high_due, write_valid, read_shared} <= 4'd0;
            read_lanes <= 0;
        end
    end

    genvar n;
    generate
        for (n = 0; n < LANES; n = n + 1) begin : lane
            reg [15:0] x_1, y_1;
            reg [18:0] read_1, result;
            reg        padding;

            wire [15:0] x = xs[21*n+5 +: 16];

            assign read_padding[n] = padding;

            always @(posedge clk) begin
                wraps[n] <= x >= wrap_from;
                if (go) begin
                    x_1    <= x + tap_x;
                    y_1    <= ys[21*n+5 +: 16] + tap_y;
                    read_1 <= step[`QC_STEP_OPERAND] ? operands[19*n +: 19] : sources[19*n +: 19];
                    // A negative coordinate reads as a large one.
                    padding <= step_1[`QC_STEP_MULTIPLY] && (x_1 >= {2'd0, instruction[`QC_CONV_IN_WIDTH]}
                                                          || y_1 >= {2'd0, instruction[`QC_CONV_IN_HEIGHT]});
                end
                if (advance) result <= results[19*n +: 19];
            end

            qc_word_sum #(.BANKS(LANES)) read_add (
                .clk(clk), .enable(go), .a(read_1), .b(offset), .sum(read_words[19*n +: 19])
            );
            qc_word_sum #(.BANKS(LANES)) write_add (
                .clk(clk), .enable(1'b1), .a(result), .b(result_offset), .sum(write_words[19*n +: 19])
            );
        end
    endgenerate
endmodule

`default_nettype wire
