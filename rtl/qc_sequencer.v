// Runs a Conv's loop nest, a step a cycle, and works out what every lane shares: the weight row, and the
// tap's offset in feature memory and in the image. Everything here moves only with `go`.
`default_nettype none
`include "qc_isa.vh"
`include "qc_step.vh"

module qc_sequencer #(
    parameter LANES = 1
) (
    input  wire                     clk,
    input  wire                     clear,
    input  wire [1023:0]            instruction,
    input  wire                     start,
    input  wire                     go,
    input  wire                     pool_first,      // then only a pool's last place makes a sum

    input  wire [12:0]              weights_head,
    input  wire [12:0]              weights_tail,
    input  wire                     group_written,
    output wire                     busy,            // until every group has been written
    output wire                     lacks_weights,
    output wire                     lacks_room,

    output reg  [`QC_STEP_BITS-1:0] step,
    output wire [4:0]               last_lane,       // lanes above it are beyond the last pixel
    output wire [15:0]              tap_x,
    output wire [15:0]              tap_y,
    output wire [18:0]              offset           // one stage behind the other outputs
);
    localparam [1:0] IDLE = 0, PARAMETERS = 1, OPERAND = 2, MULTIPLY = 3;

    wire [1:0] weight_mode   = instruction[`QC_CONV_WEIGHT_MODE];
    wire [3:0] pass_high     = instruction[`QC_CONV_PASS_HIGH];
    wire [3:0] pass_unsigned = instruction[`QC_CONV_PASS_UNSIGNED];
    wire [3:0] pass_shifts   = instruction[`QC_CONV_PASS_SHIFTS];
    wire [3:0] pass_rewinds  = instruction[`QC_CONV_PASS_REWINDS];
    wire       stream        = instruction[`QC_CONV_STREAM];
    wire       wide_operand  = instruction[`QC_CONV_OPERAND_TYPE] == `QC_ELEMENT_INT16;
    wire [1:0] group_opening = instruction[`QC_CONV_OPERAND_USE] != `QC_OPERAND_USE_NONE ? OPERAND : MULTIPLY;

    reg [1:0]  state, pass;
    reg [3:0]  word;
    reg        high_operand, first_pool, rewinding;
    reg [12:0] row, pass_row, block_row;
    reg [26:0] pixels_beyond;      // after this group, less one
    reg [26:0] first_beyond;
    reg [1:0]  pass_pause;         // the sums of a pass take 4 cycles to leave the accumulators
    reg [2:0]  finish_pause;       // and those of a group take 8 through the finish
    reg [4:0]  groups_in_flight;
    reg        row_ready;

    wire last_in, last_kx, last_ky, last_pass, last_px, last_py, last_block;
    wire last_group = pixels_beyond[26];

    wire multiplying = state == MULTIPLY;
    wire in_end      = multiplying && last_in;
    wire kx_end      = in_end && last_kx;
    wire pass_end    = kx_end && last_ky;
    wire sum_end     = pass_end && last_pass;
    wire px_end      = sum_end && last_px;
    wire group_end   = px_end && last_py;
    wire block_end   = group_end && last_group;

    assign busy          = state != IDLE || groups_in_flight != 5'd0;
    assign lacks_weights = state != IDLE && !row_ready;
    assign lacks_room    = group_end && groups_in_flight[4];

    wire fire = go && state != IDLE && row_ready && !(pass_end && pass_pause != 2'd0)
                && !(group_end && (finish_pause != 3'd0 || groups_in_flight[4]));

    qc_loop #(.BITS(12)) in_loop (
        .clk(clk), .restart(start), .step(fire && multiplying),
        .limit(instruction[`QC_CONV_IN_BLOCKS]), .last(last_in)
    );
    qc_loop #(.BITS(12)) kx_loop (
        .clk(clk), .restart(start), .step(fire && in_end),
        .limit(instruction[`QC_CONV_KERNEL_WIDTH]), .last(last_kx)
    );
    qc_loop #(.BITS(12)) ky_loop (
        .clk(clk), .restart(start), .step(fire && kx_end),
        .limit(instruction[`QC_CONV_KERNEL_HEIGHT]), .last(last_ky)
    );
    qc_loop #(.BITS(2)) pass_loop (
        .clk(clk), .restart(start), .step(fire && pass_end),
        .limit(instruction[`QC_CONV_PASSES]), .last(last_pass)
    );
    qc_loop #(.BITS(8)) px_loop (
        .clk(clk), .restart(start), .step(fire && sum_end),
        .limit(instruction[`QC_CONV_POOL_WIDTH]), .last(last_px)
    );
    qc_loop #(.BITS(8)) py_loop (
        .clk(clk), .restart(start), .step(fire && px_end),
        .limit(instruction[`QC_CONV_POOL_HEIGHT]), .last(last_py)
    );
    qc_loop #(.BITS(12)) block_loop (
        .clk(clk), .restart(start), .step(fire && block_end),
        .limit(instruction[`QC_CONV_BLOCKS]), .last(last_block)
    );

    // The weight row. A row that is read again has arrived; only a new one must be waited for.
    wire parameters_end = state == PARAMETERS && word[3:2] == 2'd3;
    wire row_end        = parameters_end || pass_end
                          || (multiplying && (weight_mode == `QC_WEIGHT_MODE_DENSE || word == 4'd15));
    wire back_to_pass   = pass_end && !last_pass && rewinding;
    wire back_to_block  = sum_end && !block_end;
    wire last_use       = !multiplying || (last_group && last_px && last_py && (last_pass || !rewinding));

    wire [12:0] next_row   = row + 1'b1;
    wire [12:0] rows_short = row - weights_head;     // negative when `row` has arrived
    wire [12:0] next_short = row - (weights_head - 1'b1);
    wire [1:0]  next_pass  = last_pass ? 2'd0 : pass + 1'b1;

    always @(posedge clk) begin
        first_beyond <= {1'b0, instruction[`QC_CONV_PIXELS]} - LANES[26:0];
        row_ready    <= rows_short[12];
        if (go) begin
            if (pass_pause != 2'd0) pass_pause <= pass_pause - 1'b1;
            if (finish_pause != 3'd0) finish_pause <= finish_pause - 1'b1;
        end
        if (state == PARAMETERS) begin
            pixels_beyond <= first_beyond;
            pass_row      <= next_row;
            block_row     <= next_row;
        end

        if (fire) begin
            if (state == PARAMETERS) word <= word + 4'd4;
            if (multiplying && weight_mode == `QC_WEIGHT_MODE_DEPTHWISE) word <= pass_end ? 4'd0 : word + 1'b1;
            if (parameters_end) state <= group_opening;
            if (state == OPERAND) begin
                high_operand <= wide_operand && !high_operand;
                if (high_operand || !wide_operand) state <= MULTIPLY;
            end

            if (back_to_pass) begin
                row <= pass_row;
            end else if (back_to_block) begin
                row      <= block_row;
                pass_row <= block_row;
            end else if (row_end) begin
                row       <= next_row;
                row_ready <= next_short[12];
                if (pass_end) pass_row <= next_row;
            end

            if (pass_end) begin
                pass       <= next_pass;
                rewinding  <= pass_rewinds[next_pass+2'd1];
                pass_pause <= pool_first ? 2'd0 : 2'd3;
            end
            if (sum_end) first_pool <= group_end || pool_first;
            if (group_end) begin
                pixels_beyond <= pixels_beyond - LANES[26:0];
                state         <= !last_group ? group_opening : last_block ? IDLE : PARAMETERS;
                if (pool_first) finish_pause <= 3'd3;
                if (instruction[`QC_CONV_FINISH] != `QC_FINISH_MODE_NONE) finish_pause <= 3'd7;
            end
        end
        groups_in_flight <= groups_in_flight + {4'd0, fire && group_end} - {4'd0, group_written};

        if (state == IDLE) begin
            row          <= weights_tail + {2'd0, instruction[`QC_CONV_WEIGHT_SKIP]};
            word         <= 4'd0;
            pass         <= 2'd0;
            rewinding    <= pass_rewinds[1];
            high_operand <= 1'b0;
            first_pool   <= 1'b1;
            pass_pause   <= 2'd0;
            finish_pause <= 3'd0;
            if (start) state <= PARAMETERS;
        end
        if (clear) begin
            state            <= IDLE;
            groups_in_flight <= 5'd0;
        end
    end

    // The step's record, through three stages.
    reg [`QC_STEP_BITS-1:0] issued, step_1, step_2;

    always @* begin
        issued[`QC_STEP_PARAMETERS] = state == PARAMETERS;
        issued[`QC_STEP_OPERAND]    = state == OPERAND;
        issued[`QC_STEP_MULTIPLY]   = multiplying;
        issued[`QC_STEP_PASS_END]   = pool_first ? group_end : pass_end;
        issued[`QC_STEP_GROUP_END]  = group_end;
        issued[`QC_STEP_BLOCK_END]  = block_end;
        issued[`QC_STEP_FREES_ROW]  = stream && row_end && last_use;
        issued[`QC_STEP_HIGH_PLANE] = multiplying ? pass_high[pass] : high_operand;
        issued[`QC_STEP_UNSIGNED]   = multiplying && pass_unsigned[pass];
        issued[`QC_STEP_FIRST_PASS] = pass == 2'd0;
        issued[`QC_STEP_LAST_PASS]  = last_pass;
        issued[`QC_STEP_SHIFTS]     = pass_shifts[pass];
        issued[`QC_STEP_FIRST_POOL] = first_pool;
        issued[`QC_STEP_WORD]       = word;
        issued[`QC_STEP_ROW]        = row;
        if (!fire) issued[`QC_STEP_ACTIONS] = 0;
    end

    always @(posedge clk) begin
        if (go) {step, step_2, step_1} <= {step_2, step_1, issued};
        if (clear) {step[`QC_STEP_ACTIONS], step_2[`QC_STEP_ACTIONS], step_1[`QC_STEP_ACTIONS]} <= 0;
    end

    qc_delay #(.WIDTH(5), .CYCLES(3)) lane_delay (
        .clk(clk), .enable(go), .in(last_group ? pixels_beyond[4:0] + LANES[4:0] : 5'd31), .out(last_lane)
    );

    // The taps follow the loops one stage later, which keeps `fire` away from their enables.
    reg [6:0] ended;

    always @(posedge clk) begin
        if (go) ended <= fire ? {block_end, group_end, px_end, sum_end, pass_end, kx_end, in_end} : 7'd0;
        if (clear) ended <= 7'd0;
    end

    qc_taps #(.LANES(LANES)) taps (
        .clk(clk), .instruction(instruction), .start(start), .go(go),
        .multiply(step_1[`QC_STEP_MULTIPLY]), .operand(step_1[`QC_STEP_OPERAND]),
        .high_plane(step_1[`QC_STEP_HIGH_PLANE]), .ended(ended),
        .tap_x(tap_x), .tap_y(tap_y), .offset(offset)
    );
endmodule

`default_nettype wire
