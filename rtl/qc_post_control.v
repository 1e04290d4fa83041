// Times everything after the sum for all lanes at once, and holds the blocks' channel parameters.
`default_nettype none
`include "qc_isa.vh"
`include "qc_post.vh"
`include "qc_step.vh"

module qc_post_control (
    input  wire                     clk,
    input  wire                     clear,
    input  wire [1:0]               finish_mode,
    output reg                      table_free,     // for a write in the next cycle

    input  wire                     parameters_valid,
    input  wire [1:0]               parameters_quad,
    input  wire [511:0]             parameters,

    input  wire [`QC_STEP_BITS-1:0] entering,       // the step whose word is in the lanes' activations
    input  wire [`QC_STEP_BITS-1:0] summing,        // the step that reaches the accumulators next cycle
    `QC_POST_PORTS(output)
);
    wire finishing = finish_mode != `QC_FINISH_MODE_NONE;

    // Groups take slots in turn, and so do blocks. A block lasts at least 8 cycles, so 8 slots outlast the
    // pipeline; the sequencer keeps the groups in flight to half of their 32.
    reg [4:0] entering_group, summing_group;
    reg [2:0] arriving_block, summing_block;

    assign operand_write      = {2{entering[`QC_STEP_OPERAND]}}
                                & {entering[`QC_STEP_HIGH_PLANE], !entering[`QC_STEP_HIGH_PLANE]};
    assign operand_write_slot = entering_group;

    // A quad's record: `quads[n]` holds in cycle n - 1. A pair's: `pairs[n]` holds in cycle fn.
    localparam VALID = 15, EMITS = 14, LAST_PASS = 13, FIRST_PASS = 12, SHIFTS = 11, FIRST_POOL = 10;
    localparam GROUP = 5, QUAD = 0;                     // the block lies between them
    localparam PAIR_VALID = 11, PAIR_PLACE = 1;         // {group, block, quad}, above which pair it is

    (* mem2reg, max_fanout = 128 *) reg [15:0] quads [0:8];
    (* mem2reg, max_fanout = 128 *) reg [11:0] pairs [0:12];

    reg [9:0] clamping, clamped, writing;   // {group, block, quad}
    reg [3:0] written_quad;
    reg [1:0] taking;
    reg       clamping_all, clamped_all;

    integer n;
    always @(posedge clk) begin
        if (parameters_valid && parameters_quad == 2'd3) arriving_block <= arriving_block + 1'b1;
        if (entering[`QC_STEP_GROUP_END]) entering_group <= entering_group + 1'b1;
        if (summing[`QC_STEP_GROUP_END]) summing_group <= summing_group + 1'b1;
        if (summing[`QC_STEP_BLOCK_END]) summing_block <= summing_block + 1'b1;

        if (summing[`QC_STEP_PASS_END]) begin
            quads[0] <= {1'b1, summing[`QC_STEP_GROUP_END], summing[`QC_STEP_LAST_PASS],
                         summing[`QC_STEP_FIRST_PASS], summing[`QC_STEP_SHIFTS], summing[`QC_STEP_FIRST_POOL],
                         summing_group, summing_block, 2'd0};
        end else if (quads[0][VALID]) begin
            quads[0] <= {quads[0][QUAD +: 2] != 2'd3, quads[0][14:2], quads[0][QUAD +: 2] + 2'd1};
        end
        for (n = 1; n <= 8; n = n + 1) quads[n] <= quads[n-1];

        if (finishing && emit_7 && quad_7 == 2'd0) begin
            pairs[0] <= {1'b1, quads[8][9:2], 3'd0};
        end else if (pairs[0][PAIR_VALID]) begin
            pairs[0] <= {pairs[0][2:0] != 3'd7, pairs[0][10:3], pairs[0][2:0] + 3'd1};
        end
        for (n = 1; n <= 12; n = n + 1) pairs[n] <= pairs[n-1];
        table_free <= !(pairs[0][PAIR_VALID] && finish_mode == `QC_FINISH_MODE_TABLE);

        if (finishing) begin
            clamping     <= pairs[12][PAIR_PLACE +: 10];
            clamping_all <= pairs[12][PAIR_VALID] && pairs[12][0];
            taking       <= 2'd1 << pairs[12][0];
        end else begin
            clamping     <= quads[7][9:0];
            clamping_all <= quads[7][VALID] && quads[7][EMITS];
            taking       <= 2'b11;
        end
        {clamped, clamped_all} <= {clamping, clamping_all};
        writing                <= clamped;
        written_quad           <= clamped_all ? 4'd1 << clamped[QUAD +: 2] : 4'd0;

        if (clear) begin
            {entering_group, summing_group, arriving_block, summing_block} <= 16'd0;
            quads[0]     <= 16'd0;
            pairs[0]     <= 12'd0;
            clamping_all <= 1'b0;
        end
    end

    assign operand_read = finish_mode == `QC_FINISH_MODE_PRODUCT ? {pairs[0][10:6], pairs[0][2:1]}
                                                                 : {quads[0][GROUP +: 5], quads[0][QUAD +: 2]};
    assign quad_0            = quads[1][QUAD +: 2];
    assign first_pass_0      = quads[1][FIRST_PASS];
    assign shifts_0          = quads[1][SHIFTS];
    assign keep_total_2      = quads[3][VALID];
    assign quad_2            = quads[3][QUAD +: 2];
    assign quad_5            = quads[6][QUAD +: 2];
    assign first_pool_5      = quads[6][FIRST_POOL];
    assign keep_best_7       = quads[8][VALID] && quads[8][LAST_PASS];
    assign quad_7            = quads[8][QUAD +: 2];
    assign emit_7            = quads[8][VALID] && quads[8][EMITS];
    assign quad_f0           = pairs[0][2:1];
    assign pair_f1           = pairs[1][0];
    assign clamp_take        = taking;
    assign quad_write        = written_quad;
    assign quad_write_slot   = writing[GROUP +: 5];

    // Parameters are kept in three memories, because three places in the pipeline read them.
    wire [28:0] for_finish_f3 [0:3];

    genvar c;
    generate
        for (c = 0; c < 4; c = c + 1) begin : channel
            (* ram_style = "distributed" *) reg [58:0] for_sum [0:31];
            (* ram_style = "distributed" *) reg [28:0] for_finish [0:31];
            (* ram_style = "distributed" *) reg [31:0] for_clamp [0:31];

            wire [127:0] record        = parameters[128*c +: 128];
            wire [7:0]   shift         = record[`QC_CHANNEL_PARAMETERS_SHIFT];
            wire [7:0]   operand_shift = record[`QC_CHANNEL_PARAMETERS_OPERAND_SHIFT];
            wire [7:0]   finish_shift  = record[`QC_CHANNEL_PARAMETERS_FINISH_SHIFT];
            wire [4:0]   place         = {arriving_block, parameters_quad};

            reg [47:0] bias_0, bias_1;
            reg [5:0]  shift_0, shift_1, shift_2;
            reg [28:0] finish_f3;
            reg [31:0] bounds;
            (* max_fanout = 128 *) reg [4:0] operand_shift_0;
            (* keep *) reg [5:0] shift_3;

            always @(posedge clk) begin
                if (parameters_valid) begin
                    for_sum[place]    <= {operand_shift[4:0], shift[5:0], record[`QC_CHANNEL_PARAMETERS_BIAS]};
                    for_finish[place] <= {record[`QC_CHANNEL_PARAMETERS_FINISH_OFFSET], finish_shift[4:0],
                                          record[`QC_CHANNEL_PARAMETERS_SLOPE]};
                    for_clamp[place]  <= {record[`QC_CHANNEL_PARAMETERS_HIGH], record[`QC_CHANNEL_PARAMETERS_LOW]};
                end
                {operand_shift_0, shift_0, bias_0}  <= for_sum[quads[0][4:0]];
                {bias_1, shift_1, shift_2, shift_3} <= {bias_0, shift_0, shift_1, shift_2};
                finish_f3 <= for_finish[pairs[2][PAIR_PLACE +: 5]];
                bounds    <= for_clamp[clamping[4:0]];
            end

            assign operand_shifts_0[5*c +: 5] = operand_shift_0;
            assign biases_1[48*c +: 48]       = bias_1;
            assign shifts_3[6*c +: 6]         = shift_3;
            assign clamp_bounds[32*c +: 32]   = bounds;
            assign for_finish_f3[c]           = finish_f3;
        end
    endgenerate

    generate
        for (c = 0; c < 2; c = c + 1) begin : finishing_channel
            reg [28:0] finish_f4;

            always @(posedge clk) finish_f4 <= pairs[3][0] ? for_finish_f3[c+2] : for_finish_f3[c];

            assign slopes_f4[16*c +: 16] = finish_f4[15:0];

            qc_delay #(.WIDTH(5), .CYCLES(4)) shift_delay (
                .clk(clk), .enable(1'b1), .in(finish_f4[20:16]), .out(shifts_f8[5*c +: 5])
            );
            qc_delay #(.WIDTH(8), .CYCLES(7)) offset_delay (
                .clk(clk), .enable(1'b1), .in(finish_f4[28:21]), .out(offsets_f11[8*c +: 8])
            );
        end
    endgenerate
endmodule

`default_nettype wire
