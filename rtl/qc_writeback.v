// Holds each group's write addresses until its results are ready, then steers the results to the banks.
`default_nettype none
`include "qc_isa.vh"

module qc_writeback #(
    parameter LANES = 1
) (
    input  wire                 clk,
    input  wire                 clear,
    input  wire [1023:0]        instruction,

    input  wire                 address_valid,
    input  wire                 address_high,
    input  wire [LANES-1:0]     address_lanes,
    input  wire [19*LANES-1:0]  address_words,
    input  wire                 group_ready,

    output wire [4:0]           read_slot,
    output wire                 read_high,
    input  wire [128*LANES-1:0] lane_words,     // a cycle later

    output reg                  result_valid,   // in step with `lane_words`
    output reg  [LANES-1:0]     result_write,
    output reg  [14*LANES-1:0]  result_index,
    output reg  [5*LANES-1:0]   result_lane,

    output reg                  group_written,
    output wire [31:0]          checksum        // to be added up over all cycles
);
    reg  [4:0]          ready_slot, next_slot;
    reg  [13:0]         ring_mask;
    wire                go, head_valid, head_high, ends_group, last_turn;
    wire [LANES-1:0]    head_lanes, bank_used, lane_served;
    wire [19*LANES-1:0] head_words;
    wire [14*LANES-1:0] bank_index;
    wire [5*LANES-1:0]  bank_lane;

    wire due       = head_valid && next_slot != ready_slot;
    wire last_word = due && head_high == instruction[`QC_CONV_DST_WIDE];

    qc_fifo #(.WIDTH(20 * LANES + 1), .DEPTH(32)) addresses (
        .clk(clk), .clear(clear),
        .in_valid(address_valid), .in_ready(), .in_data({address_high, address_lanes, address_words}),
        .out_valid(head_valid), .out_ready(due && go), .out_data({head_high, head_lanes, head_words}),
        .empty(), .half_full()
    );

    qc_access #(.LANES(LANES), .TAG_BITS(7)) access (
        .clk(clk), .clear(clear), .go(go),
        .lanes(due ? head_lanes : {LANES{1'b0}}), .words(head_words),
        .base(instruction[`QC_CONV_DST_BASE]), .ring_mask(ring_mask), .tag({last_word, head_high, next_slot}),
        .bank_used(bank_used), .bank_lane(bank_lane), .bank_index(bank_index),
        .lane_served(lane_served), .lane_bank(), .out_tag({ends_group, read_high, read_slot}),
        .last_turn(last_turn)
    );

    reg [LANES-1:0] served;

    always @(posedge clk) begin
        ring_mask <= ~(14'h3fff << instruction[`QC_CONV_DST_RING]);
        if (group_ready) ready_slot <= ready_slot + 1'b1;
        if (last_word && go) next_slot <= next_slot + 1'b1;
        if (clear) {ready_slot, next_slot} <= 10'd0;

        result_valid  <= lane_served != 0;
        result_write  <= bank_used;
        result_index  <= bank_index;
        result_lane   <= bank_lane;
        served        <= lane_served;
        group_written <= ends_group && last_turn;
    end

    // A binary tree: node n adds nodes 2n and 2n + 1, and the leaves are the lanes.
    genvar n;
    generate
        for (n = 1; n < 2 * LANES; n = n + 1) begin : node
            reg [31:0] sum;

            if (n < LANES) begin : branch
                always @(posedge clk) sum <= node[2*n].sum + node[2*n+1].sum;
            end else begin : leaf
                wire [127:0] word = lane_words[128*(n-LANES) +: 128];

                always @(posedge clk)
                    sum <= served[n-LANES] ? word[127:96] ^ word[95:64] ^ word[63:32] ^ word[31:0] : 32'd0;
            end
        end
    endgenerate

    assign checksum = node[1].sum;
endmodule

`default_nettype wire
