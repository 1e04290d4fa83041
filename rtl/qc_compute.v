// The compute engine. A step goes from the sequencer through the lanes' address logic and the banks, which
// can hold it up, and then down a pipeline of fixed length that never stalls.
`default_nettype none
`include "qc_isa.vh"
`include "qc_post.vh"
`include "qc_step.vh"

module qc_compute #(
    parameter LANES = 1
) (
    input  wire                 clk,
    input  wire                 clk2x,
    input  wire                 clear,

    input  wire [1023:0]        instruction,
    input  wire                 start,
    output reg                  done,

    input  wire [12:0]          weights_head,
    output reg  [12:0]          weights_tail,
    output wire [12:0]          weights_row,
    input  wire [2047:0]        weights,

    output wire                 table_free,
    input  wire                 table_write,
    input  wire [9:0]           table_address,
    input  wire [31:0]          table_data,

    output wire [14*LANES-1:0]  read_index,
    output wire [LANES-1:0]     read_take,
    output wire [5*LANES-1:0]   read_bank,
    input  wire [128*LANES-1:0] read_data,

    output wire                 result_valid,
    output wire [LANES-1:0]     result_write,
    output wire [14*LANES-1:0]  result_index,
    output wire [5*LANES-1:0]   result_lane,
    output wire [128*LANES-1:0] result_data,

    output reg                  multiplied,
    output reg                  waited_for_weights,
    output reg                  waited_for_banks,
    output wire [31:0]          checksum
);
    localparam STEP = `QC_STEP_BITS;

    wire            go, seeded, busy, lacks_weights, lacks_room, group_written;
    wire [STEP-1:0] sequenced, addressed, served;
    wire [4:0]      last_lane;
    wire [15:0]     tap_x, tap_y;
    wire [18:0]     offset;

    // With one lane there is no room for the comparators, and the pool follows the sum as any other does.
    localparam POOLS_FIRST = LANES > 1 ? 1 : 0;

    reg pool_first;

    qc_sequencer #(.LANES(LANES)) sequencer (
        .clk(clk), .clear(clear), .instruction(instruction), .start(seeded), .go(go), .pool_first(pool_first),
        .weights_head(weights_head), .weights_tail(weights_tail), .group_written(group_written),
        .busy(busy), .lacks_weights(lacks_weights), .lacks_room(lacks_room),
        .step(sequenced), .last_lane(last_lane), .tap_x(tap_x), .tap_y(tap_y), .offset(offset)
    );

    wire                shared, write_valid, write_high;
    wire [LANES-1:0]    read_lanes, padding, write_lanes;
    wire [19*LANES-1:0] read_words, write_words;

    qc_pixels #(.LANES(LANES)) pixels (
        .clk(clk), .clear(clear), .instruction(instruction), .start(start), .seeded(seeded), .go(go),
        .step(sequenced), .last_lane(last_lane), .tap_x(tap_x), .tap_y(tap_y), .offset(offset),
        .read_step(addressed), .read_lanes(read_lanes), .read_words(read_words), .read_padding(padding),
        .read_shared(shared),
        .write_valid(write_valid), .write_high(write_high), .write_lanes(write_lanes), .write_words(write_words)
    );

    reg  [13:0]      source_mask, operand_mask;
    wire             served_shared, last_turn;
    wire [LANES-1:0] lane_served, served_padding, padding_4;

    wire reads_operand = addressed[`QC_STEP_OPERAND];

    qc_access #(.LANES(LANES), .TAG_BITS(STEP + LANES + 1)) access (
        .clk(clk), .clear(clear), .go(go), .lanes(read_lanes), .words(read_words),
        .base(reads_operand ? instruction[`QC_CONV_OPERAND_BASE] : instruction[`QC_CONV_SRC_BASE]),
        .ring_mask(reads_operand ? operand_mask : source_mask), .tag({shared, padding, addressed}),
        .bank_used(), .bank_lane(), .bank_index(read_index), .lane_served(lane_served), .lane_bank(read_bank),
        .out_tag({served_shared, served_padding, served}), .last_turn(last_turn)
    );

    assign read_take = lane_served | {LANES{served_shared}};

    // `steps[n]` is the step whose last word was asked of the banks n cycles ago.
    (* mem2reg *) reg [STEP-1:0] steps [1:11];

    // Weights that must reach several lanes start a cycle early, to spend it on the wires.
    localparam EARLY = LANES > 1 ? 1 : 0;

    wire [STEP-1:0] weighing = EARLY != 0 ? served : steps[1];
    wire [3:0]      weights_word;

    assign weights_row = weighing[`QC_STEP_ROW];

    qc_delay #(.WIDTH(4), .CYCLES(2)) word_delay (
        .clk(clk), .enable(1'b1), .in(weighing[`QC_STEP_WORD]), .out(weights_word)
    );

    (* max_fanout = 128 *) reg [7:0] pad_byte;
    (* max_fanout = 128 *) reg       recentre, accumulate, hand_over, empty, diagonal, adds_operand;
    (* max_fanout = 128 *) reg       keep_any, keep_larger;
    (* max_fanout = 128 *) reg [1:0] operand_type, finish_mode;
    reg                              working, toggle;

    wire [15:0] pad = instruction[`QC_CONV_PAD];

    integer i;
    always @(posedge clk) begin
        steps[1] <= served;
        if (!last_turn) steps[1][`QC_STEP_ACTIONS] <= 0;
        for (i = 2; i <= 11; i = i + 1) steps[i] <= steps[i-1];

        pad_byte   <= steps[3][`QC_STEP_HIGH_PLANE] ? pad[15:8] : pad[7:0];
        recentre   <= steps[3][`QC_STEP_UNSIGNED];
        accumulate <= steps[11][`QC_STEP_MULTIPLY] && !pool_first;
        hand_over  <= steps[11][`QC_STEP_PASS_END];
        empty      <= steps[11][`QC_STEP_PASS_END] || clear;

        pool_first  <= POOLS_FIRST != 0 && instruction[`QC_CONV_POOL_FIRST];
        keep_larger <= steps[3][`QC_STEP_MULTIPLY];
        if (keep_larger) keep_any <= steps[4][`QC_STEP_GROUP_END];
        if (!pool_first || !working) keep_any <= 1'b1;

        source_mask  <= ~(14'h3fff << instruction[`QC_CONV_SRC_RING]);
        operand_mask <= ~(14'h3fff << instruction[`QC_CONV_OPERAND_RING]);
        diagonal     <= instruction[`QC_CONV_WEIGHT_MODE] != `QC_WEIGHT_MODE_DENSE;
        adds_operand <= instruction[`QC_CONV_OPERAND_USE] == `QC_OPERAND_USE_ADD;
        operand_type <= instruction[`QC_CONV_OPERAND_TYPE];
        finish_mode  <= instruction[`QC_CONV_FINISH];

        working <= seeded || (working && busy);
        done    <= working && !busy;
        toggle  <= !toggle;
        if (steps[1][`QC_STEP_FREES_ROW]) weights_tail <= weights_tail + 1'b1;
        if (done) weights_tail <= weights_tail + {1'b0, instruction[`QC_CONV_WEIGHT_DROP]};

        multiplied         <= steps[1][`QC_STEP_MULTIPLY];
        waited_for_weights <= go && lacks_weights;
        waited_for_banks   <= !go || (lacks_room && !lacks_weights);

        if (clear) begin
            {working, done, toggle} <= 3'd0;
            weights_tail <= 13'd0;
        end
    end

    wire [511:0]  parameters;
    wire [2047:0] matrix;
    wire [1023:0] half_matrix;
    wire [3:0]    parameters_word = steps[4-EARLY][`QC_STEP_WORD];

    qc_matrix select (
        .clk(clk), .diagonal(diagonal), .row(weights), .word(weights_word),
        .quarter(parameters), .matrix(matrix)
    );
    qc_weight_phase #(.SPREADS(EARLY)) phase (.clk2x(clk2x), .toggle(toggle), .matrix(matrix), .half(half_matrix));
    qc_delay #(.WIDTH(LANES), .CYCLES(4)) padding_delay (
        .clk(clk), .enable(1'b1), .in(served_padding), .out(padding_4)
    );

    `QC_POST_WIRES

    qc_post_control post_control (
        .clk(clk), .clear(clear), .finish_mode(finish_mode), .table_free(table_free),
        .parameters_valid(steps[4-EARLY][`QC_STEP_PARAMETERS]), .parameters_quad(parameters_word[3:2]),
        .parameters(parameters), .entering(steps[5]), .summing(steps[11]),
        `QC_POST_CONNECTIONS
    );

    wire [4:0] result_read_slot;
    wire       result_read_high;

    qc_writeback #(.LANES(LANES)) writeback (
        .clk(clk), .clear(clear), .instruction(instruction),
        .address_valid(write_valid), .address_high(write_high), .address_lanes(write_lanes),
        .address_words(write_words), .group_ready(quad_write[3]),
        .read_slot(result_read_slot), .read_high(result_read_high), .lane_words(result_data),
        .result_valid(result_valid), .result_write(result_write), .result_index(result_index),
        .result_lane(result_lane), .group_written(group_written), .checksum(checksum)
    );

    genvar n;
    generate
        for (n = 0; n < LANES; n = n + 1) begin : lanes
            qc_lane #(.POOLS_FIRST(POOLS_FIRST)) lane (
                .clk(clk), .clk2x(clk2x), .toggle(toggle), .word(read_data[128*n +: 128]), .padding(padding_4[n]),
                .pad_byte(pad_byte), .recentre(recentre), .weights(half_matrix),
                .keep_any(keep_any), .keep_larger(keep_larger),
                .accumulate(accumulate), .hand_over(hand_over), .empty(empty),
                .adds_operand(adds_operand), .operand_type(operand_type), .finish_mode(finish_mode),
                .table_slot(instruction[`QC_CONV_TABLE_SLOT]),
                .table_write(table_write), .table_address(table_address), .table_data(table_data),
                `QC_POST_CONNECTIONS,
                .result_read_slot(result_read_slot), .result_read_high(result_read_high),
                .result_word(result_data[128*n +: 128])
            );
        end
    endgenerate
endmodule

`default_nettype wire
