// One AXI write master.
//
// A burst is announced only when all its data is here, so it can always be finished. `clear` drops the
// bursts that have not begun, and answers that carry an older epoch's ID are ignored.
`default_nettype none

module qc_axi_write #(
    parameter BUS_BYTES = 8
) (
    input  wire                   clk,
    input  wire                   rst,
    input  wire                   clear,
    input  wire                   forget,      // stop waiting for answers
    input  wire [5:0]             epoch,

    input  wire                   burst_valid,
    input  wire [31:0]            burst_address,
    input  wire [3:0]             burst_length,
    input  wire                   word_valid,
    input  wire                   word_last,   // of its burst
    input  wire [127:0]           word_data,
    output wire                   room,        // for 16 more words
    output wire                   idle,
    output reg                    progress,
    output reg                    bus_error,

    output reg  [5:0]             awid,
    output reg  [31:0]            awaddr,
    output reg  [3:0]             awlen,
    output reg                    awvalid,
    input  wire                   awready,
    output wire [8*BUS_BYTES-1:0] wdata,
    output reg                    wlast,
    output reg                    wvalid,
    input  wire                   wready,
    input  wire [5:0]             bid,
    input  wire [1:0]             bresp,
    input  wire                   bvalid,
    output wire                   bready
);
    reg        flushing;
    reg [5:0]  whole_bursts;
    reg [3:0]  beats_left;
    reg [5:0]  unanswered;
    reg        answered;

    wire         sending = awvalid || wvalid;
    wire         flush   = rst || (flushing && !sending);
    wire         sent    = wvalid && wready;
    wire         next_valid, word_present, bursts_empty, words_crowded;
    wire [35:0]  next_burst;
    wire [127:0] word;
    wire         word_done;
    wire         begin_burst = next_valid && word_present && whole_bursts != 0 && !unanswered[5]
                               && !sending && !flushing;

    // Every burst has a word that is here or among the few on their way, so this queue cannot fill.
    qc_fifo #(.WIDTH(36), .DEPTH(32)) bursts (
        .clk(clk), .clear(flush),
        .in_valid(burst_valid), .in_ready(), .in_data({burst_length, burst_address}),
        .out_valid(next_valid), .out_ready(begin_burst), .out_data(next_burst),
        .empty(bursts_empty), .half_full()
    );

    qc_fifo #(.WIDTH(128), .DEPTH(32)) words (
        .clk(clk), .clear(flush),
        .in_valid(word_valid), .in_ready(), .in_data(word_data),
        .out_valid(word_present), .out_ready(sent && word_done), .out_data(word),
        .empty(), .half_full(words_crowded)
    );

    generate
        if (BUS_BYTES == 8) begin : two_beats
            assign word_done = !beats_left[0];
            assign wdata     = word_done ? word[127:64] : word[63:0];
        end else begin : one_beat
            assign word_done = 1'b1;
            assign wdata     = word;
        end
    endgenerate

    assign room   = !words_crowded && !flushing;
    assign idle   = bursts_empty && !sending && unanswered == 0;
    assign bready = 1'b1;

    always @(posedge clk) begin
        if (awready) awvalid <= 1'b0;
        if (sent) begin
            beats_left <= beats_left - 1'b1;
            wlast      <= beats_left == 4'd1;
            wvalid     <= !wlast;
        end
        if (begin_burst) begin
            {awlen, awaddr} <= next_burst;
            awid            <= epoch;
            awvalid         <= 1'b1;
            beats_left      <= next_burst[35:32];
            wlast           <= next_burst[35:32] == 4'd0;
            wvalid          <= 1'b1;
        end

        answered     <= bvalid && bid == epoch;
        bus_error    <= bvalid && bid == epoch && bresp[1];
        progress     <= sent || answered;
        flushing     <= clear || (flushing && sending);
        whole_bursts <= whole_bursts + {5'd0, word_valid && word_last} - {5'd0, begin_burst};
        unanswered   <= unanswered + {5'd0, begin_burst} - {5'd0, answered};
        if (flush) whole_bursts <= 6'd0;
        if (rst || forget) begin
            unanswered <= 6'd0;
            answered   <= 1'b0;
        end
        if (rst) begin
            awvalid  <= 1'b0;
            wvalid   <= 1'b0;
            flushing <= 1'b1;
        end
    end
endmodule

`default_nettype wire
